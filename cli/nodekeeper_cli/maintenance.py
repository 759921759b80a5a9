"""`nodekeeper hold`, `release` and `refresh`: each makes or deletes a NodeMaintenance."""

import asyncio
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from node_refresh.forecast.maintenances import MaintenanceSummary
from node_refresh.resources.maintenance import (
    MAINTENANCES,
    REQUESTER_ANNOTATION,
    Maintenance,
    Stage,
)
from node_refresh.resources.refresh import REFRESHES
from nodekeeper_cli import terminal
from nodekeeper_cli.history import record, who_am_i
from nodekeeper_cli.installation import Controllers, Installation, open_installation
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import ApiError, ConflictError, NodekeeperError, NotFoundError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.text import listing

_POLL_SECONDS = 1


@dataclass(frozen=True)
class _Desk:
    """What all three commands begin with."""

    installation: Installation
    controllers: Controllers
    flags: Namespace
    user: str
    existing: list[Maintenance]
    """Those of the node."""

    async def node(self) -> Node:
        if node := await self.installation.client.find(NODES, self.flags.node):
            return node
        raise NodekeeperError(f"there is no Node {self.flags.node}")

    async def create(self, name: str, spec: Json) -> Maintenance:
        async def named(**how: str) -> Maintenance:
            metadata = {**how, "annotations": {REQUESTER_ANNOTATION: self.user}}
            body = {"metadata": metadata, "spec": {"nodeName": self.flags.node, **spec}}
            return await self.installation.client.create(MAINTENANCES, body)

        try:
            return await named(name=name)
        except ConflictError:
            return await named(generateName=f"{name[:200].rstrip('.-')}-")

    async def delete(self, it: Maintenance) -> None:
        with suppress(NotFoundError):
            await self.installation.client.delete(MAINTENANCES, it.name, uid=it.uid)

    def summary(self, it: Maintenance) -> MaintenanceSummary:
        return MaintenanceSummary.of(it, self.installation.now())


@asynccontextmanager
async def _open(flags: Namespace) -> AsyncIterator[_Desk]:
    async with open_installation(flags) as installation:
        client, controllers = installation.client, await installation.controllers()
        try:
            existing = [it for it in await client.list(MAINTENANCES) if it.node_name == flags.node]
        except NotFoundError:
            raise NodekeeperError(
                "the NodeMaintenance CRD is not installed: upgrade the chart with crds.enabled=true"
            ) from None
        if not controllers.node_refresh.running:
            terminal.warn("node-refresh is not running: this takes effect once it is")
        elif controllers.node_refresh.settings.dry_run:
            terminal.warn("node-refresh is in a dry run, and will drain nothing")
        yield _Desk(installation, controllers, flags, await who_am_i(client), existing)


async def run_hold(flags: Namespace) -> None:
    async with _open(flags) as desk:
        mine = next((it for it in desk.existing if it.parks and it.requester == desk.user), None)
        now, spec = desk.installation.now(), {"reason": flags.reason, "urgent": flags.urgent}
        if flags.duration:
            since = mine.created if mine and mine.created else now
            spec["durationSeconds"] = round((now + flags.duration - since).total_seconds())
        if mine:
            it = await desk.installation.client.patch(MAINTENANCES, mine.name, {"spec": spec})
        else:
            it = await desk.create((await desk.node()).name, spec)
        await record(desk.installation, desk.controllers, flags.node, "HoldRequested", it.purpose)
        await _show(desk, it, Stage.HELD)


async def run_refresh(flags: Namespace) -> None:
    async with _open(flags) as desk:
        node = await desk.node()
        like = await _refresh_of(desk, node)
        earlier = [each for each in desk.existing if not each.parks]
        if it := next((each for each in earlier if not each.over), None):
            terminal.warn(f"NodeMaintenance {it.name} is refreshing {node.name} already")
        else:
            name = f"refresh-{node.name}"[:253].rstrip(".-")
            for each in (each for each in earlier if each.name == name):
                await desk.delete(each)
            spec = {key: like["spec"][key] for key in like["spec"].keys() & {"drain", "silence"}}
            spec["action"] = like["spec"].get("action", {"type": "Uncordon"})
            spec["reason"] = f"refresh like {like['metadata']['name']}"[:256]
            it = await desk.create(name, spec)
            what = it.purpose
            await record(desk.installation, desk.controllers, node.name, "RefreshRequested", what)
        await _show(desk, it, Stage.COMPLETE)


async def _refresh_of(desk: _Desk, node: Node) -> Json:
    client, name = desk.installation.client, desk.flags.like
    if not name:
        names = [each.name for each in await client.list(REFRESHES) if each.spec.matches(node)]
        if len(names) != 1:
            which = listing(names) if names else "no NodeRefresh"
            raise NodekeeperError(f"{node.name} is in the pool of {which}: name one with --like")
        name = names[0]
    if found := await client.find(resources.NODE_REFRESHES, name):
        return found
    raise NodekeeperError(f"there is no NodeRefresh {name}")


async def run_release(flags: Namespace) -> None:
    async with _open(flags) as desk:
        released = [desk.summary(each) for each in desk.existing if not each.over]
        if not desk.existing:
            await desk.node()
        for each in desk.existing:
            await desk.delete(each)
        if released:
            what = f"released by {desk.user}: {listing(each.name for each in released)}"
            await record(desk.installation, desk.controllers, flags.node, "ReleaseRequested", what)
    if flags.output == "json":
        terminal.print_json({"released": released})
        return
    for it in (each for each in desk.existing if not each.over):
        terminal.say(f"deleted NodeMaintenance {it.name} ({it.purpose})")
    if not released:
        terminal.say(f"no NodeMaintenance holds {flags.node}")


async def _show(desk: _Desk, it: Maintenance, goal: Stage) -> None:
    as_json, wait = desk.flags.output == "json", desk.flags.wait
    if not as_json:
        terminal.say(f"NodeMaintenance {it.name} asks for {it.node_name}")
    if wait:
        it = await _wait(desk, it, goal)
    elif not as_json:
        terminal.say("It is not drained yet: see `nodekeeper status`, or use --wait.", "dim")
    if as_json:
        terminal.print_json({"maintenance": desk.summary(it)})
    if wait and it.status.phase == Stage.FAILED:
        raise NodekeeperError(desk.summary(it).message)


async def _wait(desk: _Desk, it: Maintenance, goal: Stage) -> Maintenance:
    say, said = terminal.warn if desk.flags.output == "json" else terminal.say, ""
    while True:
        try:
            latest = await desk.installation.client.find(MAINTENANCES, it.name)
        except ApiError as cause:
            if 400 <= cause.status < 500:
                raise
            line = f"out of date: {cause}"  # The node may be one that runs the API server.
        else:
            if not latest or latest.uid != it.uid:
                raise NodekeeperError(f"NodeMaintenance {it.name} was deleted")
            it, summary = latest, desk.summary(latest)
            line = f"{summary.phase}: {summary.message}"
        if it.status.phase == Stage.FAILED:
            return it
        if said != (said := line):
            say(line)
        if it.status.phase == goal:
            return it
        await asyncio.sleep(_POLL_SECONDS)
