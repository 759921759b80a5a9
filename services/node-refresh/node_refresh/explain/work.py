"""What `nodekeeper explain` and `status` say of a node that has an unfinished NodeMaintenance."""

from collections.abc import Iterator

from msgspec.structs import replace

from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Step
from node_refresh.checks import recovery
from node_refresh.checks.view import View
from node_refresh.explain.summaries import message_of, split_way_out
from node_refresh.maintenance.draining import drain_deadline
from node_refresh.maintenance.facts import Facts
from node_refresh.pools.standing import way_out_of
from nodekeeper_common.service.diagnosis import Explanation
from nodekeeper_common.text import listing

# If a node has several, the one that says most about it is explained.
_TELLING = [
    Step.FAILED,
    Step.CANCELLING,
    Step.ACTING,
    Step.VERIFYING,
    Step.HELD,
    Step.DETACHING,
    Step.DRAINING,
    Step.ADMITTED,
    Step.PENDING,
    Step.RECOVERING,
]


def explain_work(name: str, view: View) -> Explanation | None:
    work = view.caches.open_on(name)
    if not (it := min(work, key=lambda each: _TELLING.index(each.step), default=None)):
        return None
    f, (held_by, way_out) = Facts(it, view), split_way_out(message_of(it))
    found = Explanation(
        node=name,
        state="waiting",
        since=it.status.since or it.created,
        sees=tuple(
            f"NodeMaintenance {each.name} is {each.status.phase or 'Pending'}, {each.purpose}"
            for each in work
        ),
        will=f"drain it for NodeMaintenance {it.name}",
        held_by=held_by,
        way_out=f"{way_out or 'clear what blocks it'}, or give up with {_giving_up(it)}",
    )
    if it.step is Step.FAILED and it.failure:
        stops = "" if it.name in view.tolerated else ", and start no other node"
        way_out = way_out_of(it, f.node)
        return replace(
            found,
            state="action-failed",
            sees=(*found.sees, *_what_a_retry_runs(it, view)),
            will=f"keep it cordoned{stops}",
            held_by=it.failure.message,
            way_out=way_out,
        )
    if it.step.is_in_action:
        return _acting(f, found)
    if it.step is Step.RECOVERING:
        will = "let the next node start once its workloads have recovered"
        return replace(
            found,
            state="late" if it.status.late else "recovering",
            will=will,
            way_out=recovery.way_out_for(name),
        )
    if it.deleting or (it.has_node and f.mark and not (f.is_cordoned or f.must_stay_held)):
        why = "its NodeMaintenance was deleted" if it.deleting else "someone has uncordoned it"
        return replace(
            found, state="releasing", will=f"give it back: {why}", held_by=None, way_out=None
        )
    if it.step is Step.HELD:
        holds = listing(
            f"NodeMaintenance {each.name} ({each.purpose})" for each in work if each.is_open_hold
        )
        return replace(
            found,
            state="held",
            since=it.status.hold_time,
            will="keep it cordoned",
            held_by=holds,
            way_out=_giving_up(it),
        )
    if it.step is Step.PENDING:
        return found
    if f.must_stay_held:
        return replace(found, state="draining", will="keep it cordoned, and go on draining it")
    return replace(
        found,
        state="draining",
        will="undo the drain, unless it is done by then",
        at=drain_deadline(f),
    )


def _what_a_retry_runs(it: Maintenance, view: View) -> Iterator[str]:
    if (action := it.spec.action) and action.type == "Job":
        yield (
            f"a retry runs the PodTemplate {view.settings.job_namespace}/{action.template} as it "
            "is then; the chart makes those from node-refresh.actions.job.templates"
        )


def _acting(f: Facts, found: Explanation) -> Explanation:
    run = f.run
    deadline = run.done_time + f.recovery_timeout if run.done_time else run.deadline
    otherwise = "go on to the next action" if f.escalation else "count it as failed"
    return replace(
        found,
        state="acting",
        will=f"{otherwise}, unless the action has succeeded by then",
        at=deadline,
        way_out="wait: the node stays cordoned until the action has succeeded or failed",
    )


def _giving_up(it: Maintenance) -> str:
    if it.by_hand:
        return f"nodekeeper release {it.node_name}"
    return f"nodekeeper skip {it.node_name} --reason TEXT"
