"""The entry point."""

from node_refresh import upgrade
from node_refresh.api.maintenance import MAINTENANCES
from node_refresh.api.refresh import REFRESHES
from node_refresh.cleanup import clean_up
from node_refresh.cluster.budgets import DISRUPTION_BUDGETS
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.pods import PODS
from node_refresh.cluster.volumes import ATTACHMENTS
from node_refresh.context import Context
from node_refresh.explain.dry_run import DryRun
from node_refresh.maintenance import admission, pruning
from node_refresh.maintenance.reconciler import MaintenanceReconciler
from node_refresh.maintenance.silences import Silences
from node_refresh.refresh.reconciler import RefreshReconciler
from node_refresh.settings import Settings
from node_refresh.wakeups import Wakeups
from nodekeeper_common.nodes.node import DETAILED_NODES
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.runtime.watches import Watches
from nodekeeper_common.service.command import Service
from nodekeeper_common.service.host import Host
from nodekeeper_common.service.pause_watch import watch_pause


def build(host: Host, settings: Settings) -> None:
    for server in filter(None, (settings.prometheus, settings.alertmanager)):
        server.check_files()
    nodes, pods = host.watch(DETAILED_NODES), host.watch(PODS)
    refreshes, maintenances = host.watch(REFRESHES), host.watch(MAINTENANCES)
    budgets, attachments = host.watch(DISRUPTION_BUDGETS), host.watch(ATTACHMENTS)
    pauses = watch_pause(host, settings.pod_namespace, "no node is drained")
    informers = (nodes, pods, refreshes, maintenances, budgets, attachments, pauses)
    caches = Caches(nodes, refreshes, maintenances, pods, budgets, attachments)

    def nodes_with_work() -> set[str]:
        unsettled = (
            it for it in maintenances if not it.finished or it.finalizers or it.retry_requested
        )
        return {it.node_name for it in unsettled} | {node.name for node in caches.marked}

    # These two report errors in a status, and that write would else wake them in a tight loop.
    of_refreshes = host.controller(
        "node-refresh", keys=refreshes.keys, workers=4, pause_after_error=0.01
    )
    of_nodes = host.controller("node-refresh-nodes", keys=nodes_with_work, pause_after_error=0.01)
    of_admission = host.controller("admission", keys=lambda: [admission.KEY], workers=1)
    of_pruning = host.controller("pruning", keys=lambda: [pruning.KEY], workers=1)
    of_silences = host.controller("silences", keys=nodes_with_work, workers=2)

    async def lead(term: Term) -> None:
        context = Context(
            client=host.client,
            clock=host.clock,
            events=host.events,
            settings=settings,
            caches=caches,
            nodes=nodes,
            refreshes=refreshes,
            maintenances=maintenances,
            pods=pods,
            pauses=pauses,
            why_stale=lambda: next(filter(None, (it.problem for it in informers)), None),
            watches=Watches(host.client, term),
            step_down=host.step_down,
            wake_node=of_nodes.enqueue,
        )
        await upgrade.run(context)
        context.metrics.overdue.set_function(
            lambda: sum(it.is_overdue(host.clock()) for it in caches.admitted)
        )
        term.export(context.metrics.registry)
        Wakeups(context, of_refreshes, of_admission, of_nodes, of_silences).follow(term)
        term.run(of_nodes, MaintenanceReconciler(context).reconcile)
        term.run(of_admission, admission.Admission(context).reconcile)
        if settings.dry_run:
            term.run(of_refreshes, DryRun(context).reconcile)
        else:
            term.run(of_refreshes, RefreshReconciler(context, term).reconcile)
            term.run(of_silences, Silences(context).reconcile)
            term.run(of_pruning, pruning.Pruning(context).reconcile)

    def begin(term: Term) -> None:
        term.start(lead(term))

    host.on_lead(begin)


SERVICE = Service(
    name="node-refresh",
    summary="Drains and renews the nodes of a pool, on a schedule or when they need it.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
)
main = SERVICE.main
