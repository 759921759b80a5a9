"""Where one node stands with one NodeRefresh. It depends on no other node, and makes no request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from node_refresh import triggers
from node_refresh.actions import removes_node
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Reason, Result, Step
from node_refresh.api.mark import last_failure, last_refreshed, last_success, mark_of
from node_refresh.api.refresh import Cycle, Refresh
from node_refresh.api.spec import ActionRules
from node_refresh.blockers import Blocker, Severity, blocked
from node_refresh.pools import loop_guard
from node_refresh.settings import Settings
from node_refresh.triggers import conditions, reboot_required, schedule
from node_refresh.triggers.trigger import Need, Subject
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.events import Audience

UPCOMING = Cycle("", datetime.max.replace(tzinfo=UTC))
"""Stands for a cycle that has yet to begin, in which every node is due."""

_TO_START_REPORTER = timedelta(minutes=15)
_FIRST_RETRY, _LONGEST_RETRY = timedelta(minutes=1), timedelta(hours=1)


class State(StrEnum):
    DONE = "Done"
    DUE = "Due"
    IN_PROGRESS = "InProgress"
    FAILED = "Failed"
    SKIPPED = "Skipped"


@dataclass(frozen=True, slots=True)
class Standing:
    name: str
    state: State
    record: Maintenance | None = None
    """The NodeMaintenance that explains the state."""
    needs: tuple[Need, ...] = ()
    """Why it is due now."""
    action: ActionRules | None = None
    """What it gets next. None unless it is a candidate to start."""
    blocker: Blocker | None = None
    """Why a node that is not done is no candidate."""
    again: str = ""
    """Why the loop guard has given an unhealthy node a later action, or none."""
    exhausted: bool = False
    unreported: bool = False
    """Whether it is skipped because it lacks the condition RebootRequired. No cycle counts it."""
    attempts: int = 0
    done_in: str | None = None
    """The id of the cycle whose progress counts it as done."""
    rank: tuple[object, ...] = ()
    """Sorts the candidates."""
    until: datetime | None = None
    """When time alone changes any of this."""

    @property
    def unhealthy(self) -> bool:
        return bool(self.needs) and self.needs[0].cause == conditions.CAUSE

    @property
    def is_outstanding(self) -> bool:
        """Whether the NodeRefresh still means to get the node done."""
        return self.state is State.IN_PROGRESS or (
            bool(self.needs) and self.state is not State.SKIPPED
        )

    @property
    def needs_kubelet(self) -> bool:
        return any(need.detail == "kubeletVersion" for need in self.needs)


def retry_delay(attempts: int, longest: timedelta = _LONGEST_RETRY) -> timedelta:
    """The wait after this many drains in a row were undone."""
    return min(_FIRST_RETRY * (1 << min(max(attempts - 1, 0), 10)), longest)


def way_out_of(record: Maintenance, node: Node | None) -> str:
    """For a failed NodeMaintenance that still has its node."""
    if record.status.failed_unseen and record.skip is None:
        return f"find out what happened, then run nodekeeper skip {record.node_name} --reason TEXT"
    if node is None or record.unreadable:
        return f"find out what happened, then run kubectl delete nodemaintenance {record.name}"
    if record.status.condition("Progressing").reason == "JobRunning":
        return (
            f"wait for Job {record.status.runs[-1].job} to end, since it must not run on an open "
            f"node; if the machine is off for good, run kubectl delete node {node.name}"
        )
    return (
        f"mend the cause and run nodekeeper retry {node.name}, or give the node back as it is "
        f"with nodekeeper skip {node.name} --reason TEXT"
    )


@dataclass(frozen=True)
class Question:
    """All that a node's standing follows from."""

    refresh: Refresh
    cycle: Cycle | None
    """The one that a NodeRefresh without `when` is judged by."""
    name: str
    node: Node | None
    records: Sequence[Maintenance]
    now: datetime
    settings: Settings

    def is_own(self, record: Maintenance) -> bool:
        return record.spec.refresh is not None and record.spec.refresh.name == self.refresh.name

    def concerns(self, record: Maintenance) -> bool:
        """Work by hand counts too, if it ran the NodeRefresh's action."""
        same = str(record.last_action) == str(self.refresh.spec.action)
        return self.is_own(record) or (record.by_hand and same)


def standing_of(asked: Question) -> Standing | None:
    """None for a node that is no concern of the NodeRefresh."""
    node, spec = asked.node, asked.refresh.spec
    member = node if node and spec.matches(node) and asked.settings.selects(node) else None
    needs, upcoming = _needs(asked, member) if member else ((), None)
    for record in asked.records:
        mine = asked.is_own(record) or (member and record.uses_budget and asked.concerns(record))
        if mine and not record.finished:
            return replace(_in_progress(asked, record), needs=needs, until=upcoming)
    if not member:
        return _deleted(asked) if node is None else None
    found = _judge(asked, member, needs)
    return replace(found, until=earliest(found.until, upcoming)) if upcoming else found


def _needs(asked: Question, node: Node) -> tuple[tuple[Need, ...], datetime | None]:
    """What it is due for under `when`, and when time alone adds to that."""
    spec, now = asked.refresh.spec, asked.now
    if not spec.when:
        return (), None
    found = triggers.needs_of(
        Subject(spec.when, (spec.action,), node, now), asked.settings.taint_key
    )
    later = [need.since for need in found if need.since and need.since > now]
    return tuple(it for it in found if not it.since or it.since <= now), earliest(*later)


def _cycle_of(record: Maintenance | None) -> str | None:
    return record.spec.refresh.cycle if record and record.spec.refresh else None


def _in_progress(asked: Question, record: Maintenance) -> Standing:
    if record.step is Step.FAILED and (failure := record.failure):
        way_out = way_out_of(record, asked.node)
        blocker = passed_over(f"failed: {failure.message}", way_out)
        return Standing(asked.name, State.FAILED, record, blocker=blocker)
    done_in = _cycle_of(record) if record.result is Result.SUCCEEDED else None
    state = State.FAILED if record.status.late else State.IN_PROGRESS
    return Standing(asked.name, state, record, done_in=done_in)


def _deleted(asked: Question) -> Standing | None:
    """A Node that our action deleted still counts in its cycle's progress."""
    last = next(filter(asked.is_own, reversed(asked.records)), None)
    if last and last.result is Result.SUCCEEDED and removes_node(last.last_action):
        return Standing(asked.name, State.DONE, last, done_in=_cycle_of(last))
    return None


def _judge(asked: Question, node: Node, needs: tuple[Need, ...]) -> Standing:
    """For a node of the pool on which no work of this NodeRefresh goes on."""
    spec, cycle, name = asked.refresh.spec, asked.cycle, asked.name
    ended = [it for it in asked.records if it.finished and asked.concerns(it)]
    # An action that has since been replaced in the spec proves nothing about the new one.
    actions = set(map(str, spec.actions))
    ended = [
        it for it in ended if it.result is not Result.SUCCEEDED or str(it.last_action) in actions
    ]
    success = next((it for it in reversed(ended) if it.result is Result.SUCCEEDED), None)
    times = (last_success(node, [spec.action]), success.order[0] if success else None)
    done_at = max(filter(None, times), default=None)
    since = [it for it in ended if not done_at or it.order[0] > done_at]
    since = [it for it in since if it.status.node_uid in {None, node.uid}]
    # An action that began and was never verified counts against the node until one succeeds.
    unverified = next((it for it in reversed(since) if it.status.runs), None)
    done_in = _cycle_of(success)
    if not spec.when:
        # The Node's own time covers work by hand, and a record that someone has deleted.
        later = done_at and not (success and success.spec.refresh and done_at <= success.order[0])
        done = cycle and (done_in == cycle.id or (later and done_at and done_at >= cycle.began))
        done_in = cycle.id if cycle and done else None
        if cycle and not done and node.created <= cycle.began:
            cause = schedule.REQUESTED if cycle.requested else schedule.CAUSE
            needs = (Need(cause, "it is due in this cycle"),)
    if needs:
        return _due(asked, node, needs, since, unverified)
    if unverified and since[-1].skip is not None:
        unverified = since[-1]
    if unverified and (outcome := unverified.status.outcome):
        state = State.FAILED if outcome.result is Result.FAILED else State.SKIPPED
        blocker = passed_over(outcome.message, f"nodekeeper retry {name}")
        return Standing(name, state, unverified, blocker=blocker)
    if (failed := last_failure(node, spec.action)) and not (done_at and done_at > failed):
        message = (
            f"{spec.action} failed on it at {format_time(failed)}, and has not succeeded since"
        )
        blocker = passed_over(message, f"nodekeeper refresh {name} --like {asked.refresh.name}")
        return Standing(name, State.FAILED, blocker=blocker)
    return _unless_unreported(asked, node, Standing(name, State.DONE, success, done_in=done_in))


def _unless_unreported(asked: Question, node: Node, done: Standing) -> Standing:
    """A node about which nothing reports is not known to be patched."""
    when = asked.refresh.spec.when
    if not (when and when.reboot_required) or reboot_required.is_reported(node):
        return done
    if asked.now < (expected := node.created + _TO_START_REPORTER):
        return replace(done, until=expected)
    way_out = (
        "run the reporter on it (node-refresh.reporter in the chart), or take it out of the pool"
    )
    blocker = passed_over("nothing reports whether it needs a reboot", way_out)
    return replace(done, state=State.SKIPPED, record=None, blocker=blocker, unreported=True)


def _due(
    asked: Question,
    node: Node,
    needs: tuple[Need, ...],
    since: Sequence[Maintenance],
    unverified: Maintenance | None,
) -> Standing:
    """`since` has the records that ended after the node's last success."""
    refresh, last = asked.refresh, since[-1] if since else None
    failed = unverified if unverified and unverified.result is Result.FAILED else None
    found = Standing(node.name, State.FAILED if failed else State.DUE, failed or last, needs)
    if blocker := _why_skipped(asked, node, last, needs):
        state = State.FAILED if failed and failed is last else State.SKIPPED
        return replace(found, state=state, record=last or failed, blocker=blocker)
    if node.deleted or (node.cordoned and not mark_of(node)):
        why = "terminating" if node.deleted else "cordoned by someone else"
        blocker = passed_over(why, f"kubectl uncordon {node.name}" if node.cordoned else "wait")
        return replace(found, blocker=blocker)
    attempts, retry_at = _backoff(asked, last)
    found = _with_action(asked, node, replace(found, attempts=attempts))
    if found.action and last and last.status.outcome and retry_at and asked.now < retry_at:
        way_out = "clear what blocks it; any change to the spec then retries at once"
        blocker = replace(blocked(last.status.outcome.message, way_out), next=retry_at)
        return replace(found, action=None, blocker=blocker, until=retry_at)
    rank = (
        not found.unhealthy,
        not (found.needs_kubelet and node.is_control_plane),
        refresh.spec.zone_by_zone and node.zone,
        last_refreshed(node),
        node.name,
    )
    return replace(found, rank=rank)


def _why_skipped(
    asked: Question, node: Node, last: Maintenance | None, needs: Sequence[Need]
) -> Blocker | None:
    """Why a node that is due is left out: a person chose so, or its cycle has had its try."""
    refresh, cycle, outcome = asked.refresh, asked.cycle, last.status.outcome if last else None
    again = f"nodekeeper {'retry' if last else 'refresh'} {node.name}"
    if cycle:
        given_up = outcome and (outcome.result is Result.FAILED or outcome.reason in _FINAL)
        if last and outcome and given_up and _is_about(last, cycle, refresh):
            return passed_over(outcome.message, again)
        if cycle.ended and not refresh.aborted(cycle.id):
            return passed_over("the last cycle ended without it", again)
    elif last and outcome and outcome.reason is Reason.SKIPPED:
        origin = last.spec.refresh
        same = not origin or (origin.when, origin.request) == (
            refresh.spec.when,
            refresh.refresh_now,
        )
        if same and not all(need.since and need.since > outcome.time for need in needs):
            return passed_over(outcome.message, again)
    return None


def _is_about(record: Maintenance, cycle: Cycle, refresh: Refresh) -> bool:
    if _cycle_of(record) == UPCOMING.id:  # It was skipped while the cycle had yet to begin.
        return bool(cycle.ended) or not refresh.last or record.order[0] > refresh.last
    return _cycle_of(record) == cycle.id or (record.by_hand and record.order[0] >= cycle.began)


_FINAL = {Reason.ABANDONED, Reason.SKIPPED, Reason.RELEASED}
_UNDONE = {Reason.TIMED_OUT, Reason.BLOCKED, Reason.ABANDONED}


def _backoff(asked: Question, last: Maintenance | None) -> tuple[int, datetime | None]:
    """How many drains in a row were undone, and when the next may begin."""
    if not (last and (origin := last.spec.refresh) and (outcome := last.status.outcome)):
        return 0, None
    refresh = asked.refresh
    asked_then = (origin.uid, origin.generation, origin.request)
    if asked_then != (refresh.uid, refresh.generation, refresh.refresh_now):
        return 0, None
    if outcome.reason not in _UNDONE or last.status.runs:
        return origin.attempts, None
    return origin.attempts + 1, outcome.time + retry_delay(origin.attempts + 1)


def _with_action(asked: Question, node: Node, found: Standing) -> Standing:
    """A node that is due again too soon waits. One that is unhealthy again gets the next action."""
    spec = asked.refresh.spec
    barred = loop_guard.barred(spec.when, asked.records, asked.now)
    if not (until := barred.get(str(spec.action))):
        return replace(found, action=spec.action)
    need = triggers.describe(found.needs)
    again = f"{need}, and {spec.action} may not run on it again before {format_time(until)}"
    if not found.unhealthy:
        command = f"nodekeeper {'retry' if found.state is State.FAILED else 'refresh'} {node.name}"
        blocker = Blocker(
            "DueAgain", again, f"find out why, then run {command}", until, degraded=True
        )
        return replace(found, blocker=blocker, until=until)
    action = loop_guard.next_escalation(spec, node, list(barred), after=spec.action)
    follows = f"{action} is next" if action else "it is drained and counts as failed"
    return replace(
        found,
        action=action or ActionRules(),
        exhausted=not action,
        again=f"{again}, so {follows}",
        until=min(barred.values()),
    )


def passed_over(message: str, way_out: str) -> Blocker:
    return Blocker(
        "NodePassedOver", message, way_out, severity=Severity.PASSED_OVER, audience=Audience.HISTORY
    )
