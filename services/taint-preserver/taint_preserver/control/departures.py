"""The last state of Nodes that went without a last save, such as those without the finalizer."""

from dataclasses import dataclass
from datetime import datetime

from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import Store


@dataclass(frozen=True)
class Departure:
    node: Node
    seen: datetime


class Departures:
    def __init__(self, nodes: Store[Node], clock: Clock) -> None:
        self._nodes, self._clock = nodes, clock
        self._unsaved: dict[str, Departure] = {}
        self._settled: set[str] = set()

    def get(self, name: str) -> Departure | None:
        return self._unsaved.get(name)

    def settle(self, node: Node) -> None:
        """This Node is gone and needs nothing more, whether or not the watch has said so yet."""
        if (departure := self.get(node.name)) and departure.node.uid == node.uid:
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
        # A Node that was never restored must not displace its predecessor.
        elif old.restored:
            self._unsaved[old.name] = Departure(old, self._clock())
