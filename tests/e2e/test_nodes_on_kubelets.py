import asyncio
import json
import socket
import subprocess
import sys
import time

import pytest

from nodekeeper_common.api import resources
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.processes import free_port
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.e2e.cluster import APPS, NAMESPACE, NODE_CONTROL, PATIENCE, ROOT, sh, web_pod

QUICK = {"requireProof": False, "notReadyThreshold": "10s", "recoveryThreshold": "5s"}


def gated(node):
    return node.has_taint(marks.STARTUP_TAINT)


def out_of_service(node):
    return node.has_taint(marks.OUT_OF_SERVICE_TAINT)


async def delete_node(cluster, name):
    await sh("kubectl", "delete", "node", name, f"--timeout={PATIENCE}s")


async def explained(name, service):
    report = json.loads(await sh(sys.executable, "-m", "nodekeeper_cli", "explain", name, "-ojson"))
    return next(each for each in report["controllers"] if each["controller"] == service)


async def test_a_node_that_is_powered_off_deleted_and_started_gets_its_taints_back(cluster):
    await cluster.install()
    name = cluster.workers[1]
    before = await cluster.open(name)
    await sh("kubectl", "taint", "node", name, "gpu=a100:PreferNoSchedule", "--overwrite")

    await cluster.power(name, "off")
    await delete_node(cluster, name)
    await cluster.power(name, "on")

    after = await cluster.open(name)
    assert after.uid != before.uid
    assert "gpu=a100:PreferNoSchedule" in map(str, after.taints)
    await sh("kubectl", "taint", "node", name, "gpu-")


async def test_a_node_stays_closed_until_its_daemon_set_has_really_started_again(cluster):
    await cluster.install({"ds-taint-manager": {"config": {"rearmOnReboot": True}}})
    leaders = {
        (await cluster.leader(each)).node for each in ("ds-taint-manager", "taint-preserver")
    }
    name = next(worker for worker in reversed(cluster.workers) if worker not in leaders)
    pod = web_pod(start_seconds=10, tolerations=[{"operator": "Exists"}])
    await cluster.apply(
        objects.daemon_set("agent", nodeSelector={"kubernetes.io/hostname": name}, **pod)
    )
    (agent,) = await cluster.ready_pods("agent")

    async def agent_status():
        return (await cluster.client.get(resources.PODS, agent.name, namespace=APPS))["status"]

    async def opens_only_after_a_start_since(moment):
        await cluster.open(name)
        (container,) = (await agent_status())["containerStatuses"]
        started = parse_time(container["state"]["running"]["startedAt"])
        assert container["ready"]
        assert started >= moment.replace(microsecond=0)
        assert (utc_now() - started).total_seconds() >= 10

    await delete_node(cluster, name)
    await cluster.power(name, "reboot")
    node = await cluster.node(name)
    inherited = (await agent_status())["containerStatuses"][0]["ready"]
    print(f"the old pod still showed Ready on the new Node: {inherited}")
    assert gated(node), "the kubelets must register with the startup taint"
    assert "agent" in (await explained(name, "ds-taint-manager"))["heldBy"]
    await opens_only_after_a_start_since(node.created)

    rebooted = utc_now()
    await cluster.power(name, "reboot")
    assert (await cluster.node(name, gated)).uid == node.uid
    await opens_only_after_a_start_since(rebooted)


async def database_on(cluster, name):
    others = [worker for worker in cluster.workers if worker != name]
    await sh("kubectl", "cordon", *others)
    await cluster.apply(
        objects.stateful_set("database", **web_pod(terminationGracePeriodSeconds=5))
    )
    await cluster.ready_pods("database", check=lambda pod: pod.node == name)
    await sh("kubectl", "uncordon", *others)


async def test_a_dead_node_gives_up_its_stateful_pod_even_if_the_leader_died_with_it(cluster):
    await cluster.install({"oos-operator": {"config": QUICK}})
    name = (await cluster.leader("oos-operator")).node
    await database_on(cluster, name)

    started = time.monotonic()
    await cluster.power(name, "off")
    await cluster.node(name, lambda node: not node.ready)
    noticed = time.monotonic() - started
    await cluster.node(name, out_of_service)
    tainted = time.monotonic() - started
    await cluster.ready_pods("database", check=lambda pod: pod.node != name)
    moved = time.monotonic() - started
    print(
        f"after power loss: not Ready {noticed:.0f} s, tainted {tainted:.0f} s, moved {moved:.0f} s"
    )

    await cluster.power(name, "on")
    assert not out_of_service(await cluster.open(name))


async def test_a_partition_is_not_failed_over_by_default_and_heals_only_by_a_reboot(cluster):
    home, _, name = cluster.workers
    config = {key: value for key, value in QUICK.items() if key != "requireProof"}
    at_home = {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": home}}
    await cluster.install({"oos-operator": at_home | {"config": config}})
    await database_on(cluster, name)
    before = await cluster.node(name)

    async def blocked_by(guard):
        verdict = await explained(name, "oos-operator")
        return (verdict["heldBy"] or "").startswith(guard) and verdict

    await cluster.power(name, "cut")
    verdict = await eventually(lambda: blocked_by("no-proof"), within=PATIENCE)
    assert not out_of_service(await cluster.client.get(NODES, name))

    # A person mistakes the machine for dead.
    await sh("kubectl", *verdict["wayOut"].partition("kubectl ")[2].split())
    await cluster.ready_pods("database", check=lambda pod: pod.node != name)
    await cluster.power(name, "mend")
    await eventually(lambda: blocked_by("old-boot"), within=PATIENCE)

    async def stays_tainted():
        node = await cluster.client.get(NODES, name)
        return out_of_service(node) and node.boot_id == before.boot_id

    await cluster.node(name)
    await consistently(stays_tainted, seconds=20)
    await cluster.power(name, "reboot")
    assert (await cluster.open(name)).boot_id != before.boot_id


@pytest.fixture
async def fence(cluster, tmp_path):
    """The example server, on the address by which the nodes reach this machine."""
    node = await cluster.client.get(resources.NODES, cluster.workers[0])
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((node["status"]["addresses"][0]["address"], 1))
        address = f"{probe.getsockname()[0]}:{free_port()}"
    (tmp_path / "token").write_text("e2e-token\n")
    secret = objects.manifest("v1", "Secret", "fence", stringData={"token": "e2e-token\n"})
    await cluster.apply(secret, NAMESPACE)
    done = tmp_path / "powered-off"
    power_off = ["sh", "-c", f'"$@" && touch {done}', "-", *NODE_CONTROL, "{node}", "off"]
    example = [sys.executable, ROOT / "examples/oos-operator/fence_server.py"]
    flags = ["--listen", address, "--token-file", tmp_path / "token"]
    server = await asyncio.to_thread(subprocess.Popen, [*example, *flags, "--", *power_off])
    yield f"http://{address}/", done
    server.terminate()
    server.wait()


async def test_a_node_that_is_cut_off_is_powered_off_first_and_tainted_second(cluster, fence):
    url, powered_off = fence
    values = {"config": QUICK | {"fenceUrl": url}, "fence": {"secretName": "fence"}}
    await cluster.install({"oos-operator": values})
    name = cluster.workers[2]
    await database_on(cluster, name)

    started = time.time()
    await cluster.power(name, "cut")

    async def tainted():
        node = await cluster.client.get(NODES, name)
        if out_of_service(node) and not powered_off.exists():
            pytest.fail("it was tainted while it was running")
        return out_of_service(node)

    await eventually(tainted, within=PATIENCE)
    await cluster.ready_pods("database", check=lambda pod: pod.node != name)
    off, moved = powered_off.stat().st_mtime - started, time.time() - started
    print(f"after the cut: powered off {off:.0f} s, moved {moved:.0f} s")

    await cluster.power(name, "mend")
    await cluster.power(name, "on")
    await cluster.open(name)
