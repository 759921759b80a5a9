"""An ordinary application as a MyApp, where only a real kubelet can tell."""

import pytest

from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually
from tests.e2e.cluster import APPS, JOBS, PATIENCE, WEB_IMAGE, failures, sh

REBOOT = {"name": "job", "image": WEB_IMAGE, "command": ["echo", "rebooting"]}
JOB = {"enabled": True, "templates": {"reboot": {"spec": {"containers": [REBOOT]}}}}
RESTRICTED = "nodekeeper-e2e-restricted"

# It starts slowly, takes a while to answer, and dies at once when told to stop.
SERVER = """
import os, signal, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.05)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(open("/work/answer", "rb").read())

signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
open("/work/answer", "w").write(os.environ["ANSWER"] + open("/etc/keys/END").read())
time.sleep(3)
ThreadingHTTPServer(("", 8080), Shop).serve_forever()
"""


def shop(**more):
    spec = {
        "replicas": 2,
        "image": WEB_IMAGE,
        "port": 8080,
        "command": ["python"],
        "args": ["/etc/shop/server.py"],
        "envVars": {"ANSWER": "$(FIRST)$(MIDDLE)", "FIRST": "h"},
        "envFrom": [{"secret": "db"}],
        "files": [
            {"path": "/etc/shop", "configMap": "shop"},
            {"path": "/etc/keys", "secret": "keys"},
        ],
        "scratch": ["/work"],
        "security": {"restricted": True, "runAsUser": 10001},
        "resources": {"cpu": 0.05, "cpuLimit": 1},
        "drainSafe": True,
    }
    return objects.my_app("shop", **spec | more)


@pytest.fixture
async def restricted(cluster):
    unused = {name: {"enabled": False} for name in ("taint-preserver", "oos-operator")}
    await cluster.install(unused | {"node-refresh": {"actions": {"job": JOB}}})
    for name in cluster.workers:
        await cluster.open(name)
    namespace = objects.manifest("v1", "Namespace", RESTRICTED)
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    await cluster.apply(namespace)
    yield await cluster.namespace(RESTRICTED)
    await sh("kubectl", "delete", "myapps,secrets,configmaps", "--all", "-n", RESTRICTED)


async def says(cluster, app, words):
    def has_them(status):
        ready = next(iter(status.get("conditions", ())), {})
        current = ready.get("observedGeneration") == app["metadata"]["generation"]
        return current and words in f"{ready['reason']}: {ready['message']}"

    print((await cluster.status(app, has_them))["conditions"][0]["message"], flush=True)


async def nodes_of_the_pods(cluster):
    pods = await cluster.client.list(resources.PODS, namespace=RESTRICTED, labels="app=shop")
    return {pod["spec"]["nodeName"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


async def reboot_in_turn(cluster, names, group):
    """Has node-refresh drain each of these nodes, and reboots it when its Job has run."""
    await sh("kubectl", "label", "nodes", *names, f"turn={group}", "--overwrite")
    action = {"type": "Job", "template": "reboot", "expectReboot": True}
    refresh = objects.node_refresh("reboot", {"turn": group}, action=action)
    refresh, left = await cluster.apply(refresh), set(names)

    async def next_completed_job():
        pods = await cluster.client.list(resources.PODS, namespace=JOBS)
        done = {pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Succeeded"}
        return next(iter(done & left), None)

    while left:
        left.remove(name := await eventually(next_completed_job, within=PATIENCE))
        before = await cluster.node(name)
        assert before.cordoned
        await cluster.power(name, "reboot")
        assert (await cluster.open(name)).boot_id != before.boot_id
        print(f"rebooted {name}", flush=True)
    await cluster.status(refresh, lambda status: status.get("lastRefreshTimestamp"))
    await cluster.delete(refresh)


async def test_a_drain_safe_myapp_answers_through_a_rollout_and_reboots(cluster, restricted):
    async def provide(kind, name, **fields):
        await cluster.apply(objects.manifest("v1", kind, name, **fields), restricted)

    await provide("ConfigMap", "shop", data={"server.py": SERVER})
    app = await cluster.apply(shop(), restricted)
    await says(cluster, app, 'secret "keys" not found')
    await provide("Secret", "keys", stringData={"END": "lo"})
    await says(cluster, app, 'secret "db" not found')
    await provide("Secret", "db", stringData={"MIDDLE": "el"})
    await says(cluster, app, "RolledOut")
    assert len(await nodes_of_the_pods(cluster)) == 2

    # The client can't outlive its own node, so it moves before that one's turn.
    last, *others = cluster.workers
    async with cluster.polling("shop-service", on=last, namespace=restricted) as first:
        app = await cluster.apply(shop(args=["-u", "/etc/shop/server.py"]), restricted)
        await says(cluster, app, "RolledOut")
        assert len(await nodes_of_the_pods(cluster)) == 2
        await reboot_in_turn(cluster, others, "first")
    await eventually(lambda: no_client_left(cluster), within=PATIENCE)
    async with cluster.polling("shop-service", on=others[0], namespace=restricted) as second:
        await reboot_in_turn(cluster, [last], "second")

    print(
        f"{failures(first) + failures(second)} of {len(first + second)} requests failed", flush=True
    )
    assert [outcome for outcome in first + second if outcome != "hello"] == []
    await says(cluster, app, "RolledOut")
    assert "adjustments" not in (await cluster.read(app))["status"]

    app = await cluster.apply(shop(image=f"{WEB_IMAGE}-0", imagePullSecrets=["gone"]), restricted)
    await says(cluster, app, "(gone)")


async def no_client_left(cluster):
    return not await cluster.client.list(resources.PODS, namespace=APPS)
