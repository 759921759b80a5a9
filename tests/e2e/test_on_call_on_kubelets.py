"""The three wishes of the person on call: stop everything, take one node out, see what happened."""

import time

import pytest

from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.e2e.cluster import (
    APPS,
    NAMESPACE,
    PATIENCE,
    WEB_IMAGE,
    failures,
    nodekeeper,
    saying,
    sh,
    web_pod,
)
from tests.e2e.test_need_on_kubelets import ALERTMANAGER, start_alertmanager
from tests.e2e.test_nodes_on_kubelets import QUICK, delete_node, out_of_service

CHAT = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(204)
        self.end_headers()

HTTPServer(("127.0.0.1", 8001), Chat).serve_forever()
"""


async def history(*node):
    return [each["reason"] for each in (await nodekeeper("history", *node))["entries"]]


async def start_chat(cluster):
    """In the controller's own pod, and so on its loopback. Gives a way to await a message."""
    where = ("-n", NAMESPACE, (await cluster.leader("node-refresh")).name, "-c", "chat")
    flags = ("--image", WEB_IMAGE, "--profile=restricted")
    await sh("kubectl", "debug", *where, *flags, "--", "python", "-uc", CHAT)

    async def posted(words):
        async def found():
            return words in await sh("kubectl", "logs", *where, check=False)

        await eventually(found, f"a message with {words!r}", within=PATIENCE)

    return posted


@pytest.fixture
async def pool(cluster):
    """Two nodes. The controllers that these tests watch run on the third."""
    home, *others = cluster.workers
    url = {"url": "http://127.0.0.1:8001/hook"}
    await cluster.apply(objects.manifest("v1", "Secret", "chat", stringData=url), NAMESPACE)
    at_home = {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": home}}
    values = {
        "notify": {"secretName": "chat"},
        "node-refresh": at_home | {"config": {"alertmanagerUrl": ALERTMANAGER}},
        "oos-operator": at_home | {"config": QUICK},
    }
    await cluster.install(values)
    for name in cluster.workers:
        await cluster.open(name)
    await sh("kubectl", "label", "node", home, "pool-")
    await sh("kubectl", "label", "nodes", *others, "pool=e2e", "--overwrite")
    yield others
    await nodekeeper("resume")


async def test_a_pause_undoes_a_drain_outlasts_a_restart_and_the_cycle_goes_on(cluster, pool):
    await cluster.serve("shop", 2, nodeSelector={"pool": "e2e"})
    await cluster.apply(objects.disruption_budget("shop", minAvailable=1))
    for name in pool:
        backup = objects.bare_pod(f"backup-{name}", nodeName=name, **web_pod())
        backup["metadata"]["labels"] = {"app": "backup"}
        await cluster.apply(backup)
    await cluster.ready_pods("backup", 2)
    refresh = objects.node_refresh("workers", {"pool": "e2e"}, drain={"waitForPods": "app=backup"})

    async def cordoned():
        return [name for name in pool if (await cluster.node(name)).cordoned]

    async def none_cordoned():
        return not await cordoned()

    async with cluster.polling("shop", on=cluster.workers[0]) as outcomes:
        refresh = await cluster.apply(refresh)
        await eventually(cordoned, within=PATIENCE)
        await sh("kubectl", "create", "configmap", "nodekeeper-pause", "-n", NAMESPACE)
        started = time.monotonic()
        await eventually(none_cordoned, within=PATIENCE)
        print(f"the drain was undone {time.monotonic() - started:.1f} s after the pause")
        await cluster.status(refresh, saying("Paused"))

        await sh("kubectl", "delete", "pods", "-n", APPS, "-l=app=backup", "--grace-period=1")
        leader = await cluster.leader("node-refresh")
        await sh("kubectl", "delete", "pod", "-n", NAMESPACE, leader.name)
        posted = await start_chat(cluster)
        await consistently(none_cordoned, seconds=10)

        await nodekeeper("resume")
        await cluster.status(refresh, saying("CycleSucceeded", "2 of 2"))
    assert failures(outcomes) == 0
    await posted("Resumed")
    await posted("2 of 2")

    async def on_record():
        return {"Paused", "Resumed", "PodsMoved", "CycleSucceeded"} <= set(await history())

    await eventually(on_record, within=PATIENCE)


async def test_a_held_node_stays_held_and_silenced_while_off_and_when_re_created(
    cluster, pool, tmp_path
):
    name, other = pool
    amtool = await start_alertmanager(cluster, tmp_path)
    await sh("kubectl", "cordon", other)
    await cluster.serve("shop", 1, nodeSelector={"pool": "e2e"})
    await sh("kubectl", "uncordon", other)

    async def silenced():
        return name in await amtool("silence", "query")

    async def left_alone():
        node = await cluster.node(name)
        return node.cordoned and not out_of_service(node)

    await nodekeeper("hold", name, "--reason", "disk swap", "--for", "30s", "--wait")
    await cluster.ready_pods("shop", check=lambda pod: pod.node == other)
    await cluster.apply(objects.node_maintenance("script", name, silence={"nodeLabel": "node"}))
    await sh("kubectl", "wait", "--for=condition=Drained", "nodemaintenance/script")
    await eventually(silenced, within=PATIENCE)

    await cluster.power(name, "off")
    before = await cluster.node(name, lambda node: not node.ready)
    await consistently(left_alone, seconds=30)
    await delete_node(cluster, name)
    await cluster.power(name, "on")
    await cluster.node(name, lambda node: node.uid != before.uid and node.ready and node.cordoned)
    await sh("kubectl", "wait", "--for=condition=Drained", "nodemaintenances", "--all")
    assert await silenced()

    assert len((await nodekeeper("release", name))["released"]) == 2
    await cluster.open(name)

    async def tidy():
        told = {"HoldRequested", "NodeHeld", "MaintenanceOverdue", "ReleaseRequested"}
        return told <= set(await history(name)) and not await silenced()

    await eventually(tidy, within=PATIENCE)

    await sh("kubectl", "label", "node", name, "pool=e2e", "--overwrite")
    await cluster.apply(objects.node_refresh("workers", {"pool": "e2e"}, suspend=True))
    assert (await nodekeeper("refresh", other, "--wait"))["maintenance"]["phase"] == "Complete"
    await cluster.ready_pods("shop", check=lambda pod: pod.node == name)
    assert not (await cluster.node(other)).cordoned
