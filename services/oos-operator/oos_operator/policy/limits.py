"""Counts nodes against two limits: one control-plane node, and the rate of unproven taints."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from nodekeeper_common.clock import parse_time
from nodekeeper_common.nodes.node import Node
from oos_operator.resources import out_of_service
from oos_operator.settings import Settings

# `timeAdded` is rounded down to whole seconds, so the window is made longer by one.
_TIMESTAMP_STEP = timedelta(seconds=1)


class Limits:
    """`presumed` are the nodes as our unconfirmed writes would leave them. They count too."""

    def __init__(self, settings: Settings) -> None:
        self._rate_limited = settings.max_unfenced > 0 and not settings.needs_proof
        self._window = settings.not_ready_threshold + _TIMESTAMP_STEP
        self._control_plane: set[str] = set()
        self._slots: dict[str, datetime] = {}

    def count(self, old: Node | None, new: Node | None) -> None:
        if old:
            self._control_plane.discard(old.name)
            self._slots.pop(old.name, None)
        if new and uses_control_plane_slot(new):
            self._control_plane.add(new.name)
        if new and (slot := self.slot_of(new)):
            self._slots[new.name] = slot

    def other_control_plane(self, node: Node, presumed: Iterable[Node] = ()) -> str | None:
        if not node.is_control_plane:
            return None
        holders = {each.name for each in presumed if uses_control_plane_slot(each)}
        return min((holders | self._control_plane) - {node.name}, default=None)

    def rate_limit_slots(
        self, node: Node, now: datetime, presumed: Iterable[Node] = ()
    ) -> tuple[datetime, ...]:
        if node.ready or out_of_service.our_taint(node) or not self._rate_limited:
            return ()
        self._slots = {name: slot for name, slot in self._slots.items() if slot > now}
        slots = self._slots | {each.name: slot for each in presumed if (slot := self.slot_of(each))}
        # Anyone can set `timeAdded`, and a date far in the future must not use a slot for years.
        latest = now + 2 * self._window
        return tuple(slot for name, slot in slots.items() if name != node.name and slot <= latest)

    def slot_of(self, node: Node) -> datetime | None:
        """Until when this node counts against the rate limit."""
        taint = out_of_service.our_taint(node)
        if not (taint and self._rate_limited) or out_of_service.is_proven_off(node):
            return None
        added = parse_time(taint.time_added)
        return added + self._window if added else None


def uses_control_plane_slot(node: Node) -> bool:
    taken = out_of_service.our_taint(node) is not None or out_of_service.is_being_fenced(node)
    return node.is_control_plane and taken
