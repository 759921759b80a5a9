"""The entry point."""

from nodekeeper_common.command import Service
from nodekeeper_common.nodes import NODES
from nodekeeper_common.runtime import Runtime
from taint_preserver import metrics
from taint_preserver.archive import Archive
from taint_preserver.cleanup import clean_up
from taint_preserver.departures import Departures
from taint_preserver.reconciler import Reconciler
from taint_preserver.record import RECORDS, StoredRecord, record_name
from taint_preserver.settings import Settings


def build(runtime: Runtime, settings: Settings) -> None:
    nodes = runtime.watch(NODES)
    # No label selector: the original's records have no labels.
    records = runtime.watch(RECORDS, namespace=settings.configmap_namespace)
    # An altered record may no longer say whose it is.
    owners = nodes.index(lambda node: [record_name(node.name)])
    unreadable = records.index(lambda record: [True] if record.problem else [])

    departures = Departures(nodes, runtime.clock)
    if not settings.dry_run:
        runtime.while_leading(departures.run)
    archive = Archive(runtime.client, records, settings.configmap_namespace)
    reconciler = Reconciler(nodes, archive, departures, runtime.events, runtime.clock, settings)

    def names() -> list[str]:
        """Nodes that wait for us come first."""
        waiting_first = sorted(nodes, key=lambda node: node.restored and not node.deleted)
        return [*(node.name for node in waiting_first), *(r.node for r in records if r.node)]

    controller = runtime.control("taint-preserver", reconciler.reconcile, keys=names)

    def record_changed(old: StoredRecord | None, new: StoredRecord | None) -> None:
        if record := new or old:
            for name in [record.node] if record.node else [n.name for n in owners[record.name]]:
                controller.enqueue(name)

    nodes.on_change(controller.enqueue_changed)
    nodes.on_change(metrics.forget_if_gone)
    records.on_change(record_changed)
    metrics.UNREADABLE.set_function(lambda: len(unreadable[True]))


SERVICE = Service(
    name="taint-preserver",
    summary="Gives a Node that is deleted and registered again its custom taints back.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
)
main = SERVICE.main
