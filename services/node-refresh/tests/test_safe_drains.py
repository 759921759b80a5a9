"""Drains lose nothing by default, and finish beside operators. In virtual time."""

from dataclasses import replace
from datetime import timedelta

import pytest

from node_refresh_builders import JOB, REBOOT, SETTINGS
from nodekeeper_sandbox import objects
from virtual_cluster import VirtualCluster

ANYTHING = [{"operator": "Exists"}]
SCRATCH = {"name": "scratch", "emptyDir": {}}
MEMORY = {"name": "scratch", "emptyDir": {"medium": "Memory"}}
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
IGNORED = {
    "rules": [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    ]
}
FATAL = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}]}
SERVER = {"node-role.kubernetes.io/control-plane": ""}


def only_a(cluster, **spec):
    cluster.set_condition("a", "RebootRequired")
    cluster.apply(when={"rebootRequired": True}, action=REBOOT, **spec)


@pytest.mark.parametrize(
    ("job", "failed", "pods", "drain", "waits"),
    [
        ({"backoffLimit": 0}, 0, 1, {}, True),
        ({"backoffLimit": 2}, 2, 1, {}, True),
        ({"backoffLimit": 2}, 1, 1, {}, False),
        ({"backoffLimit": 2}, 1, 2, {}, True),
        ({"backoffLimit": 0}, 0, 1, {"evictJobs": True}, False),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORED}, 0, 1, {}, False),
        ({"backoffLimit": 9, "podFailurePolicy": FATAL}, 0, 1, {}, True),
        ({"backoffLimit": 9, "backoffLimitPerIndex": 0}, 0, 1, {}, True),
    ],
)
async def test_a_job_on_its_last_try_holds_its_node_until_it_finishes(
    job, failed, pods, drain, waits
):
    cluster = VirtualCluster("a", "b")
    cluster.api.put(
        "jobs", {"metadata": {"name": "batch"}, "spec": job, "status": {"failed": failed}}
    )
    for number in range(pods):
        cluster.add_pod(f"batch-{number}", "a", "Job")
    only_a(cluster, drain=drain)

    assert await cluster.reason() == ("JobOnLastTry" if waits else "ProcessingNode")
    assert bool(cluster.told("batch-0", "BlocksMaintenance")) == (not cluster.cordoned) == waits
    for number in range(pods):
        cluster.api.edit("pods", f"batch-{number}", {"status": {"phase": "Succeeded"}})
    await cluster.settle(seconds=5)
    assert cluster.started == ["a"]


@pytest.mark.parametrize(
    ("kind", "volumes", "annotations", "rule", "goes"),
    [
        ("StatefulSet", [SCRATCH], {}, None, False),
        ("StatefulSet", [SCRATCH], SAFE, None, True),
        ("StatefulSet", [SCRATCH, CLAIM], {}, None, True),
        ("StatefulSet", [MEMORY], {}, None, True),
        ("StatefulSet", [SCRATCH], {}, True, True),
        ("ReplicaSet", [SCRATCH], {}, None, True),
        ("ReplicaSet", [SCRATCH], {}, False, False),
    ],
)
async def test_an_empty_dir_that_is_a_stateful_sets_data_is_kept(
    kind, volumes, annotations, rule, goes
):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("db-0", "a", kind, volumes=volumes, annotations=annotations)
    only_a(cluster, drain={} if rule is None else {"evictEmptyDir": rule}, deadlineSeconds=1)
    await cluster.settle()
    await cluster.settle(minutes=1)

    assert (cluster.evicted, cluster.cordoned) == ((["db-0"], ["a"]) if goes else ([], []))


@pytest.mark.parametrize("reacts_to_the_cordon", [False, True])
async def test_an_operators_pods_are_awaited_as_they_were_before_the_cordon(reacts_to_the_cordon):
    cluster = VirtualCluster(*"abc")
    for node in "abc":
        cluster.add_pod(f"storage-{node}", node, restartPolicy="Never")
    cluster.apply(action=JOB, drain={"requireRoom": "None"})
    while not cluster.cordoned:
        await cluster.reconcile_once()
    if reacts_to_the_cordon:
        cluster.api.remove("pods", "storage-a")
    await cluster.settle()
    await cluster.patch("a")

    await cluster.settle(seconds=30)
    cluster.add_pod("storage-new", "a", ready=False, restartPolicy="Never")
    await cluster.settle(minutes=5)
    assert (cluster.doing("a"), cluster.cordoned) == (("Recovering", "WaitingForWorkloads"), ["a"])

    cluster.set_ready("storage-new")
    await cluster.settle()
    assert cluster.cordoned == ["a", "b"]


@pytest.mark.parametrize("action", [{}, JOB])
async def test_a_daemon_set_that_turns_unready_during_the_drain_is_awaited(action):
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("agent-a", "a", "DaemonSet")
    cluster.add_pod("web-1", "a")
    cluster.on_evicted = lambda _: (
        cluster.set_ready("agent-a", False),
        cluster.add_pod("web-2", "b"),
    )
    cluster.apply(action=action)
    await cluster.settle()
    if action:
        await cluster.patch("a")
    await cluster.settle(minutes=5)
    assert cluster.cordoned == ["a"]

    cluster.on_evicted = lambda _: None
    cluster.set_ready("agent-a")
    await cluster.settle()
    assert cluster.cordoned == ["a", "b"]


@pytest.mark.parametrize("has_a_sibling", [True, False])
async def test_a_refusal_moves_on_to_later_pods_but_not_to_a_last_one_with_no_place(has_a_sibling):
    cluster = VirtualCluster("b")
    cluster.add_node("a", {"disk": "here"})
    cluster.add_pod("manager-1", "a")
    cluster.add_pod("dns-1", "a", priority=2_000_000_000)
    cluster.add_pod("db-1", "a", nodeSelector={"disk": "here"})
    if has_a_sibling:
        cluster.add_pod("db-2", "b")
    cluster.refuses = lambda pod: pod == "manager-1" and "db-1" not in cluster.evicted
    only_a(cluster, drain={"requireRoom": "None"})
    await cluster.settle()
    await cluster.settle(seconds=15)

    assert cluster.evicted == (["dns-1", "db-1", "manager-1"] if has_a_sibling else ["dns-1"])


@pytest.mark.parametrize(
    ("kind", "spec", "allowed", "doing"),
    [
        ("ReplicaSet", {}, 1, ("Acting", "Acting")),
        ("ReplicaSet", {}, 0, ("Draining", "PodReturned")),
        ("ReplicaSet", {"volumes": [CLAIM]}, 1, ("Finished", "NodeBlocked")),
        ("StatefulSet", {}, 1, ("Finished", "NodeBlocked")),
    ],
)
async def test_a_pod_that_returns_is_evicted_twice_and_stays_if_that_is_safe(
    kind, spec, allowed, doing
):
    cluster = VirtualCluster("a", "b")
    budget = objects.disruption_budget("calico", maxUnavailable=1)
    budget["metadata"]["namespace"] = "default"
    cluster.api.put("poddisruptionbudgets", budget | {"status": {"disruptionsAllowed": allowed}})

    def land(_=None):
        cluster.add_pod(f"calico-{len(cluster.evicted)}", "a", kind, tolerations=ANYTHING, **spec)

    cluster.on_evicted = land
    land()
    only_a(cluster)
    await cluster.settle()
    await cluster.settle(seconds=2)

    assert (cluster.evicted, cluster.doing("a")) == (["calico-0", "calico-1"], doing)
    status = cluster.record("a").status
    assert "default/calico-2" in (
        *status.pods_left,
        *status.condition("Progressing").message.split(),
    )


async def test_a_node_with_a_pod_to_wait_for_goes_after_the_others():
    cluster = VirtualCluster(*"abc")
    cluster.add_pod("backup-1", "a", "Job")
    cluster.apply(drain={"waitForPods": "app=backup"})
    await cluster.settle()

    assert (cluster.cordoned, cluster.doing("a")) == ([*"bca"], ("Draining", "WaitingForPods"))


async def test_a_lone_node_is_rebooted_only_without_evictions_and_the_leader_resumes():
    cluster = VirtualCluster(
        "a", settings=replace(SETTINGS, pod_namespace="default", pod_name="us-1")
    )
    cluster.add_pod("us-1", "a", tolerations=ANYTHING)
    cluster.add_pod("web-1", "a")
    only_a(cluster)
    assert await cluster.reason() == "NodesUnavailable"
    assert "drain.evict" in cluster.status().condition("Degraded").message

    only_a(cluster, drain={"evict": False})
    await cluster.settle()
    cluster.start_job("a")
    cluster.reboot("a")
    cluster.now += timedelta(minutes=1)
    cluster.set_ready("web-1")
    cluster.api.remove("pods", "us-1")
    cluster.add_pod("us-2", "a", tolerations=ANYTHING)
    cluster.settings = replace(cluster.settings, pod_name="us-2")
    cluster.elect()
    await cluster.settle()

    assert (cluster.record("a").status.result, cluster.evicted) == ("Succeeded", [])
    assert (cluster.node("a").cordoned, cluster.stepped_down) == (False, 0)


def with_servers():
    cluster = VirtualCluster("w", "x")
    for node in "ab":
        cluster.add_node(node, SERVER)
        cluster.add_pod(
            f"etcd-{node}", node, None, annotations={"kubernetes.io/config.mirror": "1"}
        )
    return cluster


async def test_the_next_control_plane_node_waits_for_the_last_ones_etcd_in_its_new_boot():
    cluster = with_servers()
    cluster.apply(labels=SERVER, action=REBOOT, maxUnavailable=2)
    await cluster.settle()
    await cluster.patch("a")
    await cluster.settle(minutes=1)
    assert (cluster.record("a").step, cluster.cordoned) == ("Verifying", ["a"])

    cluster.set_ready("etcd-a")
    await cluster.settle(seconds=5)
    assert cluster.started == ["a", "b"]


@pytest.mark.parametrize("fault", ["cordoned", "etcd"])
async def test_a_control_plane_node_that_is_away_holds_back_only_the_control_plane(fault):
    cluster = with_servers()
    cluster.cordon("a", fault == "cordoned")
    cluster.set_ready("etcd-a", fault != "etcd")
    for node in "bwx":
        cluster.set_condition(node, "RebootRequired")
    cluster.apply(when={"rebootRequired": True}, action=REBOOT, maxUnavailable=4)
    await cluster.settle()

    assert sorted(cluster.started) == ["w", "x"]


async def test_a_pod_that_stays_through_a_reboot_must_be_ready_in_the_new_boot():
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("web-1", "a")
    cluster.apply(action=REBOOT, drain={"evict": False})
    await cluster.settle()
    await cluster.patch("a")
    await cluster.settle(minutes=5)
    assert cluster.started == ["a"]

    cluster.set_ready("web-1")
    await cluster.settle()
    assert cluster.started == ["a", "b"]


async def test_of_two_replicas_on_one_node_the_standby_moves_and_leads_before_the_action():
    cluster = VirtualCluster(
        "a", "b", settings=replace(SETTINGS, pod_namespace="default", pod_name="us-1")
    )
    for name in ("us-1", "us-2"):
        cluster.add_pod(name, "a")
    cluster.set_condition("a", "RebootRequired")
    cluster.apply(when={"rebootRequired": True}, action=REBOOT)
    assert await cluster.reason() == "ProcessingNode"
    assert (cluster.evicted, cluster.stepped_down, cluster.started) == (["us-2"], 0, [])

    cluster.add_pod("us-3", "b")
    await cluster.settle()
    assert (cluster.stepped_down > 0, cluster.started) == (True, [])

    cluster.settings = replace(SETTINGS, pod_namespace="default", pod_name="us-3")
    cluster.elect()
    await cluster.settle()
    assert (cluster.evicted, cluster.started) == (["us-2", "us-1"], ["a"])
