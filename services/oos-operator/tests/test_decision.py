"""The timers and guards, in virtual time and without the need for proof. `at(0)` is now."""

import json
from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodekeeper_common.nodes.taints import Taint
from oos_operator.policy.decision import decide
from oos_operator.policy.limits import Limits
from oos_operator.policy.outages import Outage
from oos_operator.policy.situation import Situation
from oos_operator.policy.transitions import Transition
from oos_operator.policy.verdicts import (
    AddTaint,
    Adopt,
    ClearMark,
    Fence,
    Guard,
    Leave,
    ReadLease,
    RemoveTaint,
    Wait,
    Withhold,
)
from oos_operator.resources import out_of_service
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator.resources.out_of_service import Grounds
from oos_operator.resources.workloads import Pod, Workloads
from oos_operator_builders import (
    CLOUD,
    CONTROL_PLANE,
    EXCLUDED,
    KEY,
    MARK,
    NOW,
    TAINT,
    TIMER,
    a_heartbeat,
    a_node,
    at,
    configured,
)

STALE, LIVE = a_heartbeat(-9999), a_heartbeat(-5)
A_POD = Workloads(pods=(Pod("default/db-0"),))
STORM = (Outage(began=at(-500)),)
FENCE = {"FENCE_URL": "http://127.0.0.1/"}
OURS = {"taints": [TAINT], "annotations": {MARK: "unfenced"}}


def verdict(node, env=None, *, now=NOW, heartbeat=STALE, **situation):
    situation = Situation(
        transition=witnessed(node), heartbeat=heartbeat, workloads=A_POD, **situation
    )
    return decide(node, situation, now, configured(**TIMER, **env or {}))


def witnessed(node):
    return Transition(stated=node.status_since, known=node.status_since)


def held(outcome):
    assert isinstance(outcome, Withhold), outcome
    return outcome.reason, outcome.until


@pytest.mark.parametrize("status", ["False", "Unknown", None])
def test_the_taint_is_due_exactly_at_the_threshold(status):
    node = a_node(status=status, since=-299, created=-299 if status is None else -9999)
    assert verdict(node, heartbeat=None).until == at(1)
    assert verdict(node, now=at(1)).grounds is Grounds.UNFENCED


def test_the_lease_is_asked_for_only_when_the_answer_depends_on_it():
    unguarded = {"REQUIRE_STALE_LEASE": "false"}
    assert verdict(a_node(), heartbeat=None) == ReadLease()
    assert isinstance(verdict(a_node(), unguarded, heartbeat=None), AddTaint)
    assert verdict(a_node(taints=[CLOUD]), unguarded, heartbeat=None) == ReadLease()


def test_a_lease_is_judged_as_of_the_moment_it_was_asked_for():
    slow_answer = a_heartbeat(-45, read=-8)
    assert held(verdict(a_node(), heartbeat=slow_answer)) == (Guard.LIVE_LEASE, at(-5))
    assert isinstance(verdict(a_node(), heartbeat=Heartbeat.of(None, NOW)), AddTaint)


def test_the_guards_speak_in_their_order():
    node = a_node(labels=CONTROL_PLANE)
    objections = {
        "disconnected": (True, Guard.STALE_VIEW),
        "heartbeat": (LIVE, Guard.LIVE_LEASE),
        "other_control_plane": ("other", Guard.CONTROL_PLANE),
        "outages": (STORM, Guard.MASS_OUTAGE),
        "rate_limit_slots": ((at(1), at(2), at(3)), Guard.RATE_LIMIT),
    }
    situation = {name: value for name, (value, _) in objections.items()}
    assert isinstance(verdict(a_node(labels=EXCLUDED), **situation), Leave)
    for name, (_, guard) in objections.items():
        assert verdict(node, **situation).reason is guard
        del situation[name]
    assert isinstance(verdict(node, **situation), AddTaint)


def test_nothing_is_added_for_forty_seconds_after_the_api_server_returns():
    assert held(verdict(a_node(), reconnected_at=at(-39))) == (Guard.STALE_VIEW, at(1))
    assert isinstance(verdict(a_node(), reconnected_at=at(-40)), AddTaint)


def test_proof_from_the_cloud_outranks_outage_rate_limit_fence_and_planned_reboot():
    node = a_node(since=-9, taints=[CLOUD], annotations={"nodekeeper.io/refreshing": "pool"})
    against = {"outages": STORM, "rate_limit_slots": (at(99),) * 3}
    assert verdict(node, FENCE, **against).until == at(1)
    assert verdict(node, FENCE, now=at(1), **against).grounds is Grounds.CLOUD


def test_the_clouds_report_is_no_proof_while_the_lease_is_live_even_with_the_guard_off():
    node, env = a_node(since=-20, taints=[CLOUD]), {"REQUIRE_STALE_LEASE": "false"}
    outcome = verdict(node, env, heartbeat=LIVE)
    assert (type(outcome), outcome.until) == (Wait, at(35))


def test_a_node_withheld_before_its_shutdown_threshold_is_looked_at_again_then():
    node, env = a_node(since=-5, taints=[CLOUD]), {"NOT_READY_THRESHOLD": "2s"}
    assert held(verdict(node, env, outages=STORM)) == (Guard.MASS_OUTAGE, at(5))


def test_nothing_happens_before_the_deadline_of_node_refreshs_action():
    def refreshing(progress, mark=True):
        annotations = {"nodekeeper.io/refresh-progress": progress}
        annotations |= {"nodekeeper.io/refreshing": "pool"} if mark else {}
        return a_node(taints=[CLOUD], annotations=annotations)

    acting = '{"step": "Acting", "nodeUid": "uid-n", "deadline": "2030-01-01T14:00:00Z"}'
    assert verdict(refreshing(acting), FENCE, heartbeat=None).until == at(7200)
    assert isinstance(verdict(refreshing(acting), now=at(7200)), AddTaint)
    assert isinstance(verdict(refreshing(acting, mark=False)), AddTaint)
    for odd in (acting.replace("uid-n", "other"), acting.replace("2030", "9999"), "{}", "[", "7"):
        assert isinstance(verdict(refreshing(odd)), AddTaint)

    def dated(since):
        stored = {"since": since, "deadline": "2040-01-01T12:10:00Z", "timeoutSeconds": 600}
        return verdict(refreshing(json.dumps(stored)))

    assert dated("2030-01-01T12:00:00Z").until == at(600)
    assert isinstance(dated("2040-01-01T12:00:00Z"), AddTaint)


def test_a_mark_without_its_taint_is_cleared_only_if_the_taint_is_not_due():
    node = a_node(annotations={MARK: "unfenced"})
    assert isinstance(verdict(node), AddTaint)
    assert isinstance(verdict(node, rate_limit_slots=(at(1),) * 3), ClearMark)


def test_a_planned_reboot_never_shortens_the_threshold():
    node = a_node(since=0, annotations={"weave.works/kured-reboot-in-progress": ""})
    assert verdict(node).until == at(900)
    assert verdict(node, {"NOT_READY_THRESHOLD": "1h"}).until == at(3600)


@pytest.mark.parametrize(
    ("env", "until"),
    [({}, 290), ({"NOT_READY_THRESHOLD": "1m"}, 50), ({"STORM_COOLDOWN": "20s"}, 10)],
)
def test_the_cooldown_runs_from_the_later_of_two_outages(env, until):
    ended = (Outage(began=at(-99), ended=at(-15)), Outage(zone="a", began=at(-99), ended=at(-10)))
    assert held(verdict(a_node(), env, outages=ended)) == (Guard.COOLDOWN, at(until))
    assert isinstance(verdict(a_node(), env, outages=ended, now=at(until)), AddTaint)


def test_the_rate_limit_frees_a_place_when_enough_taints_have_aged():
    slots = (at(-1), at(40), at(10), at(30), at(20))
    assert held(verdict(a_node(), rate_limit_slots=slots)) == (Guard.RATE_LIMIT, at(20))
    assert isinstance(verdict(a_node(), rate_limit_slots=slots, now=at(20)), AddTaint)
    assert isinstance(verdict(a_node(), {"MAX_UNFENCED": "0"}, rate_limit_slots=slots), AddTaint)


def test_fencing_takes_the_place_of_the_rate_limit():
    full = (at(99),) * 3
    assert isinstance(verdict(a_node(), FENCE, rate_limit_slots=full), Fence)
    assert verdict(a_node(), FENCE, rate_limit_slots=full, fenced=True).grounds is Grounds.FENCED


def test_only_our_recent_taints_without_proof_count_against_the_rate_limit():
    def taint(added, value="shutdown"):
        return [Taint(key=KEY, value=value, effect="NoExecute", time_added=added)]

    recent, limits = "2030-01-01T11:59:00Z", Limits(configured(**TIMER))
    for node in [
        a_node("unfenced", taints=taint(recent), annotations={MARK: "unfenced"}),
        a_node("unknown-grounds", taints=taint(recent), annotations={MARK: "true"}),
        a_node("to-adopt", taints=taint(recent)),
        a_node("fenced", taints=taint(recent), annotations={MARK: "fenced"}),
        a_node("cloud", taints=taint(recent), annotations={MARK: "cloud-shutdown"}),
        a_node("old", taints=taint("2030-01-01T11:00:00Z"), annotations={MARK: "unfenced"}),
        a_node("absurd", taints=taint("8999-01-01T00:00:00Z"), annotations={MARK: "adopted"}),
        a_node("undated", taints=taint(None), annotations={MARK: "adopted"}),
        a_node("foreign", taints=taint(recent, "nodeshutdown")),
    ]:
        limits.count(None, node)
    assert limits.rate_limit_slots(a_node(), NOW) == (at(241),) * 3


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"taints": [TAINT]}, Adopt),
        ({"taints": [TAINT], "status": "True"}, Leave),
        ({"taints": [TAINT], "labels": EXCLUDED}, Leave),
        ({"taints": [f"{KEY}=nodeshutdown:NoExecute"]}, Leave),
        ({"taints": [f"{KEY}=shutdown:NoSchedule"]}, Leave),
        ({"annotations": {MARK: ""}, "status": "True"}, ClearMark),
    ],
)
def test_whose_taint_it_is_decides_what_may_be_done(fields, expected):
    assert type(verdict(a_node(**fields))) is expected


def test_removal_takes_our_taint_and_its_mark_and_nothing_else():
    others = (Taint.parse(f"{KEY}=nodeshutdown:NoSchedule"), Taint.parse("gpu:NoSchedule"))
    node = a_node(taints=[*others, TAINT], annotations={MARK: "fenced"})
    after = out_of_service.untainting(node).applied_to(node)
    assert (after.taints, after.annotations) == (others, {})


def test_the_taint_goes_after_an_unbroken_recovery_threshold_whatever_the_guards_say():
    node = a_node(status="True", since=-59, **OURS)
    assert verdict(node).until == at(1)
    outcome = verdict(node, now=at(1), heartbeat=None, disconnected=True, outages=STORM)
    assert isinstance(outcome, RemoveTaint)


def test_the_lease_of_a_tainted_node_is_read_at_least_every_ten_seconds():
    node = a_node(status="False", **OURS)
    assert verdict(node, heartbeat=None) == ReadLease()
    for situation in ({}, {"heartbeat": LIVE}, {"heartbeat": None, "disconnected": True}):
        assert NOW < verdict(node, **situation).until <= at(10)


def test_a_lapse_in_the_renewals_starts_the_recovery_again():
    def after(*renewals):
        heartbeat = None
        for second in renewals:
            read = a_heartbeat(second, read=second + 1, renew_time=str(-second))
            heartbeat = read.following(heartbeat)
        return type(verdict(a_node(status="False", **OURS), heartbeat=heartbeat))

    assert after(0, 10, 30, 59) is Wait
    assert after(0, 10, 30, 60) is RemoveTaint
    assert after(0, 10, 51, 60, 100) is Wait
    assert after(0, 10, 51, 60, 100, 111) is RemoveTaint


def subsets(mapping):
    return st.sets(st.sampled_from(sorted(mapping))).map(lambda keys: {k: mapping[k] for k in keys})


def mostly(usual, strategy):
    """Leans towards a node that is due, since that is where the guards matter."""
    return st.integers(0, 3).flatmap(lambda roll: strategy if roll == 3 else st.just(usual))


moments = st.integers(-400, 400).map(at)
nodes = st.builds(
    a_node,
    status=st.sampled_from(["Unknown", "False", None, "True"]),
    since=st.sampled_from([-3600, -301, -299, -61, -11, -9, 5]),
    taints=st.sampled_from([[], [], [CLOUD], [CLOUD], [TAINT], [f"{KEY}=nodeshutdown:NoExecute"]]),
    labels=st.sampled_from([{}, CONTROL_PLANE] * 3 + [EXCLUDED, {"nodekeeper.io/ignore": "true"}]),
    annotations=mostly({}, subsets({MARK: "unfenced", "nodekeeper.io/refreshing": "pool"})),
)
outages = st.builds(Outage, began=st.just(at(-999)), ended=st.none() | moments)
situations = st.builds(
    Situation,
    transition=st.none(),
    disconnected=mostly(False, st.booleans()),
    reconnected_at=mostly(None, moments),
    heartbeat=st.sampled_from(
        [STALE, STALE, a_heartbeat(-100), LIVE, None, Heartbeat.of(None, NOW)]
    ),
    outages=st.lists(outages, max_size=2).map(tuple),
    other_control_plane=st.sampled_from([None, "other"]),
    rate_limit_slots=st.lists(moments, max_size=5).map(tuple),
    fenced=st.booleans(),
)
environments = subsets(
    FENCE | {"REQUIRE_STALE_LEASE": "false", "NOT_READY_THRESHOLD": "5s", "MAX_UNFENCED": "1"}
)


@settings(max_examples=600)
@given(nodes, situations, environments)
def test_no_input_gets_a_taint_or_a_fence_past_a_guard(node, situation, env):
    check_that_no_guard_is_passed(node, situation, configured(**TIMER, **env))


def test_no_combination_of_objections_gets_a_taint_or_a_fence_past_a_guard():
    """Chance seldom lines up all but one of the guards, so these are tried in full."""
    down = [
        a_node(**fields)
        for fields in combinations(
            since=[-3600, -301, -11, -9],
            taints=[[], [CLOUD]],
            labels=[{}, CONTROL_PLANE, EXCLUDED],
            annotations=[{}, {"nodekeeper.io/refreshing": "pool"}],
        )
    ]
    around = [
        Situation(transition=None, **fields)
        for fields in combinations(
            reconnected_at=[None, at(-39)],
            heartbeat=[STALE, LIVE, None],
            outages=[(), STORM, (Outage(began=at(-9), ended=at(-1)),)],
            other_control_plane=[None, "other"],
            rate_limit_slots=[(), (at(1),) * 3],
            fenced=[False, True],
        )
    ]
    envs = combinations(FENCE_URL=["", FENCE["FENCE_URL"]], REQUIRE_STALE_LEASE=["true", "false"])
    for case in product(down, around, [configured(**TIMER, **env) for env in envs]):
        check_that_no_guard_is_passed(*case)


def combinations(**choices):
    return [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]


def check_that_no_guard_is_passed(node, situation, config):
    outcome = decide(
        node, replace(situation, transition=witnessed(node), workloads=A_POD), NOW, config
    )
    if not isinstance(outcome, AddTaint | Fence):
        return
    stale = situation.heartbeat is not None and situation.heartbeat != LIVE
    down_for = NOW - node.status_since
    if config.require_stale_lease and stale and situation.heartbeat.renewed:
        down_for = min(down_for, NOW - situation.heartbeat.renewed)
    assert not node.ready
    assert not node.has_taint(KEY)
    assert node.labels.keys() <= CONTROL_PLANE.keys()
    assert not (node.labels and situation.other_control_plane)
    assert not situation.disconnected
    assert (situation.reconnected_at or at(-40)) <= at(-40)
    assert stale or not config.require_stale_lease
    if stale and Taint.parse(CLOUD) in node.taints and down_for >= timedelta(seconds=10):
        assert outcome.grounds is Grounds.CLOUD
        return
    planned = "nodekeeper.io/refreshing" in node.annotations
    assert down_for >= (timedelta(minutes=15) if planned else config.not_ready_threshold)
    assert all(each.ended and each.ended + config.cooldown <= NOW for each in situation.outages)
    if config.fence_url:
        assert isinstance(outcome, AddTaint) == situation.fenced
    else:
        assert sum(slot > NOW for slot in situation.rate_limit_slots) < config.max_unfenced


@settings(max_examples=300)
@given(nodes, situations, environments, st.integers(1, 1000))
def test_no_wait_sleeps_past_the_moment_at_which_something_could_be_done(node, seen, env, later):
    config, seen = (
        configured(**TIMER, **env),
        replace(seen, transition=witnessed(node), workloads=A_POD),
    )
    first = decide(node, seen, NOW, config)
    if not isinstance(first, Wait | Withhold) or (first.until and first.until <= at(later)):
        return
    reread = seen.heartbeat and replace(seen.heartbeat, read_at=at(later))
    second = decide(node, replace(seen, heartbeat=reread), at(later), config)
    assert isinstance(second, Wait | Withhold)
