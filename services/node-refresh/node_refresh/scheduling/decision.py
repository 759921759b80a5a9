"""What a NodeRefresh does next. Whether a node may start is for the checks to say."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from node_refresh.checks import NODE_CHECKS, POOL_CHECKS, availability, budget, canary, selection
from node_refresh.checks.check import first_hold
from node_refresh.checks.holds import NodeHold, Reach, Standing, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Claim, Cycle, Phase, Refresh, Step
from node_refresh.resources.request import Request
from node_refresh.scheduling.survey import Survey
from node_refresh.triggers import next_due
from nodekeeper_common.clock import format_time
from nodekeeper_common.text import listing, with_reasons

_SECOND = timedelta(seconds=1)
_SUCCEEDED_FOR = timedelta(minutes=1)
_FIRST_RETRY, LONGEST_RETRY = timedelta(minutes=1), timedelta(hours=1)
# Enough that a pool of blocked nodes isn't surveyed again for each of them.
_CANDIDATES = 25
# Where many have been held already, more share one round of reads.
_MOST_CANDIDATES = 200


@dataclass(frozen=True)
class Begin:
    began: datetime
    reason: str


@dataclass(frozen=True)
class Start:
    """Start the first of these that passes the checks which read, too.

    With none, the cycle ends once those checks have no more to say about its canaries.
    """

    candidates: tuple[Request, ...]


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
    succeeded: bool = True


CycleStep = Begin | Retry | Postpone | Finish
Verdict = Wait | Start | CycleStep


def decide(refresh: Refresh, found: Survey, view: View) -> Verdict:
    """`found` is the survey of the open cycle. Between cycles, an empty one will do."""
    hold = first_hold(POOL_CHECKS, refresh, view)
    if hold and hold.reach is Reach.EVERYTHING:
        return hold
    if not (cycle := refresh.cycle):
        return (_await_need if refresh.spec.when else _decide_beginning)(refresh, hold, view)
    claims = refresh.status.nodes
    if refresh.spec.when and not claims:
        return _decide_on_need(refresh, cycle, found, hold, view)
    if not claims and not found.total:
        return _decide_emptied(refresh, hold, view)
    if not claims and (not found.queue or (cycle.retry_at and not found.returned)):
        return _decide_ending(refresh, cycle, found, view)
    if hold:
        return busy(claims, hold.until) if claims else hold
    return _decide_next_node(refresh, found, view)


def due(refresh: Refresh, view: View) -> datetime | None:
    """When the cycle that is not complete yet is or was due, leaving the window aside."""
    if refresh.cycle:
        return refresh.cycle.began
    if not refresh.spec.when:
        return next_due(refresh, view.now).at
    needs = view.needs(refresh)
    return needs.first.at if needs.first else needs.next


def expected(refresh: Refresh, now: datetime) -> datetime | None:
    """Since when work is expected, or when it will be. None is, while the window is shut."""
    if refresh.spec.suspend or (refresh.spec.when and not refresh.cycle):
        return None
    at = refresh.cycle.began if refresh.cycle else next_due(refresh, now).at
    window = refresh.spec.window
    return max(at, window.opening(max(at, now))) if window else at


def busy(claims: tuple[Claim, ...], until: datetime | None = None) -> Wait:
    message = listing(
        f"{'acting on' if claim.step is Step.ACTING else claim.step.lower()} {claim.name}"
        + (f" ({claim.detail})" if claim.detail else "")
        for claim in claims
    )
    return Wait("ProcessingNode", message, until=until, phase=Phase.PROCESSING)


def _waiting_for(refresh: Refresh, hold: NodeHold | None, view: View) -> Wait:
    """What a NodeRefresh says when no node of its queue may start."""
    if refresh.status.nodes or not hold:
        return busy(refresh.status.nodes, hold.until if hold else None)
    steady = budget.steady(refresh, view) if hold.reason == budget.REASON else None
    return Wait(hold.reason, hold.message, hold.way_out, hold.until, steady=steady)


def _decide_beginning(refresh: Refresh, hold: Wait | None, view: View) -> Verdict:
    spec, latest, now = refresh.spec, refresh.status.cycle, view.now
    due_at = next_due(refresh, now).at
    starts = spec.next_open(max(due_at, now))
    if starts > now and latest and latest.ended and now < latest.ended + _SUCCEEDED_FOR:
        until, summary = min(latest.ended + _SUCCEEDED_FOR, starts), latest.summary or ""
        return Wait("CycleSucceeded", summary, until=until, next=starts, phase=Phase.SUCCEEDED)
    if due_at > now and not spec.suspend:
        message = f"the next cycle begins at {format_time(starts)}"
        message += f"; the last one {latest.summary}" if latest and latest.summary else ""
        return Wait("Scheduled", message, until=starts, next=starts, phase=Phase.IDLE)
    if hold and hold.reach is Reach.NEW_CYCLES:
        return replace(hold, phase=Phase.IDLE)
    return _begin(refresh, view)


def _await_need(refresh: Refresh, hold: Wait | None, view: View) -> Verdict:
    """Between the cycles of a NodeRefresh with `when`."""
    latest, needs, now = refresh.status.cycle, view.needs(refresh), view.now
    if hold and hold.reach is Reach.NEW_CYCLES and (needs.first or not hold.next):
        return replace(hold, phase=Phase.IDLE)
    if needs.first:
        return Begin(now.replace(microsecond=0), needs.first.reason)
    if latest and latest.summary and (last := refresh.last) and now < last + _SUCCEEDED_FOR:
        until = last + _SUCCEEDED_FOR
        return Wait("CycleSucceeded", latest.summary, until=until, phase=Phase.SUCCEEDED)
    message = "no node is due"
    if needs.due:
        message += f" but those that are cordoned or terminating: {listing(sorted(needs.due))}"
    return Wait("NoneDue", message, until=needs.next, next=needs.next, phase=Phase.IDLE)


def _decide_on_need(
    refresh: Refresh, cycle: Cycle, found: Survey, hold: Wait | None, view: View
) -> Verdict:
    """With no node in progress. One that falls due does not wait for the retry of others."""
    if found.queue:
        verdict = hold or _decide_next_node(refresh, found, view)
        stuck = found.reasons(Standing.BLOCKED, Standing.WAITING)
        # The budget that a sick node uses comes back only if the cycle gets on with that node.
        if hold or isinstance(verdict, Start) or not any(map(found.is_sick, stuck)):
            return verdict
    ending = _decide_ending(refresh, cycle, found, view)
    if not isinstance(ending, Finish):
        return ending
    # Patches arrive one node at a time. Were the cycle to end now, each would be a canary.
    if canary.is_soaking(refresh):
        return hold or Start(())
    return replace(ending, succeeded=found.done > 0)


def _begin(refresh: Refresh, view: View) -> Begin:
    # Creation times are whole seconds. If nodes are arriving, only the next second parts those
    # that exist from those that will.
    second = view.now.replace(microsecond=0)
    arriving = any(node.created >= second - _SECOND for node in view.pools.nodes)
    return Begin(second + _SECOND if arriving else second, next_due(refresh, view.now).reason)


def _decide_emptied(refresh: Refresh, hold: Wait | None, view: View) -> Verdict:
    """No node is left of the cycle, so it can't succeed. It goes on if they come back."""
    pool = filter(view.settings.selects, view.pools.of(refresh.spec))
    if not (oldest := min((node.created for node in pool), default=None)):
        return selection.no_nodes(refresh)
    if hold and hold.reach is Reach.NEW_CYCLES:
        return hold
    if view.now < oldest + _SECOND:  # Or the next cycle would be empty too.
        return Wait("FindingNodes", "choosing the first node", until=oldest + _SECOND)
    return Begin(_begin(refresh, view).began, "the last cycle lost all of its nodes")


def _decide_ending(refresh: Refresh, cycle: Cycle, found: Survey, view: View) -> Verdict:
    spec, now = refresh.spec, view.now
    left, waiting = found.reasons(Standing.BLOCKED), found.reasons(Standing.WAITING)
    # One node that never gives way must not end the refreshing of all the others.
    renewal = next_due(refresh, now).at
    if not (found.queue or left or waiting):
        if found.done or spec.when:
            return Finish(found.summary)
        # To have refreshed nothing is no success. Nodes that have come since get a cycle at once.
        waiting = found.reasons(Standing.PASSED_OVER)
        pool = filter(view.settings.selects, view.pools.of(spec))
        renewal = min(
            [renewal, *(it.created + _SECOND for it in pool if it.created >= cycle.began)]
        )
    renewal = spec.next_open(max(renewal, now))
    if renewal <= now and not spec.suspend:
        return _begin(refresh, view)
    if at := cycle.retry_at:
        if now >= at or refresh.generation != refresh.status.observed_generation:
            return Retry()
        way_out = "clear what blocks; any change to the spec then retries at once"
        message = cycle.summary or ""
        return Wait("NodesLeft", message, way_out, at, next=at, phase=Phase.FAILED, degraded=True)
    if left:
        pause = min(_FIRST_RETRY * 2 ** min(cycle.retries, 10), LONGEST_RETRY)
        return Postpone(now + pause, found.summary)
    holds = (
        found.holds[name] for name in sorted(waiting, key=lambda it: (not found.is_sick(it), it))
    )
    telling = next((hold for hold in holds if hold.reason != availability.UNAVAILABLE), None)
    return Wait(
        telling.reason if telling else availability.UNAVAILABLE,
        f"waiting for {with_reasons(waiting)}",
        telling.way_out if telling else "make those nodes, and one more of the pool, available",
        None if spec.suspend else renewal,
        degraded=not _waits_for_a_turn(refresh, view),
    )


def _waits_for_a_turn(refresh: Refresh, view: View) -> bool:
    """Whether a node in progress may be all that is in the way."""
    pool, nodes = view.pools.of(refresh.spec), map(view.pools.nodes.get, view.claimants)
    return any(node and (node.name in pool or node.is_control_plane) for node in nodes)


def _decide_next_node(refresh: Refresh, found: Survey, view: View) -> Wait | Start:
    candidates, last = list[Request](), None
    most = min(_CANDIDATES + len(found.holds) + found.returned, _MOST_CANDIDATES)
    for node in found.queue:
        # The cordon needs the latest resourceVersion, which a reused survey may lack.
        request = found.request(refresh, view.pools.nodes.get(node.name) or node)
        hold = first_hold(NODE_CHECKS, request, view)
        if hold and hold.standing is Standing.WAITING:
            last = hold
            continue
        candidates.append(request)
        if len(candidates) == most:
            break
    return Start(tuple(candidates)) if candidates else _waiting_for(refresh, last, view)
