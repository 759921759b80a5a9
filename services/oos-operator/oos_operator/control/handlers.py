"""Change handlers, which update the counts and enqueue the nodes that a change affects."""

from collections.abc import Callable
from dataclasses import dataclass

from nodekeeper_common import log
from nodekeeper_common.clock import Clock, format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.informer import Informer
from oos_operator.policy.limits import Limits, uses_control_plane_slot
from oos_operator.policy.outages import Outage, Outages, zones_of
from oos_operator.policy.transitions import Transitions
from oos_operator.policy.verdicts import Guard
from oos_operator.policy.withheld import Withheld


@dataclass(frozen=True)
class Handlers:
    controller: Controller
    nodes: Informer[Node]
    transitions: Transitions
    outages: Outages
    limits: Limits
    withheld: Callable[[], Withheld]
    clock: Clock

    def guard_lifted(self, *guards: Guard) -> None:
        for guard in guards:
            for name in self.withheld()[guard]:
                self.controller.enqueue(name, backlog=True)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        now, watching = self.clock(), self.nodes.synced.is_set()
        self.transitions.note(old, new, now, watching=watching)
        self.outages.count(old, new)
        self.limits.count(old, new)
        self.controller.enqueue_changed(old, new)
        # During the first list the counts are incomplete, and could look like a mass outage.
        if watching:
            self.outages.review({z for node in (old, new) if node for z in zones_of(node)}, now)
        if old and uses_control_plane_slot(old) and not (new and uses_control_plane_slot(new)):
            self.guard_lifted(Guard.CONTROL_PLANE)
        slot = old and self.limits.slot_of(old)
        if slot and slot > now and not (new and self.limits.slot_of(new) == slot):
            self.guard_lifted(Guard.RATE_LIMIT)

    def outage_changed(self, outage: Outage) -> None:
        if not outage.ended:
            log.warning("a mass outage began", place=outage.place)
            return
        log.info("a mass outage ended", place=outage.place, at=format_time(outage.ended))
        for name in self.withheld()[Guard.MASS_OUTAGE]:
            if (node := self.nodes.get(name)) and outage.zone in zones_of(node):
                self.controller.enqueue(name, backlog=True)
