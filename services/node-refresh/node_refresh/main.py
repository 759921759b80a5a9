"""The entry point."""

from node_refresh import wakeups
from node_refresh.cleanup import clean_up
from node_refresh.forecast.rehearsal import Rehearsal
from node_refresh.leader import Leader
from node_refresh.maintenance.reconciler import MaintenanceReconciler
from node_refresh.resources import runs as stored_runs
from node_refresh.resources.maintenance import MAINTENANCES, PREFIX
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import has_traces
from node_refresh.resources.refresh import REFRESHES
from node_refresh.scheduling.reconciler import Reconciler
from node_refresh.settings import Settings
from node_refresh.silences import Silences, silenced_nodes
from node_refresh.stalls import Stalls
from node_refresh.turn.reconciler import TurnReconciler
from nodekeeper_common.nodes.node import DETAILED_NODES
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.runtime.watches import Watches
from nodekeeper_common.service.command import Service
from nodekeeper_common.service.host import Host
from nodekeeper_common.service.pause_watch import watch_pause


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
    maintenances = host.watch(MAINTENANCES, optional=True)
    pools = Pools(nodes, refreshes, runs, maintenances)
    cycles = host.controller(
        "node-refresh", keys=pools.maker_names, workers=4, pause_after_error=0.01
    )
    turns = host.controller(
        "node-refresh-nodes", keys=lambda: [n.name for n in nodes if has_traces(n)]
    )
    silences = host.controller("silences", keys=lambda: silenced_nodes(pools), workers=2)
    stalls = host.controller("stalls", keys=pools.maker_names, workers=1)

    def lead(term: Term) -> None:
        leader = Leader(
            client=host.client,
            clock=host.clock,
            events=host.events,
            settings=settings,
            nodes=nodes,
            refreshes=refreshes,
            maintenances=maintenances,
            pauses=pauses,
            runs=runs,
            step_down=host.step_down,
            wake_refresh=cycles.enqueue,
            wake_node=turns.enqueue,
            pools=pools,
            watches=Watches(host.client, term),
        )
        term.export(leader.metrics.registry)
        routine = (Rehearsal if settings.brake else Reconciler)(leader)
        requested = MaintenanceReconciler(leader)
        term.run(cycles, lambda by: (requested if by.startswith(PREFIX) else routine).reconcile(by))
        if not settings.brake:
            term.run(silences, Silences(leader).reconcile)
            term.run(stalls, Stalls(leader).reconcile)
            wakeups.wake_bystanders(term, leader, silences, stalls)
        leader.metrics.overdue.set_function(
            lambda: sum(each.is_overdue(host.clock()) for each in maintenances)
        )
        term.run(turns, TurnReconciler(leader).reconcile)
        wakeups.wake_work(term, leader, cycles, turns)

    host.on_lead(lead)


SERVICE = Service(
    name="node-refresh",
    summary="Drains and renews the nodes of a pool, on a schedule or when they need it.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
)
main = SERVICE.main
