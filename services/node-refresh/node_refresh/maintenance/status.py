"""Where a NodeMaintenance stands, and the status that says so."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.resources.maintenance import Maintenance, Stage
from node_refresh.resources.progress import Progress, Result
from node_refresh.resources.refresh import Claim, Cycle, Status, Step
from nodekeeper_common.api.conditions import StatusCondition
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.clock import format_time

_FIRST_RETRY, _LONGEST_RETRY = timedelta(minutes=1), timedelta(minutes=15)
_LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Report:
    stage: Stage
    reason: str
    message: str
    until: datetime | None = None
    parked: bool = False
    """Whether the node is, or has been, parked."""

    @classmethod
    def waiting(cls, hold: Blocker) -> "Report":
        way_out = f" (way out: {hold.way_out})" if hold.way_out else ""
        return cls(Stage.PENDING, hold.reason, hold.message + way_out, hold.until)

    @classmethod
    def of_turn(cls, it: Maintenance, progress: Progress, note: str) -> "Report":
        node, detail = it.node_name, f": {note}" if note else ""
        match progress.step:
            case Step.PARKED:
                return cls(Stage.HELD, "Drained", f"{node} is drained and held", parked=True)
            case Step.DRAINING:
                message = f"draining {node}{detail}"
                return cls(Stage.DRAINING, "Draining", message, parked=progress.was_parked)
            case Step.FAILED if it.parks:
                message = f"{node} is drained and held; its action had failed: {progress.failure}"
                return cls(Stage.HELD, "Drained", message, parked=True)
            case Step.FAILED:
                message = f"{progress.failure}; repair it, then run kubectl uncordon {node}"
                return cls(Stage.FAILED, "ActionFailed", message)
        return cls(Stage.ACTING, "Acting", f"acting on {node}{detail}")


def has_succeeded(cycle: Cycle) -> bool:
    """A cycle's cooldown begins when a node succeeds, and this one has a single node."""
    return cycle.cooldown_from is not None


def after_turns(
    cycle: Cycle, ended: Iterable[tuple[Claim, Result]], detail: str, now: datetime
) -> Cycle:
    """A drain that was undone is tried again. An action that may have begun never is."""
    for claim, result in ended:
        if result in {Result.SUCCESS, Result.INTERRUPTED}:
            continue
        summary = detail or "its Node is gone"
        if claim.action and result in {Result.ABANDONED, Result.GONE}:
            return replace(cycle, ended=now, summary=summary)
        pause = min(_FIRST_RETRY * 2 ** min(cycle.retries, 10), _LONGEST_RETRY)
        cycle = replace(cycle, retries=cycle.retries + 1, retry_at=now + pause, summary=summary)
    return cycle


def resting(maintenance: Maintenance, cycle: Cycle, now: datetime) -> Report | None:
    """Any change to the spec ends the rest after a drain that was undone."""
    at, edited = cycle.retry_at, maintenance.generation != maintenance.status.observed_generation
    if not at or edited or not now < at <= now + _LONGEST_RETRY:
        return None
    message = f"{cycle.summary}; trying again at {format_time(at)}"
    return Report(Stage.PENDING, "DrainUndone", message, at)


def reporting(maintenance: Maintenance, report: Report, now: datetime) -> Status:
    status, stage, generation = maintenance.status, report.stage, maintenance.generation

    def condition(kind: str, met: bool) -> StatusCondition:
        message = report.message[:_LONGEST_MESSAGE]
        return status.condition(kind).restated(met, report.reason, message, generation, now)

    def conditions() -> Iterator[StatusCondition]:
        yield condition("Progressing", stage not in {Stage.HELD, Stage.COMPLETE, Stage.FAILED})
        if maintenance.parks:
            yield condition("Drained", stage is Stage.HELD)
            yield condition("Held", maintenance.has_parked or report.parked)
        else:
            # It stays true once the action has begun, so that `kubectl wait` can't miss it.
            acted = any(claim.action for claim in status.nodes) or stage is Stage.COMPLETE
            yield condition("Drained", acted and stage is not Stage.DRAINING)
            yield condition("Complete", stage is Stage.COMPLETE)
            yield condition("Failed", stage is Stage.FAILED)
        yield condition("Overdue", maintenance.is_overdue(now))

    cycle = status.cycle
    if cycle and report.reason != "DrainUndone":
        cycle = replace(cycle, retry_at=None)
    return replace(
        status,
        phase=stage.value,
        observed_generation=generation,
        conditions=tuple(conditions()),
        cycle=cycle,
    )
