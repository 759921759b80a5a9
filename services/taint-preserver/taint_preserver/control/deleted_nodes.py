"""Remembers Nodes that were deleted without a last save, such as those without our finalizer."""

from dataclasses import dataclass
from datetime import datetime

from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import Store


@dataclass(frozen=True)
class DeletedNode:
    node: Node
    seen: datetime


class DeletedNodes:
    def __init__(self, nodes: Store[Node], clock: Clock) -> None:
        self._nodes, self._clock = nodes, clock
        self._unsaved: dict[str, DeletedNode] = {}
        self._settled: set[str] = set()

    def get(self, name: str) -> DeletedNode | None:
        return self._unsaved.get(name)

    def settle(self, node: Node) -> None:
        """Note that this deleted Node needs no further save, even if the cache still has it."""
        if (deleted_node := self.get(node.name)) and deleted_node.node.uid == node.uid:
            del self._unsaved[node.name]
        elif (cached := self._nodes.get(node.name)) and cached.uid == node.uid:
            self._settled.add(node.uid)

    def is_settled(self, node: Node) -> bool:
        return node.uid in self._settled

    def note(self, old: Node | None, new: Node | None) -> None:
        if new or not old:
            return
        if old.uid in self._settled:
            self._settled.remove(old.uid)
        # A Node that was never restored lacks its taints, so it must not overwrite the earlier
        # Node's record.
        elif old.restored:
            self._unsaved[old.name] = DeletedNode(old, self._clock())
