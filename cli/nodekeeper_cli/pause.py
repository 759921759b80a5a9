"""`nodekeeper pause` and `resume`."""

from argparse import Namespace
from datetime import datetime

from msgspec import Struct

from nodekeeper_cli import terminal
from nodekeeper_cli.history import record, who_am_i
from nodekeeper_cli.installation import Controllers, Installation, open_installation
from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import format_time
from nodekeeper_common.errors import ConflictError, NodekeeperError, NotFoundError
from nodekeeper_common.on_call.pause import NAME, PAUSES, Pause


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


def _namespaces(controllers: Controllers) -> list[str]:
    """One, unless the two that obey the pause were told to live apart."""
    both = (controllers.node_refresh, controllers.oos_operator)
    found = [each for each in both if each.deployment or each.running] or both
    return sorted({each.settings.pod_namespace for each in found})


async def pause_in_force(installation: Installation, controllers: Controllers) -> Paused | None:
    for namespace in _namespaces(controllers):
        pause = await installation.client.find(PAUSES, NAME, namespace=namespace)
        if pause and pause.in_force(installation.now()):
            return Paused.of(pause)
    return None


async def run_pause(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        client, controllers = installation.client, await installation.controllers()
        until = format_time(installation.now() + flags.duration) if flags.duration else ""
        data = {"reason": flags.reason, "by": await who_am_i(client), "until": until}
        before = await pause_in_force(installation, controllers)
        written = [await _write(client, each, data) for each in _namespaces(controllers)]
        paused = Paused.of(written[0])
        await record(installation, controllers, None, "PauseRequested", paused.message)
    if before:
        terminal.warn(f"this replaces: {before.message}")
    obeying = (controllers.node_refresh, controllers.oos_operator)
    if not any(each.deployment or each.running for each in obeying):
        terminal.warn(f"no controller was found: only one in {paused.namespace} will obey (see -n)")
    if flags.output == "json":
        terminal.print_json({"pause": paused})
    else:
        terminal.say(paused.message)
        terminal.say("No node is drained or failed over until `nodekeeper resume`.", "dim")


async def _write(client: Client, namespace: str, data: dict[str, str]) -> Pause:
    try:
        given = {key: value for key, value in data.items() if value}
        body = {"metadata": {"name": NAME}, "data": given}
        return await client.create(PAUSES, body, namespace=namespace)
    except ConflictError:
        changes = {key: value or None for key, value in data.items()}
        return await client.patch(PAUSES, NAME, {"data": changes}, namespace=namespace)


async def run_resume(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        client, controllers = installation.client, await installation.controllers()
        paused = await pause_in_force(installation, controllers)
        for namespace in _namespaces(controllers):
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
            what = f"resumed by {await who_am_i(client)}"
            await record(installation, controllers, None, "ResumeRequested", what)
    if flags.output == "json":
        terminal.print_json({"resumed": paused})
    else:
        terminal.say(f"resumed; it was {paused.message}" if paused else "it was not paused")
