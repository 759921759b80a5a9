"""Work that is asked for by hand, beside a NodeRefresh's. In virtual time."""

import pytest

from node_refresh_builders import JOB
from virtual_cluster import VirtualCluster

REPAIRS = {"rebootRequired": True, "conditions": [{"type": "KernelDeadlock"}], "maxSick": 3}


def drained(cluster, name="on-a"):
    return cluster.named(name).status.condition("Drained").status == "True"


async def test_drained_is_true_only_while_no_pod_and_no_volume_is_on_the_node():
    cluster = VirtualCluster("a", "b")
    spec = {"nodeName": "a", "source": {"persistentVolumeName": "data"}}
    cluster.api.put("volumeattachments", {"metadata": {"name": "data"}, "spec": spec})
    cluster.ask("a")
    await cluster.settle()
    assert (cluster.doing("a"), drained(cluster)) == (("Detaching", "VolumesAttached"), False)

    cluster.api.remove("volumeattachments", "data")
    await cluster.settle()
    assert drained(cluster)

    cluster.refuses = lambda _: True
    cluster.add_pod("db-0", "a", "StatefulSet")
    await cluster.settle()
    assert not drained(cluster)
    await cluster.settle(hours=1)
    assert cluster.node("a").cordoned

    cluster.refuses = lambda _: False
    await cluster.settle(seconds=15)
    assert (drained(cluster), cluster.evicted) == (True, ["db-0"])


@pytest.mark.parametrize("code", [0, 1])
async def test_a_hold_takes_a_node_over_from_an_action_with_no_uncordon_between(code):
    cluster = VirtualCluster("a", "b")
    cluster.apply(action=JOB)
    await cluster.settle()
    cluster.start_job("a")
    cluster.ask("a", durationSeconds=3600)
    await cluster.settle(minutes=20)
    assert cluster.named("on-a").status.phase == "Pending"

    cluster.end_job("a", code)
    await cluster.settle()
    assert (drained(cluster), cluster.cordoned) == (True, ["a"])
    for minutes, overdue in ((59, "False"), (1, "True")):
        await cluster.settle(minutes=minutes)
        assert cluster.named("on-a").status.condition("Overdue").status == overdue

    cluster.api.remove("nodemaintenances", "on-a")
    await cluster.settle()
    assert cluster.node("a").cordoned == bool(code)
    assert cluster.started == (["a"] if code else ["a", "b"])


async def test_an_urgent_hold_cordons_at_once_even_if_a_pod_blocks_its_drain():
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("bare", "a", None)
    cluster.add_pod("web-1", "a")
    cluster.set_paused(True)
    cluster.ask("a", urgent=True)
    await cluster.settle()
    await cluster.settle(hours=1)
    assert (cluster.node("a").cordoned, drained(cluster), cluster.evicted) == (
        True,
        False,
        ["web-1"],
    )

    cluster.api.remove("pods", "bare")
    await cluster.settle()
    assert drained(cluster)


async def test_a_held_node_is_cordoned_again_after_an_uncordon_or_its_return():
    cluster = VirtualCluster("a", "b")
    cluster.ask("a")
    await cluster.settle()
    cluster.cordon("a", False)
    await cluster.settle()
    cluster.api.remove("nodes", "a")
    await cluster.settle()
    assert not drained(cluster)

    cluster.add_node("a", new=True)
    await cluster.settle()
    assert (cluster.cordoned, drained(cluster)) == (["a"] * 3, True)
    cluster.api.remove("nodemaintenances", "on-a")
    await cluster.settle()
    assert not cluster.node("a").cordoned


async def test_work_by_hand_obeys_the_budget_and_failures_but_no_window_or_suspension():
    cluster = VirtualCluster(*"abcd")
    cluster.apply(suspend=True, window={"start": "01:00", "end": "02:00"}, maxUnavailable=1)
    for node in "ab":
        cluster.ask(node, action=JOB)
    await cluster.settle()
    assert (cluster.started, cluster.doing("b")) == (["a"], ("Pending", "BudgetUsed"))

    cluster.end_job("a", 1)
    cluster.apply(maxUnavailable=3)
    assert await cluster.reason() == "ActionFailed"
    assert (cluster.cordoned, cluster.doing("b")) == (["a"], ("Pending", "ActionFailed"))

    cluster.ask("c", action=JOB, urgent=True)
    await cluster.settle()
    assert cluster.started == ["a", "c"]
    cluster.skip("a")
    await cluster.settle()
    assert cluster.started == ["a", "c", "b"]


@pytest.mark.parametrize("budget", [1, 2])
async def test_a_hold_goes_ahead_of_routine_work_but_not_of_the_repair_that_it_waits_for(budget):
    cluster = VirtualCluster(*"abxy")
    cluster.set_condition("a", "KernelDeadlock")
    cluster.set_condition("b", "RebootRequired")
    cluster.apply(when=REPAIRS, action=JOB, maxUnavailable=budget)
    cluster.ask("x")
    await cluster.settle()
    assert set(cluster.cordoned) == set("ax"[:budget])

    cluster.set_condition("a", "KernelDeadlock", False)
    await cluster.patch("a")
    assert set(cluster.cordoned) == set("axb"[: budget + 1])


async def test_one_handover_costs_the_same_writes_however_many_wait():
    async def writes(waiting):
        cluster = VirtualCluster(*(f"n{number:03}" for number in range(waiting + 1)))
        cluster.apply(suspend=True, maxUnavailable=1)
        for node in cluster.caches.nodes.keys():  # noqa: SIM118
            cluster.ask(node)
        await cluster.settle()
        before = cluster.writes
        cluster.api.remove("nodemaintenances", "on-n000")
        await cluster.settle(seconds=10)
        assert cluster.cordoned == ["n000", "n001"]
        return cluster.writes - before

    assert await writes(300) == await writes(30)


async def test_an_undone_request_keeps_its_place_until_its_workloads_have_recovered():
    cluster = VirtualCluster(*"abc")
    cluster.add_pod("db-1", "a")
    cluster.add_pod("web-1", "a")
    cluster.refuses = lambda pod: pod == "db-1"
    cluster.apply(suspend=True)
    for node in "ab":
        cluster.ask(node)
    await cluster.settle()
    cluster.add_pod("web-2", "c", ready=False)
    await cluster.settle(seconds=900)
    assert cluster.cordoned == ["a"]

    cluster.set_ready("web-2")
    await cluster.settle()
    assert (cluster.doing("a"), cluster.cordoned) == (("Pending", "DrainUndone"), ["a", "b"])


async def test_actions_on_nodes_in_no_pool_go_one_at_a_time():
    cluster = VirtualCluster(*"abc")
    for node in "abc":
        cluster.ask(node, action=JOB)
    await cluster.settle()
    await cluster.patch("a")

    assert cluster.started == ["a", "b"]
