"""The entry point."""

from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.service.command import Service
from nodekeeper_common.service.host import Host
from taint_preserver import metrics
from taint_preserver.cleanup import clean_up
from taint_preserver.control.deleted_nodes import DeletedNodes
from taint_preserver.control.dry_run import DryRunReconciler
from taint_preserver.control.reconciler import Reconciler
from taint_preserver.resources.record import RECORDS, StoredRecord, record_name
from taint_preserver.resources.record_store import RecordStore
from taint_preserver.settings import Settings


def build(host: Host, settings: Settings) -> None:
    nodes = host.watch(NODES)
    # There is no label selector, because the original controller's records have no labels.
    records = host.watch(RECORDS, namespace=settings.configmap_namespace)
    # An edited record may no longer name its node, so we also find the node by the record's name.
    owners = nodes.index(lambda node: [record_name(node.name)])
    unreadable = records.index(lambda record: [True] if record.problem else [])

    record_store = RecordStore(host.client, records, settings.configmap_namespace)

    def names() -> list[str]:
        """All node names, starting with those that wait for a restore or a deletion."""
        waiting_first = sorted(nodes, key=lambda node: node.restored and not node.deleted)
        return [*(node.name for node in waiting_first), *(r.node for r in records if r.node)]

    controller = host.controller(SERVICE.name, keys=names)

    def lead(term: Term) -> None:
        events, clock = host.events, host.clock
        if settings.dry_run:
            term.run(
                controller, DryRunReconciler(nodes, record_store, events, clock, settings).reconcile
            )
            return
        deleted_nodes = DeletedNodes(nodes, clock)
        term.follow(nodes, deleted_nodes.note)
        reconciler = Reconciler(nodes, record_store, deleted_nodes, events, clock, settings)
        term.run(controller, reconciler.reconcile)

    def record_changed(old: StoredRecord | None, new: StoredRecord | None) -> None:
        if record := new or old:
            for name in [record.node] if record.node else [n.name for n in owners[record.name]]:
                controller.enqueue(name)

    host.on_lead(lead)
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
