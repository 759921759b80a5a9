"""Which change in the cluster wakes which reconciler."""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from node_refresh.api.maintenance import Maintenance
from node_refresh.api.mark import has_traces
from node_refresh.api.refresh import Refresh
from node_refresh.cluster.budgets import DisruptionBudget
from node_refresh.cluster.daemons import is_control_plane_pod
from node_refresh.cluster.pods import Pod
from node_refresh.cluster.volumes import Attachment
from node_refresh.context import Context
from node_refresh.triggers import reboot_required
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.store import looks_the_same
from nodekeeper_common.runtime.term import Term

# A burst of changes to Nodes gets one look at the pools.
_COALESCE_SECONDS = 0.25


@dataclass
class Wakeups:
    context: Context
    refreshes: Controller
    admission: Controller
    nodes: Controller
    silences: Controller

    def follow(self, term: Term) -> None:
        caches, self.cluster_changed = self.context.caches, asyncio.Event()
        term.follow(caches.nodes, self._on_node)
        term.follow(caches.maintenances, self._on_maintenance)
        term.follow(caches.refreshes, self._on_refresh)
        term.follow(caches.pods, self._on_pod)
        term.follow(caches.budgets, self._on_budget)
        term.follow(caches.attachments, self._on_attachment)
        term.follow(self.context.pauses, lambda *_: self.wake_all())
        term.keep_running(self._coalesce())

    async def _coalesce(self) -> None:
        while True:
            await self.cluster_changed.wait()
            await asyncio.sleep(_COALESCE_SECONDS)
            self.cluster_changed.clear()
            self.wake_all()

    def wake_all(self) -> None:
        self.refreshes.enqueue_all()
        if self.context.caches.pending:
            self.admission.enqueue_all()
        for it in self.context.caches.admitted:
            self.nodes.enqueue(it.node_name)

    def _wake_node(self, name: str) -> None:
        node = self.context.nodes.get(name)
        if self.context.caches.open_on(name) or (node and has_traces(node)):
            self.nodes.enqueue(name)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if not (node := new or old) or (
            old and new and self._only_unnamed_conditions_differ(old, new)
        ):
            return
        self.context.pools.note_change(node.name)
        self._wake_node(node.name)
        self.cluster_changed.set()

    def _only_unnamed_conditions_differ(self, old: Node, new: Node) -> bool:
        """Some agents give their condition a new time with each heartbeat."""
        changed = {each.type for each in {*old.conditions} ^ {*new.conditions}}
        whens = [each.spec.when for each in self.context.refreshes if each.spec.when]
        named = {
            *reboot_required.CONDITIONS,
            *(it.type for when in whens for it in when.conditions),
        }
        return not changed & named and looks_the_same(replace(old, conditions=new.conditions), new)

    def _on_maintenance(self, old: Maintenance | None, new: Maintenance | None) -> None:
        if not (it := new or old):
            return
        self.context.pools.note_change(it.node_name)
        self.nodes.enqueue(it.node_name)
        self.silences.enqueue(it.node_name)
        if not (old and new and old.generation == new.generation):
            self.admission.enqueue_all()
        if old and new and old.generation != new.generation:
            self.context.reader.forget()
        if it.spec.refresh:
            self.refreshes.enqueue(it.spec.refresh.name)
        if new and new.failure and not (old and old.failure):
            self.wake_all()  # The other drains of its pool are undone at once.
        if not (old and new) or _for_others(old) != _for_others(new):
            self.admission.enqueue_all()
            self.cluster_changed.set()

    def _on_refresh(self, old: Refresh | None, new: Refresh | None) -> None:
        if not (refresh := new or old):
            return
        self.refreshes.enqueue(refresh.name)
        if not new:
            self.context.pools.forget(refresh)
        if not (old and new) or (old.generation, old.abort, old.deleting) != (
            new.generation,
            new.abort,
            new.deleting,
        ):
            self.context.reader.forget()
            self.wake_all()
            self.silences.enqueue_all()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not (pod := new or old):
            return
        context = self.context
        if pod.job and not new and context.caches.open_on(pod.node):
            context.job_pods.setdefault(pod.node, {})[pod.owner_uid] = pod.job
        self._wake_node(pod.node)
        for it in context.caches.awaiting[pod.workload] if pod.workload else ():
            self.nodes.enqueue(it.node_name)
        hours = any(it.hours for each in (old, new) if each for it in each.protections)
        if hours or is_control_plane_pod(pod) or pod.namespace == context.settings.pod_namespace:
            self.cluster_changed.set()

    def _on_budget(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        """A drain asks only which budgets cover a pod, and whether they are closed."""
        if old and new and (old.selector, old.allowed < 1) == (new.selector, new.allowed < 1):
            return
        if budget := new or old:
            for it in self.context.caches.admitted:
                if any(each.namespace == budget.namespace for each in it.status.workloads):
                    self.nodes.enqueue(it.node_name)

    def _on_attachment(self, old: Attachment | None, new: Attachment | None) -> None:
        if attachment := new or old:
            self._wake_node(attachment.node)


def _for_others(it: Maintenance) -> object:
    """The part of a NodeMaintenance that other nodes' admission depends on."""
    status = it.status
    return (
        status.step,
        status.late,
        status.recovered,
        status.queued,
        bool(status.phase),
        it.deleting,
    )
