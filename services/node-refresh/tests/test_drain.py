"""What a drain waits for, its order, and what must hold before an action begins."""

import json
from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_refresh.api import mark
from node_refresh.cluster.budgets import DISRUPTION_BUDGETS
from node_refresh.cluster.volumes import BOUND_VOLUMES
from node_refresh.diagnosis import explain
from node_refresh_builders import (
    ALL_SWITCHES,
    JOBS,
    KARPENTER,
    NOW,
    SETTINGS,
    a_node,
    add_nodes,
    apply_refresh,
    close_budget,
    cordons,
    hold_drain,
    look_at,
    refreshed,
    released,
    run_on,
    start,
    until_status,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock

MINUTE = timedelta(minutes=1)
BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def own(*keys):
    return st.dictionaries(st.sampled_from(keys), st.sampled_from(["true", "false", ""]))


@given(labels=own(BALANCERS), annotations=own(SCALE_DOWN, DO_NOT_DISRUPT), times=st.integers(1, 2))
def test_a_nodes_own_labels_and_annotations_come_back(labels, annotations, times):
    node = before = a_node("a", labels=labels, annotations=annotations)
    for _ in range(times):
        node = mark.cordon(
            node, mark.Mark("it", node.uid), "workers", autoscalers=True, balancers=True
        ).applied_to(node)
        assert node.annotations[SCALE_DOWN] == node.annotations[DO_NOT_DISRUPT] == "true"
        assert BALANCERS in node.labels
    expected = mark.note_release(NOW).applied_to(before)
    assert mark.unmark(node, NOW, uncordon=True).applied_to(node) == expected


@pytest.mark.parametrize(
    ("spec", "never"),
    [
        *(({"maxUnavailable": it}, it in {0, "0%"}) for it in (0, "0%", 1, "10%")),
        *(({"minAvailable": it}, it in {2, "100%"}) for it in (1, 2, "50%", "100%")),
    ],
)
def test_which_budgets_no_surge_could_open(spec, never):
    stored = {"metadata": {}, "spec": spec, "status": {"expectedPods": 1}}
    assert DISRUPTION_BUDGETS.decode(msgspec.json.encode(stored)).never_opens is never


def volume(name, key="", value="", **source):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= source or {"csi": {"driver": "disks.example.test", "volumeHandle": name}}
    if key:
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return objects.manifest("v1", "PersistentVolume", name, spec=spec)


@pytest.mark.parametrize(
    ("stored", "phase", "local"),
    [
        (volume("disk", "rack", "1", local={"path": "/data"}), "Bound", True),
        (volume("disk", "rack", "1", local={"path": "/data"}), "Available", False),
        (volume("disk", "rack", "2", local={"path": "/data"}), "Bound", False),
        (volume("lvm", "topology.topolvm.io/node", "a"), "Bound", True),
        (volume("zonal", "rack", "1"), "Bound", False),
    ],
)
def test_which_volumes_would_go_with_a_node(stored, phase, local):
    node = a_node("a", labels={"rack": "1", "topology.topolvm.io/node": "a"})
    found = BOUND_VOLUMES.decode(json.dumps({**stored, "status": {"phase": phase}}).encode())
    assert bool(found and found.is_local_to(node)) is local


async def bind(sandbox, stored):
    async def apply(manifest, phase):
        async def reached():
            return (await sandbox.read(manifest))["status"]["phase"] == phase

        await sandbox.apply(manifest)
        await eventually(reached, f"{name} to be {phase}")

    name = stored["metadata"]["name"]
    # A claim that comes sooner is bound only at the next resync.
    await apply(stored, "Available")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec["volumeName"] = name
    await apply(objects.manifest("v1", "PersistentVolumeClaim", name, spec=spec), "Bound")
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def evicted(replica):
    names = (each.path.split("/")[-2] for each in replica.proxy.writes("/eviction"))
    return list(dict.fromkeys(name.partition("-")[0] for name in names))


async def test_a_drain_waits_for_load_balancers_and_jobs_and_then_goes_in_order(sandbox):
    (a,) = await add_nodes(sandbox, "a", annotations={SCALE_DOWN: "false"})
    await a.edit(NodeChange(labels={"gpu": "yes"}))
    await add_nodes(sandbox, "b", labels={})
    running = sandbox.kubelets.decree(Fate.READY)
    template = objects.pod_template("batch", restartPolicy="Never", nodeName="a")
    await sandbox.apply(objects.manifest("batch/v1", "Job", "batch", spec={"template": template}))
    dns = objects.deployment("dns", priorityClassName="system-cluster-critical")
    await run_on(sandbox, a, objects.deployment("gpu", nodeSelector={"gpu": "yes"}), dns)
    budget = await hold_drain(sandbox, a, "web")
    replica = await start(sandbox)

    rules = {"waitForJobs": True, "leaveLoadBalancersSeconds": 120, "requireRoom": "None"}
    await apply_refresh(sandbox, drain=rules, nodeCooldownSeconds=600)
    await until_step(sandbox, "a", "Draining", "LeavingLoadBalancers")
    held = await a.get()
    assert held.labels[BALANCERS] == held.annotations[SCALE_DOWN] == "true"
    move_clock(replica, seconds=120)
    await until_step(sandbox, "a", "Draining", "WaitingForPods", naming="default/batch-")
    (explanation,) = await explain(await look_at(sandbox, later=2 * MINUTE), SETTINGS, "a")
    assert (explanation.state, "default/batch-" in explanation.held_by) == ("draining", True)
    assert not evicted(replica)

    running.lift()
    await until_step(sandbox, "a", "Draining", naming="budget web")
    await eventually(lambda: evicted(replica) == ["web", "dns"])
    await sandbox.delete(budget)
    move_clock(replica, seconds=10)

    node = await a.until(refreshed)
    assert evicted(replica) == ["web", "dns", "gpu"]
    assert node.annotations[SCALE_DOWN] == "false"
    assert not {BALANCERS, DO_NOT_DISRUPT} & {*node.labels, *node.annotations}


async def test_a_closed_budget_stops_a_surge_and_a_strict_window_undoes_the_drain(sandbox):
    await sandbox.install(ALL_SWITCHES)
    a, _ = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("web"))
    await close_budget(sandbox, "web")
    replica, now = await start(sandbox), utc_now()
    window = {"start": f"{now - MINUTE:%H:%M}", "end": f"{now + 5 * MINUTE:%H:%M}", "strict": True}

    await apply_refresh(sandbox, drain={"surge": True}, window=window)
    await sandbox.event("a", "CannotSurge", "budget default/web is written to allow no disruption")
    marks = dict.fromkeys(["nodekeeper.io/refreshing", "nodekeeper.io/refresh-progress"])
    await a.edit(NodeChange(cordoned=False, annotations=marks))
    await a.until(lambda node: not {SCALE_DOWN, DO_NOT_DISRUPT} & node.annotations.keys())
    await until_status(sandbox, "Succeeded", progress="1/2")

    await sandbox.kubectl("annotate", "nr", "workers", "nodekeeper.io/refresh-now=1")
    await a.until(lambda node: node.cordoned)
    move_clock(replica, minutes=5)
    await sandbox.event("a", "NodeReleased", "the window has closed")
    await until_status(sandbox, "FindingNodes", "OutsideWindow")
    assert released(await a.get())
    assert not replica.proxy.writes("/deployments")


async def test_delete_waits_for_volumes_to_detach_and_spares_a_node_with_local_data(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    _, b, _ = await add_nodes(sandbox, "a", "b", "c", finalizers=[KARPENTER])
    await bind(sandbox, volume("local", "kubernetes.io/hostname", "a", local={"path": "/data"}))
    only_b = {"kubernetes.io/hostname": "b"}
    mounts = await bind(sandbox, volume("logs"))
    await sandbox.apply(objects.daemon_set("agent", volumes=mounts, nodeSelector=only_b))
    await eventually(lambda: sandbox.kubelets.find(node="b", app="agent"))
    for name in ("logs", "data"):
        source = {"persistentVolumeName": name}
        spec = {"attacher": "disks.example.test", "nodeName": "b", "source": source}
        attachment = {"metadata": {"name": name}, "spec": spec}
        await sandbox.client.create(resources.VOLUME_ATTACHMENTS, attachment)
    replica = await start(sandbox)

    await apply_refresh(sandbox, action={"type": "Delete"})
    await sandbox.event(
        "a", "NodeBlocked", "the local volume local, which is bound to default/local"
    )
    waiting = await until_step(sandbox, "b", "Detaching", "VolumesAttached", naming="data")
    assert "logs" not in waiting.status.condition("Progressing").message
    await consistently(lambda: not [it for it in replica.proxy.writes() if it.method == "DELETE"])
    assert DO_NOT_DISRUPT not in (await b.get()).annotations

    await sandbox.client.delete(resources.VOLUME_ATTACHMENTS, "data")
    await b.until(lambda node: node.deleted)
    assert cordons(replica) == ["b"]
