"""The four caches, and which nodes each change in them concerns."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from ds_taint_manager.policy.view import View, note_stamps
from ds_taint_manager.resources.daemon_sets import DAEMON_SETS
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
        self._pods = host.watch(PODS, labels=POD_SELECTOR)
        self._daemon_sets = host.watch(DAEMON_SETS)
        self._csi_nodes = host.watch(CSI_NODES)
        self.nodes = host.watch(NODES)
        self._pods_on = self._pods.index(lambda pod: (pod.node,))
        self._gated: dict[str, datetime | None] = {}  # With when we saw the taint arrive.
        self._first_seen: dict[str, dict[datetime, datetime]] = {}
        self.nodes.on_change(self._track_taint)

    def view(self, node: Node, now: datetime) -> View:
        if node.name not in self._gated:
            return View()
        down = any(cache.problem for cache in self._relied_on())
        pods = self._pods_on[node.name]
        first_seen = note_stamps(node, pods, self._first_seen.get(node.name, {}), now)
        self._first_seen[node.name] = first_seen
        return View(
            daemon_sets=list(self._daemon_sets),
            pods=pods,
            csi_node=self._csi_nodes.get(node.name),
            first_seen=first_seen,
            tainted_at=self._gated[node.name],
            stale=down or self.catching_up_until(now) is not None,
        )

    def catching_up_until(self, now: datetime) -> datetime | None:
        recoveries = filter(None, (cache.recovered_at for cache in self._relied_on()))
        return max((at + _CATCH_UP for at in recoveries if now < at + _CATCH_UP), default=None)

    def feed(self, controller: Controller) -> None:
        def wake_its_node(old: Pod | None, new: Pod | None) -> None:
            if (pod := new or old) and pod.node in self._gated:
                controller.enqueue(pod.node)

        def wake_its_namesake(old: CsiNode | None, new: CsiNode | None) -> None:
            if (csi_node := new or old) and csi_node.name in self._gated:
                controller.enqueue(csi_node.name)

        def wake_gated_nodes(*_: object) -> None:
            for name in self._gated:
                controller.enqueue(name, backlog=True)

        self.nodes.on_change(controller.enqueue_changed)
        self._pods.on_change(wake_its_node)
        self._pods.on_recovery(wake_gated_nodes)
        self._daemon_sets.on_change(wake_gated_nodes)
        self._daemon_sets.on_recovery(wake_gated_nodes)
        self._csi_nodes.on_change(wake_its_namesake)
        self._csi_nodes.on_recovery(wake_gated_nodes)

    def _relied_on(self) -> Iterator[Informer[Any]]:
        yield from (self._pods, self._daemon_sets)
        if any(each.provides.csi_drivers for each in self._daemon_sets):
            yield self._csi_nodes

    def _track_taint(self, old: Node | None, new: Node | None) -> None:
        if new and new.has_taint(self._key):
            self._gated.setdefault(new.name, self._clock() if old else None)
        elif old:
            self._gated.pop(old.name, None)
            self._first_seen.pop(old.name, None)
