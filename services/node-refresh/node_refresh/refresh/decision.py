"""What a NodeRefresh does next. This is pure, and the checks say whether a node may start."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Step
from node_refresh.api.refresh import Cycle, Phase, Refresh
from node_refresh.blockers import Blocker, Scope, Severity, gravest_first
from node_refresh.checks import POOL_CHECKS, canary, validity
from node_refresh.checks.check import first_blocker
from node_refresh.checks.view import View
from node_refresh.pools.pool import Pool
from node_refresh.pools.standing import State
from node_refresh.triggers import describe
from node_refresh.triggers.schedule import next_cycle
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import listing, with_reasons

_SUCCEEDED_FOR = timedelta(minutes=1)


@dataclass(frozen=True)
class Begin:
    reason: str


@dataclass(frozen=True)
class ChooseNode:
    """Ask the remaining checks, and start the first candidate that passes them."""


@dataclass(frozen=True)
class FinishAfterSoak:
    """No node is left. The cycle ends once the canaries have soaked."""


@dataclass(frozen=True)
class Finish:
    summary: str
    succeeded: bool


Verdict = Blocker | Begin | ChooseNode | FinishAfterSoak | Finish


def decide(refresh: Refresh, view: View) -> Verdict:
    pool, cycle, work = view.pool(refresh), refresh.cycle, in_progress(refresh, view)
    if cycle and refresh.aborted(cycle.id) and not any(it.step is not Step.FAILED for it in work):
        reason = refresh.abort.reason if refresh.abort else ""
        return Finish(f"was aborted ({reason}); it {summary(pool, cycle, {})}", succeeded=False)
    blocker = first_blocker(POOL_CHECKS, refresh, view)
    if blocker and blocker.scope is Scope.EVERYTHING:
        return blocker
    if not cycle:
        return (_await_need if refresh.spec.when else _await_schedule)(refresh, blocker, view)
    if work and (blocker or not pool.candidates or any(not it.uses_budget for it in work)):
        return busy(work, blocker)
    if pool.candidates:
        return blocker or ChooseNode()
    return when_none_can_start(refresh, cycle, {}, view, blocker)


def in_progress(refresh: Refresh, view: View) -> list[Maintenance]:
    """A retry that waits for its admission holds no other node back."""
    begun = (it for it in view.children_of(refresh) if it.routine or it.uses_budget)
    return [it for it in begun if it.name not in view.tolerated]


def busy(work: list[Maintenance], blocker: Blocker | None = None) -> Blocker:
    def describe_work(it: Maintenance) -> str:
        verb = (
            "acting on" if it.status.phase == "Acting" else (it.status.phase or "starting").lower()
        )
        detail = f" ({it.waits_for})" if it.waits_for else ""
        return f"{verb} {it.node_name}{detail}"

    return Blocker(
        "ProcessingNode",
        listing(map(describe_work, work)),
        until=blocker.until if blocker else None,
        phase=Phase.PROCESSING,
        stalls=False,
        audience=Audience.EVENT,
    )


def when_none_can_start(
    refresh: Refresh,
    cycle: Cycle,
    refused: Mapping[str, Blocker],
    view: View,
    blocker: Blocker | None = None,
) -> Verdict:
    """`refused` has what blocks each candidate, and `blocker` what blocks the whole pool."""
    pool, spec = view.pool(refresh), refresh.spec
    if work := in_progress(refresh, view):
        return busy(work)
    stuck = {name: it.blocker for name, it in pool.stuck.items() if it.blocker} | dict(refused)
    done, total = pool.progress(cycle)
    if pool.states[State.IN_PROGRESS] and not stuck:
        message = "waiting for work that was asked for by hand"
        return Blocker("NodeBusy", message, "see nodekeeper status", audience=Audience.EVENT)
    if not stuck and spec.when:
        # Patches arrive one node at a time. If the cycle ended now, each node would be a canary.
        if canary.is_soaking(refresh):
            return blocker or FinishAfterSoak()
        return Finish(summary(pool, cycle, {}), succeeded=done > 0)
    if not stuck and done:
        return Finish(summary(pool, cycle, {}), succeeded=True)
    # One node that never gives way must not keep all the others from their next cycle.
    renewal = next_cycle(refresh, view.now)
    given_up = pool.states[State.SKIPPED] + pool.states[State.FAILED]
    present = (it for it in pool.standings.values() if it.name in pool.members)
    newcomers = not (stuck or given_up) and any(it.state is State.DONE for it in present)
    may_begin = not (blocker and blocker.scope is Scope.NEW_CYCLES)
    if may_begin and (newcomers or renewal.at <= view.now):
        return Begin("the last cycle refreshed no node" if newcomers else renewal.reason)
    if not total:
        return (
            blocker if blocker and blocker.scope is Scope.NEW_CYCLES else validity.no_nodes(refresh)
        )
    # To have refreshed nothing is no success, so a cycle that passed over every node stays open.
    stuck = stuck or {name: it.blocker for name, it in pool.passed_over.items() if it.blocker}
    return _stuck(pool, cycle, stuck, renewal.at if renewal.at > view.now else None)


def _stuck(
    pool: Pool, cycle: Cycle, stuck: Mapping[str, Blocker], renewal: datetime | None
) -> Blocker:
    def importance(name: str) -> tuple[bool, bool, bool, int, str]:
        its = stuck[name]
        return (
            its.severity is not Severity.BLOCKED,
            name not in pool.unhealthy,
            not its.degraded,
            gravest_first(its),
            name,
        )

    first = stuck[min(stuck, key=importance)]
    until = earliest(renewal, *(it.until for it in stuck.values()))
    if first.severity is Severity.BLOCKED and not first.degraded:
        retry = earliest(*(it.next for it in stuck.values()))
        message = summary(pool, cycle, stuck)
        return Blocker(
            "NodesLeft",
            message,
            first.way_out,
            until,
            next=retry,
            phase=Phase.FAILED,
            degraded=True,
            stalls=False,
        )
    reasons = with_reasons({name: it.message for name, it in stuck.items()})
    message = first.message if first.keeps_place else f"waiting for {reasons}"
    degraded = first.degraded or first.severity is Severity.PASSED_OVER
    return replace(
        first, message=message, until=until, degraded=degraded, pod=None, severity=Severity.WAITING
    )


def summary(pool: Pool, cycle: Cycle, stuck: Mapping[str, Blocker]) -> str:
    done, total = pool.progress(cycle)
    text = f"refreshed {done} of {total} nodes"
    if stuck:
        text += f"; left: {with_reasons({name: it.message for name, it in stuck.items()})}"
    if passed := {name: it.blocker.message for name, it in pool.passed_over.items() if it.blocker}:
        text += f"; passed over: {with_reasons(passed)}"
    return text


def _await_schedule(refresh: Refresh, blocker: Blocker | None, view: View) -> Verdict:
    spec, latest, now = refresh.spec, refresh.status.cycle, view.now
    due = next_cycle(refresh, now)
    starts = spec.next_open(max(due.at, now))
    stopped = spec.suspend or refresh.abort_in_force(now)
    if starts > now and (succeeded := _just_succeeded(refresh, now)):
        return replace(succeeded, until=earliest(succeeded.until, starts), next=starts)
    if due.at > now and not stopped:
        message = f"the next cycle begins at {format_time(starts)}"
        message += f"; the last one {latest.summary}" if latest and latest.summary else ""
        return _idle("Scheduled", message, due.at, starts)
    if blocker and blocker.scope is Scope.NEW_CYCLES:
        return replace(
            blocker,
            phase=Phase.IDLE,
            until=earliest(blocker.until, due.at if due.at > now else None),
        )
    return Begin(due.reason)


def _await_need(refresh: Refresh, blocker: Blocker | None, view: View) -> Verdict:
    """Between the cycles of a NodeRefresh with `when`."""
    pool = view.pool(refresh)
    first = next(iter(pool.queue or pool.stuck.values()), None)
    if blocker and blocker.scope is Scope.NEW_CYCLES and (first or not blocker.next):
        return replace(blocker, phase=Phase.IDLE, stalls=blocker.stalls and bool(first))
    if first:
        return Begin(f"{first.name} is due ({describe(first.needs)})")
    if succeeded := _just_succeeded(refresh, view.now):
        return succeeded
    message = "no node is due"
    if passed := {name: it.blocker.message for name, it in pool.passed_over.items() if it.blocker}:
        message = f"no node can start; passed over: {with_reasons(passed)}"
    return _idle("NoneDue", message, pool.next_change, pool.next_change)


def _just_succeeded(refresh: Refresh, now: datetime) -> Blocker | None:
    latest, last = refresh.status.cycle, refresh.last
    if not (latest and latest.ended and last and last == latest.ended.replace(microsecond=0)):
        return None
    until = latest.ended + _SUCCEEDED_FOR
    blocker = _idle("CycleSucceeded", latest.summary or "", until, None)
    return replace(blocker, phase=Phase.SUCCEEDED) if now < until else None


def _idle(reason: str, message: str, until: datetime | None, starts: datetime | None) -> Blocker:
    return Blocker(
        reason,
        message,
        until=until,
        next=starts,
        phase=Phase.IDLE,
        stalls=False,
        audience=Audience.EVENT,
    )


def expected(refresh: Refresh, now: datetime) -> datetime | None:
    """Since when work is expected, or when it will be. None is, while the window is shut."""
    if refresh.spec.suspend or (refresh.spec.when and not refresh.cycle):
        return None
    at = refresh.cycle.began if refresh.cycle else next_cycle(refresh, now).at
    window = refresh.spec.window
    return max(at, window.opening(max(at, now))) if window else at
