"""Where each node of a pool stands in a cycle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from node_refresh.actions import ACTIONS
from node_refresh.checks import QUEUE_CHECKS, availability, pods
from node_refresh.checks.check import first_hold
from node_refresh.checks.holds import NodeHold, Standing, blocked
from node_refresh.checks.view import View
from node_refresh.resources.pools import zone_of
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
    asked = asked or {}
    needs = view.needs(refresh)
    found = Survey(total=cycle.deleted, done=cycle.deleted, until=needs.next)
    in_progress = {claim.uid for claim in refresh.status.nodes if not claim.ended}
    for node in view.pools.of(refresh.spec):
        if not view.settings.selects(node):
            continue
        remedy = remedy_for(refresh.spec, node, needs, view.pools.runs, view.now)
        if not (remedy or node.uid in in_progress or _belongs(node, refresh, cycle)):
            continue
        found.total += 1
        if node.uid in in_progress:
            continue
        if remedy:
            found.remedies[node.name], found.until = remedy, earliest(found.until, remedy.until)
        if _place_by_outcome(found, node, refresh, cycle, remedy):
            continue
        hold = first_hold(QUEUE_CHECKS, Request.of(refresh, node, remedy=remedy), view)
        if hold := hold or (tried or {}).get(node.uid):
            found.holds[node.name] = hold
        else:
            found.queue.append(node)
    last = view.own_node if ACTIONS[refresh.spec.action.type].disrupts else None
    found.returned = sum(node.uid in asked for node in found.queue)
    found.queue.sort(
        key=lambda node: (
            not found.is_sick(node.name),
            node.name == last,
            node.uid in asked and asked[node.uid].timestamp(),
            refresh.spec.zone_by_zone and zone_of(node),
            last_renewed(node),
            node.name,
        )
    )
    return found


class Surveyor:
    """Surveys one NodeRefresh again only when the answer can differ, so not for each pod that goes.

    The Nodes in a reused queue may be a heartbeat behind.
    """

    def __init__(self) -> None:
        self._inputs: object = None
        self._last = Survey()

    def survey(
        self,
        refresh: Refresh,
        cycle: Cycle,
        view: View,
        tried: Mapping[str, NodeHold],
        asked: Mapping[str, datetime] | None = None,
    ) -> Survey:
        pool = view.pools.of(refresh.spec)
        taken = {name for name in view.claimants if name in pool}
        claimed = {claim.uid for claim in refresh.status.nodes if not claim.ended}
        nodes: object = (pool.version, taken)
        # The spare of a pool of one, and the peers of a control-plane node, can be anywhere.
        if len(pool) == 1 or any(node.name in pool for node in view.pools.control_plane):
            nodes = (view.pools.version, set(view.claimants))
        inputs = (nodes, claimed, refresh.spec, cycle, dict(tried), asked, view.own_node)
        repairs = (view.sick, view.written_off, view.pools.runs.resource_version)
        expired = self._last.until and view.now >= self._last.until
        if expired or (inputs, repairs) != self._inputs:
            self._last, self._inputs = survey(refresh, cycle, view, tried, asked), (inputs, repairs)
        return self._last


def _belongs(node: Node, refresh: Refresh, cycle: Cycle) -> bool:
    """Whether a node that is not due under `when` is part of the cycle."""
    if not refresh.spec.when:
        return node.created < cycle.began
    outcome = outcomes_of(node).get(refresh.name)
    return bool(outcome and outcome.cycle == cycle.id and outcome.result is Result.SUCCESS)


def _place_by_outcome(
    found: Survey, node: Node, refresh: Refresh, cycle: Cycle, remedy: Remedy | None
) -> bool:
    outcome = outcomes_of(node).get(refresh.name)
    if outcome is None or outcome.cycle != cycle.id or outcome.result is Result.INTERRUPTED:
        return False
    if remedy and (remedy.waits or node.cordoned or outcome.result is Result.SUCCESS):
        return False
    if outcome.result is Result.SUCCESS:
        found.done += 1
    # One that is still due would begin the next cycle at once, so it waits for a retry instead.
    elif outcome.result is Result.ABANDONED and not remedy:
        found.holds[node.name] = availability.passed_over(node, outcome.detail)
    elif outcome.retries >= cycle.retries:
        found.holds[node.name] = blocked(outcome.detail, pods.WAY_OUT)
    else:
        return False
    return True
