"""The entry point."""

from prometheus_client import REGISTRY

from ds_taint_manager.caches import Caches
from ds_taint_manager.cleanup import clean_up
from ds_taint_manager.metrics import Metrics
from ds_taint_manager.reconciler import Reconciler
from ds_taint_manager.settings import Settings
from ds_taint_manager.waits import Waits
from nodekeeper_common.command import Service
from nodekeeper_common.runtime import Runtime


def build(runtime: Runtime, settings: Settings) -> None:
    caches, waits = Caches(runtime, settings), Waits(runtime.events, settings)
    metrics = Metrics(caches.nodes, waits, runtime.clock)
    REGISTRY.register(metrics)
    reconciler = Reconciler(caches, waits, metrics, runtime.events, runtime.clock, settings)
    caches.feed(runtime.control(SERVICE.name, reconciler.reconcile, keys=caches.nodes.keys))
    runtime.while_leading(waits.keep_while_leading)


SERVICE = Service(
    name="ds-taint-manager",
    summary="Lifts a node's startup taint once the DaemonSets that it needs are ready there.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
    metrics_addr=":9090",
)
main = SERVICE.main
