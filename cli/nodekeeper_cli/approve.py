"""`nodekeeper approve`: lets one cycle go on after its canaries."""

from argparse import Namespace

from node_refresh.api.refresh import APPROVAL_ANNOTATION, REFRESHES
from node_refresh.checks import canary
from nodekeeper_cli import terminal
from nodekeeper_cli.history import record, who_am_i
from nodekeeper_cli.installation import open_installation
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.runtime.events import Audit


async def run(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        if not (refresh := await installation.client.find(REFRESHES, flags.name)):
            raise NodekeeperError(f"there is no NodeRefresh {flags.name!r}")
        whose, rules = f"NodeRefresh {refresh.name}", refresh.spec.canary
        if problem := refresh.problem or refresh.unreadable:
            raise NodekeeperError(f"{whose}: {problem}")
        if not (rules and rules.approval):
            raise NodekeeperError(f"{whose} needs no approval: spec.canary.approval is not set")
        if not (cycle := refresh.cycle):
            raise NodekeeperError(f"{whose} has no cycle running, and an approval is for one cycle")
        if changed := refresh.approved != cycle.id:
            # It names the cycle, so it can't approve another that has begun since we looked.
            body = {"metadata": {"annotations": {APPROVAL_ANNOTATION: cycle.id}}}
            stored = await installation.client.patch(REFRESHES, refresh.name, body)
            if stored.approved != cycle.id:
                raise NodekeeperError(f"{whose}: admission undid {APPROVAL_ANNOTATION}")
            user, controllers = (
                await who_am_i(installation.client),
                await installation.controllers(),
            )
            what = f"{whose}: approved by {user}"
            await record(installation, controllers, None, "Approved", what, Audit(by=user))
    if flags.output == "json":
        canaries = [each.name for each in canary.canaries(refresh)]
        answer = {"name": refresh.name, "cycle": cycle.id, "canaries": canaries, "changed": changed}
        terminal.print_json(answer)
        return
    terminal.say(f"{whose}: this cycle {'is' if changed else 'was already'} approved.")
    if not cycle.soaked:
        terminal.say("The other nodes start once the canaries have stayed well for the soak.")
