"""Takes the NodeMaintenances of a node through the step table. Its key is the node's name."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import datetime

from node_refresh.api.maintenance import FINALIZER, Maintenance
from node_refresh.api.maintenance_status import Step
from node_refresh.api.mark import has_traces, mark_of
from node_refresh.checks.pods import is_our_job
from node_refresh.context import Context
from node_refresh.maintenance.driver import Driver
from node_refresh.maintenance.ending import release
from node_refresh.maintenance.node_writes import write_whole
from nodekeeper_common.clock import earliest
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.finalizers import add_finalizer, remove_finalizer


class MaintenanceReconciler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._drivers: dict[str, dict[str, Driver]] = {}
        self._control_plane = asyncio.Lock()

    async def reconcile(self, name: str) -> datetime | None:
        context, wakes, errors = self._context, [], []
        async with self._lock_for(name):
            # One that keeps failing must not keep another, such as an urgent hold, from its turn.
            for each in context.caches.records_of(name):
                try:
                    wakes.append(await self._advance(each.name))
                except NodekeeperError as cause:
                    errors.append(cause)
        self._forget_ended(name)
        if errors:
            raise errors[0]
        node = context.nodes.get(name)
        return earliest(*wakes, await self._remove_stray_mark(node) if node else None)

    def _lock_for(self, name: str) -> AbstractAsyncContextManager[None]:
        """An urgent hold skips admission, so two control-plane nodes could else go on together."""
        node = self._context.nodes.get(name)
        return self._control_plane if node and node.is_control_plane else nullcontext()

    async def _advance(self, name: str) -> datetime | None:
        context, wake = self._context, None
        if not (it := context.maintenances.get(name)):
            return None
        never_admitted = it.step is Step.PENDING and not it.status.steps
        if never_admitted and context.settings.dry_run and not it.deleting:
            return None
        withdrawn = never_admitted and it.deleting and it.routine
        if it.unreadable and it.failure:
            context.announce(it, "UnreadableStatus", it.failure.message, warning=True, once=True)
        elif not withdrawn and (not it.finished or it.retry_requested):
            if not it.deleting:
                it = await add_finalizer(context.maintenances, it, FINALIZER)
            drivers = self._drivers.setdefault(it.node_name, {})
            driver = drivers.get(it.uid) or drivers.setdefault(it.uid, Driver(context, it))
            it, wake = await driver.advance(it)
        if it.finished or (it.deleting and (it.unreadable or it.step is Step.PENDING)):
            await remove_finalizer(context.maintenances, it, FINALIZER)
        return wake

    def _forget_ended(self, name: str) -> None:
        unfinished = {it.uid for it in self._context.caches.open_on(name)}
        drivers = self._drivers.get(name, {})
        for uid in drivers.keys() - unfinished:
            drivers.pop(uid).close()
        if not drivers:
            self._drivers.pop(name, None)
            self._context.job_pods.pop(name, None)

    async def _remove_stray_mark(self, node: Node) -> datetime | None:
        """For a mark that was set by hand, or whose NodeMaintenance was removed by force."""
        context, mark = self._context, mark_of(node)
        if not has_traces(node):
            return None
        if mark and not context.maintenances.get(mark.maintenance):
            await context.maintenances.refresh(mark.maintenance)
        if any(_claims(it, node) for it in context.caches.open_on(node.name)):
            return None
        view = context.view()
        if any(is_our_job(pod, view) and pod.running for pod in view.caches.pods_on[node.name]):
            return None  # The pod's end wakes us.
        # Nobody has verified a node whose action had begun, so that one stays cordoned.
        uncordon = mark is not None and mark.deadline is None
        if mark and mark.deadline and view.now < mark.deadline and not node.ready:
            return mark.deadline  # oos-operator must not take a reboot for a death.
        change = release(node, view, "", uncordon=uncordon, drained=mark is not None)
        await write_whole(context.nodes, node, change)
        stays = "; it stays cordoned" if change.applied_to(node).cordoned else ""
        message = f"removed a mark that no NodeMaintenance accounts for{stays}"
        context.events.emit(NODES, node, "NodeReleased", message, warning=True)
        return None


def _claims(it: Maintenance, node: Node) -> bool:
    mark = mark_of(node)
    if mark:
        return mark.maintenance == it.name and (it.uses_budget or it.is_open_hold)
    return it.has_node
