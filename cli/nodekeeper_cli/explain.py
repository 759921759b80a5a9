"""`nodekeeper explain NODE`: each controller's verdict on one node."""

import asyncio
import difflib
from argparse import Namespace
from datetime import datetime
from typing import Any

import msgspec

from nodekeeper_cli import terminal
from nodekeeper_cli.installation import Controller, open_installation
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.service.diagnosis import Explanation


async def run(flags: Namespace) -> None:
    name = flags.node.removeprefix("node/")
    async with open_installation(flags) as installation:
        with terminal.progress("Reading the cluster"):
            controllers, cluster = await installation.look()
            if not (node := cluster.nodes.get(name)):
                similar = difflib.get_close_matches(name, cluster.nodes.keys(), n=1)
                hint = f"; did you mean {similar[0]}?" if similar else ""
                raise NodekeeperError(f"there is no node {name!r}{hint}")
            asked = controllers.of_nodes
            answers = await asyncio.gather(*(each.explain(cluster, name) for each in asked))
    verdicts = [(each, answer) for each, (answer,) in zip(asked, answers, strict=True)]
    unavailable = node.why_unavailable(controllers.gate.settings.taint_key)

    if flags.output == "json":
        report = [
            {"controller": each.name, "running": each.running, "note": each.note}
            | msgspec.to_builtins(verdict)
            for each, verdict in verdicts
        ]
        terminal.print_json({"node": name, "unavailable": unavailable, "controllers": report})
        return
    terminal.say(f"{name} is {unavailable or 'available'}", "bold")
    for each, verdict in verdicts:
        _show(each, verdict, cluster.now)


def _show(controller: Controller[Any], verdict: Explanation, now: datetime) -> None:
    state = terminal.plain(verdict.state, "green" if verdict.state == "ok" else "yellow")
    terminal.console.print()
    terminal.console.print(terminal.plain(f"{controller.name}: ", "bold") + state)
    stopped = None if controller.running else "it is not running, so it does nothing until it is"
    rows = [
        ("since", terminal.when(verdict.since, now)),
        *(("sees", fact) for fact in verdict.sees),
        ("will", verdict.will),
        ("at", terminal.when(verdict.at, now)),
        ("held by", verdict.held_by),
        ("way out", verdict.way_out),
        ("but", stopped),
        ("note", controller.note),
    ]
    terminal.facts(rows)
