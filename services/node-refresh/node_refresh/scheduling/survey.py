"""Where each node of a pool stands in a cycle."""

from bisect import bisect_left, insort
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from msgspec import Struct

from node_refresh.actions import ACTIONS
from node_refresh.checks import QUEUE_CHECKS, availability, pods, spare
from node_refresh.checks.check import first_hold
from node_refresh.checks.holds import NodeHold, Standing, blocked
from node_refresh.checks.view import View
from node_refresh.resources.progress import Result, last_renewed, outcomes_of
from node_refresh.resources.refresh import Cycle, Refresh
from node_refresh.resources.request import Remedy, Request
from node_refresh.triggers.remedy import remedy_for
from nodekeeper_common.clock import earliest
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import with_reasons


@dataclass
class Survey:
    total: int = 0
    done: int = 0
    queue: list[Node] = field(default_factory=list)
    """The nodes that may start, in order."""
    holds: dict[str, NodeHold] = field(default_factory=dict)
    """What keeps each of the others out of the queue, by its name."""
    returned: int = 0
    """How many of the queue were deferred, and are back to be asked about again."""
    remedies: dict[str, Remedy] = field(default_factory=dict)
    """Under `when`, those of the due nodes that are not in progress."""
    until: datetime | None = None
    """When time alone makes it out of date."""

    def is_sick(self, name: str) -> bool:
        return name in self.remedies and self.remedies[name].sick

    def reasons(self, *standings: Standing) -> dict[str, str]:
        return {name: it.message for name, it in self.holds.items() if it.standing in standings}

    def request(self, refresh: Refresh, node: Node) -> Request:
        rivals = [each.name for each in self.queue[:2] if each.name != node.name]
        if self.is_sick(node.name):  # The others wait for the budget that it uses.
            rivals = list(filter(self.is_sick, rivals))
        alone = not (refresh.status.nodes or rivals)
        return Request.of(refresh, node, alone=alone, remedy=self.remedies.get(node.name))

    @property
    def progress(self) -> str:
        return f"{self.done}/{self.total}"

    @property
    def summary(self) -> str:
        text = f"refreshed {self.done} of {self.total} nodes"
        if stuck := self.reasons(Standing.BLOCKED, Standing.WAITING):
            text += f"; left: {with_reasons(stuck)}"
        if passed_over := self.reasons(Standing.PASSED_OVER):
            text += f"; passed over: {with_reasons(passed_over)}"
        return text


def survey(
    refresh: Refresh,
    cycle: Cycle,
    view: View,
    tried: Mapping[str, NodeHold] | None = None,
    asked: Mapping[str, datetime] | None = None,
) -> Survey:
    """One pass over the pool.

    By UID, `tried` is what held nodes that were to start, and `asked` is when any was deferred.
    """
    return Surveyor().survey(refresh, cycle, view, tried or {}, asked)


class _Place(Struct, frozen=True, gc=False):
    """What a node adds to a survey."""

    node: Node
    done: bool = False
    remedy: Remedy | None = None
    hold: NodeHold | None = None
    rank: tuple[object, ...] = ()
    """Its order in the queue, if it is in it."""
    returned: bool = False


class Surveyor:
    """Keeps the survey of one NodeRefresh, and places again only the nodes that have changed.

    The Nodes in its queue may be a heartbeat behind.
    """

    def __init__(self) -> None:
        self._inputs: object = None
        self._version = 0
        self._claimed: dict[str, str] = {}
        self._places: dict[str, _Place] = {}
        self._last = Survey()

    def survey(
        self,
        refresh: Refresh,
        cycle: Cycle,
        view: View,
        tried: Mapping[str, NodeHold],
        asked: Mapping[str, datetime] | None = None,
    ) -> Survey:
        pool, asked, last = view.pools.of(refresh.spec), asked or {}, self._last
        claimed = {claim.uid: claim.name for claim in refresh.status.nodes if not claim.ended}
        of_cycle = (cycle.id, cycle.began, cycle.retries, cycle.deleted)
        inputs = (pool, of_cycle, dict(tried), dict(asked), _shared(refresh, view))
        expired = last.until and view.now >= last.until
        changes = None if expired or inputs != self._inputs else pool.changes_since(self._version)
        if changes is None:
            names, found = [node.name for node in pool], Survey(cycle.deleted, cycle.deleted)
            self._places = {}
        else:
            names = [node.name for change in changes for node in change if node]
            names += (name for _, name in claimed.items() ^ self._claimed.items())
            if not names:
                return last
            found = replace(
                last, queue=[*last.queue], holds={**last.holds}, remedies={**last.remedies}
            )
        self._inputs = None  # Until the survey is whole again.
        found.until = earliest(found.until, view.needs(refresh).next)
        for name in dict.fromkeys(names):
            self._remove(found, name)
            node = view.pools.nodes.get(name) if name in pool else None
            if node and (place := _place(node, refresh, cycle, view, claimed, tried, asked)):
                self._add(found, place)
        self._inputs, self._version, self._claimed = inputs, pool.version, claimed
        self._last = found
        return found

    def _add(self, found: Survey, place: _Place) -> None:
        name = place.node.name
        self._places[name] = place
        found.total += 1
        found.done += place.done
        found.returned += place.returned
        if remedy := place.remedy:
            found.remedies[name], found.until = remedy, earliest(found.until, remedy.until)
        if place.hold:
            found.holds[name] = place.hold
        if place.rank:
            insort(found.queue, place.node, key=self._rank)

    def _remove(self, found: Survey, name: str) -> None:
        if not (place := self._places.get(name)):
            return
        if place.rank:
            del found.queue[bisect_left(found.queue, place.rank, key=self._rank)]
        found.total -= 1
        found.done -= place.done
        found.returned -= place.returned
        found.remedies.pop(name, None)
        found.holds.pop(name, None)
        del self._places[name]

    def _rank(self, node: Node) -> tuple[object, ...]:
        return self._places[node.name].rank


def _shared(refresh: Refresh, view: View) -> object:
    """All that a node's place depends on besides itself and its claim."""
    pools, pool = view.pools, view.pools.of(refresh.spec)
    peers = None
    if any(node.name in pool for node in pools.control_plane):
        peers = {it.name: (it, it.name in view.claimants) for it in pools.control_plane}
    spares = spare.last_available(refresh.by, refresh.spec, view)
    sick = view.needs(refresh).sick
    repairs = (sick and (set(sick), len(pool)), view.written_off, pools.runs.resource_version)
    return refresh.spec, view.own_node, peers, spares, len(pool) == 1, repairs


def _place(
    node: Node,
    refresh: Refresh,
    cycle: Cycle,
    view: View,
    claimed: Container[str],
    tried: Mapping[str, NodeHold],
    asked: Mapping[str, datetime],
) -> _Place | None:
    """None for a node that is no part of the cycle."""
    if not view.settings.selects(node):
        return None
    if node.uid in claimed:
        return _Place(node)
    spec = refresh.spec
    remedy = remedy_for(spec, node, view.needs(refresh), view.pools.runs, view.now)
    if not (remedy or _belongs(node, refresh, cycle)):
        return None
    if place := _place_by_outcome(node, refresh, cycle, remedy):
        return place
    hold = first_hold(QUEUE_CHECKS, Request.of(refresh, node, remedy=remedy), view)
    if hold := hold or tried.get(node.uid):
        return _Place(node, remedy=remedy, hold=hold)
    rank = (
        not (remedy and remedy.sick),
        node.name == view.own_node and ACTIONS[spec.action.type].disrupts,
        node.uid in asked and asked[node.uid].timestamp(),
        spec.zone_by_zone and node.zone,
        last_renewed(node),
        node.name,
    )
    return _Place(node, remedy=remedy, rank=rank, returned=node.uid in asked)


def _belongs(node: Node, refresh: Refresh, cycle: Cycle) -> bool:
    """Whether a node that is not due under `when` is part of the cycle."""
    if not refresh.spec.when:
        return node.created < cycle.began
    outcome = outcomes_of(node).get(refresh.name)
    return bool(outcome and outcome.cycle == cycle.id and outcome.result is Result.SUCCESS)


def _place_by_outcome(
    node: Node, refresh: Refresh, cycle: Cycle, remedy: Remedy | None
) -> _Place | None:
    outcome = outcomes_of(node).get(refresh.name)
    if outcome is None or outcome.cycle != cycle.id or outcome.result is Result.INTERRUPTED:
        return None
    anew = outcome.result is Result.SUCCESS or outcome.mended
    if remedy and (remedy.waits or node.cordoned or anew):
        return None
    if outcome.result is Result.SUCCESS:
        return _Place(node, done=True)
    # One that is still due would begin the next cycle at once, so it waits for a retry instead.
    if outcome.result is Result.ABANDONED and not remedy:
        return _Place(node, hold=availability.passed_over(node, outcome.detail))
    if outcome.retries >= cycle.retries:
        return _Place(node, remedy=remedy, hold=blocked(outcome.detail, pods.WAY_OUT))
    return None
