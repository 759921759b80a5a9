"""The entry point."""

import asyncio

from node_refresh import metrics
from node_refresh.cleanup import clean_up
from node_refresh.context import Context
from node_refresh.node_reconciler import NodeReconciler
from node_refresh.progress import holder_of
from node_refresh.reconciler import Reconciler
from node_refresh.refresh import REFRESHES, Refresh
from node_refresh.settings import Settings
from nodekeeper_common.command import Service
from nodekeeper_common.nodes import NODES, Node
from nodekeeper_common.runtime import Runtime

# A change in a pool has its running cycle survey it, so a burst of them gets one look.
_COALESCE_SECONDS = 0.25


def build(runtime: Runtime, settings: Settings) -> None:
    nodes, refreshes = runtime.watch(NODES), runtime.watch(REFRESHES)
    context = Context(
        runtime.client, runtime.clock, runtime.events, settings, nodes, refreshes, runtime.step_down
    )
    reconciler, node_reconciler = Reconciler(context), NodeReconciler(context)
    cycles = runtime.control("node-refresh", reconciler.reconcile, keys=refreshes.keys, workers=4)
    turns = runtime.control(
        "node-refresh-nodes",
        node_reconciler.reconcile,
        keys=lambda: [node.name for node in context.fleet.marked()],
    )
    context.wake_refresh, context.wake_node = cycles.enqueue, turns.enqueue
    pools_changed = asyncio.Event()

    def on_node(old: Node | None, new: Node | None) -> None:
        for node in filter(None, (old, new)):
            if (holder := holder_of(node)) is not None:
                turns.enqueue(node.name)
                cycles.enqueue(holder)
                if context.fleet.failures(holder):
                    context.wake_nodes_of(holder)
            if context.fleet.concerns(node):
                pools_changed.set()

    def on_refresh(old: Refresh | None, new: Refresh | None) -> None:
        if refresh := new or old:
            cycles.enqueue(refresh.name)
            if _terms(old) != _terms(new):
                context.wake_nodes_of(refresh.name)
            pools_changed.set()  # Its claims and its budget bear on the others.

    async def lead() -> None:
        try:
            while True:
                await pools_changed.wait()
                await asyncio.sleep(_COALESCE_SECONDS)
                pools_changed.clear()
                cycles.enqueue_all()
        finally:
            context.watches.close_all()
            context.notes.clear()
            reconciler.reset()
            node_reconciler.reset()
            metrics.forget_all()

    nodes.on_change(on_node)
    refreshes.on_change(on_refresh)
    runtime.while_leading(lead)


def _terms(refresh: Refresh | None) -> object:
    """The part of a NodeRefresh that its held nodes depend on."""
    return refresh and (refresh.spec, refresh.deleting, [it.id for it in refresh.status.nodes])


SERVICE = Service(
    name="node-refresh",
    summary="Drains and renews the nodes of a pool on a schedule.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
)
main = SERVICE.main
