"""The caches, and which nodes to look at again when something in them changes."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from ds_taint_manager.policy.view import View, note_stamps
from ds_taint_manager.resources.daemon_sets import DAEMON_SETS, DaemonSet
from ds_taint_manager.resources.namespaces import NAMESPACES, RESTRICTED_SELECTOR
from ds_taint_manager.resources.nodes import NODES
from ds_taint_manager.resources.pods import POD_SELECTOR, PODS, Pod
from ds_taint_manager.settings import Settings
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.provisions import CSI_NODES, CsiNode
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.host import Host

# A watch that has just reconnected is still replaying what it missed.
_CATCH_UP = timedelta(seconds=1)


class Caches:
    def __init__(self, host: Host, settings: Settings) -> None:
        self._clock, self._key = host.clock, settings.taint_key
        self._rearms = settings.rearm_on_reboot
        self._restricted = host.watch(NAMESPACES, labels=RESTRICTED_SELECTOR)
        self._pods = host.watch(PODS, labels=POD_SELECTOR)
        self._daemon_sets = host.watch(DAEMON_SETS)
        self._csi_nodes = host.watch(CSI_NODES)
        self.nodes = host.watch(NODES)
        self._pods_on = self._pods.index(lambda pod: (pod.node,))
        self._csi_drivers = self._daemon_sets.index(
            lambda each: [each.uid] if each.provides.csi_drivers else []
        )
        # The nodes that have the startup taint, each with the time at which we saw it added.
        self._gated: dict[str, datetime | None] = {}
        self._first_seen: dict[str, dict[datetime, datetime]] = {}
        self.nodes.on_change(self._track_taint)

    def view(self, node: Node, now: datetime) -> View:
        pods = self._pods_on[node.name]
        if node.name not in self._gated:
            # The mark of an open node follows only its CSI drivers' pods, for the next reboot.
            drivers = [each for pod in pods for each in self._csi_drivers[pod.owner_uid]]
            restricted = [it.namespace for it in drivers if self._restricted.get(it.namespace)]
            return View(daemon_sets=drivers, pods=pods, restricted_namespaces=restricted)
        down = any(cache.problem for cache in self._relied_on())
        first_seen = note_stamps(node, pods, self._first_seen.get(node.name, {}), now)
        self._first_seen[node.name] = first_seen
        return View(
            daemon_sets=list(self._daemon_sets),
            pods=pods,
            csi_node=self._csi_nodes.get(node.name),
            restricted_namespaces=set(self._restricted.keys()),
            first_seen=first_seen,
            tainted_at=self._gated[node.name],
            stale=down or self.catching_up_until(now) is not None,
        )

    def catching_up_until(self, now: datetime) -> datetime | None:
        recoveries = filter(None, (cache.recovered_at for cache in self._relied_on()))
        return max((at + _CATCH_UP for at in recoveries if now < at + _CATCH_UP), default=None)

    def feed(self, controller: Controller) -> None:
        def wake_node_of_pod(old: Pod | None, new: Pod | None) -> None:
            if not (pod := new or old):
                return
            if pod.node in self._gated or (self._rearms and self._csi_drivers[pod.owner_uid]):
                controller.enqueue(pod.node)

        def wake_nodes_of_driver(old: DaemonSet | None, new: DaemonSet | None) -> None:
            if self._rearms and new and new.provides.csi_drivers:
                controller.enqueue_all()

        def wake_node_of_csi_node(old: CsiNode | None, new: CsiNode | None) -> None:
            if (csi_node := new or old) and csi_node.name in self._gated:
                controller.enqueue(csi_node.name)

        def wake_gated_nodes(*_: object) -> None:
            for name in self._gated:
                controller.enqueue(name, backlog=True)

        self.nodes.on_change(controller.enqueue_changed)
        self._pods.on_change(wake_node_of_pod)
        self._pods.on_recovery(wake_gated_nodes)
        self._daemon_sets.on_change(wake_gated_nodes)
        self._daemon_sets.on_change(wake_nodes_of_driver)
        self._daemon_sets.on_recovery(wake_gated_nodes)
        self._restricted.on_change(wake_gated_nodes)
        self._restricted.on_recovery(wake_gated_nodes)
        self._csi_nodes.on_change(wake_node_of_csi_node)
        self._csi_nodes.on_recovery(wake_gated_nodes)

    def _relied_on(self) -> Iterator[Informer[Any]]:
        yield from (self._pods, self._daemon_sets)
        if any(each.provides.csi_drivers for each in self._daemon_sets):
            yield self._csi_nodes
        if any(self._restricted.get(each.namespace) for each in self._daemon_sets):
            yield self._restricted

    def _track_taint(self, old: Node | None, new: Node | None) -> None:
        if new and new.has_taint(self._key):
            self._gated.setdefault(new.name, self._clock() if old else None)
        elif old:
            self._gated.pop(old.name, None)
            self._first_seen.pop(old.name, None)
