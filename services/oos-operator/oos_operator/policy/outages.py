"""Counts the nodes that are not Ready, and knows when a mass outage began and ended."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from nodekeeper_common.nodes.node import Node
from oos_operator.policy.transitions import Transitions
from oos_operator.resources.out_of_service import is_reported_off
from oos_operator.settings import Settings

CLUSTER = ""
"""Stands for the whole cluster where a zone is expected."""


class Outage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    zone: str = CLUSTER
    began: datetime
    ended: datetime | None = None

    @property
    def place(self) -> str:
        return place_of(self.zone)


def place_of(zone: str) -> str:
    return f"zone {zone}" if zone else "the cluster"


def zones_of(node: Node) -> tuple[str, ...]:
    return (CLUSTER, node.zone) if node.zone else (CLUSTER,)


class Outages:
    def __init__(self, settings: Settings, transitions: Transitions) -> None:
        self._transitions = transitions
        self.total, self.not_ready = Counter[str](), Counter[str]()
        self._limit, self._cooldown = settings.max_unhealthy, settings.cooldown
        self._latest: dict[str, Outage] = {}
        self._handlers: list[Callable[[Outage], None]] = []

    def on_change(self, handler: Callable[[Outage], None]) -> None:
        self._handlers.append(handler)

    def around(self, node: Node) -> tuple[Outage, ...]:
        return tuple(self._latest[zone] for zone in zones_of(node) if zone in self._latest)

    def current(self, now: datetime) -> list[Outage]:
        """The outages that are going on, or are in their cooldown."""
        return self.unexpired((self._latest[zone] for zone in sorted(self._latest)), now)

    def unexpired(self, outages: Iterable[Outage], now: datetime) -> list[Outage]:
        return [each for each in outages if not each.ended or now < each.ended + self._cooldown]

    def count(self, old: Node | None, new: Node | None) -> None:
        for node, step in ((old, -1), (new, 1)):
            # A machine that the cloud reports as off is no sign of a network failure.
            if node is None or is_reported_off(node):
                continue
            for zone in zones_of(node):
                self.total[zone] += step
                self.not_ready[zone] += 0 if node.ready else step
                if not self.total[zone]:
                    del self.total[zone], self.not_ready[zone]

    def review(self, zones: Iterable[str], now: datetime) -> None:
        """Begin or end outages, as the counts now demand."""
        for zone in zones:
            last = self._latest.get(zone)
            going_on = last if last and not last.ended else None
            if self._is_outage(zone, self.not_ready[zone]):
                if not going_on:
                    self._set(Outage(zone=zone, began=now), now)
            elif going_on:
                self._set(replace(going_on, ended=now), now)

    def catch_up(self, nodes: Collection[Node], stored: Iterable[Outage], now: datetime) -> None:
        """Learn what happened while this process was not looking.

        It takes both the ConfigMap and the Nodes. The ConfigMap misses an outage that took the
        operator down with it, and the Nodes don't show one that ended when dead ones were deleted.
        """
        for outage in stored:
            # An outage that is older than all of its nodes was about other machines.
            seen = outage.ended or outage.began
            if any(node.created <= seen and outage.zone in zones_of(node) for node in nodes):
                # The last leader's clock may have been ahead, which must not prolong a cooldown.
                ended = outage.ended and min(outage.ended, now)
                self._merge(replace(outage, began=min(outage.began, now), ended=ended), now)
        self.review({*self.total, *self._latest}, now)
        for outage in self._inferred(nodes, now):
            self._merge(outage, now)

    def _inferred(self, nodes: Iterable[Node], now: datetime) -> Iterable[Outage]:
        """Infer a past outage by assuming that nodes which just turned Ready were down together."""
        returns = defaultdict[str, list[datetime]](list)
        for node in nodes:
            transition = self._transitions.of(node, now)
            # A young node has more likely just joined than come back.
            recent = transition.since > max(node.created + self._cooldown, now - self._cooldown)
            # A date in the future would look recent at every restart.
            if node.ready and recent and transition.plausible:
                for zone in zones_of(node):
                    returns[zone].append(transition.since)
        for zone, moments in returns.items():
            for returned, moment in enumerate(sorted(moments, reverse=True), start=1):
                if self._is_outage(zone, self.not_ready[zone] + returned):
                    yield Outage(zone=zone, began=moment, ended=moment)
                    break

    def _merge(self, other: Outage, now: datetime) -> None:
        known = self._latest.get(other.zone)
        if not known or (known.ended and known.ended < (other.ended or other.began)):
            self._set(other, now)

    def _is_outage(self, zone: str, not_ready: int) -> bool:
        return not_ready > 1 and self._limit.is_exceeded(not_ready, self.total[zone])

    def _set(self, outage: Outage, now: datetime) -> None:
        self._latest = {each.zone: each for each in [*self.current(now), outage]}
        for handler in self._handlers:
            handler(outage)
