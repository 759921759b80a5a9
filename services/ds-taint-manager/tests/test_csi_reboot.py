"""A CSINode entry outlasts a reboot, so it counts only once its pod is Ready in the new boot."""

import asyncio

import pytest

from ds_taint_manager.policy.decision import Open, Rearm
from ds_taint_manager.policy.needs import WaitReason
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager_builders import (
    GATE,
    a_daemon_set,
    a_node,
    a_pod,
    agent,
    at,
    is_open,
    start,
    stays_closed,
    verdict_on,
    wait_reasons,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.provisions import CSI_DRIVER, CsiNode
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate

DRIVER = a_daemon_set("csi", {"annotations": {CSI_DRIVER: "a.io"}})
REGISTERED = CsiNode(name="worker", uid="csi-node", drivers=("a.io",))
LEFT_OVER = {"system/csi": WaitReason.EARLIER_BOOT}


def after(earlier, *taints, boot, pod, now, others=(), **env):
    """The verdict on a node that carries the mark of the earlier verdict."""
    annotations = earlier.mark.as_annotation() if earlier else {}
    node = a_node(*taints, boot_id=boot, annotations=annotations)
    return verdict_on(node, [DRIVER, *others], [pod], now=now, csi_node=REGISTERED, **env)


@pytest.mark.parametrize(
    "new_status",
    [{"ready_since": at(1010)}, {"started": at(1010)}, {"ready_since": at(-5000)}],
    ids=["Ready again", "restarted", "by a clock that is behind"],
)
def test_no_grace_makes_a_left_over_status_count_but_any_new_status_does(new_status):
    env = {"REARM_ON_REBOOT": "true"}
    opened = after(None, GATE, boot="1", pod=a_pod("csi"), now=10, **env)
    assert isinstance(opened, Open)
    old = a_pod("csi", ready_since=at(500))
    restarted_while_open = after(opened, boot="1", pod=old, now=500, **env)
    closed = after(restarted_while_open, boot="2", pod=old, now=1000, **env)
    assert isinstance(closed, Rearm)

    waiting = after(closed, GATE, boot="2", pod=old, now=5000, **env)
    assert wait_reasons(waiting) == LEFT_OVER
    assert wait_reasons(after(waiting, GATE, boot="2", pod=old, now=6000, **env)) == LEFT_OVER
    new = a_pod("csi", **{"ready_since": at(500), **new_status})
    assert isinstance(after(waiting, GATE, boot="2", pod=new, now=6000, **env), Open)


def test_a_reboot_behind_the_gate_counts_with_default_settings():
    slow = [a_daemon_set("slow")]
    waiting = after(None, GATE, boot="1", pod=a_pod("csi"), now=10, others=slow)
    assert isinstance(after(waiting, GATE, boot="1", pod=a_pod("csi"), now=500), Open)
    assert wait_reasons(after(waiting, GATE, boot="2", pod=a_pod("csi"), now=500)) == LEFT_OVER


async def test_a_rebooted_node_stays_closed_until_its_driver_is_ready_again(sandbox):
    driver = agent("csi")
    await sandbox.apply(driver)
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    csi_node = objects.manifest("storage.k8s.io/v1", "CSINode", "worker")
    spec = {"drivers": [{"name": "a.io", "nodeID": "worker"}]}
    await sandbox.client.create(resources.CSI_NODES, csi_node | {"spec": spec})
    await start(sandbox, REARM_ON_REBOOT="true", INHERITED_POD_GRACE="0s")
    await machine.until(is_open)
    driver["metadata"]["annotations"] = {CSI_DRIVER: "a.io"}
    await sandbox.apply(driver)
    await machine.until(lambda node: GateMark.of(node).csi_boots)

    frozen = sandbox.kubelets.decree(Fate.IGNORED)
    # Timestamps have whole seconds, and the pod's next status must fall in a later one.
    await asyncio.sleep(1.05 - utc_now().microsecond / 1e6)
    await machine.reboot()
    await stays_closed(sandbox, machine, WaitReason.EARLIER_BOOT.value)
    frozen.lift()
    node = await machine.until(is_open)
    assert list(GateMark.of(node).csi_boots.values()) == [machine.boot_id]
