"""Canaries, their soak and its approval. In virtual time."""

import pytest

from node_refresh_builders import JOB
from virtual_cluster import VirtualCluster


async def soaking(**canary):
    cluster = VirtualCluster(*"abcd")
    cluster.add_pod("storage-a", "a", "DaemonSet")
    cluster.apply(canary={"soakSeconds": 600, **canary}, maxUnavailable=3)
    assert (await cluster.reason(), cluster.cordoned) == ("Soaking", ["a"])
    return cluster


async def test_canaries_go_one_at_a_time_and_only_a_success_counts():
    cluster = VirtualCluster(*"abcde")
    cluster.apply(canary={"nodes": 2}, maxUnavailable=3, action=JOB)
    await cluster.settle()
    await cluster.patch("a")
    cluster.cordon("b", False)
    await cluster.settle()
    assert cluster.started == [*"abc"]

    await cluster.patch("c")
    assert await cluster.reason() == "Soaking"
    assert [it.name for it in cluster.status().cycle.canaries] == ["a", "c"]


@pytest.mark.parametrize("what", ["node", "daemon"])
async def test_the_soak_stops_at_a_break_and_then_begins_again(what):
    cluster = await soaking()
    for well, reason in ((False, "CanaryFailed"), (True, "Soaking")):
        await cluster.settle(seconds=400)
        if what == "node":
            cluster.set_condition("a", "Ready", well)
        else:
            cluster.set_ready("storage-a", well)
        await cluster.settle(seconds=15)
        assert await cluster.reason() == reason

    await cluster.settle(seconds=580)
    assert cluster.cordoned == ["a"]
    await cluster.settle(seconds=15)
    assert cluster.cordoned == [*"abcd"]


async def test_an_approval_counts_for_one_cycle_and_does_not_shorten_the_soak():
    cluster = await soaking(approval=True)
    cluster.annotate("noderefreshes", "workers", approved_cycle=cluster.status().cycle.id)
    assert await cluster.reason() == "Soaking"
    await cluster.settle(seconds=600)
    assert len(cluster.cordoned) == 4

    await cluster.settle(days=3)
    await cluster.settle(seconds=600)
    assert (await cluster.reason(), len(cluster.cordoned)) == ("AwaitingApproval", 5)


@pytest.mark.parametrize("by_an_autoscaler", [True, False])
async def test_a_canary_that_goes_is_replaced_only_if_it_was_known_to_be_well(by_an_autoscaler):
    cluster = await soaking()
    if by_an_autoscaler:
        taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
        cluster.api.edit("nodes", "a", {"spec": {"taints": [taint]}})
        await cluster.settle()
    cluster.api.remove("nodes", "a")

    if by_an_autoscaler:
        assert (await cluster.reason(), cluster.cordoned) == ("Soaking", ["a"])
        await cluster.settle(seconds=600)
    else:
        assert (await cluster.reason(), cluster.cordoned) == ("CanaryFailed", ["a"])
        cluster.api.remove("nodemaintenances", cluster.record("a").name)
    assert (await cluster.reason(), cluster.cordoned) == ("Soaking", ["a", "b"])


async def test_under_when_a_cycle_stays_open_through_its_soak():
    cluster = VirtualCluster(*"abc")
    cluster.set_condition("a", "RebootRequired")
    cluster.apply(canary={"soakSeconds": 600}, when={"rebootRequired": True})
    await cluster.settle()
    cluster.set_condition("a", "RebootRequired", False)
    await cluster.settle()

    cluster.set_condition("b", "RebootRequired")
    assert (await cluster.reason(), cluster.cordoned) == ("Soaking", ["a"])


async def test_a_node_that_falls_due_hours_after_the_canary_still_needs_the_approval():
    cluster = VirtualCluster(*"abc")
    cluster.add_node("first", {"due": "yes"})
    cluster.apply(canary={"approval": True}, when={"labels": {"due": "yes"}})
    await cluster.settle()
    cluster.api.edit("nodes", "first", {"metadata": {"labels": {"due": None}}})
    await cluster.settle()
    await cluster.settle(hours=3)

    cluster.api.edit("nodes", "b", {"metadata": {"labels": {"due": "yes"}}})
    assert (await cluster.reason(), cluster.cordoned) == ("AwaitingApproval", ["first"])
