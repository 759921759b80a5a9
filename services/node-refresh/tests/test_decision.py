"""What a NodeRefresh does next, in virtual time."""

from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from node_refresh.checks.holds import Standing, Wait
from node_refresh.resources.progress import Outcome, Result, with_outcome
from node_refresh.resources.refresh import Claim, Cycle, Status, Step
from node_refresh.scheduling.decision import (
    Begin,
    Finish,
    Postpone,
    Retry,
    Start,
    decide,
    expected,
)
from node_refresh.scheduling.status import after_step, reporting
from node_refresh.scheduling.survey import Survey, Surveyor, survey

from node_refresh.checks.view import View
from node_refresh_builders import (
    JOB,
    LAST_REFRESHED,
    NOW,
    POOL,
    SETTINGS,
    a_node,
    a_refresh,
    pools_of,
    view_of,
)
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.marks import STARTUP_TAINT
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.store import Store

SECOND, MINUTE, DAY = timedelta(seconds=1), timedelta(minutes=1), timedelta(days=1)
CYCLE = Cycle("cycle", NOW - MINUTE)
THREE = [a_node(name) for name in "abc"]


def running(name="workers", *, holding=(), cycle=CYCLE, **spec):
    claims = tuple(Claim(node, f"uid-{node}", f"claim-{node}", Step.DRAINING) for node in holding)
    return a_refresh(name, status=Status(cycle=cycle, nodes=claims), **spec)


def verdict(refresh, nodes=THREE, *others, at=NOW, **found):
    view = view_of(nodes, refresh, *others, at=at, **found)
    return decide(
        refresh, survey(refresh, refresh.cycle, view) if refresh.cycle else Survey(), view
    )


def order(*arguments, **more):
    found = verdict(*arguments, **more)
    return "".join(each.node.name for each in found.candidates) if isinstance(found, Start) else ""


def after(result, node, retries=0):
    outcome = Outcome(CYCLE.id, "claim", result, retries, "why")
    return with_outcome(node, "workers", outcome, {"workers"}).applied_to(node)


def test_a_cycle_is_due_at_once_and_then_a_schedule_after_the_last():
    assert isinstance(verdict(a_refresh()), Begin)
    refresh = a_refresh(status=Status(last_refresh_timestamp=format_time(NOW)))
    assert verdict(refresh, at=NOW + 3 * DAY - SECOND).until == NOW + 3 * DAY
    assert isinstance(verdict(refresh, at=NOW + 3 * DAY), Begin)


def test_succeeded_becomes_idle_after_a_minute():
    refresh = running()
    ended = refresh.with_status(after_step(refresh, Finish("done"), Survey(), NOW))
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
        a_node("d", created=CYCLE.began),
    ]
    assert order(running(), nodes) == "cba"
    assert order(running(), nodes, own_node="c") == "cba"
    assert order(running(action=JOB), nodes, own_node="c") == "ba"
    done = [after(Result.SUCCESS, node) for node in nodes[:2]]
    assert order(running(action=JOB), [*done, nodes[2]], own_node="c") == "c"


def test_a_node_created_this_second_is_in_the_cycle_which_waits_for_the_next_second():
    nodes, at = [a_node("a"), a_node("b", created=NOW)], NOW + SECOND / 2
    began = verdict(a_refresh(), nodes, at=at).began
    assert verdict(running(cycle=Cycle("c", began)), nodes, at=at).until == NOW + SECOND
    assert order(running(cycle=Cycle("c", began)), nodes, at=began) == "ab"


@pytest.mark.parametrize(
    "fault",
    [
        {"ready_status": "False"},
        {"cordoned": True},
        {"deleted": NOW},
        {"taints": (Taint(key=STARTUP_TAINT, effect="NoSchedule"),)},
    ],
)
def test_an_unavailable_node_is_neither_chosen_nor_counted_on(fault):
    nodes = [a_node("a"), a_node("b", **fault)]
    assert "no other available node" in verdict(running(maxUnavailable=2), nodes).message
    assert order(running(maxUnavailable=2), [*nodes, a_node("c")]) == "ac"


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
        ({"cordoned": True, "annotations": {"nodekeeper.io/refreshing": "other"}}, True),
    ],
)
@pytest.mark.parametrize("budget", [{}, {"maxUnavailable": 1}])
def test_what_uses_the_budget_up(fields, uses_it, budget):
    assert order(running(**budget), [*THREE, a_node("d", **fields)]) == ("" if uses_it else "abc")


@pytest.mark.parametrize(("size", "allowed"), [(3, 1), (19, 1), (20, 2), (5000, 500)])
def test_a_percentage_rounds_down_to_at_least_one(size, allowed):
    assert a_refresh(maxUnavailable="10%").spec.budget(size) == allowed


def test_where_pools_overlap_the_smallest_budget_holds():
    nodes = [a_node(name, labels={**POOL, "gpu": "yes"}) for name in "ab"]
    nodes += [a_node(name) for name in "cd"]
    strict = a_refresh("gpu", targetNodeLabels={"gpu": "yes"}, maxUnavailable=1)
    assert order(running(holding="a", maxUnavailable=3), nodes) == "bcd"
    assert order(running(holding="a", maxUnavailable=3), nodes, strict) == "cd"


def test_an_unset_budget_means_one_node_in_the_whole_cluster():
    elsewhere = {"targetNodeLabels": {"pool": "b"}, "holding": "x"}
    assert not order(running(), THREE, running("other", maxUnavailable=2, **elsewhere))
    assert not order(running(maxUnavailable=2), THREE, running("other", **elsewhere))
    assert order(running(maxUnavailable=1), THREE, running("other", maxUnavailable=1, **elsewhere))


def test_the_cooldown_comes_between_nodes_and_not_after_the_last():
    refresh = running(cycle=replace(CYCLE, cooldown_from=NOW))
    wait = verdict(refresh)
    assert (wait.phase, wait.until) == ("WaitingCooldown", NOW + 5 * MINUTE)
    assert order(refresh, at=wait.until)
    assert isinstance(verdict(refresh, [after(Result.SUCCESS, node) for node in THREE]), Finish)


def test_a_window_or_a_suspension_pauses_a_cycle_between_nodes():
    window = {"start": "11:00", "end": "12:00"}
    assert order(running(window=window), at=NOW - SECOND)
    assert verdict(running(window=window)).until == NOW + timedelta(hours=23)
    assert verdict(running(suspend=True)).reason == "Suspended"
    busy = running(holding="a", suspend=True, maxUnavailable=2)
    assert verdict(busy).phase == "ProcessingNode"


def test_a_cycle_is_not_overdue_for_the_time_that_its_window_was_shut():
    refresh = running(window={"start": "11:00", "end": "12:00"})
    assert expected(refresh, NOW - SECOND) == CYCLE.began
    assert expected(refresh, NOW) == NOW + timedelta(hours=23)
    assert expected(refresh, NOW + DAY - SECOND) == NOW + timedelta(hours=23)
    assert expected(running(), NOW + DAY) == CYCLE.began


def test_what_is_left_is_retried_after_a_minute_doubling_to_an_hour():
    refresh, now, pauses = running(), NOW, []
    for retries in range(8):
        nodes = [after(Result.TIMEOUT, THREE[0], retries), after(Result.SUCCESS, THREE[1])]
        postponed = verdict(refresh, nodes, at=now)
        assert isinstance(postponed, Postpone)
        pauses.append((postponed.until - now) // MINUTE)
        refresh, now = (
            refresh.with_status(after_step(refresh, postponed, Survey(), now)),
            postponed.until,
        )
        assert verdict(refresh, nodes, at=now - SECOND).phase == "Failed"
        assert verdict(refresh, nodes, at=now) == Retry()
        refresh = refresh.with_status(after_step(refresh, Retry(), Survey(), now))
        assert order(refresh, nodes, at=now) == "a"
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_node_that_never_gives_way_does_not_end_the_refreshing_of_the_others():
    nodes = [after(Result.TIMEOUT, THREE[0]), after(Result.SUCCESS, THREE[1])]
    assert isinstance(verdict(running(), nodes, at=CYCLE.began + 3 * DAY), Begin)
    assert isinstance(verdict(running(request="now"), nodes), Begin)


def test_workloads_hold_other_pools_only_until_their_timeout():
    claim = Claim("x", "uid-x", "1", Step.SETTLING, detail="Deployment default/web", ended=NOW)
    other = a_refresh("other", status=Status(cycle=CYCLE, nodes=(claim,)))
    assert verdict(other).until == NOW + 10 * MINUTE
    assert not order(running(), THREE, other)
    late = verdict(other, at=NOW + 10 * MINUTE)
    assert (late.phase, late.reason) == ("Failed", "WorkloadsNotReady")
    assert order(running(), THREE, other.with_status(reporting(other, late, Survey(), NOW)))


def test_the_status_stays_small_at_5000_nodes():
    nodes = [a_node(f"node-{number}", cordoned=number % 2 == 0) for number in range(5000)]
    refresh = running(holding=[node.name for node in nodes[1:100:2]], maxUnavailable="100%")
    wait = verdict(refresh, nodes)
    assert isinstance(wait, Wait)
    assert len(msgspec.json.encode(reporting(refresh, wait, Survey(), NOW))) < 6000
    assert len(survey(refresh, CYCLE, view_of(nodes, refresh)).summary) < 400


def test_only_a_change_in_the_pool_has_it_surveyed_again_and_none_scans_the_cluster(monkeypatch):
    refresh, surveyor = running(holding="a", maxUnavailable=3), Surveyor()
    pools = pools_of([*THREE, a_node("d")], refresh)

    def look():
        pool = surveyor.survey(refresh, CYCLE, View(pools, NOW, SETTINGS), {})
        return pool, decide(refresh, pool, View(pools, NOW, SETTINGS))

    first, _ = look()
    scans, iterate = [], Store.__iter__
    monkeypatch.setattr(Store, "__iter__", lambda store: scans.append(store) or iterate(store))
    pools.nodes.put("outside", a_node("outside", labels={}, ready_status="False"))
    pools.nodes.put("b", a_node("b", resource_version="heartbeat"))
    refresh = refresh.with_status(
        refresh.status.with_claim(replace(refresh.status.nodes[0], detail="one pod is left"))
    )
    pools.refreshes.put(refresh.name, refresh)
    pool, start = look()
    assert pool is first
    assert start.candidates[0].node.resource_version == "heartbeat"

    pools.nodes.put("d", a_node("d", ready_status="False"))
    assert look()[0].reasons(Standing.WAITING) == {"d": "not Ready"}
    assert pools.nodes not in scans
    assert pools.concerns(pools.nodes.get("outside"))
    pools.refreshes.put(refresh.name, a_refresh())
    assert [pools.concerns(pools.nodes.get(name)) for name in ("d", "outside")] == [True, False]


@given(
    st.lists(
        st.tuples(
            st.sampled_from("abcd"),
            st.sampled_from(
                [
                    None,
                    {},
                    {"labels": {}},
                    {"ready_status": "False"},
                    {"uid": "new"},
                    {"cordoned": True},
                ]
            ),
        )
    )
)
def test_a_pool_that_is_kept_in_step_decides_as_one_that_is_counted_afresh(changes):
    refresh, surveyor = running(maxUnavailable="50%"), Surveyor()
    pools = pools_of(THREE, refresh)
    for name, fields in changes:
        pools.nodes.put(name, None if fields is None else a_node(name, **fields))
        pool = surveyor.survey(refresh, CYCLE, View(pools, NOW, SETTINGS), {})
        assert decide(refresh, pool, View(pools, NOW, SETTINGS)) == verdict(
            refresh, list(pools.nodes)
        )


@given(
    st.lists(st.sampled_from(["up", "down", "cordoned", "ours", "theirs", "done"]), max_size=12),
    st.integers(1, 4),
    st.integers(1, 4),
)
def test_a_start_is_always_of_an_available_node_within_every_budget(states, ours, theirs):
    def named(state):
        return [str(number) for number, each in enumerate(states) if each == state]

    fields = {"down": {"ready_status": "False"}, "cordoned": {"cordoned": True}}
    nodes = [a_node(str(number), **fields.get(each, {})) for number, each in enumerate(states)]
    nodes = [after(Result.SUCCESS, it) if it.name in named("done") else it for it in nodes]
    other = running("other", holding=named("theirs"), maxUnavailable=theirs)

    found = verdict(running(holding=named("ours"), maxUnavailable=ours), nodes, other)

    used = len(named("down") + named("ours") + named("theirs"))
    may = used < min(ours, theirs) and named("up") and len(named("up") + named("done")) > 1
    assert isinstance(found, Start) == bool(may)
    if may:
        assert {each.node.name for each in found.candidates} == set(named("up"))
