"""`nodekeeper plan`: what a refresh would do. It changes nothing."""

from argparse import Namespace
from datetime import datetime

from node_refresh.plan import Plan, Turn, plan
from nodekeeper_cli import files, terminal
from nodekeeper_cli.installation import open_installation
from nodekeeper_common import resources
from nodekeeper_common.errors import NodekeeperError, UsageError
from nodekeeper_common.manifests import read_manifests
from nodekeeper_common.records import Json

_COLOURS = {"ready": "green", "blocked": "red"}


async def run(flags: Namespace) -> None:
    wanted = _from_file(flags.filename) if flags.filename else []
    async with open_installation(flags) as installation:
        if not wanted:
            if not (stored := await installation.client.find(resources.NODE_REFRESHES, flags.name)):
                raise NodekeeperError(f"there is no NodeRefresh {flags.name!r}")
            wanted = [(flags.name, stored)]
        with terminal.progress("Reading the cluster"):
            controllers, cluster = await installation.look()
            controller, plans = controllers["node-refresh"], []
            for source, manifest in wanted:
                try:
                    plans.append(await plan(cluster, controller.settings, manifest))
                except UsageError as cause:
                    raise NodekeeperError(f"{source}: {cause}") from None
    if controller.note:
        terminal.warn(f"node-refresh: {controller.note}")
    if flags.output == "json":
        terminal.print_json({"plans": plans})
        return
    for each in plans:
        _show(each, cluster.now)


def _from_file(filename: str) -> list[tuple[str, Json]]:
    data, source = files.read(filename)
    found = [
        (f"{source}, line {manifest.line}", manifest.body)
        for manifest in read_manifests(data, source)
        if manifest.body["kind"] == resources.NODE_REFRESHES.kind
    ]
    if not found:
        raise NodekeeperError(f"{source} holds no NodeRefresh")
    return found


def _show(each: Plan, now: datetime) -> None:
    terminal.say(f"NodeRefresh {each.name}", "bold")
    facts = [
        ("action", each.action),
        ("at a time", str(each.budget)),
        ("due", terminal.when(each.due, now)),
        ("window opens", terminal.when(each.window_opens, now)),
        ("starts", terminal.when(each.starts, now) or "not while it is suspended"),
        ("done", f"{each.done} nodes of this cycle" if each.done else None),
        *(("blocked by", terminal.plain(blocker, "red")) for blocker in each.blockers),
        *(("note", warning) for warning in each.warnings),
    ]
    terminal.facts(facts)
    for number, turn in enumerate(each.nodes, start=1):
        _show_turn(number, turn)


def _show_turn(number: int, turn: Turn) -> None:
    state = terminal.plain(turn.state, _COLOURS.get(turn.state, "yellow"))
    terminal.console.print(terminal.plain(f"{number}. {turn.name}: ", "bold") + state)
    terminal.facts(
        [
            *(("blocked by", blocker) for blocker in turn.blockers),
            *(("note", warning) for warning in turn.warnings),
            *((move.how, move.pod) for move in turn.pods),
        ]
    )
