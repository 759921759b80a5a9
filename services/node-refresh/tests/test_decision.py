"""When a cycle begins and ends, which node goes next, and what uses the budget. In virtual time."""

from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from node_refresh.api.maintenance_status import Step
from node_refresh.api.refresh import Status
from node_refresh.checks.view import View
from node_refresh.pools import pool as pool_module
from node_refresh.pools.pool import Pools
from node_refresh.refresh.decision import Begin, Finish, decide, expected
from node_refresh.refresh.status import finishing, reporting
from node_refresh_builders import (
    CYCLE,
    KARPENTER,
    LAST_REFRESHED,
    NOW,
    POOL,
    SETTINGS,
    a_maintenance,
    a_node,
    a_refresh,
    at,
    conditions,
    draining,
    next_nodes,
    ran,
    running,
    view_of,
)
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.marks import STARTUP_TAINT
from nodekeeper_common.nodes.taints import Taint
from virtual_cluster import VirtualCluster

SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=it) for it in (1, 60, 3600, 86400))
THREE = [a_node(name) for name in "abc"]
KURED = {"weave.works/kured-reboot-in-progress": "x"}
GATED = (Taint(key=STARTUP_TAINT, effect="NoSchedule"),)


def verdict(refresh, nodes=THREE, *others, **more):
    return decide(refresh, view_of(nodes, refresh, *others, **more))


def order(refresh, nodes=THREE, *others, **more):
    return next_nodes(refresh, view_of(nodes, refresh, *others, **more))


def done(refresh, nodes):
    return [ran(refresh, node, time=NOW) for node in nodes]


def test_a_cycle_is_due_at_once_and_then_a_schedule_after_the_last():
    assert isinstance(verdict(a_refresh()), Begin)

    refresh = a_refresh(status=Status(last_refresh_timestamp=format_time(NOW)))
    assert verdict(refresh, at=NOW + 3 * DAY - SECOND).until == NOW + 3 * DAY
    assert isinstance(verdict(refresh, at=NOW + 3 * DAY), Begin)


def test_succeeded_becomes_idle_after_a_minute():
    ended = finishing(running(), CYCLE, Finish("done", True), view_of(THREE))

    assert (verdict(ended).phase, verdict(ended).until) == ("Succeeded", NOW + MINUTE)
    assert verdict(ended, at=NOW + MINUTE).phase == "Idle"


@pytest.mark.parametrize(("request_", "begins"), [("1", False), (None, False), ("2", True)])
def test_only_a_new_request_starts_a_cycle(request_, begins):
    cycle = replace(CYCLE, ended=NOW, request="1")
    status = Status(cycle=cycle, last_refresh_timestamp=format_time(NOW))

    assert isinstance(verdict(a_refresh(status=status, request=request_)), Begin) == begins


def test_the_least_recently_refreshed_or_created_goes_first_and_a_latecomer_never():
    nodes = [
        a_node("a", annotations={LAST_REFRESHED: format_time(NOW - DAY)}),
        a_node("b", created=NOW - 2 * DAY, annotations={LAST_REFRESHED: "nonsense"}),
        a_node("c", annotations={LAST_REFRESHED: format_time(NOW - 3 * DAY)}),
        a_node("d", created=CYCLE.began + SECOND),
    ]
    assert order(running(), nodes) == "cba"


@pytest.mark.parametrize(
    "fault", [{"ready_status": "False"}, {"cordoned": True}, {"deleted": NOW}, {"taints": GATED}]
)
def test_an_unavailable_node_is_neither_chosen_nor_counted_on(fault):
    nodes = [a_node("a"), a_node("b", **fault)]

    assert not order(running(maxUnavailable=2), nodes)
    assert order(running(maxUnavailable=2), [*nodes, a_node("c")]) == "ac"


def test_a_pool_of_one_needs_another_available_node_in_the_cluster():
    assert not order(running(), [THREE[0], a_node("x", labels={}, ready_status="False")])
    assert order(running(), [THREE[0], a_node("x", labels={})]) == "a"
    assert not order(running(), [THREE[0], a_node("b", cordoned=True), a_node("x", labels={})])


@pytest.mark.parametrize(
    ("fields", "uses_it"),
    [
        ({"ready_status": "Unknown"}, True),
        ({"ready_status": "False", "cordoned": True}, True),
        ({"ready_status": "False", "labels": {**POOL, "nodekeeper.io/ignore": "true"}}, True),
        ({"ready_status": "False", "created": NOW - 15 * MINUTE}, True),
        ({"ready_status": "False", "created": NOW - 15 * MINUTE + SECOND}, False),
        ({"ready_status": "False", "labels": {}}, False),
        ({"cordoned": True}, False),
        ({"deleted": NOW}, True),
        ({"taints": (Taint.parse("ToBeDeletedByClusterAutoscaler=1:NoSchedule"),)}, True),
        ({"taints": (Taint.parse("karpenter.sh/disrupted:NoSchedule"),)}, True),
        ({"taints": GATED}, True),
        ({"taints": GATED, "created": NOW - 14 * MINUTE}, False),
        ({"cordoned": True, "annotations": KURED}, True),
        ({"annotations": KURED, "created": NOW}, False),
    ],
)
@pytest.mark.parametrize("budget", [{}, {"maxUnavailable": 1}])
def test_what_uses_the_budget_up(fields, uses_it, budget):
    assert order(running(**budget), [*THREE, a_node("d", **fields)]) == ("" if uses_it else "abc")


@pytest.mark.parametrize(("size", "allowed"), [(3, 1), (19, 1), (20, 2), (5000, 500)])
def test_a_percentage_rounds_down_to_at_least_one(size, allowed):
    assert a_refresh(maxUnavailable="10%").spec.budget(size) == allowed


def test_where_pools_overlap_the_smallest_budget_holds():
    nodes = [
        a_node(name, labels={**POOL, "gpu": "yes"} if name in "ab" else POOL) for name in "abcd"
    ]
    refresh = running(maxUnavailable=3)
    strict = a_refresh("gpu", targetNodeLabels={"gpu": "yes"}, maxUnavailable=1)

    assert order(refresh, nodes, records=draining(refresh, "a")) == "bcd"
    assert order(refresh, nodes, strict, records=draining(refresh, "a")) == "cd"


@pytest.mark.parametrize(("ours", "theirs", "goes"), [(None, 2, ""), (2, None, ""), (1, 1, "abc")])
def test_an_unset_budget_means_one_node_in_the_whole_cluster(ours, theirs, goes):
    other = running("other", maxUnavailable=theirs, targetNodeLabels={"pool": "b"})

    assert order(running(maxUnavailable=ours), THREE, other, records=draining(other, "x")) == goes


@pytest.mark.parametrize(("late", "goes"), [(False, ""), (True, "abc")])
def test_workloads_hold_other_pools_only_until_their_timeout(late, goes):
    other = running("other", targetNodeLabels={"pool": "b"})
    record = a_maintenance("x", of=other, status=at(Step.RECOVERING, "x", late=late))

    assert order(running(), THREE, other, records=[record]) == goes


@pytest.mark.parametrize("role", ["control-plane", "etcd"])
def test_one_control_plane_node_goes_at_a_time_and_only_while_the_others_are_ready(role):
    label, refresh = {f"node-role.kubernetes.io/{role}": ""}, running(maxUnavailable=4)
    nodes = [a_node(name, labels=POOL | label if name in "ab" else POOL) for name in "abcd"]

    assert order(refresh, nodes) == "abcd"
    assert order(refresh, nodes, records=draining(refresh, "a", control_plane=True)) == "cd"
    for fault in ({"ready_status": "Unknown"}, {"cordoned": True}):
        assert order(refresh, [*nodes, a_node("x", labels=label, **fault)]) == "cd"


def test_zone_by_zone_finishes_one_zone_and_never_mixes_two():
    zones = zip("abcd", ["west", "east"] * 2, strict=True)
    nodes = [a_node(name, labels=POOL | {"topology.kubernetes.io/zone": it}) for name, it in zones]
    zoned, other = running(zoneByZone=True, maxUnavailable=4), running("other", maxUnavailable=4)

    assert order(zoned, nodes) == "bdac"
    assert order(zoned, nodes, records=draining(zoned, "a", zone="west")) == "c"
    assert order(other, nodes, zoned, records=draining(other, "a", zone="west")) == "c"
    assert order(zoned, nodes, records=draining(zoned, ["deleted"], zone="west")) == "ac"


@pytest.mark.parametrize("key", ["karpenter.sh/do-not-disrupt", "nodekeeper.io/do-not-disrupt"])
@pytest.mark.parametrize(("value", "goes"), [("true", "bc"), ("false", "abc")])
def test_do_not_disrupt_on_a_node_holds_it(key, value, goes):
    assert order(running(), [a_node("a", annotations={key: value}), *THREE[1:]]) == goes


def test_the_cooldown_comes_between_nodes_and_not_after_the_last():
    refresh = running()
    wait = verdict(refresh, records=done(refresh, "a"))

    assert (wait.phase, wait.until) == ("WaitingCooldown", NOW + 5 * MINUTE)
    assert order(refresh, records=done(refresh, "a"), at=wait.until) == "bc"
    assert verdict(refresh, records=done(refresh, "abc")).succeeded


def test_a_window_or_a_suspension_pauses_a_cycle_between_nodes():
    window, suspended = {"start": "11:00", "end": "12:00"}, running(suspend=True, maxUnavailable=2)

    assert order(running(window=window), at=NOW - SECOND)
    assert verdict(running(window=window)).until == NOW + 23 * HOUR
    assert verdict(suspended).reason == "Suspended"
    assert verdict(suspended, records=draining(suspended, "a")).phase == "ProcessingNode"


def test_a_cycle_is_not_overdue_for_the_time_that_its_window_was_shut():
    refresh = running(window={"start": "10:00", "end": "12:00"})

    assert expected(refresh, NOW - SECOND) == CYCLE.began
    assert expected(refresh, NOW) == expected(refresh, NOW + DAY - SECOND) == NOW + 22 * HOUR
    assert expected(running(), NOW + DAY) == CYCLE.began


def test_a_cycle_that_lost_or_passed_over_all_of_its_nodes_is_no_success():
    refresh, cordoned = running(), [a_node(name, cordoned=True) for name in "ab"]
    lost = verdict(refresh, [a_node("a", labels={})], records=done(refresh, "a"))
    assert (lost.reason, lost.degraded) == ("NoMatchingNodes", True)
    assert isinstance(verdict(refresh, [a_node(name, created=NOW) for name in "xy"]), Begin)

    wait = verdict(refresh, cordoned)
    assert (wait.reason, wait.degraded) == ("NodePassedOver", True)
    assert isinstance(verdict(refresh, cordoned, at=wait.until), Begin)
    assert verdict(refresh, [*cordoned, a_node("c")], records=done(refresh, "c")).succeeded


async def test_an_undone_drain_is_retried_after_a_minute_doubling_to_an_hour_and_ends_no_schedule():
    cluster, pauses = VirtualCluster("a", "b"), []
    cluster.add_pod("web-1", "a")
    cluster.refuses = lambda _: True
    cluster.apply(drain={"timeoutSeconds": 10})
    await cluster.settle()
    for _ in range(8):
        await cluster.settle(seconds=10)
        retry = cluster.context.view().pool(cluster.caches.refreshes.get("workers")).next_change
        pauses.append((retry - cluster.now) // MINUTE)
        cluster.now = retry
        await cluster.settle()

    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]
    await cluster.settle(seconds=10)
    await cluster.settle(days=3)
    await cluster.settle(seconds=10)
    assert cluster.cordoned.count("b") == 2


async def test_nodes_that_the_costly_checks_refuse_starve_no_other():
    cluster = VirtualCluster(*(f"n{number:03}" for number in range(250)))
    for number in range(249):
        cluster.add_pod(f"bare{number}", f"n{number:03}", None)
    cluster.apply()

    assert (await cluster.reason(), cluster.cordoned) == ("NodesLeft", ["n249"])


def test_the_status_stays_small_at_5000_nodes():
    nodes = [a_node(f"node-{number}", cordoned=number % 2 == 0) for number in range(5000)]
    refresh = running(maxUnavailable="100%")
    view = view_of(nodes, refresh, records=draining(refresh, [it.name for it in nodes[1:100:2]]))

    assert len(msgspec.json.encode(reporting(refresh, decide(refresh, view), view))) < 8000


def test_the_status_of_one_among_many_does_not_change_with_each_node_of_the_others():
    def stored(node, others):
        idle, busy = [running(f"idle-{number}") for number in range(others)], running("busy")
        view = view_of(THREE, running(), busy, *idle, records=draining(busy, node))
        return reporting(running(), decide(running(), view), view)

    assert stored("x", 10) == stored("y", 10)
    assert stored("x", 1) != stored("y", 1)


WHEN = {"labels": {"due": "yes"}, "conditions": [{"type": "Sick", "forSeconds": 60}]}
STATES = [
    None,
    {},
    {"uid": "new"},
    {"labels": {}},
    {"cordoned": True},
    {"ready_status": "False"},
    {"labels": POOL | {"due": "yes"}},
    {"labels": POOL | {"due": "yes"}, "cordoned": True},
    {"conditions": conditions("Sick")},
    {"conditions": conditions("Sick", since=NOW)},
]
CHANGES = st.tuples(
    st.sampled_from("abcde"),
    st.sampled_from(STATES),
    st.sampled_from([None, draining, done]),
    st.sampled_from([0, 0, 45]),
)


@pytest.mark.parametrize("spec", [{}, {"when": WHEN}])
@given(changes=st.lists(CHANGES))
def test_a_pool_that_is_kept_in_step_agrees_with_a_fresh_one(spec, changes):
    refresh = running(maxUnavailable="50%", **spec)
    view = view_of(THREE, refresh)
    caches, now = view.caches, NOW
    for name, fields, work, seconds in changes:
        view.pools.of(refresh, now)
        now += seconds * SECOND
        caches.nodes.put(name, None if fields is None else a_node(name, **fields))
        for record in caches.records_of(name):
            caches.maintenances.put(record.name, None)
        for record in work(refresh, name) if work else ():
            caches.maintenances.put(record.name, record)
        view.pools.note_change(name)

        kept, fresh = view.pools.of(refresh, now), Pools(caches, SETTINGS).of(refresh, now)
        for part in ("members", "standings", "queue", "stuck", "passed_over", "unhealthy", "done"):
            assert getattr(kept, part) == getattr(fresh, part)
        assert not fresh.next_change or now < kept.next_change <= fresh.next_change
        assert kept.queue == sorted(kept.candidates.values(), key=lambda it: it.rank)
        found = [at for at in map(kept.due_times.found_due, kept.standings) if at]
        stored = kept.due_times.to_store(each_node=False)
        assert kept.due_times.first_found() == min(found, default=None)
        assert (stored and stored.time) == max(found, default=None)


def test_only_a_node_that_has_changed_is_judged_again(monkeypatch):
    refresh, judged, judge = running(), [], pool_module.standing_of
    view = view_of([a_node(f"n{number}") for number in range(300)], refresh)
    view.pool(refresh)
    monkeypatch.setattr(pool_module, "standing_of", lambda it: judged.append(it.name) or judge(it))

    view.pools.note_change("n7")
    next_nodes(refresh, View(view.caches, view.pools, NOW, SETTINGS))

    assert judged == ["n7"]


@given(
    st.lists(st.sampled_from(["up", "down", "cordoned", "ours", "theirs", "done"]), max_size=10),
    st.integers(1, 4),
    st.integers(1, 4),
)
def test_a_start_is_always_of_an_available_node_within_every_budget(states, ours, theirs):
    def named(state):
        return "".join(str(number) for number, each in enumerate(states) if each == state)

    fields = {"down": {"ready_status": "False"}, "cordoned": {"cordoned": True}}
    nodes = [a_node(str(number), **fields.get(each, {})) for number, each in enumerate(states)]
    refresh = running(maxUnavailable=ours, nodeCooldownSeconds=0)
    other = running("other", maxUnavailable=theirs)
    records = [*draining(refresh, named("ours")), *draining(other, named("theirs"))]

    found = order(refresh, nodes, other, records=[*records, *done(refresh, named("done"))])

    used = len(named("down") + named("ours") + named("theirs"))
    may = used < min(ours, theirs) and len(named("up") + named("done")) > 1
    assert found == (named("up") if may else "")


async def test_the_nodes_that_the_last_cycle_deleted_begin_no_new_one():
    cluster = VirtualCluster("outside")
    cluster.api.edit("nodes", "outside", {"metadata": {"labels": None}})
    cluster.add_node("a", finalizers=[KARPENTER])
    cluster.apply(action={"type": "Delete"})
    await cluster.settle()
    cluster.api.edit("nodes", "a", {"metadata": {"finalizers": None}})
    cluster.add_node("b", new=True)
    cluster.cordon("b")
    await cluster.settle(seconds=1)

    await cluster.settle(days=3)
    assert len(cluster.told("workers", "CycleStarted")) == 2


async def test_a_look_that_falls_due_during_a_reconcile_is_not_lost():
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("bare", "a", None)
    cluster.apply()
    await cluster.settle()
    await cluster.settle(seconds=1.5)
    cluster.api.remove("pods", "bare")
    remember = cluster.context.reader.remember

    async def slowly(*arguments):
        cluster.now += SECOND
        return await remember(*arguments)

    cluster.context.reader.remember = slowly
    cluster.annotate("noderefreshes", "workers", approved_cycle="wakes it")
    await cluster.settle()

    assert cluster.cordoned == ["b", "a"]
