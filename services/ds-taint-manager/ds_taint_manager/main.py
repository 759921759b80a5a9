"""The entry point."""

from prometheus_client import REGISTRY

from ds_taint_manager.cleanup import clean_up
from ds_taint_manager.control.caches import Caches
from ds_taint_manager.control.reconciler import Reconciler
from ds_taint_manager.control.waits import Waits
from ds_taint_manager.metrics import Metrics
from ds_taint_manager.settings import Settings
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.service.command import Service
from nodekeeper_common.service.host import Host


def build(host: Host, settings: Settings) -> None:
    caches = Caches(host, settings)
    waits = host.per_term(lambda: Waits(host.events, settings))
    metrics = Metrics(caches.nodes, waits, host.clock)
    REGISTRY.register(metrics)
    controller = host.controller(SERVICE.name, keys=caches.nodes.keys)
    caches.feed(controller)

    def lead(term: Term) -> None:
        reconciler = Reconciler(caches, waits(), metrics, host.events, host.clock, settings)
        term.run(controller, reconciler.reconcile)

    host.on_lead(lead)


SERVICE = Service(
    name="ds-taint-manager",
    summary="Lifts a node's startup taint once the DaemonSets that it needs are ready there.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
    metrics_addr=":9090",
)
main = SERVICE.main
