"""The entry point."""

from functools import partial

from prometheus_client import REGISTRY

from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.service.command import Service
from nodekeeper_common.service.host import Host
from nodekeeper_common.service.pause_watch import watch_pause
from oos_operator.cleanup import clean_up
from oos_operator.control.bmc_checks import BmcChecks
from oos_operator.control.handlers import Handlers
from oos_operator.control.lease_reader import LeaseReader
from oos_operator.control.maintenance_watch import MaintenanceWatch
from oos_operator.control.outage_store import NAME, STORED_OUTAGES, OutageStore
from oos_operator.control.reconciler import Reconciler
from oos_operator.control.writer import Writer
from oos_operator.fencing.bmc_file import BmcFile
from oos_operator.fencing.endpoint import FenceEndpoint
from oos_operator.fencing.fencer import Fencer
from oos_operator.metrics import BmcHealth, NodeHealth
from oos_operator.policy.dry_run import stores_config_maps
from oos_operator.policy.limits import Limits
from oos_operator.policy.outages import Outages
from oos_operator.policy.transitions import Transitions
from oos_operator.policy.verdicts import Guard
from oos_operator.policy.withheld import Withheld
from oos_operator.resources import bmc_report
from oos_operator.resources.maintenances import OPEN_MAINTENANCES
from oos_operator.settings import Settings


def build(host: Host, settings: Settings) -> None:
    nodes, withheld = host.watch(NODES), host.per_term(Withheld)
    pauses = watch_pause(host, settings.pod_namespace, "no node is fenced or failed over")
    transitions = Transitions()
    outages, limits = Outages(settings, transitions), Limits(settings)
    endpoint = FenceEndpoint(settings.fence_url, settings) if settings.fence_url else None
    bmcs = BmcFile(settings.fence_redfish_file)
    controller = host.controller(SERVICE.name, keys=lambda: [*nodes.keys(), *writer.unconfirmed()])
    handlers = Handlers(controller, nodes, transitions, outages, limits, withheld, host.clock)
    lifted = handlers.guard_lifted
    # These two outlive a term as leader, because an unanswered write or an API outage may too.
    writer: Writer = Writer(
        nodes, host.events, partial(lifted, Guard.CONTROL_PLANE, Guard.RATE_LIMIT)
    )
    leases = LeaseReader(host.client, host.clock, partial(lifted, Guard.STALE_VIEW))
    watched = host.watch(OPEN_MAINTENANCES, optional=True)
    maintenances = MaintenanceWatch(host.client, watched, nodes, host.clock, controller.enqueue)
    store = _store_outages(host, settings, outages)

    def catch_up() -> None:
        outages.catch_up(list(nodes), store.stored(), host.clock())
        lifted(Guard.STALE_VIEW)

    def lead(term: Term) -> None:
        catch_up()
        fencer = Fencer(
            bmcs=bmcs,
            endpoint=endpoint,
            term=term,
            events=host.events,
            clock=host.clock,
            settings=settings,
            wake=controller.enqueue,
        )
        reconciler = Reconciler(
            client=host.client,
            nodes=nodes,
            pauses=pauses,
            maintenances=maintenances,
            leases=leases,
            transitions=transitions,
            outages=outages,
            limits=limits,
            withheld=withheld(),
            fencer=fencer,
            writer=writer,
            events=host.events,
            clock=host.clock,
            settings=settings,
        )
        term.run(controller, reconciler.reconcile)

    host.on_lead(lead)
    host.spawn("Lease retries", leases.run)
    host.ready_unless(lambda: leases.problem)
    nodes.on_change(handlers.node_changed)
    nodes.on_recovery(catch_up)
    pauses.on_change(lambda *_: lifted(Guard.PAUSED, Guard.FENCING))
    pauses.on_recovery(partial(lifted, Guard.STALE_VIEW))
    watched.on_recovery(controller.enqueue_all)
    outages.on_change(handlers.outage_changed)
    REGISTRY.register(NodeHealth(nodes, transitions, withheld, host.clock))
    bmcs.on_change(controller.enqueue_all)
    _check_bmcs(host, settings, nodes, bmcs)


def _check_bmcs(host: Host, settings: Settings, nodes: Informer[Node], bmcs: BmcFile) -> None:
    results = host.per_term(dict[str, str | None])
    REGISTRY.register(BmcHealth(results, lambda: bmcs.problem))
    if not settings.fence_redfish_file:
        return
    namespace, name = settings.pod_namespace, bmc_report.NAME
    reports = host.watch(
        bmc_report.BMC_REPORTS, namespace=namespace, fields=f"metadata.name={name}"
    )
    checker = host.controller("bmc-check", keys=nodes.keys)
    reporter = host.controller("bmc-report", keys=lambda: [name], workers=1)

    def lead(term: Term) -> None:
        checks = BmcChecks(
            client=host.client,
            nodes=nodes,
            reports=reports,
            bmcs=bmcs,
            events=host.events,
            clock=host.clock,
            settings=settings,
            results=results(),
            on_change=reporter.enqueue_all,
        )
        term.run(checker, checks.check)
        if stores_config_maps(settings):
            term.run(reporter, checks.report)

    host.on_lead(lead)
    host.spawn("FENCE_REDFISH_FILE", bmcs.run)
    nodes.on_change(checker.enqueue_changed)
    reports.on_change(lambda *_: reporter.enqueue_all())
    bmcs.on_change(checker.enqueue_all)
    bmcs.on_change(reporter.enqueue_all)


def _store_outages(host: Host, settings: Settings, outages: Outages) -> OutageStore:
    namespace = settings.pod_namespace
    cache = host.watch(STORED_OUTAGES, namespace=namespace, fields=f"metadata.name={NAME}")
    store = OutageStore(host.client, cache, namespace, outages, host.clock)
    if stores_config_maps(settings):
        controller = host.controller("outage-record", keys=lambda: [store.key], workers=1)
        host.on_lead(lambda term: term.run(controller, store.reconcile))
        cache.on_change(controller.enqueue_changed)
        outages.on_change(lambda _: controller.enqueue_all())
    return store


SERVICE = Service(
    name="oos-operator",
    summary="Marks dead nodes out of service, so that stateful pods fail over.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
)
main = SERVICE.main
