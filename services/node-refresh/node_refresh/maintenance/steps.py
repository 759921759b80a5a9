"""The table that drives every NodeMaintenance. All of it is pure.

For each step, the rules are asked in order, and the first that has a decision wins. A rule whose
name begins with `if_` handles something that interrupts the step. The last rule is the step itself.
"""

from collections.abc import Callable, Mapping, Sequence

from node_refresh.api.maintenance_status import Step
from node_refresh.maintenance import acting, draining, ending, verifying
from node_refresh.maintenance.decisions import Decision, Rest, Save
from node_refresh.maintenance.facts import Facts

Rule = Callable[[Facts], Decision | None]

_UNDO: Sequence[Rule] = (
    draining.if_ended_by_request,
    draining.if_node_was_taken,
    draining.if_withdrawn,
    draining.if_paused,
    draining.if_in_doubt,
)

STEPS: Mapping[Step, Sequence[Rule]] = {
    Step.PENDING: (draining.if_ended_by_request, draining.pending),
    Step.ADMITTED: (draining.if_ended_by_request, draining.admitted),
    Step.DRAINING: (*_UNDO, draining.draining),
    Step.DETACHING: (*_UNDO, draining.detaching),
    Step.HELD: (draining.if_ended_by_request, draining.if_node_was_taken, draining.held),
    Step.ACTING: (acting.if_job_is_exposed, acting.acting),
    Step.CANCELLING: (acting.if_job_is_exposed, acting.cancelling),
    Step.VERIFYING: (verifying.if_node_was_taken, verifying.verifying),
    Step.FAILED: (ending.failed,),
    Step.RECOVERING: (ending.recovering,),
    Step.FINISHED: (ending.finished,),
}


def decide(facts: Facts) -> Decision:
    if (status := facts.status.with_possible_times(facts.now)) != facts.status:
        return Save(status)
    decisions = (rule(facts) for rule in STEPS[facts.status.step])
    return next(filter(None, decisions), Rest())
