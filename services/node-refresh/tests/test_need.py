"""Which nodes are due, which action each gets, and what follows it. In virtual time."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_refresh.refresh.decision import Begin, decide
from node_refresh_builders import (
    JOB,
    KARPENTER,
    LAST_REFRESHED,
    NOW,
    POOL,
    a_node,
    a_refresh,
    conditions,
    next_nodes,
    ran,
    running,
    view_of,
)
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.marks import STARTUP_TAINT
from nodekeeper_common.nodes.node import Versions
from nodekeeper_common.nodes.taints import Taint
from virtual_cluster import VirtualCluster

SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)
DEADLOCK, UNREADY = {"type": "KernelDeadlock"}, {"type": "Ready", "status": "False"}
WHEN = {"rebootRequired": True, "conditions": [DEADLOCK, UNREADY]}
ACTIONS = [JOB, {**JOB, "template": "reimage"}, {"type": "Delete"}]
ESCALATING = {"action": JOB, "escalation": ACTIONS[1:]}
WELL = [a_node(name) for name in "vwxyz"]
DOWN = {"ready_status": "False", "conditions": conditions("Ready", status="False")}
KERNEL = {"nodeInfoDiffers": {"kernelVersion": "6.8"}}
SLOW = {"conditions": [{**DEADLOCK, "forSeconds": 300}]}
AHEAD = NOW + 400 * DAY


def sick(name, **fields):
    return a_node(name, **{"conditions": conditions("KernelDeadlock"), **fields})


def patched(name, **fields):
    return a_node(name, conditions=conditions("RebootRequired"), **fields)


def order(*nodes, well=WELL, when=WHEN, **spec):
    refresh = running(when=when, **spec)
    return next_nodes(refresh, view_of([*nodes, *well], refresh))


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
    refresh = a_refresh(when=when)
    found = decide(refresh, view_of([a_node("a", **fields), a_node("z", created=NOW)], refresh))

    assert isinstance(found, Begin) == bool(why)
    assert why in found.reason if why else found.reason == "NoneDue"


def test_sick_nodes_go_first_and_use_the_budget_only_against_routine_work():
    newcomer, second = patched("a", created=NOW), sick("c", **DOWN)

    assert order(newcomer) == "a"
    assert order(newcomer, sick("b"), maxUnavailable=2) == "ba"
    assert order(newcomer, sick("b"), second, when={**WHEN, "maxSick": 2}) == "bc"
    assert not order(sick("b"), a_node("c", ready_status="Unknown"))
    # The sick node is no place for the other's pods.
    assert order(patched("a"), sick("b"), well=[], maxUnavailable=9) == "b"


@pytest.mark.parametrize(
    ("ill", "size", "limit", "repairs"),
    [(1, 2, "20%", 1), (2, 10, "20%", 2), (2, 9, "20%", 0), (3, 9, 3, 3), (4, 9, 3, 0)],
)
def test_too_many_sick_nodes_are_the_detectors_fault(ill, size, limit, repairs):
    nodes = [(sick if n < ill else patched)(str(n)) for n in range(size)]

    assert len(order(*nodes, well=[], when={**WHEN, "maxSick": limit})) == repairs


@given(st.sets(st.integers(0, 2)), st.sampled_from([sick, patched]), st.integers(0, 2 * 86400))
def test_a_node_that_is_due_again_waits_and_one_that_is_sick_again_goes_on(before, make, ago):
    refresh = running(when=WHEN, **ESCALATING)
    records = (
        [ran(refresh, "a", *(ACTIONS[it] for it in before), time=NOW - ago * SECOND)]
        if before
        else []
    )
    view = view_of([make("a", finalizers=(KARPENTER,))], refresh, records=records)

    standing = view.pool(refresh).standings["a"]

    left = [
        it for place, it in enumerate(refresh.spec.actions) if place not in before or ago >= 86400
    ]
    if make is sick:
        assert standing.action == left[0] if left else standing.exhausted
    elif refresh.spec.action in left:
        assert standing.action == refresh.spec.action
    else:
        assert (standing.action, standing.blocker.reason) == (None, "DueAgain")


def repairing(*nodes, when=WHEN, **spec):
    cluster = VirtualCluster(*"abcxy")
    for node in nodes:
        cluster.set_condition(node, "KernelDeadlock")
    cluster.apply(when=when, **{"action": JOB, **spec})
    return cluster


async def test_the_timer_is_set_for_the_moment_that_a_node_falls_due():
    cluster = repairing("a", when=SLOW)
    await cluster.settle(seconds=299)
    assert not cluster.cordoned

    await cluster.settle(seconds=1)
    assert cluster.cordoned == ["a"]


@pytest.mark.parametrize(
    ("change", "undone"),
    [
        (lambda it: it.set_condition("a", "Ready", False), False),
        (lambda it: it.set_condition("a", "KernelDeadlock", False), True),
        (lambda it: it.set_condition("a", "Ready", "Unknown"), True),
        (lambda it: it.set_condition("b", "KernelDeadlock"), True),
        (lambda it: it.annotate("nodes", "a", do_not_disrupt="true"), True),
        (lambda it: it.api.edit("nodes", "a", {"metadata": {"labels": None}}), True),
        (lambda it: it.api.remove("noderefreshes", "workers"), True),
        (lambda it: it.apply(when=WHEN, action=ACTIONS[1], suspend=True), True),
        (lambda it: it.apply(when=WHEN, action=JOB, suspend=True), False),
    ],
)
async def test_a_drain_is_undone_once_its_reason_is_gone_or_in_doubt(change, undone):
    cluster = repairing("a")
    cluster.add_pod("web-1", "a")
    cluster.refuses = lambda _: True
    await cluster.settle()

    change(cluster)
    await cluster.settle()

    assert (cluster.node("a").cordoned, cluster.started) == (not undone, [])


async def test_the_next_action_may_meet_a_silent_node_and_waits_out_a_pause():
    cluster = repairing("a", **ESCALATING)
    await cluster.settle()
    cluster.start_job("a")
    cluster.set_paused(True)
    cluster.end_job("a", 1)
    await cluster.settle()
    await cluster.settle(days=1)
    assert (cluster.doing("a"), cluster.started) == (("Draining", "Paused"), ["a"])

    cluster.set_condition("a", "Ready", "Unknown")
    cluster.set_paused(False)
    await cluster.settle()
    assert [it.action.template for it in cluster.record("a").status.runs] == ["patch", "reimage"]
    assert cluster.cordoned == ["a"]


async def test_a_pause_at_the_last_moment_does_not_cost_a_node_its_action():
    cluster = repairing("a")
    await cluster.settle()
    cluster.set_paused(True)
    await cluster.settle()
    assert not cluster.job_pod("a")

    cluster.set_paused(False)
    await cluster.settle()
    assert cluster.job_pod("a")


@pytest.mark.parametrize(("allowed", "goes_on"), [(1, False), (2, True)])
async def test_failed_nodes_hold_nothing_up_until_there_is_one_too_many(allowed, goes_on):
    cluster = repairing(*"abc", when={**WHEN, "maxSick": 3}, maxFailures=allowed)
    await cluster.settle()
    for node in "ab":
        cluster.end_job(node, 1)
        await cluster.settle()

    assert ("c" in cluster.started) == goes_on


async def test_a_new_leader_makes_no_wait_look_shorter():
    cluster = VirtualCluster("a", "b")
    cluster.apply(when={"labels": POOL}, suspend=True)
    await cluster.settle()

    cluster.now += DAY
    cluster.elect()
    await cluster.settle()

    assert [(it.cause, it.nodes, it.since) for it in cluster.status().due] == [
        ("labels", 2, format_time(NOW))
    ]
