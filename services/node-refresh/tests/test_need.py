"""Which nodes are due, which action each gets, and what follows it, in virtual time."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from node_refresh.actions.verdicts import Fail, Release, Watch
from node_refresh.resources.progress import Outcome, Progress, Result, cordon, with_outcome
from node_refresh.resources.refresh import CanaryNode, Claim, Cycle, Status, Step
from node_refresh.resources.request import Request
from node_refresh.resources.runs import Runs
from node_refresh.scheduling.decision import Begin, Finish, Postpone, Retry, Start, decide
from node_refresh.scheduling.status import after_step, follow_nodes
from node_refresh.scheduling.survey import Survey, Surveyor, survey
from node_refresh.scheduling.tally import Tally
from node_refresh.triggers.needs import only_unnamed_conditions_differ
from node_refresh.turn.cure import awaiting_cure, decide_cure, escalated
from node_refresh.turn.decision import BeginAction, decide_drain, decide_turn

from node_refresh.checks import canary
from node_refresh_builders import (
    JOB,
    KARPENTER,
    LAST_REFRESHED,
    NOW,
    POOL,
    a_node,
    a_refresh,
    conditions,
    ran,
    view_of,
)
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.marks import STARTUP_TAINT
from nodekeeper_common.nodes.node import Versions
from nodekeeper_common.nodes.taints import Taint

SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)
CYCLE = Cycle("cycle", NOW - HOUR)
DEADLOCK, UNREADY = {"type": "KernelDeadlock"}, {"type": "Ready", "status": "False"}
WHEN = {"rebootRequired": True, "conditions": [DEADLOCK, UNREADY]}
LADDER = {"action": JOB, "escalation": [{**JOB, "template": "reimage"}, {"type": "Delete"}]}
WELL = [a_node(name) for name in "vwxyz"]
DOWN = {"ready_status": "False", "conditions": conditions("Ready", status="False")}


def sick(name, **fields):
    return a_node(name, **{"conditions": conditions("KernelDeadlock"), **fields})


def patched(name, **fields):
    return a_node(name, conditions=conditions("RebootRequired"), **fields)


def running(cycle=CYCLE, claims=(), when=WHEN, **spec):
    return a_refresh(status=Status(cycle=cycle, nodes=claims), when=when, **spec)


def verdict(refresh, *nodes, well=WELL, **more):
    view = view_of([*nodes, *well], refresh, **more)
    found = survey(refresh, refresh.cycle, view) if refresh.cycle else Survey()
    return decide(refresh, found, view)


def order(*arguments, **more):
    found = verdict(*arguments, **more)
    return "".join(it.node.name for it in found.candidates) if isinstance(found, Start) else ""


def after(result, node):
    outcome = Outcome(CYCLE.id, "claim", result, 0, "why")
    return with_outcome(node, "workers", outcome, {"workers"}).applied_to(node)


def in_turn(node, step=Step.DRAINING, **fields):
    usual = {"claim": "claim", "action": "Job", "need": "it was due"}
    progress = Progress(step, NOW, node.uid, **usual | fields)
    return cordon("workers", progress).applied_to(node), progress


def claiming(name, **spec):
    return running(claims=(Claim(name, f"uid-{name}", "claim", Step.DRAINING),), **spec)


KERNEL = {"nodeInfoDiffers": {"kernelVersion": "6.8"}}
SLOW = {"conditions": [{**DEADLOCK, "forSeconds": 300}]}
AHEAD = NOW + 400 * DAY


@pytest.mark.parametrize(
    ("when", "fields", "why"),
    [
        (WHEN, {"conditions": conditions("RebootRequired")}, "RebootRequired=True"),
        (WHEN, {"conditions": conditions("kured.dev/reboot-required", since=AHEAD)}, "kured.dev"),
        (WHEN, {"conditions": conditions("RebootRequired", status="Unknown")}, None),
        (KERNEL, {"conditions": conditions("RebootRequired")}, None),
        ({"olderThanDays": 30}, {}, "30d without a refresh"),
        ({"olderThanDays": 30}, {"annotations": {LAST_REFRESHED: format_time(NOW - DAY)}}, None),
        ({"labels": {"a": "1", "b": ""}}, {"labels": {**POOL, "a": "1", "b": ""}}, "a=1, b="),
        ({"labels": {"a": "1", "b": ""}}, {"labels": {**POOL, "a": "1"}}, None),
        (KERNEL, {"versions": Versions("6.5")}, "kernelVersion is 6.5, not 6.8"),
        (KERNEL, {"versions": Versions("6.8", "other")}, None),
        (KERNEL, {}, None),
        (WHEN, DOWN, "Ready=False"),
        (WHEN, {"conditions": conditions("KernelDeadlock", since=AHEAD)}, "KernelDeadlock"),
        (WHEN, {"conditions": conditions("KernelDeadlock"), "ready_status": "Unknown"}, None),
        (
            WHEN,
            {**DOWN, "created": NOW, "taints": (Taint.parse(f"{STARTUP_TAINT}:NoSchedule"),)},
            None,
        ),
        (WHEN, {**DOWN, "labels": {**POOL, "nodekeeper.io/ignore": "true"}}, None),
        (WHEN, {**DOWN, "cordoned": True}, None),
        (SLOW, {"conditions": conditions("KernelDeadlock", since=NOW - 299 * SECOND)}, None),
        (SLOW, {"conditions": conditions("KernelDeadlock"), "created": NOW}, None),
    ],
)
def test_a_cycle_begins_only_for_a_node_that_is_due(when, fields, why):
    young = [a_node("z", created=NOW)]
    found = verdict(a_refresh(when=when), a_node("a", **fields), well=young)
    assert why in found.reason if why else found.reason == "NoneDue"
    assert isinstance(found, Begin) == bool(why)


def test_the_timer_is_set_for_the_moment_that_a_node_falls_due():
    node = sick("a", conditions=conditions("KernelDeadlock", since=NOW))
    due = NOW + 300 * SECOND
    assert verdict(a_refresh(when=SLOW), node).until == due
    refresh, surveyor = running(when=SLOW), Surveyor()
    view = view_of([node, *WELL], refresh)
    assert surveyor.survey(refresh, CYCLE, view, {}).until == due
    later = type(view)(view.pools, due, view.settings)
    assert surveyor.survey(refresh, CYCLE, later, {}).queue == [node]


def test_sick_nodes_go_first_and_use_the_budget_only_against_routine_work():
    newcomer, second = patched("a", created=NOW), sick("c", **DOWN)
    assert order(running(), newcomer) == "a"
    assert order(running(maxUnavailable=2), newcomer, sick("b")) == "ba"
    assert order(running(when={**WHEN, "maxSick": 2}), newcomer, sick("b"), second) == "bc"
    assert order(running(action=JOB), newcomer, sick("b"), own_node="b") == "b"
    assert verdict(running(), sick("b"), a_node("c", ready_status="Unknown")).reason == "BudgetUsed"
    # The sick node is no place for the other's pods.
    assert order(running(maxUnavailable=9), patched("a"), sick("b"), well=[]) == "b"


@pytest.mark.parametrize(
    ("ill", "size", "limit", "repairs"),
    [(1, 2, "20%", 1), (2, 10, "20%", 2), (2, 9, "20%", 0), (3, 9, 3, 3), (4, 9, 3, 0)],
)
def test_too_many_sick_nodes_are_the_detectors_fault(ill, size, limit, repairs):
    nodes = [(sick if n < ill else patched)(str(n)) for n in range(size)]
    refresh = running(when={**WHEN, "maxSick": limit})
    assert len(order(refresh, *nodes, well=[])) == repairs
    assert repairs or verdict(refresh, *nodes, well=[]).reason == "TooManySick"


def test_a_sick_node_that_is_stuck_is_named_and_retried_while_others_wait_for_its_budget():
    vetoed = sick("a", annotations={"karpenter.sh/do-not-repair": "true"})
    assert verdict(running(), vetoed, patched("b")).reason == "DoNotRepair"
    stuck = after(Result.TIMEOUT, sick("a"))
    assert isinstance(verdict(running(), stuck, patched("b")), Postpone)
    assert verdict(running(replace(CYCLE, retry_at=NOW)), stuck, patched("b")) == Retry()


def test_a_node_that_falls_due_waits_for_no_retry_and_one_taken_back_by_hand_does():
    waiting = running(replace(CYCLE, retry_at=NOW + HOUR))
    assert order(waiting, after(Result.TIMEOUT, patched("a")), patched("b")) == "b"
    assert isinstance(verdict(running(), after(Result.ABANDONED, patched("a"))), Postpone)


def test_a_cycle_ends_with_its_need_and_hands_on_its_cooldown():
    assert verdict(running(), after(Result.SUCCESS, a_node("a"))) == Finish(
        "refreshed 1 of 1 nodes"
    )
    in_vain = verdict(running())
    assert not after_step(running(), in_vain, Survey(), NOW).last_refresh_timestamp
    ended = running(replace(CYCLE, ended=NOW, cooldown_from=NOW))
    begun = ended.with_status(after_step(ended, verdict(ended, patched("b")), Survey(), NOW))
    assert verdict(begun, patched("b")).reason == "CoolingDown"


def test_a_cycle_stays_open_through_its_soak_which_a_health_check_restarts():
    cycle = replace(CYCLE, canaries=(CanaryNode("v", "uid-v", (), NOW - HOUR),))
    spec = {"canary": {}, "healthChecks": [{"name": "it", "promql": "up"}]}
    assert verdict(running(cycle, **spec)) == Start(())
    assert verdict(running(replace(cycle, unhealthy="no"), **spec)).reason == "HealthCheckFailed"
    refresh = running(replace(cycle, healthy_since=NOW), **spec)
    (hold,) = canary.judge(refresh, {}, view_of(WELL, refresh))
    assert (hold.reason, hold.next) == ("Soaking", NOW + 1800 * SECOND)


def test_a_node_that_is_due_again_waits_and_one_that_is_sick_again_goes_on():
    refresh, again = running(**LADDER), after(Result.SUCCESS, patched("a"))
    held = verdict(refresh, again, runs=ran(a=["Job patch"]))
    assert (held.reason, held.degraded) == ("DueAgain", True)
    assert order(refresh, again, runs=ran(NOW - DAY, a=["Job patch"])) == "a"
    assert order(refresh, again, runs=Runs(name="r", uid="r", by_node={"a": "{"})) == "a"

    def gets(*before, **fields):
        (request,) = verdict(refresh, sick("a", **fields), runs=ran(a=before)).candidates
        return "nothing" if request.remedy.spent else str(request.action)

    assert gets() == "Job patch"
    assert gets("Job patch") == "Job reimage"
    assert gets("Job patch", "Job reimage", finalizers=(KARPENTER,)) == "Delete"
    assert gets("Job patch", "Job reimage") == "nothing"


@given(
    st.sets(st.sampled_from(["Job patch", "Job reimage", "Delete"])),
    st.sampled_from([sick, patched]),
    st.integers(0, 2 * 86400),
)
def test_no_way_to_an_action_gets_past_the_loop_guard(before, make, ago):
    runs, node = ran(NOW - ago * SECOND, a=before), make("a", finalizers=(KARPENTER,))
    barred = before if ago < 86400 else set()
    for request in getattr(verdict(running(**LADDER), node, runs=runs), "candidates", ()):
        assert str(request.action) not in barred
    refresh = claiming("a", **LADDER)
    for rung, action in enumerate(refresh.spec.actions):
        held, progress = in_turn(node, rung=rung, action=action.type)
        view = view_of([held, *WELL], refresh, runs=runs)
        assert isinstance(decide_turn(held, progress, view), Request) == (str(action) not in barred)
        if following := escalated(held, progress, "why", view):
            assert following.rung > rung
            assert str(refresh.spec.actions[following.rung]) not in barred


@pytest.mark.parametrize(
    ("node", "others", "why"),
    [
        (sick("a", **DOWN), [], None),
        (a_node("a"), [], "no longer due"),
        (sick("a", ready_status="Unknown"), [], "not Ready"),
        (sick("a", annotations={"karpenter.sh/do-not-repair": "true"}), [], "do-not-repair"),
        (sick("a"), [sick("b")], "over maxSick"),
    ],
)
def test_a_drain_is_undone_once_its_reason_is_gone_or_in_doubt(node, others, why):
    held, progress = in_turn(node)
    found = decide_turn(held, progress, view_of([held, *others, *WELL], claiming("a", action=JOB)))
    assert why in found.reason if why else isinstance(found, Request)


def test_a_node_is_given_back_only_once_it_is_no_longer_due():
    refresh = claiming("a", when={**SLOW, "olderThanDays": 1}, action=JOB)
    fresh = sick("a", conditions=conditions("KernelDeadlock", since=NOW))
    held, progress = in_turn(fresh, Step.ACTING)
    waiting = awaiting_cure(held, progress, view_of([held], refresh))

    def cure(at=NOW, refreshes=(refresh,), **fields):
        node = replace(held, **fields)
        return decide_cure(node, waiting, view_of([node], *refreshes, at=at))

    assert cure().until == NOW + 600 * SECOND
    assert cure(NOW + 600 * SECOND) == Fail("still due: it has KernelDeadlock=True")
    assert isinstance(cure(ready_status="Unknown"), Watch)
    assert isinstance(cure(refreshes=[replace(a_refresh(), problem="bad")]), Watch)
    assert cure(NOW + DAY, conditions=()) == Release(Result.SUCCESS, "no longer due")


def test_the_next_action_may_meet_a_silent_node_and_waits_out_a_pause():
    refresh = claiming("a", when=None, **LADDER)
    held, progress = in_turn(a_node("a", ready_status="Unknown"), Step.ACTING)
    view = view_of([held, *WELL], refresh)
    following = escalated(held, progress, "timed out", view)
    request = decide_turn(held, following, view)
    assert request.action.template == "reimage"
    assert decide_drain(request, following, [], view) == BeginAction()
    paused = view_of([held, *WELL], refresh, at=NOW + DAY, pause=Blocker("Paused", "paused"))
    assert decide_drain(decide_turn(held, following, paused), following, [], paused) == Watch(
        "paused"
    )
    assert escalated(held, following, "Delete can't work on it", view) is None


def test_failed_nodes_hold_nothing_up_until_there_is_one_too_many():
    failed = [in_turn(sick(it, **DOWN), Step.FAILED, failure="no")[0] for it in "ab"]
    assert order(running(maxFailures=2), *failed, patched("c")) == "c"
    assert verdict(running(maxFailures=1), *failed, patched("c")).reason == "ActionFailed"
    refresh = claiming("a", maxFailures=1)
    view = view_of(failed[:1], refresh)
    status, ended = follow_nodes(refresh, view.pools.nodes, {}, NOW, view.written_off)
    assert (status.nodes[0].step, ended) == (Step.SETTLING, [])


def test_a_new_leader_makes_no_wait_look_shorter():
    refresh, tally = a_refresh(when={"labels": POOL, "rebootRequired": True}), Tally()
    tally.count(refresh, view_of([a_node("a")], refresh))
    nodes = [a_node("a"), patched("b")]
    due = tally.count(refresh, view_of(nodes, refresh, at=NOW + DAY))
    assert [(it.cause, it.nodes, it.since) for it in due] == [
        ("rebootRequired", 1, format_time(NOW - HOUR)),
        ("labels", 2, format_time(NOW)),
    ]
    (left,) = tally.count(refresh, view_of([a_node("b")], refresh, at=NOW + 2 * DAY))
    assert left.since == format_time(NOW + DAY)
    refresh = refresh.with_status(Status(due=due))
    assert Tally().count(refresh, view_of(nodes, refresh, at=NOW + 2 * DAY)) == due


def test_only_a_condition_that_is_named_wakes_anything():
    refreshes, node = [a_refresh(when=WHEN)], a_node("a")
    other = replace(node, conditions=conditions("Chatty"), resource_version="2")
    assert only_unnamed_conditions_differ(node, other, refreshes)
    for changed in (sick("a"), patched("a"), replace(other, cordoned=True)):
        assert not only_unnamed_conditions_differ(node, changed, refreshes)
