"""Pools and their order, freezes, owners' hours, the deadline and an abort. In virtual time."""

from datetime import timedelta

import msgspec
import pytest

from node_refresh.api.refresh import Abort
from node_refresh_builders import JOB, NOW
from nodekeeper_common.clock import parse_time
from virtual_cluster import VirtualCluster

SERVER = {"node-role.kubernetes.io/control-plane": ""}
AGENTS = {"targetNodeSelector": "!node-role.kubernetes.io/control-plane"}
PROTECT = "nodekeeper.io/do-not-disrupt"
# The tests begin on a Wednesday, at 13:00 in Berlin.
OFFICE = {PROTECT: "Mon-Fri 09:00-17:00 Europe/Berlin"}


def to_version(version):
    return {"when": {"nodeInfoDiffers": {"kubeletVersion": version}}, "action": JOB}


def on_version_1():
    cluster = VirtualCluster()
    for node, labels in (("a", {}), ("b", {}), ("s", SERVER)):
        cluster.add_node(node, labels, kubeletVersion="v1")
    return cluster


async def upgrade(cluster, node, version):
    cluster.api.edit("nodes", node, {"status": {"nodeInfo": {"kubeletVersion": version}}})
    await cluster.patch(node)


async def test_agents_go_after_the_servers_for_each_new_version():
    cluster = on_version_1()
    for version in ("v2", "v3"):
        cluster.started.clear()
        cluster.apply("servers", SERVER, maxUnavailable=1, **to_version(version))
        cluster.apply(
            "agents", after=["servers"], maxUnavailable=1, **AGENTS, **to_version(version)
        )
        assert (await cluster.reason("agents"), cluster.started) == ("WaitingForOther", ["s"])

        for node in "sab":
            await upgrade(cluster, node, version)
        assert (cluster.started, cluster.states("agents")) == ([*"sab"], {"Done": "ab"})


async def test_in_one_pool_the_control_plane_gets_a_new_kubelet_first():
    cluster = on_version_1()
    cluster.apply(maxUnavailable=2, **to_version("v2"))
    await cluster.settle()
    assert cluster.started == ["s"]

    await upgrade(cluster, "s", "v2")
    assert cluster.started == [*"sab"]


@pytest.mark.parametrize("after", [["nobody"], ["workers"], ["other"]])
async def test_a_missing_name_or_a_circle_is_reported(after):
    cluster = VirtualCluster("a", "b")
    cluster.apply(after=after)
    cluster.apply("other", after=["workers"])

    assert (await cluster.reason(), cluster.status().phase) == ("InvalidAfter", "Failed")
    assert not cluster.cordoned


async def test_a_freeze_needs_no_hours_and_ends_at_midnight_in_its_zone():
    cluster = VirtualCluster("a", "b")
    cluster.apply(
        window={"except": ["2026-03-06", "2026-03-01/2026-03-05"], "timeZone": "Europe/Berlin"}
    )
    assert await cluster.reason() == "OutsideWindow"
    resumes = parse_time(cluster.status().next_refresh_timestamp)
    assert resumes == parse_time("2026-03-06T23:00:00Z")

    await cluster.settle(seconds=(resumes - cluster.now).total_seconds() - 1)
    assert not cluster.cordoned
    await cluster.settle(seconds=1)
    assert cluster.cordoned == ["a", "b"]


async def test_a_pod_is_protected_only_in_its_hours_and_is_told():
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("shop-1", "a", annotations=OFFICE)
    cluster.apply()
    assert (await cluster.reason(), cluster.cordoned) == ("DoNotDisrupt", ["b"])
    assert "2026-03-04T16:00:00Z" in cluster.told("shop-1", "BlocksMaintenance")[0]

    await cluster.settle(hours=3, minutes=59)
    assert not cluster.evicted
    await cluster.settle(minutes=1)
    assert cluster.told("shop-1", "EvictedForMaintenance")


@pytest.mark.parametrize("value", ["Mon-Fri 9-17", "Mon-Fri 09:00-17:00 Europe/Berln", "soon"])
async def test_hours_that_cannot_be_read_protect_for_good_and_say_so_on_the_pod(value):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("shop-1", "a", annotations={PROTECT: value})
    cluster.apply()
    await cluster.settle(hours=12)

    assert not cluster.evicted
    assert value in cluster.told("shop-1", "BlocksMaintenance")[0]


@pytest.mark.parametrize(
    ("end", "reason"), [("12:00", "NoCommonHours"), ("18:00", "OutsideWindow")]
)
async def test_hours_that_leave_no_gap_in_the_window_are_reported_while_it_is_shut(end, reason):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("shop-1", "a", annotations=OFFICE)
    cluster.apply(
        window={"days": ["Fri"], "start": "10:00", "end": end, "timeZone": "Europe/Berlin"}
    )

    assert await cluster.reason() == reason


def with_a_veto(veto):
    cluster, spec = VirtualCluster("a", "b"), {"deadlineSeconds": 3600, "action": JOB}
    cluster.set_condition("a", "RebootRequired")
    annotations = {"annotation": {PROTECT: "true"}, "hours": OFFICE}.get(veto, {})
    kind = {"last try": "Job", "waitForJobs": "Job", "bare": None}.get(veto, "ReplicaSet")
    cluster.add_pod("shop-1", "a", kind, annotations=annotations)
    cluster.api.put("jobs", {"metadata": {"name": "shop"}, "spec": {"backoffLimit": 0}})
    cluster.refuses = lambda _: veto == "disruption budget"
    cluster.set_condition("b", "Ready", veto != "budget")
    cluster.annotate("nodes", "a", do_not_disrupt=str(veto == "node"))
    spec |= {
        "waitForJobs": {"drain": {"waitForJobs": True, "timeoutSeconds": 9000}},
        "window": {"window": {"start": "01:00", "end": "02:00"}},
        "freeze": {"window": {"except": ["2026-03-04"]}},
        "health check": {"healthChecks": [{"name": "unreachable", "promql": "up"}]},
    }.get(veto, {})
    cluster.apply(when={"rebootRequired": True}, **spec)
    return cluster


@pytest.mark.parametrize("veto", ["annotation", "hours", "last try", "waitForJobs"])
async def test_the_deadline_ends_a_pods_veto_whoever_leads(veto):
    cluster = with_a_veto(veto)
    await cluster.settle()
    await cluster.settle(minutes=30)
    cluster.elect()
    await cluster.settle(minutes=29, seconds=59)
    assert not cluster.evicted
    assert veto == "waitForJobs" or "13:00:00Z" in cluster.told("shop-1", "BlocksMaintenance")[0]

    await cluster.settle(seconds=1)
    assert cluster.evicted == ["shop-1"]


@pytest.mark.parametrize(
    "veto", ["disruption budget", "window", "freeze", "health check", "budget", "node", "bare"]
)
async def test_the_deadline_overrides_nothing_else(veto):
    cluster = with_a_veto(veto)
    for _ in range(4):
        await cluster.settle(hours=1)

    assert (cluster.evicted, cluster.started) == ([], [])


@pytest.mark.parametrize("how", ["spec", "refresh-now", "schedule"])
async def test_an_abort_undoes_drains_sees_actions_through_and_then_rests(how):
    cluster = VirtualCluster(*"abcd")
    cluster.add_pod("web-1", "b")
    cluster.refuses = lambda _: True
    cluster.apply(action=JOB, maxUnavailable=2)
    await cluster.settle()
    cluster.start_job("a")
    abort = Abort("a bad patch", NOW, cluster.status().cycle.id, generation=1)
    cluster.annotate("noderefreshes", "workers", abort=msgspec.json.encode(abort).decode())
    await cluster.settle()
    assert [it.name for it in cluster.caches.nodes if it.cordoned] == ["a"]

    cluster.end_job("a")
    cluster.api.remove("pods", "web-1")
    await cluster.settle(minutes=5)
    await cluster.settle(days=2)
    assert (await cluster.reason(), cluster.started) == ("Aborted", ["a"])
    assert (cluster.status().last_refresh_timestamp, cluster.up_to_date()) == (None, False)

    if how == "spec":
        cluster.apply(action=JOB, maxUnavailable=3)
    elif how == "refresh-now":
        cluster.annotate("noderefreshes", "workers", refresh_now="1")
    else:
        cluster.now += timedelta(days=1)
    await cluster.settle()
    assert cluster.started[:3] == [*"abc"]


async def test_a_deadline_does_not_end_the_wait_for_named_pods():
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("backup-1", "a")
    cluster.apply(deadlineSeconds=60, drain={"waitForPods": "app=backup"})
    await cluster.settle()
    await cluster.settle(seconds=61)

    assert cluster.doing("a") == ("Draining", "WaitingForPods")


async def test_a_node_that_falls_due_between_two_leaders_gets_a_deadline_of_its_own():
    cluster = VirtualCluster("a", "c")
    cluster.add_node("b", {"due": "yes"})
    cluster.annotate("nodes", "b", do_not_disrupt="true")
    cluster.add_pod("shop-1", "a", annotations={PROTECT: "true"})
    cluster.apply(when={"labels": {"due": "yes"}}, deadlineSeconds=3600)
    await cluster.settle()
    await cluster.settle(days=2)

    cluster.api.edit("nodes", "a", {"metadata": {"labels": {"due": "yes"}}})
    cluster.elect()
    await cluster.settle()
    assert not cluster.evicted


async def test_a_drain_is_undone_when_the_pool_that_goes_first_falls_behind():
    cluster = on_version_1()
    cluster.add_pod("web-1", "a")
    cluster.refuses = lambda _: True
    cluster.apply("servers", SERVER, **to_version("v1"))
    cluster.apply("agents", after=["servers"], **AGENTS, **to_version("v2"))
    await cluster.settle()
    assert cluster.node("a").cordoned

    cluster.apply("servers", SERVER, **to_version("v2"))
    await cluster.settle()
    assert (cluster.node("a").cordoned, cluster.started) == (False, ["s"])


async def test_no_kubelet_gets_ahead_of_a_control_plane_node_that_was_skipped():
    cluster = on_version_1()
    cluster.apply(**to_version("v2"))
    await cluster.settle()
    cluster.end_job("s", 1)
    await cluster.settle()
    cluster.skip("s")

    assert (await cluster.reason(), cluster.started) == ("ControlPlaneFirst", ["s"])


def on_k3s():
    cluster = VirtualCluster()
    for node, labels in (("a", {}), ("b", {}), ("s", SERVER)):
        cluster.add_node(node, labels, kubeletVersion="v1.33.5+k3s1")
    return cluster


@pytest.mark.parametrize(
    ("version", "started"),
    [("1.32.9", []), ("1.33.4", ["s"]), ("1.33.6", ["s"]), ("1.34.1", ["s"]), ("1.35.0", [])],
)
async def test_the_control_plane_neither_skips_a_minor_version_nor_goes_back(version, started):
    cluster = on_k3s()
    cluster.apply(**to_version(f"v{version}+k3s1"))
    await cluster.settle(minutes=10)

    assert cluster.cordoned == cluster.started == started
    assert (cluster.status().condition("Degraded").status == "True") is not bool(started)


async def test_no_kubelet_gets_ahead_of_a_control_plane_that_is_in_another_pool():
    cluster = on_k3s()
    cluster.apply("agents", **AGENTS, **to_version("v1.34.1+k3s1"))
    assert (await cluster.reason("agents"), cluster.cordoned) == ("ControlPlaneFirst", [])

    cluster.api.edit("nodes", "s", {"status": {"nodeInfo": {"kubeletVersion": "v1.34.0+k3s1"}}})
    await cluster.settle(seconds=1)
    assert cluster.started == ["a"]


async def test_after_an_abort_a_done_node_waits_even_for_one_that_is_blocked():
    cluster = VirtualCluster("a", "b")
    cluster.annotate("nodes", "b", do_not_disrupt="true")
    cluster.apply()
    await cluster.settle()
    abort = Abort("enough", NOW, cluster.status().cycle.id, generation=1)
    cluster.annotate("noderefreshes", "workers", abort=msgspec.json.encode(abort).decode())
    await cluster.settle(minutes=1)
    cluster.annotate("noderefreshes", "workers", refresh_now="1")
    await cluster.settle(minutes=1)
    await cluster.settle(hours=1)
    assert cluster.cordoned == ["a"]

    cluster.annotate("nodes", "b", do_not_disrupt=None)
    await cluster.settle(seconds=5)
    assert cluster.cordoned == [*"aba"]
