"""What holds a node before its cordon, and the order of a rollout, in virtual time."""

from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from node_refresh.checks.holds import Caution, NodeHold, Wait
from node_refresh.forecast import casualties
from node_refresh.resources.pods import PODS, DisruptionBudget
from node_refresh.resources.progress import Outcome, Result, with_outcome
from node_refresh.resources.refresh import CanaryNode, Claim, Cycle, Status, Step
from node_refresh.resources.request import Request
from node_refresh.scheduling import canaries
from node_refresh.scheduling.decision import Begin, Finish, Start, decide
from node_refresh.scheduling.deferrals import Deferrals
from node_refresh.scheduling.status import reporting
from node_refresh.scheduling.survey import Survey, Surveyor, survey

from node_refresh.checks import canary, daemons, room
from node_refresh.checks import pods as pods_check
from node_refresh_builders import JOB, NOW, POOL, a_node, a_pod, a_refresh, view_of
from nodekeeper_common.api.labels import Requirement, Selector
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.marks import STARTUP_TAINT
from nodekeeper_common.nodes.provisions import Provisions
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.store import Store

SECOND, MINUTE, HOUR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)
CYCLE = Cycle("cycle", NOW - HOUR)
THREE = [a_node(name) for name in "abc"]
KURED = {"weave.works/kured-reboot-in-progress": "x"}
GATED = (Taint(key=STARTUP_TAINT, effect="NoSchedule"),)
NO_ROOM = NodeHold("NoRoom", "pod x has no place", "make room")


def running(name="workers", *, holding=(), cycle=CYCLE, **spec):
    claims = tuple(Claim(node, f"uid-{node}", f"claim-{node}", Step.DRAINING) for node in holding)
    return a_refresh(name, status=Status(cycle=cycle, nodes=claims), **spec)


def outcome(refresh, view, *held):
    """The names of the candidates, or the verdict."""
    found = decide(refresh, survey(refresh, refresh.cycle, view, *held), view)
    return "".join(it.node.name for it in found.candidates) if isinstance(found, Start) else found


def verdict(refresh, nodes=THREE, *others, **more):
    return outcome(refresh, view_of(nodes, refresh, *others, **more))


def done(node):
    success = Outcome(CYCLE.id, "claim", Result.SUCCESS)
    return with_outcome(node, "workers", success, {"workers"}).applied_to(node)


def labelled(name, labels, **fields):
    return a_node(name, labels={**POOL, **labels}, **fields)


def answers(*pods, budgets=(), at=NOW):
    request = Request.of(running(), THREE[0])
    return list(pods_check.judge(request, pods_check.Facts(pods, budgets), view_of(THREE, at=at)))


def test_a_pool_of_one_needs_another_available_node_in_the_cluster():
    refresh, surveyor = running(), Surveyor()
    view = view_of([THREE[0], a_node("x", labels={}, ready_status="False")], refresh)
    assert "in the cluster" in surveyor.survey(refresh, CYCLE, view, {}).holds["a"].message
    view.pools.nodes.put("x", a_node("x", labels={}))
    view = type(view)(view.pools, NOW, view.settings)
    assert surveyor.survey(refresh, CYCLE, view, {}).queue == THREE[:1]
    pair = [THREE[0], a_node("b", cordoned=True), a_node("x", labels={})]
    assert "in the pool" in verdict(refresh, pair).message


@pytest.mark.parametrize("key", ["karpenter.sh/do-not-disrupt", "nodekeeper.io/do-not-disrupt"])
def test_do_not_disrupt_on_a_node_holds_it(key):
    held, free = (a_node("a", annotations={key: value}) for value in ("true", "false"))
    assert verdict(running(), [held, *THREE[1:]]) == "bc"
    assert verdict(running(), [held, *map(done, THREE[1:])]).reason == "DoNotDisrupt"
    assert verdict(running(), [free, *THREE[1:]]) == "abc"


@pytest.mark.parametrize(
    ("value", "lasts"),
    [("4h", 4 * HOUR), ("1h30m", 90 * MINUTE), *((it, None) for it in ("true", "1", "0s", "soon"))],
)
def test_a_duration_protects_a_pod_from_its_start(value, lasts):
    metadata = {
        "annotations": {"karpenter.sh/do-not-disrupt": value},
        "ownerReferences": [{"controller": True}],
    }
    stored = {"metadata": metadata, "status": {"startTime": format_time(NOW)}}
    pod = PODS.decode(msgspec.json.encode(stored))
    (hold,) = answers(pod, at=NOW + MINUTE)
    assert (hold.standing, hold.until) == (("waiting", NOW + lasts) if lasts else ("blocked", None))
    assert bool(answers(pod, at=NOW + 4 * HOUR)) == (not lasts)


def budget(name, selector, namespace="default", allowed=1):
    return DisruptionBudget(
        name=name, uid=name, namespace=namespace, selector=selector, allowed=allowed
    )


def test_a_pending_pod_under_two_budgets_holds_nothing():
    both = [budget(name, Selector(), allowed=0) for name in "xy"]
    assert "x and y" in answers(a_pod("web"), budgets=both)[0].message
    assert not answers(a_pod("web", pending=True), budgets=both)


LABELS = st.dictionaries(st.sampled_from("xy"), st.sampled_from(["1", "2", ""]))
TESTS = st.builds(
    Requirement,
    st.sampled_from("xy"),
    st.sampled_from(["In", "NotIn", "Exists"]),
    st.sampled_from([("1",), ("1", "2"), ("1", "1")]),
)
SELECTORS = st.none() | st.builds(Selector, LABELS, st.lists(TESTS, max_size=2).map(tuple))


@given(LABELS, st.lists(st.tuples(SELECTORS, st.sampled_from(["default", "other"])), max_size=5))
def test_the_index_of_budgets_finds_each_that_covers_a_pod_once(labels, drawn):
    pod = a_pod("web", labels=labels)
    budgets = [budget(str(number), *each, allowed=0) for number, each in enumerate(drawn)]
    found = answers(pod, budgets=budgets)
    covering = sum(each.covers(pod) for each in budgets)
    assert sum(isinstance(each, Caution) for each in found) == covering
    assert any(isinstance(each, NodeHold) for each in found) == (covering > 1)


@pytest.mark.parametrize("role", ["control-plane", "etcd"])
def test_one_control_plane_node_goes_at_a_time_and_only_while_the_others_are_ready(role):
    label = {f"node-role.kubernetes.io/{role}": ""}
    nodes = [labelled("a", label), labelled("b", label), a_node("c"), a_node("d")]
    assert verdict(running(maxUnavailable=4), nodes) == "abcd"
    assert verdict(running(maxUnavailable=4, holding="a"), nodes) == "cd"
    for fault in ({"ready_status": "Unknown"}, {"cordoned": True, "annotations": KURED}):
        outside = a_node("x", labels=label, **fault)
        assert verdict(running(maxUnavailable=4), [*nodes, outside]) == "cd"


@pytest.mark.parametrize(
    ("fields", "uses_it"),
    [
        ({"taints": GATED}, True),
        ({"taints": GATED, "created": NOW - 14 * MINUTE}, False),
        ({"cordoned": True, "annotations": KURED}, True),
        ({"annotations": KURED}, False),
    ],
)
def test_the_startup_taint_and_kured_use_the_budget(fields, uses_it):
    assert isinstance(verdict(running(), [*THREE, a_node("d", **fields)]), Wait) == uses_it


def test_the_status_of_one_among_many_does_not_change_with_each_node_of_the_others():
    def stored(node, others):
        idle = [running(f"idle-{number}") for number in range(others)]
        wait = verdict(running(), THREE, running("busy", holding=node), *idle)
        assert f"{node} is held by busy" in wait.message
        return reporting(running(), wait, Survey(), NOW)

    assert stored("x", 10) == stored("y", 10)
    assert stored("x", 1) != stored("y", 1)


def test_zone_by_zone_finishes_one_zone_and_never_mixes_two():
    zones = dict(zip("abcd", ["west", "east", "west", "east"], strict=True))
    nodes = [labelled(name, {"topology.kubernetes.io/zone": it}) for name, it in zones.items()]
    zoned = {"zoneByZone": True, "maxUnavailable": 4}
    assert verdict(running(**zoned), nodes) == "bdac"
    assert verdict(running(holding="a", **zoned), nodes) == "c"
    assert verdict(running(holding="a", maxUnavailable=4), nodes, a_refresh("z", **zoned)) == "c"
    deleted = Claim("x", "x", "x", Step.ACTING, zone="west")
    assert verdict(a_refresh(status=Status(cycle=CYCLE, nodes=(deleted,)), **zoned), nodes) == "ac"


def test_a_cycle_that_lost_all_of_its_nodes_is_no_success():
    wait = verdict(running(), [replace(done(node), labels={}) for node in THREE])
    assert (wait.reason, wait.degraded) == ("NoMatchingNodes", True)
    newcomers = [a_node(name, created=NOW) for name in "xy"]
    assert verdict(running(), newcomers).until == NOW + SECOND
    assert verdict(running(), newcomers, at=NOW + SECOND).began > NOW
    assert verdict(running(suspend=True), newcomers, at=NOW + SECOND).reason == "Suspended"
    assert isinstance(verdict(running(cycle=replace(CYCLE, deleted=3)), newcomers), Finish)


def test_a_cycle_that_passed_over_all_of_its_nodes_is_no_success():
    cordoned = [a_node(name, cordoned=True) for name in "ab"]
    wait = verdict(running(), cordoned)
    assert (wait.reason, wait.degraded) == ("NodePassedOver", True)
    assert isinstance(verdict(running(), cordoned, at=wait.until), Begin)
    assert verdict(running(), [*cordoned, a_node("new", created=NOW)]).until == NOW + SECOND
    assert isinstance(verdict(running(), [*cordoned, a_node("new", created=NOW - SECOND)]), Begin)
    assert isinstance(verdict(running(), [*cordoned, done(a_node("c"))]), Finish)


def test_karpenters_nodes_need_no_room_unless_it_is_asked_for():
    def rule(labels, **drain):
        return room.rule_for(Request.of(running(drain=drain), labelled("a", labels)))

    karpenters = {"karpenter.sh/nodepool": "default"}
    assert (rule({}), rule(karpenters)) == ("LastReplica", "None")
    assert rule(karpenters, requireRoom="All") == "All"


def test_deferred_nodes_starve_no_other_and_come_back_last():
    nodes = [a_node(f"{number:02}") for number in range(60)]
    refresh, deferrals = running(action=JOB), Deferrals()
    view = view_of(nodes, refresh, own_node="59")

    def candidates(at):
        view.now = at
        found = survey(refresh, CYCLE, view, deferrals.standing(refresh, view), deferrals.asked())
        return [each.node for each in decide(refresh, found, view).candidates]

    passes = 0
    while (asked := candidates(NOW)) != nodes[-1:]:
        deferrals.add([(node, NO_ROOM) for node in asked], view, view.pools.version, NOW)
        passes += 1
    assert passes == 2
    view.pools.nodes.put("new", newcomer := a_node("new"))
    assert candidates(NOW + MINUTE)[:2] == [newcomer, nodes[0]]


def test_a_deferred_node_is_asked_about_after_a_change_or_a_while_and_never_in_a_loop():
    deferrals, view = Deferrals(), view_of(THREE, running())

    def defer(took):
        return deferrals.add([(THREE[0], NO_ROOM)], view, view.pools.version, NOW + took)

    assert defer(0 * SECOND)
    assert not defer(0 * SECOND)
    assert deferrals.next_look(view) == NOW + 30 * SECOND
    view.pools.nodes.put("b", a_node("b", resource_version="heartbeat"))
    assert deferrals.next_look(view) == NOW + 30 * SECOND
    view.pools.nodes.put("x", a_node("x", labels={}))
    assert deferrals.next_look(view) == NOW + SECOND
    defer(10 * SECOND)
    assert deferrals.next_look(view) == NOW + 110 * SECOND


def test_the_turns_of_another_pool_do_not_rewrite_the_status_of_one_without_room():
    refresh, deferrals, nodes = running(), Deferrals(), [THREE[0], *map(done, THREE[1:])]
    view = view_of(nodes, refresh)
    deferrals.add([(THREE[0], NO_ROOM)], view, view.pools.version, NOW)
    other = running("other", holding="x", targetNodeLabels={"pool": "b"})
    later = view_of([*nodes, a_node("x", labels={})], refresh, other, at=NOW + HOUR)
    before, after = (outcome(refresh, it, deferrals.standing(refresh, it)) for it in (view, later))
    assert before == after


def test_a_node_without_room_holds_up_neither_a_retry_nor_the_next_cycle():
    view, held = view_of([THREE[0], *map(done, THREE[1:])]), {"uid-a": NO_ROOM}
    assert outcome(running(), view, held).reason == "NoRoom"
    assert isinstance(outcome(running(request="now"), view, held), Begin)
    postponed = running(cycle=replace(CYCLE, retry_at=NOW + HOUR))
    assert outcome(postponed, view, {}, {"uid-a": NOW}) == "a"


def storage(**fields):
    return a_pod("storage", "DaemonSet", **{"ready": True, "run": "first", **fields})


def after_canary(**rules):
    first = CanaryNode("a", "uid-a", ("default/storage",), NOW)
    return running(cycle=replace(CYCLE, canaries=(first,)), canary=rules, maxUnavailable=3)


def soak(refresh, pods, later, nodes=THREE):
    """Only the DaemonSets of these pods exist."""
    existing = {pod.key: daemons.DaemonSet(Provisions()) for pod in pods if pod.name == "storage"}
    seen = canary.Seen(pods, daemons.Facts(daemons.ready_among(pods), existing, THREE[0]))
    view = view_of(nodes, refresh, at=NOW + later)
    holds = (*canary.check(refresh, view), *canary.judge(refresh, {"a": seen}, view))
    return [(each.reason, each.next) for each in holds]


def test_canaries_go_one_at_a_time_and_only_a_success_counts():
    refresh = running(canary={"nodes": 2}, maxUnavailable=3)
    for node, result in zip(THREE, (Result.SUCCESS, Result.TIMEOUT, Result.SUCCESS), strict=True):
        assert canary.wants_more(refresh)
        claim = Claim(node.name, node.uid, "id", Step.DRAINING)
        status = canaries.starting(refresh, node, [storage(), a_pod("sick", "DaemonSet")])
        assert verdict(refresh.with_status(status.with_claim(claim))).reason == "ProcessingNode"
        status = canaries.following(status, [(claim, result)], Store(THREE), NOW)
        refresh = refresh.with_status(status)
    kept = [(each.name, each.daemon_sets) for each in canary.refreshed(refresh)]
    assert kept == [("a", ("default/storage",)), ("c", ("default/storage",))]
    assert canaries.starting(refresh, THREE[1], []).cycle.soaked


def test_the_soak_stops_at_a_break_and_then_begins_again():
    refresh, over = after_canary(), NOW + 30 * MINUTE
    assert soak(refresh, [storage()], MINUTE) == [("Soaking", over)]
    assert not soak(refresh, [storage(), a_pod("new", "DaemonSet")], 30 * MINUTE)
    assert not soak(refresh, [], 30 * MINUTE)
    assert soak(refresh, [storage(ready=False)], HOUR) == [("CanaryFailed", None)]
    down = [a_node("a", ready_status="Unknown")]
    assert soak(refresh, [storage()], HOUR, down) == [("CanaryFailed", None)]
    mended = [storage(ready_changed=over)]
    assert soak(refresh, mended, 31 * MINUTE) == [("Soaking", NOW + HOUR)]
    assert not soak(refresh, [storage(ready_changed=NOW + 9 * HOUR)], HOUR)

    went_on = refresh.with_status(canaries.starting(refresh, THREE[1], []))
    assert not soak(went_on, mended, 31 * MINUTE)
    assert soak(went_on, [storage(ready=False)], HOUR) == [("CanaryFailed", None)]


def test_an_approval_counts_for_one_cycle_and_does_not_shorten_the_soak():
    refresh = after_canary(approval=True)
    assert soak(replace(refresh, approved="earlier"), [], HOUR) == [("AwaitingApproval", None)]
    assert not soak(replace(refresh, approved=CYCLE.id), [], HOUR)
    assert soak(replace(refresh, approved=CYCLE.id), [], MINUTE)[0][0] == "Soaking"


def test_a_canary_that_is_removed_is_replaced_unless_it_had_failed():
    def without_it(refresh):
        return refresh.with_status(canaries.following(refresh.status, [], Store(THREE[1:]), NOW))

    refresh = after_canary()
    assert canary.wants_more(without_it(refresh))
    stop = verdict(refresh, [a_node("a", ready_status="Unknown"), *THREE[1:]])
    failed = refresh.with_status(reporting(refresh, stop, Survey(), NOW))
    assert "a (gone)" in verdict(without_it(failed), THREE[1:]).message


def test_a_forecast_names_what_a_drain_would_cost():
    pods = [
        a_pod("backup", "Job", labels={"app": "backup"}),
        a_pod("cache", safe_to_evict=False, grace_seconds=900),
        a_pod("slow", grace_seconds=901),
    ]

    def named(**drain):
        finders = (casualties.jobs, casualties.not_safe_to_evict, casualties.long_grace)
        rules = a_refresh(drain=drain).spec.drain
        return [[each.pod.partition("/")[2] for each in find(pods, rules)] for find in finders]

    assert named() == [["backup"], ["cache"], ["slow"]]
    assert named(waitForJobs=True)[0] == named(waitForPods="app=backup")[0] == []
