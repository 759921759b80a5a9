"""The last state of Nodes that went without a last save, such as those without the finalizer."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes import Node
from nodekeeper_common.store import Store


@dataclass(frozen=True)
class Departure:
    node: Node
    seen: datetime


class Departures:
    """Remembers only while `run` runs, so that a standby collects nothing."""

    def __init__(self, nodes: Store[Node], clock: Clock) -> None:
        self._nodes, self._clock = nodes, clock
        self._unsaved: dict[str, Departure] = {}
        self._released: set[str] = set()
        self._running = False
        nodes.on_change(self._note)

    async def run(self) -> None:
        self._running = True
        try:
            await asyncio.Event().wait()
        finally:
            self._running = False
            self._unsaved.clear()

    def get(self, name: str) -> Departure | None:
        return self._unsaved.get(name)

    def settle(self, node: Node) -> None:
        """This Node is gone and needs nothing more, whether or not the watch has said so yet."""
        if (departure := self.get(node.name)) and departure.node.uid == node.uid:
            del self._unsaved[node.name]
        elif (cached := self._nodes.get(node.name)) and cached.uid == node.uid:
            self._released.add(node.uid)

    def is_settled(self, node: Node) -> bool:
        return node.uid in self._released

    def _note(self, old: Node | None, new: Node | None) -> None:
        if new or not old:
            return
        if old.uid in self._released:
            self._released.remove(old.uid)
        # A Node that was never restored must not displace its predecessor.
        elif self._running and old.restored:
            self._unsaved[old.name] = Departure(old, self._clock())
