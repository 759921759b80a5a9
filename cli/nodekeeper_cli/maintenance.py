"""`nodekeeper hold`, `release` and `refresh`: each creates or deletes a NodeMaintenance."""

import asyncio
from argparse import Namespace
from contextlib import suppress

import msgspec

from node_refresh.api.maintenance import MAINTENANCES, NODE_LABEL, Maintenance, Phase, as_label
from node_refresh.api.maintenance_status import Result, Step
from node_refresh.api.refresh import REFRESHES
from node_refresh.api.spec import ActionRules
from nodekeeper_cli import terminal
from nodekeeper_cli.caller import Caller, open_caller
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import ApiError, ConflictError, NodekeeperError, NotFoundError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.events import Audit
from nodekeeper_common.text import listing

_POLL_SECONDS = 1


async def run_hold(flags: Namespace) -> None:
    async with open_caller(flags) as caller:
        holds = (it for it in await caller.records_of(flags.node) if it.is_open_hold)
        mine = next((it for it in holds if it.requester == caller.user), None)
        now, spec = caller.installation.now(), {"reason": flags.reason, "urgent": flags.urgent}
        if flags.duration:
            since = (mine.status.hold_time if mine else None) or now
            spec["durationSeconds"] = max(round((now + flags.duration - since).total_seconds()), 1)
        if mine:
            it = await caller.client.patch(MAINTENANCES, mine.name, {"spec": spec})
        else:
            node = await caller.node(flags.node)
            it = await _create(caller, node.name, node, spec)
        await caller.record(flags.node, "HoldRequested", it.purpose, it.audit)
        await follow(
            caller, flags, it, Phase.HELD, f"NodeMaintenance {it.name} asks for {it.node_name}"
        )


async def run_refresh(flags: Namespace) -> None:
    async with open_caller(flags) as caller:
        earlier = [it for it in await caller.records_of(flags.node) if not it.is_hold]
        node = await caller.node(flags.node)
        like = await _refresh_of(caller, node, flags.like)
        if any(it.step is Step.FAILED for it in earlier):
            raise NodekeeperError(
                f"the last action on {node.name} has failed: use nodekeeper retry {node.name}"
            )
        action = str(msgspec.convert(like["spec"].get("action", {}), ActionRules))
        going = (it for it in earlier if not (it.finished or it.deleting))
        same = (it for it in going if it.by_hand or (it.has_node and str(it.last_action) == action))
        if it := next(same, None):
            terminal.warn(f"NodeMaintenance {it.name} is refreshing {node.name} already")
        else:
            name = f"refresh-{node.name}"[:253].rstrip(".-")
            for each in (each for each in earlier if each.name == name and each.by_hand):
                # The record of an action that failed counts against the node, so it stays.
                if each.result is Result.SUCCEEDED or not each.status.runs:
                    await _delete(caller, each)
            spec = {key: like["spec"][key] for key in like["spec"].keys() & {"drain", "silence"}}
            spec["action"] = like["spec"].get("action", {"type": "Uncordon"})
            spec["reason"] = f"refresh like {like['metadata']['name']}"[:256]
            it = await _create(caller, name, node, spec)
            await caller.record(node.name, "RefreshRequested", it.purpose, it.audit)
        await follow(
            caller, flags, it, Phase.COMPLETE, f"NodeMaintenance {it.name} asks for {it.node_name}"
        )


async def _refresh_of(caller: Caller, node: Node, name: str | None) -> Json:
    if not name:
        names = [
            each.name for each in await caller.client.list(REFRESHES) if each.spec.matches(node)
        ]
        if len(names) != 1:
            which = listing(names) if names else "no NodeRefresh"
            raise NodekeeperError(f"{node.name} is in the pool of {which}: name one with --like")
        name = names[0]
    if found := await caller.client.find(resources.NODE_REFRESHES, name):
        return found
    raise NodekeeperError(f"there is no NodeRefresh {name}")


async def run_release(flags: Namespace) -> None:
    """It ends only what was asked for by hand. A NodeRefresh's records are its memory."""
    async with open_caller(flags) as caller:
        unfinished = [it for it in await caller.records_of(flags.node) if not it.finished]
        ending = sorted(
            (it for it in unfinished if it.by_hand and not it.deleting), key=lambda it: it.name
        )
        if not unfinished:
            await caller.node(flags.node)
        for each in ending:
            await _delete(caller, each)
        if ending:
            what = f"released by {caller.user}: {listing(each.name for each in ending)}"
            await caller.record(flags.node, "ReleaseRequested", what, Audit(cause=ending[0].cause))
    if flags.output == "json":
        terminal.print_json({"released": list(map(caller.summary, ending))})
        return
    for it in ending:
        terminal.say(f"deleted NodeMaintenance {it.name} ({it.purpose})")
    if not ending:
        terminal.say(f"no hold or request made by hand has {flags.node}")
    for line in filter(None, map(_what_keeps_it, unfinished)):
        terminal.say(line, "yellow")


def _what_keeps_it(it: Maintenance) -> str | None:
    name = it.node_name
    if it.step.is_in_action:
        return f"{name} stays cordoned until the action that has begun there is over."
    if it.by_hand and it.failure:
        return f"{name} failed, and stays cordoned. Once it is well: kubectl uncordon {name}"
    if it.has_node and not it.by_hand:
        command = f"nodekeeper skip {name} --reason TEXT"
        return f"NodeRefresh {it.mark_name} still has {name}. To end that: {command}"
    return None


async def _create(caller: Caller, name: str, node: Node, spec: Json) -> Maintenance:
    async def named(**how: str) -> Maintenance:
        metadata = {
            **how,
            "labels": {NODE_LABEL: as_label(node.name)},
            "annotations": caller.signed(),
        }
        return await caller.client.create(
            MAINTENANCES, {"metadata": metadata, "spec": {"nodeName": node.name, **spec}}
        )

    try:
        return await named(name=name)
    except ConflictError:
        return await named(generateName=f"{name[:200].rstrip('.-')}-")


async def _delete(caller: Caller, it: Maintenance) -> None:
    with suppress(NotFoundError):
        await caller.client.delete(MAINTENANCES, it.name, uid=it.uid)


async def follow(
    caller: Caller, flags: Namespace, it: Maintenance, goal: Phase, headline: str
) -> None:
    """Shows the NodeMaintenance, and with --wait follows it until it reaches `goal` or fails."""
    as_json = flags.output == "json"
    if not as_json:
        terminal.say(headline)
    if flags.wait:
        it = await _wait(caller, it, goal, as_json=as_json)
    elif not as_json:
        terminal.say("This has only begun: see `nodekeeper status`, or use --wait.", "dim")
    if as_json:
        terminal.print_json({"maintenance": caller.summary(it)})
    if flags.wait and it.status.phase != goal:
        raise NodekeeperError(caller.summary(it).message)


async def _wait(caller: Caller, it: Maintenance, goal: Phase, *, as_json: bool) -> Maintenance:
    say, said = terminal.warn if as_json else terminal.say, ""
    while True:
        try:
            latest = await caller.client.find(MAINTENANCES, it.name)
        except ApiError as cause:
            if 400 <= cause.status < 500:
                raise
            line = f"out of date: {cause}"  # The node may be one that runs the API server.
        else:
            if not latest or latest.uid != it.uid or (latest.deleting and latest.is_hold):
                raise NodekeeperError(f"NodeMaintenance {it.name} was deleted")
            it = latest
            line = ": ".join(filter(None, (it.status.phase, it.waits_for)))
            if it.retry_requested or not line:
                line = "waiting for node-refresh"
        if it.status.phase in {Phase.FAILED, Phase.SKIPPED} and not it.retry_requested:
            return it
        if said != (said := line):
            say(line)
        if it.status.phase == goal:
            return it
        await asyncio.sleep(_POLL_SECONDS)
