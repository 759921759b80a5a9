"""`nodekeeper status`: what runs, which nodes wait and why, and how each refresh is doing."""

import asyncio
from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from rich.console import Group, RenderableType
from rich.live import Live

from node_refresh.diagnosis import cordoned_by_others, summaries
from node_refresh.explain.summaries import MaintenanceSummary, RefreshSummary
from nodekeeper_cli import terminal
from nodekeeper_cli.installation import Controller, Installation, open_installation
from nodekeeper_cli.pause import Paused, pause_in_force
from nodekeeper_common.errors import ApiError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.diagnosis import Cluster, Explanation
from nodekeeper_common.text import listing

_WATCH_SECONDS = 2
_MOST_DUE = 20


class Status(Struct, frozen=True):
    now: datetime
    controllers: list[Controller[Any]]
    node_count: int
    nodes: list[tuple[str, Explanation]]
    refreshes: list[RefreshSummary]
    pause: Paused | None = None
    maintenances: list[MaintenanceSummary] = []
    cordoned: list[str] = []
    """By someone else."""


async def run(flags: Namespace) -> None:
    async with open_installation(flags) as installation:
        with terminal.progress("Reading the cluster"):
            nodes = await installation.nodes()
            status = await _gather(installation, nodes)
        if flags.watch:
            await _follow(installation, nodes, status, as_json=flags.output == "json")
        elif flags.output == "json":
            terminal.print_json(_as_json(status))
        else:
            terminal.console.print(render(status))


async def _gather(installation: Installation, nodes: Informer[Node]) -> Status:
    controllers = await installation.controllers()
    cluster = Cluster(installation.client, nodes.snapshot(), installation.now())
    asked = controllers.of_nodes
    answers = await asyncio.gather(*(c.explain(cluster) for c in asked))
    rows = [
        (controller.name, explanation)
        for controller, explanations in zip(asked, answers, strict=True)
        # taint-preserver would call every node unrestored where it has never been installed.
        if controller.name != "taint-preserver" or controller.deployment or controller.running
        for explanation in explanations
    ]
    rows.sort(key=lambda row: row[1].node)
    refreshes, maintenances = await summaries(cluster, controllers.node_refresh.settings)
    pause = await pause_in_force(installation, controllers)
    cordoned = cordoned_by_others(cluster)
    return Status(
        cluster.now, controllers.all, len(nodes), rows, refreshes, pause, maintenances, cordoned
    )


async def _follow(
    installation: Installation, nodes: Informer[Node], status: Status, *, as_json: bool
) -> None:
    """Redraws a terminal. Anywhere else, prints again whenever something has changed."""
    redraws = terminal.console.is_terminal and not as_json
    live = Live(console=terminal.console, auto_refresh=False)
    printed: object = None
    problem: str | None = None
    watching = asyncio.create_task(nodes.run())
    try:
        while True:
            if redraws:
                live.start()
                stale = [terminal.plain(f"Out of date: {problem}", "red")] if problem else []
                live.update(Group(*stale, render(status)), refresh=True)
            elif printed != (printed := _essence(status)):
                if as_json:
                    terminal.print_json(_as_json(status))
                else:
                    terminal.console.print(render(status), "")
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                status, problem = await _gather(installation, nodes), nodes.problem
            except ApiError as cause:
                if problem != (problem := str(cause)) and not redraws:
                    terminal.warn(f"out of date: {problem}")
    finally:
        live.stop()
        watching.cancel()


def _essence(status: Status) -> object:
    nodes = [(name, each.node, each.state, each.held_by) for name, each in status.nodes]
    return (
        _as_json(status)["controllers"],
        nodes,
        status.refreshes,
        status.pause,
        status.maintenances,
        status.cordoned,
    )


def _as_json(status: Status) -> dict[str, object]:
    controllers = [
        {
            "name": each.name,
            "namespace": each.namespace,
            "replicas": each.replicas,
            "readyReplicas": each.ready_replicas,
            "running": each.running,
            "leader": each.leader,
            "note": each.note,
        }
        for each in status.controllers
    ]
    nodes = [{"controller": name} | msgspec.to_builtins(each) for name, each in status.nodes]
    return {
        "controllers": controllers,
        "nodeCount": status.node_count,
        "nodes": nodes,
        "refreshes": status.refreshes,
        "pause": status.pause,
        "maintenances": status.maintenances,
        "cordoned": status.cordoned,
    }


def render(status: Status) -> Group:
    return Group(*_sections(status))


def _verdict(status: Status) -> str:
    """Only the pods would show which due nodes are blocked, so those get no all-clear here."""
    count = status.node_count
    if any(each.degraded or not each.up_to_date for each in status.refreshes):
        return f"Not all of the {count} nodes are up to date: see nodekeeper report."
    if shown := {*(each.node for _, each in status.nodes), *status.cordoned}:
        return f"{len(shown)} of {count} nodes are named above."
    if any(each.result == "Failed" for each in status.maintenances):
        return "A NodeMaintenance below has failed."
    return f"{count} of {count} nodes need no attention."


def _sections(status: Status) -> Iterator[RenderableType]:
    now, plain = status.now, terminal.plain
    if pause := status.pause:
        since = terminal.relative(pause.since, now)
        yield plain(f"PAUSED {since} ({pause.message}). To go on: nodekeeper resume", "bold red")
        yield ""
    yield terminal.table(
        ["CONTROLLER", "READY", "LEADER", "NOTE"],
        (
            (
                each.name,
                f"{each.ready_replicas}/{each.replicas}" if each.replicas else None,
                plain(each.leader or "no election", "green")
                if each.running
                else plain("none", "red"),
                each.note,
            )
            for each in status.controllers
        ),
    )
    yield ""
    if status.nodes:
        yield terminal.table(
            ["NODE", "STATE", "FOR", "WHY"],
            (
                (e.node, plain(e.state, "yellow"), terminal.age(e.since, now), e.held_by or e.will)
                for _, e in status.nodes
            ),
        )
    if status.cordoned:
        yield plain(f"Cordoned by someone else: {listing(status.cordoned, limit=20)}", "yellow")
    yield plain(_verdict(status), "dim")
    # A NodeRefresh's own work shows in the tables of nodes and of NodeRefreshes.
    if by_hand := [each for each in status.maintenances if not each.refresh]:
        yield ""
        yield terminal.table(
            ["NODEMAINTENANCE", "NODE", "PHASE", "BY", "ENDS", "WHY"],
            (
                (
                    each.name,
                    each.node,
                    plain(each.phase, "red" if each.phase == "Failed" else ""),
                    each.by,
                    plain(terminal.relative(each.expected_end, now), "red" if each.overdue else ""),
                    "; ".join(filter(None, (each.reason, each.message))),
                )
                for each in by_hand
            ),
        )
    if status.refreshes:
        yield ""
        yield terminal.table(
            ["NODEREFRESH", "PHASE", "PROGRESS", "LAST", "NEXT", "BLOCKED BY"],
            (
                (
                    each.name,
                    plain(each.phase, "red" if each.degraded else ""),
                    each.progress,
                    terminal.relative(each.last, now),
                    terminal.relative(each.next, now),
                    each.blocked_by,
                )
                for each in status.refreshes
            ),
        )
    if due := [(each.name, it) for each in status.refreshes for it in each.due]:
        yield ""
        yield terminal.table(
            ["DUE NODE", "NODEREFRESH", "FOR", "WHY"],
            (
                (it.node, name, terminal.age(it.since, now), it.reason)
                for name, it in due[:_MOST_DUE]
            ),
        )
        if len(due) > _MOST_DUE:
            yield plain(f"And {len(due) - _MOST_DUE} more, which `-o json` lists.", "dim")
