"""Where each node of a pool stands in a cycle."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from node_refresh.fleet import Fleet
from node_refresh.progress import Result, holder_of, last_renewed, outcomes_of
from node_refresh.refresh import Cycle, Refresh
from node_refresh.settings import Settings
from nodekeeper_common.nodes import Node
from nodekeeper_common.text import listing


@dataclass
class Pool:
    """Each mapping is from a node's name to the reason."""

    total: int = 0
    done: int = 0
    queue: list[Node] = field(default_factory=list)
    """The nodes that may start, in order."""
    waiting: dict[str, str] = field(default_factory=dict)
    """They join the queue as soon as the Nodes allow."""
    left: dict[str, str] = field(default_factory=dict)
    """They fail the cycle, and are tried again."""
    passed_over: dict[str, str] = field(default_factory=dict)

    @property
    def progress(self) -> str:
        return f"{self.done}/{self.total}"

    @property
    def summary(self) -> str:
        text = f"refreshed {self.done} of {self.total} nodes"
        if stuck := self.left | self.waiting:
            text += f"; left: {with_reasons(stuck)}"
        if self.passed_over:
            text += f"; passed over: {with_reasons(self.passed_over)}"
        return text


def with_reasons(nodes: Mapping[str, str]) -> str:
    return listing(f"{name} ({nodes[name]})" for name in sorted(nodes))


def survey(
    refresh: Refresh,
    cycle: Cycle,
    fleet: Fleet,
    settings: Settings,
    *,
    blocked: Mapping[str, str] | None = None,
    own_node: str | None = None,
) -> Pool:
    """One pass over the pool. `blocked` is what looking at pods has found, by the node's UID."""
    pool, held = Pool(total=cycle.deleted, done=cycle.deleted), fleet.holders()
    in_progress = {claim.uid for claim in refresh.status.nodes if not claim.ended}
    available = 0
    for node in fleet.members(refresh.spec):
        unavailable = node.why_unavailable(settings.taint_key)
        available += not unavailable and node.name not in held
        if node.created >= cycle.began or not settings.selects(node):
            continue
        pool.total += 1
        if node.uid in in_progress or _place_by_outcome(pool, node, refresh, cycle):
            continue
        if (holder := holder_of(node)) is not None:
            pool.waiting[node.name] = f"held by NodeRefresh {holder}"
        elif node.cordoned or node.deleted:
            pool.passed_over[node.name] = (
                "terminating" if node.deleted else "cordoned by someone else"
            )
        elif unavailable:
            pool.waiting[node.name] = unavailable
        elif blocked and node.uid in blocked:
            pool.left[node.name] = blocked[node.uid]
        else:
            pool.queue.append(node)
    if available < 2:
        alone = "no other available node in the pool could take its pods"
        pool.waiting |= {node.name: alone for node in pool.queue}
        pool.queue.clear()
    last = own_node if refresh.spec.action.disrupts else None
    pool.queue.sort(key=lambda node: (node.name == last, last_renewed(node), node.name))
    return pool


class Surveyor:
    """Surveys one NodeRefresh again only when the answer can differ, so not for each pod that goes.

    The Nodes in a reused queue may be a heartbeat behind.
    """

    def __init__(self) -> None:
        self._inputs: object = None
        self._pool = Pool()

    def survey(
        self,
        refresh: Refresh,
        cycle: Cycle,
        fleet: Fleet,
        settings: Settings,
        *,
        blocked: Mapping[str, str],
        own_node: str | None,
    ) -> Pool:
        members = fleet.members(refresh.spec)
        held = {name for name in fleet.holders() if name in members}
        claimed = {claim.uid for claim in refresh.status.nodes if not claim.ended}
        inputs = (members.version, held, claimed, refresh.spec, cycle, dict(blocked), own_node)
        if inputs != self._inputs:
            self._pool = survey(refresh, cycle, fleet, settings, blocked=blocked, own_node=own_node)
            self._inputs = inputs
        return self._pool


def _place_by_outcome(pool: Pool, node: Node, refresh: Refresh, cycle: Cycle) -> bool:
    outcome = outcomes_of(node).get(refresh.name)
    if outcome is None or outcome.cycle != cycle.id or outcome.result is Result.INTERRUPTED:
        return False
    if outcome.result is Result.SUCCESS:
        pool.done += 1
    elif outcome.result is Result.ABANDONED:
        pool.passed_over[node.name] = outcome.detail
    elif outcome.retries >= cycle.retries:
        pool.left[node.name] = outcome.detail
    else:
        return False
    return True
