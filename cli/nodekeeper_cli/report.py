"""`nodekeeper report`: is the fleet patched? It exits with 1 unless every node is done."""

from argparse import Namespace
from collections import Counter

from node_refresh import diagnosis
from node_refresh.explain.report import GRAVEST_FIRST, NodeReport
from node_refresh.pools.standing import State
from nodekeeper_cli import terminal
from nodekeeper_cli.installation import open_installation
from nodekeeper_common.errors import NodekeeperError

_COLOURS = {State.DONE: "green", State.FAILED: "red"}


async def run(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        with terminal.progress("Reading the cluster"):
            controllers, cluster = await installation.look()
            nodes = await diagnosis.report(cluster, controllers.node_refresh.settings, flags.name)
    counts = Counter(each.state for each in nodes)
    done = counts[State.DONE] == len(nodes)
    if flags.output == "json":
        terminal.print_json({"upToDate": done, "nodes": nodes})
    else:
        # The nodes that need a person come last, where a long list leaves them on the screen.
        nodes.sort(key=lambda it: -GRAVEST_FIRST.index(it.state))
        rows = (
            (
                it.name,
                terminal.plain(it.state, _COLOURS.get(it.state, "yellow")),
                terminal.relative(it.since, cluster.now),
                it.by,
                _details(it),
            )
            for it in nodes
        )
        terminal.console.print(terminal.table(["NODE", "STATE", "SINCE", "BY", "DETAILS"], rows))
        if done:
            terminal.say(f"All {len(nodes)} nodes are done.", "green")
    if not done:
        left = ", ".join(f"{counts[it]} {it}" for it in GRAVEST_FIRST[:-1] if counts[it])
        raise NodekeeperError(f"{counts[State.DONE]} of {len(nodes)} nodes are done; {left}")


def _details(it: NodeReport) -> str:
    blocked = it.blocked_by if it.blocked_by and not (it.why and it.why in it.blocked_by) else None
    parts = (it.why, blocked and f"blocked by: {blocked}", it.way_out and f"way out: {it.way_out}")
    return "; ".join(filter(None, parts))
