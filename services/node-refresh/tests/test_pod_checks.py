"""What a node's pods allow a drain to do. In virtual time."""

import weakref
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_refresh.checks import room
from node_refresh.checks.view import Request
from node_refresh.cluster.budgets import DisruptionBudget
from node_refresh.maintenance.drain_plan import next_to_go
from node_refresh_builders import JOB, NOW, POOL, a_node, a_pod, a_refresh, view_of
from nodekeeper_common.api.labels import Requirement, Selector
from nodekeeper_sandbox import objects
from virtual_cluster import VirtualCluster

PROTECT = "karpenter.sh/do-not-disrupt"


@pytest.mark.parametrize(
    ("value", "started", "minutes"),
    [
        ("4h", "2026-03-04T12:00:00Z", 240),
        ("1h30m", "2026-03-04T12:10:00Z", 100),
        ("1h", "2036-03-04T12:00:00Z", 60),
        *((it, "2026-03-04T12:00:00Z", None) for it in ("true", "1", "0s")),
    ],
)
async def test_a_duration_protects_a_pod_from_its_start_if_that_can_be_true(
    value, started, minutes
):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("web-1", "a", annotations={PROTECT: value})
    cluster.api.edit("pods", "web-1", {"status": {"startTime": started}})
    cluster.apply()
    await cluster.settle(minutes=(minutes or 1000) - 1)
    assert not cluster.evicted

    await cluster.settle(minutes=1)
    assert bool(cluster.evicted) == bool(minutes)


@pytest.mark.parametrize(("action", "goes"), [({}, True), (JOB, False)])
async def test_a_protected_daemon_blocks_only_an_action_that_would_end_it(action, goes):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("agent-a", "a", "DaemonSet", annotations={PROTECT: "true"})
    cluster.apply(action=action)
    await cluster.settle()

    assert ("a" in cluster.cordoned) == goes


@pytest.mark.parametrize(("phase", "goes"), [("Running", False), ("Pending", True)])
async def test_two_budgets_block_a_pod_unless_it_is_pending(phase, goes):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("web-1", "a")
    cluster.api.edit("pods", "web-1", {"status": {"phase": phase}})
    for name in "xy":
        budget = objects.disruption_budget(name, "web")
        budget["metadata"]["namespace"] = "default"
        cluster.api.put("poddisruptionbudgets", budget)
    cluster.apply()
    await cluster.settle()

    assert bool(cluster.evicted) == goes


@pytest.mark.parametrize("drain", [{"waitForJobs": True}, {"waitForPods": "app=backup"}])
async def test_nothing_is_evicted_until_the_awaited_pods_have_finished(drain):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("backup-1", "a", "Job", annotations={PROTECT: "true"})
    cluster.add_pod("web-1", "a")
    cluster.ask("a", drain=drain)
    await cluster.settle()
    assert (cluster.doing("a"), cluster.evicted) == (("Draining", "WaitingForPods"), [])

    cluster.api.edit("pods", "backup-1", {"status": {"phase": "Succeeded"}})
    await cluster.settle()
    assert cluster.evicted == ["web-1"]


@pytest.mark.parametrize("strict", [False, True])
async def test_only_a_strict_window_undoes_a_drain_when_it_closes(strict):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("web-1", "a")
    cluster.refuses = lambda _: cluster.now < NOW + timedelta(minutes=5)
    cluster.apply(action=JOB, window={"start": "11:00", "end": "12:05", "strict": strict})
    await cluster.settle()
    await cluster.settle(minutes=5)

    assert cluster.node("a").cordoned == bool(cluster.started) == (not strict)


def test_ordinary_pods_go_first_then_critical_ones_then_those_with_no_place():
    web, dns = a_pod("web", terminating=True), a_pod("dns", critical=True)
    big = [a_pod("big"), a_pod("big-dns", critical=True)]

    def first_of(*pods):
        return next_to_go(pods, {pod.uid for pod in big}, (), view_of([], pods=pods))

    assert (first_of(*big, dns, web), first_of(*big, dns), first_of(*big)) == ([web], [dns], big)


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
    budgets = [
        DisruptionBudget(name=str(number), uid=str(number), namespace=namespace, selector=selector)
        for number, (selector, namespace) in enumerate(drawn)
    ]

    found = view_of([], budgets=budgets).caches.budgets_over(a_pod("web", labels=labels))

    near = (it for it in budgets if it.namespace == "default" and it.selector is not None)
    assert sorted(it.name for it in found) == [
        it.name for it in near if it.selector.matches(labels)
    ]


def test_karpenters_nodes_need_no_room_unless_it_is_asked_for():
    def rule(labels, **drain):
        node, rules = a_node("a", labels=POOL | labels), a_refresh(drain=drain).spec.drain
        return room.rule_for(Request(node=node, drain=rules, action=None))

    karpenters = {"karpenter.sh/nodepool": "default"}
    assert (rule({}), rule(karpenters)) == ("LastReplica", "None")
    assert rule(karpenters, requireRoom="All") == "All"


def test_pods_share_what_is_equal_and_keep_it_no_longer_than_they_last():
    cluster = VirtualCluster("a")
    for name in ("brief-1", "brief-2"):
        cluster.add_pod(name, "a", nodeSelector={"only": "these"})
    one, other = (
        [weakref.ref(it) for it in (pod.labels, pod.constraints, pod.workload)]
        for pod in cluster.caches.pods
    )
    assert all(mine() is theirs() for mine, theirs in zip(one, other, strict=True))

    for name in ("brief-1", "brief-2"):
        cluster.api.remove("pods", name)
    assert [it() for it in one] == [None] * 3
