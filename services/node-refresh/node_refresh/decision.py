"""What a NodeRefresh does next. For the node whose turn it is, see `node_decision`."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from node_refresh.fleet import Budgets, Fleet
from node_refresh.pool import Pool, with_reasons
from node_refresh.refresh import Claim, Cycle, Phase, Refresh
from node_refresh.settings import Settings
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes import Node
from nodekeeper_common.text import listing

BUDGET_WAY_OUT = "wait for those nodes or repair them, or raise maxUnavailable"

_SECOND = timedelta(seconds=1)
_SUCCEEDED_FOR = timedelta(minutes=1)
_FIRST_RETRY, _LONGEST_RETRY = timedelta(minutes=1), timedelta(hours=1)
# Enough that a pool of blocked nodes isn't surveyed again for each of them.
_CANDIDATES = 25


@dataclass(frozen=True)
class Wait:
    phase: Phase
    reason: str
    message: str
    until: datetime | None = None
    next: datetime | None = None
    """When a node may next start, if that is a matter of time."""
    way_out: str | None = None
    degraded: bool = False


@dataclass(frozen=True)
class Begin:
    began: datetime
    reason: str


@dataclass(frozen=True)
class Start:
    """Start the first of these whose pods allow it."""

    candidates: tuple[Node, ...]


@dataclass(frozen=True)
class Retry:
    pass


@dataclass(frozen=True)
class Postpone:
    """The cycle has failed for now."""

    until: datetime
    summary: str


@dataclass(frozen=True)
class Finish:
    summary: str


Verdict = Wait | Begin | Start | Retry | Postpone | Finish


def decide(
    refresh: Refresh, pool: Pool, fleet: Fleet, now: datetime, settings: Settings
) -> Verdict:
    """`pool` is the survey of the open cycle. Between cycles, an empty one will do."""
    if failures := fleet.failures(refresh.name):
        way_out = f"repair the node, then run kubectl uncordon {next(iter(failures))}"
        message = f"stopped, since the action failed on {with_reasons(failures)}: {way_out}"
        return Wait(Phase.FAILED, "ActionFailed", message, way_out=way_out, degraded=True)
    if refresh.problem:
        way_out = f"kubectl edit noderefresh {refresh.name}"
        return Wait(Phase.FAILED, "InvalidSpec", refresh.problem, way_out=way_out, degraded=True)
    if not (cycle := refresh.cycle):
        return _decide_beginning(refresh, fleet, now, settings)
    if wait := _wait_for_workloads(refresh, now):
        return wait
    if claims := refresh.status.nodes:
        verdict = _decide_next_node(refresh, cycle, pool, fleet, now)
        return verdict if isinstance(verdict, Start) else busy(claims, verdict.until)
    if cycle.retry_at or not pool.queue:
        return _decide_ending(refresh, cycle, pool, fleet, now)
    return _decide_next_node(refresh, cycle, pool, fleet, now)


def due(refresh: Refresh, now: datetime) -> datetime:
    """When the cycle that is not complete yet is or was due, leaving the window aside."""
    if cycle := refresh.cycle:
        return cycle.began
    if not refresh.last:
        return min(refresh.created or now, now)
    scheduled = refresh.last + refresh.spec.schedule
    return min(scheduled, now) if refresh.requested else scheduled


def expected(refresh: Refresh, now: datetime) -> datetime | None:
    """Since when work is expected, or when it will be. None is, while the window is shut."""
    at, window = due(refresh, now), refresh.spec.window
    if refresh.spec.suspend:
        return None
    return max(at, window.opening(max(at, now))) if window else at


def busy(claims: tuple[Claim, ...], until: datetime | None = None) -> Wait:
    message = listing(
        f"{claim.step.lower()} {claim.name}" + (f" ({claim.detail})" if claim.detail else "")
        for claim in claims
    )
    return Wait(Phase.PROCESSING, "ProcessingNode", message.replace("acting ", "acting on "), until)


def _decide_beginning(refresh: Refresh, fleet: Fleet, now: datetime, settings: Settings) -> Verdict:
    spec, latest = refresh.spec, refresh.status.cycle
    if not spec.target_node_labels:
        message = "targetNodeLabels is empty, which selects no node"
        return Wait(Phase.IDLE, "NoMatchingNodes", message, way_out="name a label", degraded=True)
    starts = spec.next_open(max(due(refresh, now), now))
    if starts > now and latest and latest.ended and now < latest.ended + _SUCCEEDED_FOR:
        until = min(latest.ended + _SUCCEEDED_FOR, starts)
        return Wait(Phase.SUCCEEDED, "CycleSucceeded", latest.summary or "", until, starts)
    if spec.suspend:
        return _suspended(Phase.IDLE)
    if starts > now and due(refresh, now) <= now:
        return _outside_window(Phase.IDLE, starts)
    if starts > now:
        message = f"the next cycle begins at {format_time(starts)}"
        message += f"; the last one {latest.summary}" if latest and latest.summary else ""
        return Wait(Phase.IDLE, "Scheduled", message, starts, starts)
    if not any(map(settings.selects, fleet.members(spec))):
        labels = listing(f"{key}={value}" for key, value in spec.target_node_labels.items())
        way_out = "check targetNodeLabels, NODE_SELECTOR and the label nodekeeper.io/ignore"
        message = f"no selected node has the labels {labels}"
        return Wait(Phase.IDLE, "NoMatchingNodes", message, way_out=way_out, degraded=True)
    return _begin(refresh, fleet, now)


def _begin(refresh: Refresh, fleet: Fleet, now: datetime) -> Begin:
    # Creation times are whole seconds. If nodes are arriving, only the next second parts those
    # that exist from those that will.
    second = now.replace(microsecond=0)
    arriving = any(node.created >= second - _SECOND for node in fleet.nodes)
    reason = "it was requested" if refresh.requested else "it is due"
    return Begin(second + _SECOND if arriving else second, reason)


def _wait_for_workloads(refresh: Refresh, now: datetime) -> Wait | None:
    claims = refresh.status.nodes
    settling = [(at, claim) for claim in claims if (at := refresh.recovery_deadline(claim))]
    if not settling:
        return None
    deadline, claim = min(settling, key=lambda each: each[0])
    way_out = "make them ready, or scale them down"
    if now >= deadline:
        message = f"not ready in time after leaving {claim.name}: {claim.detail}"
        return Wait(Phase.FAILED, "WorkloadsNotReady", message, way_out=way_out, degraded=True)
    phase = Phase.COOLDOWN if len(settling) == len(claims) else Phase.PROCESSING
    message = f"waiting for what left {claim.name}: {claim.detail}"
    return Wait(phase, "WaitingForWorkloads", message, deadline, way_out=way_out)


def _decide_ending(
    refresh: Refresh, cycle: Cycle, pool: Pool, fleet: Fleet, now: datetime
) -> Verdict:
    if not (pool.queue or pool.left or pool.waiting):
        return Finish(pool.summary)
    # One node that never gives way must not end the refreshing of all the others.
    spec = refresh.spec
    renewal = spec.next_open(now if refresh.requested else max(cycle.began + spec.schedule, now))
    if renewal <= now and not spec.suspend:
        return _begin(refresh, fleet, now)
    if cycle.retry_at:
        if now >= cycle.retry_at or refresh.generation != refresh.status.observed_generation:
            return Retry()
        way_out = "clear what blocks; any change to the spec then retries at once"
        message, at = cycle.summary or "", cycle.retry_at
        return Wait(Phase.FAILED, "NodesLeft", message, at, at, way_out, degraded=True)
    if pool.left:
        pause = min(_FIRST_RETRY * 2 ** min(cycle.retries, 10), _LONGEST_RETRY)
        return Postpone(now + pause, pool.summary)
    return Wait(
        Phase.FINDING,
        "NodesUnavailable",
        f"waiting for {with_reasons(pool.waiting)}",
        None if spec.suspend else renewal,
        way_out="make those nodes, and one more of the pool, available",
        degraded=not fleet.holders(),
    )


def _decide_next_node(
    refresh: Refresh, cycle: Cycle, pool: Pool, fleet: Fleet, now: datetime
) -> Wait | Start:
    spec = refresh.spec
    if spec.suspend:
        return _suspended(Phase.FINDING)
    if (opens := spec.next_open(now)) > now:
        return _outside_window(Phase.FINDING, opens)
    if now < cycle.began:
        return Wait(Phase.FINDING, "FindingNodes", "choosing the first node", cycle.began)
    cooldown = timedelta(seconds=spec.node_cooldown_seconds)
    if cycle.cooldown_from and now < (rested := cycle.cooldown_from + cooldown):
        message = f"cooling down until {format_time(rested)}"
        way_out = "lower nodeCooldownSeconds"
        return Wait(Phase.COOLDOWN, "CoolingDown", message, rested, rested, way_out)
    budgets = Budgets(refresh, fleet, now)
    if not (why := budgets.why_no_room()):
        allowed = (node for node in pool.queue if not budgets.why_no_room_for(node))
        if candidates := tuple(islice(allowed, _CANDIDATES)):
            # The cordon needs the latest resourceVersion, which a reused survey may lack.
            return Start(tuple(fleet.nodes.get(node.name) or node for node in candidates))
        why = next(map(budgets.why_no_room_for, pool.queue), None) or "no node is left to start"
    return Wait(Phase.FINDING, "BudgetUsed", why, way_out=BUDGET_WAY_OUT)


def _suspended(phase: Phase) -> Wait:
    return Wait(phase, "Suspended", "suspended", way_out="set spec.suspend to false")


def _outside_window(phase: Phase, opens: datetime) -> Wait:
    message = f"the window opens at {format_time(opens)}"
    return Wait(phase, "OutsideWindow", message, opens, opens, "widen or remove spec.window")
