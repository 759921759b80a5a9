"""The phase, the result and the conditions that follow from a NodeMaintenance's step."""

from collections.abc import Iterator

from msgspec.structs import replace

from node_refresh.api.maintenance import Maintenance, Phase
from node_refresh.api.maintenance_status import Result, Status, Step
from node_refresh.blockers import Blocker
from node_refresh.checks.pods import leaving
from node_refresh.maintenance.facts import Facts
from nodekeeper_common.api.conditions import StatusCondition

_LONGEST_MESSAGE = 2000
_PHASES = {
    Step.PENDING: Phase.PENDING,
    Step.ADMITTED: Phase.DRAINING,
    Step.DRAINING: Phase.DRAINING,
    Step.DETACHING: Phase.DRAINING,
    Step.HELD: Phase.HELD,
    Step.ACTING: Phase.ACTING,
    Step.CANCELLING: Phase.ACTING,
    Step.VERIFYING: Phase.ACTING,
    Step.FAILED: Phase.FAILED,
    Step.RECOVERING: Phase.SETTLING,
}
_AFTER_THE_DRAIN = {Step.HELD, Step.ACTING, Step.VERIFYING, Step.FAILED}


def reported(f: Facts, blocker: Blocker | None = None) -> Status:
    """The status as it is stored. `blocker` is what the step waits for."""
    it, status, phase = f.it, f.status, _phase(f)
    reason, message = _words(it, blocker)

    def condition(kind: str, met: bool, *, explained: bool = True) -> StatusCondition:
        text = message[:_LONGEST_MESSAGE] if explained else ""
        return status.condition(kind).restated(met, reason, text, it.generation, f.now)

    def conditions() -> Iterator[StatusCondition]:
        ended = phase in {Phase.HELD, Phase.COMPLETE, Phase.FAILED, Phase.SKIPPED}
        yield condition("Progressing", not ended)
        yield condition("Drained", _is_drained(f), explained=it.is_hold)
        if it.is_hold:
            yield condition("Held", it.has_node and status.hold_time is not None, explained=False)
        else:
            yield condition("Complete", phase is Phase.COMPLETE, explained=False)
            yield condition("Failed", phase is Phase.FAILED, explained=phase is Phase.FAILED)
        # kstatus, which Flux and Helm wait by, takes this condition as a failure.
        yield condition("Stalled", phase is Phase.FAILED, explained=phase is Phase.FAILED)
        yield condition("Overdue", it.is_overdue(f.now), explained=False)

    result = it.result if it.step in {Step.FAILED, Step.FINISHED} else None
    return replace(
        status,
        phase=phase.value,
        since=status.since or f.now,
        cause=it.cause,
        result=Result.FAILED if status.late else result,
        observed_generation=it.generation,
        conditions=tuple(conditions()),
    )


def _phase(f: Facts) -> Phase:
    it = f.it
    if it.status.late:
        return Phase.FAILED
    if it.is_hold and it.has_node and not (f.node and f.is_cordoned) and it.status.hold_time:
        return Phase.DRAINING if f.node else Phase.PENDING
    if not it.finished:
        return _PHASES[it.step]
    if it.result is Result.SUCCEEDED:
        return Phase.COMPLETE
    # A script that asked for the work waits for Complete or Failed, so it gets no third phase.
    return Phase.SKIPPED if it.result is Result.SKIPPED and not it.by_hand else Phase.FAILED


def _words(it: Maintenance, blocker: Blocker | None) -> tuple[str, str]:
    if blocker:
        message = blocker.steady or blocker.text
        if it.step is Step.PENDING and blocker.way_out and message == blocker.message:
            message += f"; way out: {blocker.way_out}"
        return blocker.reason, message
    if (outcome := it.status.outcome) and it.step in {Step.RECOVERING, Step.FINISHED, Step.FAILED}:
        return outcome.reason.value, outcome.message
    return it.step.value, it.step_message


def _is_drained(f: Facts) -> bool:
    if not (f.it.step in _AFTER_THE_DRAIN and f.is_cordoned and f.it.spec.drain.evict):
        return False
    return all(pod.key in f.status.pods_left for pod in leaving(f.name, f.view))
