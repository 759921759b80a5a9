"""Today's code carries on from what each release stored. test_upgrade.py has node-refresh."""

import base64
import json
import ssl

import pytest

from nodekeeper_common.nodes import marks
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually
from oos_operator_fences import scripted_endpoint
from tests.compatibility import scenes, stored
from tests.compatibility.scenes import nodekeeper, start

since_v2 = pytest.mark.parametrize("load", stored.RELEASES[1:], indirect=True)


@pytest.fixture(params=stored.RELEASES)
async def load(sandbox, request):
    await sandbox.install(scenes.VALUES)
    await sandbox.namespace("nodekeeper-jobs")
    return lambda scene: stored.load(sandbox, request.param, scene)


async def test_records_bring_taints_and_labels_back(sandbox, load):
    await load("records")
    await start(sandbox, "taint-preserver")
    await sandbox.kubelets.nodes["gpu-here"].delete()
    for name in ("gpu-here", "gpu-gone"):
        node = await (await sandbox.kubelets.add(name)).until(lambda node: node.restored)
        assert {"gpu=a100:NoSchedule", "gpu=a100:NoExecute"} <= set(map(str, node.taints))
        assert node.labels["rack"] == "12"


@since_v2
async def test_the_history_opens(sandbox, load):
    await sandbox.declare("node-refresh")
    await load("on_call")

    # The pages are compressed, so their times are as old as the release.
    entries = json.loads(await nodekeeper(sandbox, "history --since 3650d"))["entries"]

    assert {("a", "NodeHeld"), (None, "Paused")} <= {(it["node"], it["reason"]) for it in entries}


async def test_the_gate_remembers_its_taint_and_the_last_boot(sandbox, load):
    unready = sandbox.kubelets.decree(Fate.UNREADY)
    await load("gate")
    await start(sandbox, "ds-taint-manager")
    await sandbox.event("rearmed", "WaitingForDaemonSets", "cni")
    assert not (await sandbox.kubelets.nodes["open"].get()).has_taint(marks.STARTUP_TAINT)

    unready.lift()
    await sandbox.event("rearmed", "StartupTaintRemoved")
    await sandbox.kubelets.nodes["open"].reboot()
    await sandbox.event("open", "StartupTaintRearmed")


async def test_a_cooldown_goes_on_and_a_marked_node_is_released(sandbox, load):
    await load("out_of_service")
    await start(sandbox, "oos-operator")
    await sandbox.event("late", "OutOfServiceWithheld", "storm-cooldown")

    # Where the boot of the taint was stored, only a new boot ends it.
    dead = sandbox.kubelets.nodes["dead"]
    has_boot = "nodekeeper.io/fenced-boot" in (await dead.get()).annotations
    await (dead.reboot() if has_boot else dead.revive())

    await sandbox.event("dead", "OutOfServiceTaintRemoved")
    assert not (await sandbox.kubelets.nodes["late"].get()).has_taint(marks.OUT_OF_SERVICE_TAINT)


@since_v2
async def test_a_fence_is_finished_and_not_begun_again(sandbox, load):
    async def off(_):
        return 204

    await load("mid_fence")
    async with scripted_endpoint(off) as endpoint:
        replica = await start(sandbox, "oos-operator", FENCE_URL=endpoint.url)
        await sandbox.event("dead", "OutOfServiceTaintAdded")
    assert endpoint.about("dead")
    assert all(b"NoExecute" in each.body for each in replica.proxy.writes("/nodes/"))


async def test_no_pod_of_a_myapp_is_rolled_and_the_certificate_stays(sandbox, load):
    await carry_on_with_shop(sandbox, await load("my_app"))


@since_v2
async def test_nor_is_one_of_a_drain_safe_myapp(sandbox, load):
    if int(json.loads(await sandbox.client.request("GET", "/version"))["minor"]) < 31:
        pytest.skip("these pods have fields that are only written on Kubernetes 1.31 or newer")
    await carry_on_with_shop(sandbox, await load("drain_safe_app"))


async def carry_on_with_shop(sandbox, before):
    # Read back, since each version of Kubernetes prints it in its own way.
    deployment = await sandbox.read(before["Deployment/shop-deployment"])
    replica = await start(sandbox, "myapp-operator")
    await eventually(lambda: replica.metric("myapp_reconcile_total", result="success"))

    secret = before["Secret/myapp-webhook-certs"]
    assert (await sandbox.read(deployment))["spec"] == deployment["spec"]
    pods = {f"Pod/{pod.name}" for pod in sandbox.kubelets.find(app="shop")}
    assert pods == {key for key in before if key.startswith("Pod/")}
    assert (await sandbox.read(before["MyApp/shop"]))["status"]["state"] == "Running"
    served = ssl.get_server_certificate(("127.0.0.1", replica.webhook_port))
    assert served.encode() == base64.b64decode(secret["data"]["tls.crt"])
    assert not replica.proxy.writes("/secrets")
