"""A gate that sees what a DaemonSet provides."""

from ds_taint_manager.diagnosis import checkup, explain
from ds_taint_manager.policy.decision import Open
from ds_taint_manager.policy.needs import WaitReason
from ds_taint_manager.resources.nodes import NODES
from ds_taint_manager.settings import Settings
from ds_taint_manager_builders import (
    GATE,
    a_daemon_set,
    a_node,
    a_pod,
    agent,
    is_open,
    pod_ready,
    start,
    stays_closed,
    verdict_on,
    wait_reasons,
)
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.provisions import CONDITION, CSI_DRIVER, RESOURCE
from nodekeeper_common.runtime.store import Store, looks_the_same
from nodekeeper_common.service.diagnosis import Cluster
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually


def test_a_daemon_set_needs_both_its_pod_and_what_it_provides():
    gpu = [a_daemon_set("gpu", {"annotations": {RESOURCE: "nvidia.com/gpu=8"}})]
    seven, eight = (a_node(GATE, allocatable=(("nvidia.com/gpu", n),)) for n in "78")
    assert wait_reasons(verdict_on(eight, gpu)) == {"system/gpu": WaitReason.NO_POD}
    assert wait_reasons(verdict_on(seven, gpu, [a_pod("gpu")])) == {
        "system/gpu": WaitReason.UNPROVIDED
    }
    assert isinstance(verdict_on(eight, gpu, [a_pod("gpu")]), Open)
    given_up = verdict_on(seven, gpu, [a_pod("gpu")], now=600, RELEASE_AFTER_MAX_WAIT="true")
    assert isinstance(given_up, Open)
    assert wait_reasons(given_up) == {"system/gpu": WaitReason.UNPROVIDED}


def test_an_unreadable_annotation_holds_only_the_nodes_that_await_its_daemon_set():
    gpu = [a_daemon_set("gpu", {"annotations": {RESOURCE: "?"}}, nodeSelector={"gpu": ""})]
    held = verdict_on(a_node(GATE, labels={"gpu": ""}), gpu, [a_pod("gpu")])
    assert wait_reasons(held) == {"system/gpu": WaitReason.UNREADABLE}
    assert isinstance(verdict_on(a_node(GATE), gpu), Open)


async def test_a_node_opens_as_the_last_of_driver_devices_and_condition_arrives(sandbox):
    async def report(**status):
        body, how = {"status": status}, Patch.STRATEGIC
        return await sandbox.client.patch(NODES, "worker", body, subresource="status", how=how)

    async def network(status, heartbeat=None):
        condition = {"type": "NetworkUnavailable", "status": status, "lastHeartbeatTime": heartbeat}
        return await report(conditions=[condition])

    async def look():
        return Cluster(sandbox.client, Store(await sandbox.client.list(NODES)), utc_now())

    async def held_by(words):
        await stays_closed(sandbox, machine, words)
        (explanation,) = await explain(await look(), Settings(), "worker")
        assert words in explanation.held_by

    daemon_set = agent("all")
    daemon_set["metadata"]["annotations"] = {RESOURCE: "nvidia.com/gpu=eight"}
    on_pods = {CSI_DRIVER: "a.io, b.io", CONDITION: "NetworkUnavailable=False"}
    daemon_set["spec"]["template"]["metadata"]["annotations"] = on_pods
    await sandbox.apply(daemon_set)
    await start(sandbox)
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    await held_by(f"{WaitReason.UNREADABLE.value}: {RESOURCE}")
    (finding,) = await checkup(await look(), Settings(), running=True)
    assert "eight" in finding.problem

    # The pod must be on the node before NetworkUnavailable taints it.
    await pod_ready(sandbox, machine, "all")
    daemon_set["metadata"]["annotations"] = {RESOURCE: "nvidia.com/gpu=8"}
    await sandbox.apply(daemon_set)
    await report(allocatable={"nvidia.com/gpu": "7"})

    async def a_heartbeat_is_no_change():
        before = await network("True")
        return looks_the_same(before, await network("True", heartbeat="2030-01-01T00:00:00Z"))

    await eventually(a_heartbeat_is_no_change)  # Others write to a new Node too.
    await held_by(
        "lacks: the CSI driver a.io, the CSI driver b.io, the resource nvidia.com/gpu=8 "
        "(it has 7), the condition NetworkUnavailable=False (it is True))"
    )

    await report(allocatable={"nvidia.com/gpu": "8"})
    await network("False")
    drivers = [{"name": name, "nodeID": "worker"} for name in ("a.io", "b.io")]
    csi_node = objects.manifest("storage.k8s.io/v1", "CSINode", "worker")
    await sandbox.client.create(resources.CSI_NODES, csi_node | {"spec": {"drivers": drivers[:1]}})
    await held_by("lacks: the CSI driver b.io)")
    await sandbox.client.patch(resources.CSI_NODES, "worker", {"spec": {"drivers": drivers}})
    await machine.until(is_open)
