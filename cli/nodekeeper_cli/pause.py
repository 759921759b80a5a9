"""`nodekeeper pause` and `resume`."""

from argparse import Namespace
from datetime import datetime
from typing import Any

from msgspec import Struct

from nodekeeper_cli import terminal
from nodekeeper_cli.history import record, who_am_i
from nodekeeper_cli.installation import Controller, Controllers, Installation, open_installation
from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.clock import format_time
from nodekeeper_common.errors import NodekeeperError, NotFoundError
from nodekeeper_common.on_call.pause import NAME, PAUSES, Pause
from nodekeeper_common.runtime.events import Audit
from nodekeeper_common.text import listing

_OBEY = {"node-refresh", "oos-operator"}


class Paused(Struct, frozen=True):
    namespace: str
    since: datetime | None
    reason: str | None
    by: str | None
    until: datetime | None
    message: str

    @classmethod
    def of(cls, pause: Pause) -> "Paused":
        reason, by, message = pause.reason or None, pause.by or None, pause.blocker.message
        return cls(pause.namespace, pause.since, reason, by, pause.until, message)


def _obeying(controllers: Controllers) -> list[Controller[Any]]:
    return [it for it in controllers.all if it.name in _OBEY and (it.deployment or it.running)]


def _namespaces(installation: Installation, controllers: Controllers) -> list[str]:
    """One, unless the two that obey the pause were told to live apart."""
    found = _obeying(controllers) or [controllers.node_refresh, controllers.oos_operator]
    if installation.homes:
        # A Lease alone doesn't count, since any user of the namespace `default` can make one.
        deployed = {each.settings.pod_namespace for each in found if each.deployment}
        return sorted(deployed) or installation.homes
    return sorted({each.settings.pod_namespace for each in found})


def _require_controllers(installation: Installation, controllers: Controllers) -> None:
    """A pause that no controller reads would let its author believe that all has stopped."""
    real = {home for home, services in installation.bound.items() if services & _OBEY}
    if named := installation.namespace:
        if real and named not in real and not _obeying(controllers):
            where = listing(sorted(real))
            raise NodekeeperError(
                f"nothing was paused: the controllers are in {where}, not {named}"
            )
    elif not real:
        raise NodekeeperError(
            "nothing was paused: found no ClusterRoleBinding of node-refresh or oos-operator, "
            "or may not list them. Check --context, or name their namespace with -n"
        )
    elif not real <= set(installation.homes):
        where = listing(sorted(real))
        raise NodekeeperError(f"nothing was paused: the controllers are in {where}; choose with -n")


async def pause_in_force(installation: Installation, controllers: Controllers) -> Paused | None:
    for namespace in _namespaces(installation, controllers):
        pause = await installation.client.find(PAUSES, NAME, namespace=namespace)
        if pause and pause.in_force(installation.now()):
            return Paused.of(pause)
    return None


async def run_pause(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        client, controllers = installation.client, await installation.controllers()
        _require_controllers(installation, controllers)
        until = format_time(installation.now() + flags.duration) if flags.duration else ""
        data = {"reason": flags.reason, "by": await who_am_i(client), "until": until}
        before = await pause_in_force(installation, controllers)
        written = [
            await _write(client, each, data) for each in _namespaces(installation, controllers)
        ]
        paused = Paused.of(written[0])
        by = Audit(by=data["by"])
        await record(installation, controllers, None, "PauseRequested", paused.message, by)
    if before:
        terminal.warn(f"this replaces: {before.message}")
    for each in _obeying(controllers):
        if (place := each.settings.pod_namespace) not in {it.namespace for it in written}:
            terminal.warn(f"a {each.name} that leads in {place} was not paused: add -n {place}")
    if not _obeying(controllers):
        terminal.warn(f"no controller was found: only one in {paused.namespace} will obey (see -n)")
    if flags.output == "json":
        terminal.print_json({"pause": paused})
    else:
        terminal.say(f"namespace {listing(each.namespace for each in written)}: {paused.message}")
        terminal.say("No node is drained or failed over until `nodekeeper resume`.", "dim")


async def _write(client: Client, namespace: str, data: dict[str, str]) -> Pause:
    try:
        changes = {key: value or None for key, value in data.items()}
        return await client.patch(PAUSES, NAME, {"data": changes}, namespace=namespace)
    except NotFoundError:
        # Unlike a POST, an apply is authorised by name, so a role can allow this ConfigMap alone.
        given = {key: value for key, value in data.items() if value}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": given}
        return await client.patch(PAUSES, NAME, body, namespace=namespace, how=Patch.APPLY)


async def run_resume(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        client, controllers = installation.client, await installation.controllers()
        paused = await pause_in_force(installation, controllers)
        for namespace in _namespaces(installation, controllers):
            try:
                await client.delete(PAUSES, NAME, namespace=namespace)
            except NotFoundError:
                continue
        if left := await pause_in_force(installation, controllers):
            where = f"ConfigMap {left.namespace}/{NAME}"
            raise NodekeeperError(
                f"it is still paused: see what keeps {where}, such as a finalizer"
            )
        if paused:
            user = await who_am_i(client)
            what = f"resumed by {user}"
            await record(installation, controllers, None, "ResumeRequested", what, Audit(by=user))
    if flags.output == "json":
        terminal.print_json({"resumed": paused})
    else:
        terminal.say(f"resumed; it was {paused.message}" if paused else "it was not paused")
