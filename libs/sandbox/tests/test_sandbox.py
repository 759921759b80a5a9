import asyncio
import signal
import sys

import pytest

from nodekeeper_common.api.client import connect
from nodekeeper_common.api.resources import SECRETS
from nodekeeper_common.errors import UnreachableError
from nodekeeper_sandbox import objects, processes
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually


async def test_a_kubelet_runs_holds_and_ends_pods(sandbox):
    kubelets = sandbox.kubelets
    await kubelets.add("worker")
    web = await sandbox.apply(objects.deployment("web", 2))
    await eventually(lambda: [pod.ready for pod in kubelets.find(app="web")] == [True, True])

    held = kubelets.decree(Fate.UNREADY)
    await eventually(lambda: [pod.ready for pod in kubelets.find(app="web")] == [False, False])
    held.lift()
    await eventually(lambda: [pod.ready for pod in kubelets.find(app="web")] == [True, True])

    await sandbox.delete(web)
    await eventually(lambda: not kubelets.find(app="web"))


async def test_a_node_dies_and_reboots(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=["gpu=yes:NoSchedule"])
    before = await machine.until(lambda node: [*map(str, node.taints)] == ["gpu=yes:NoSchedule"])

    await machine.die()
    assert (await machine.get()).ready_status == "Unknown"
    await machine.reboot()

    after = await machine.get()
    assert (after.ready, after.uid) == (True, before.uid)
    assert after.boot_id != before.boot_id


async def test_two_processes_never_pick_the_same_port():
    ours = {processes.free_port() for _ in range(150)}
    script = "from nodekeeper_sandbox.processes import *; print(*(free_port() for _ in range(900)))"
    theirs = set(map(int, (await processes.run(sys.executable, "-c", script)).stdout.split()))
    assert (len(ours), len(theirs), ours & theirs) == (150, 900, set())


async def test_the_proxy_passes_on_no_answer_from_across_a_restart(sandbox):
    proxy, server = await sandbox.proxy(), sandbox.plane.parts["kube-apiserver"]
    async with connect("test", str(await sandbox.kubeconfig("node-refresh", proxy))) as client:
        server.signal(signal.SIGSTOP)
        try:
            asking = asyncio.create_task(client.create(SECRETS, {}, namespace="default"))
            await eventually(lambda: proxy.requests)
            sandbox.plane.restarts += 1
        finally:
            server.signal(signal.SIGCONT)
        with pytest.raises(UnreachableError):
            await asking
