"""The entry point."""

import asyncio

from node_refresh.cleanup import clean_up
from node_refresh.forecast.rehearsal import Rehearsal
from node_refresh.leader import Leader
from node_refresh.resources import runs as stored_runs
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import claimant_of, has_traces
from node_refresh.resources.refresh import REFRESHES, Refresh
from node_refresh.scheduling.reconciler import Reconciler
from node_refresh.settings import Settings
from node_refresh.triggers.needs import only_unnamed_conditions_differ
from node_refresh.turn.reconciler import TurnReconciler
from nodekeeper_common.nodes.node import DETAILED_NODES, Node
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.runtime.watches import Watches
from nodekeeper_common.service.brake import watch_pause
from nodekeeper_common.service.command import Service
from nodekeeper_common.service.host import Host

# A change in a pool has its running cycle survey it, so a burst of them gets one look.
_COALESCE_SECONDS = 0.25


def build(host: Host, settings: Settings) -> None:
    for server in filter(None, (settings.prometheus, settings.alertmanager)):
        server.check_files()
    nodes, refreshes = host.watch(DETAILED_NODES), host.watch(REFRESHES)
    pauses = watch_pause(host, settings.pod_namespace, "no node is drained")
    runs = host.watch(
        stored_runs.RUNS,
        namespace=settings.pod_namespace,
        fields=f"metadata.name={stored_runs.NAME}",
    )
    pools = Pools(nodes, refreshes, runs)
    cycles = host.controller("node-refresh", keys=refreshes.keys, workers=4, pause_after_error=0.01)
    turns = host.controller(
        "node-refresh-nodes", keys=lambda: [n.name for n in nodes if has_traces(n)]
    )

    def lead(term: Term) -> None:
        leader = Leader(
            client=host.client,
            clock=host.clock,
            events=host.events,
            settings=settings,
            nodes=nodes,
            refreshes=refreshes,
            pauses=pauses,
            runs=runs,
            step_down=host.step_down,
            wake_refresh=cycles.enqueue,
            wake_node=turns.enqueue,
            pools=pools,
            watches=Watches(host.client, term),
        )
        term.export(leader.metrics.registry)
        term.run(cycles, (Rehearsal if settings.brake else Reconciler)(leader).reconcile)
        term.run(turns, TurnReconciler(leader).reconcile)
        _wake_on_changes(term, leader, cycles)
        term.follow(pauses, lambda *_: turns.enqueue_all())
        term.follow(pauses, lambda *_: cycles.enqueue_all())

    host.on_lead(lead)


def _wake_on_changes(term: Term, leader: Leader, cycles: Controller) -> None:
    pools_changed = asyncio.Event()

    def on_node(old: Node | None, new: Node | None) -> None:
        if old and new and only_unnamed_conditions_differ(old, new, leader.refreshes):
            return
        for node in filter(None, (old, new)):
            if (claimant := claimant_of(node)) is not None:
                leader.wake_node(node.name)
                cycles.enqueue(claimant)
                if leader.pools.failures(claimant):
                    leader.wake_nodes_of(claimant)
            if leader.pools.concerns(node):
                pools_changed.set()

    def on_refresh(old: Refresh | None, new: Refresh | None) -> None:
        if refresh := new or old:
            cycles.enqueue(refresh.name)
            if _for_turns(old) != _for_turns(new):
                leader.wake_nodes_of(refresh.name)
            pools_changed.set()  # Its claims and its budget bear on the others.

    async def coalesce() -> None:
        while True:
            await pools_changed.wait()
            await asyncio.sleep(_COALESCE_SECONDS)
            pools_changed.clear()
            cycles.enqueue_all()

    term.follow(leader.nodes, on_node)
    term.follow(leader.refreshes, on_refresh)
    term.follow(leader.runs, lambda *_: pools_changed.set())
    term.keep_running(coalesce())


def _for_turns(refresh: Refresh | None) -> object:
    """The part of a NodeRefresh that the nodes in their turn depend on."""
    if not refresh:
        return None
    return (
        refresh.spec,
        refresh.deleting,
        refresh.status.due,
        [it.id for it in refresh.status.nodes],
    )


SERVICE = Service(
    name="node-refresh",
    summary="Drains and renews the nodes of a pool, on a schedule or when they need it.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
)
main = SERVICE.main
