import base64
import json
import sys
import time

from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import PODS
from nodekeeper_sandbox.waiting import eventually
from tests.e2e.cluster import APPS, NAMESPACE, PATIENCE, ROOT, WEB_IMAGE, sh
from tests.e2e.test_nodes_on_kubelets import QUICK, database_on, out_of_service

AUTHORIZATION = "Basic " + base64.b64encode(b"fence:e2e-password").decode()
OPERATOR = "app.kubernetes.io/name=oos-operator"


class Bmc:
    """Runs inside the operator's pod, so that no port is open to any network."""

    def __init__(self, pod):
        self._where = ("-n", NAMESPACE, pod, "-c", "bmc")

    async def start(self, uuid):
        script = (ROOT / "tests/e2e/web/bmc.py").read_text()
        flags = ("--image", WEB_IMAGE, "--profile=restricted")
        command = ("python", "-uc", script, uuid, AUTHORIZATION)
        await sh("kubectl", "debug", *self._where, *flags, "--", *command)
        await self.says("listening")

    async def log(self):
        return (await sh("kubectl", "logs", *self._where, check=False)).split()

    async def says(self, word):
        async def said():
            return word in await self.log()

        await eventually(said, f"the BMC to say {word}", within=PATIENCE)

    async def report(self, state):
        put = f"c = http.client.HTTPConnection('127.0.0.1', 8000); c.request('PUT', '/{state}')"
        script = f"import http.client; {put}; c.getresponse().read()"
        await sh("kubectl", "exec", *self._where, "--", "python", "-c", script)


async def runs_the_database(name):
    running = await sh("kubectl", "get", "--raw", f"/api/v1/nodes/{name}/proxy/runningpods/")
    return "database-0" in (pod["metadata"]["name"] for pod in json.loads(running)["items"] or ())


async def test_a_cut_node_is_powered_off_through_redfish_and_returns_without_its_pod(cluster):
    home, _, name = cluster.workers
    bmcs = {
        "defaults": {"username": "fence", "password": "e2e-password"},
        "nodes": {name: {"address": "http://127.0.0.1:8000/redfish/v1/Systems/1"}},
    }
    secret = objects.manifest("v1", "Secret", "bmcs", stringData={"redfish.yaml": json.dumps(bmcs)})
    await cluster.apply(secret, NAMESPACE)
    values = {
        "config": QUICK | {"requireProof": True, "fencePowerOn": True},
        "fence": {"redfish": {"secretName": "bmcs"}},
        "replicas": 1,
        "nodeSelector": {"kubernetes.io/hostname": home},
    }
    # An earlier run's BMC, and its log, last as long as the pod.
    await sh("kubectl", "delete", "pods", "-n", NAMESPACE, "-l", OPERATOR)
    await cluster.install({"oos-operator": values})
    await sh("kubectl", "annotate", "node", name, "nodekeeper.io/fence-powered-on-")

    async def doctor_knows():
        report = await sh(sys.executable, "-m", "nodekeeper_cli", "doctor", check=False)
        return "its BMC refused the connection" in report

    await eventually(doctor_knows, "doctor to miss the BMC", within=PATIENCE)
    bmc = Bmc((await cluster.leader("oos-operator")).name)
    await bmc.start((await cluster.node(name)).system_uuid)
    await database_on(cluster, name)
    (first,) = await cluster.ready_pods("database")
    # The kubelet answers from a cache that may be 3 s behind the pod's status.
    await eventually(lambda: runs_the_database(name), "the kubelet to list it", within=PATIENCE)

    async def copies():
        return [
            pod.uid
            for pod in await cluster.client.list(PODS, namespace=APPS, labels="app=database")
        ]

    started = time.monotonic()
    await cluster.power(name, "cut")
    await bmc.says("ForceOff")
    await cluster.power(name, "off")
    await cluster.power(name, "mend")
    # The machine has run until now, so until now there must have been no second copy.
    assert not out_of_service(await cluster.client.get(NODES, name))
    assert await copies() == [first.uid]
    await bmc.report("Off")
    off = time.monotonic() - started

    await bmc.says("On")
    assert first.uid not in await copies()
    await bmc.report("On")
    await cluster.power(name, "on")
    await cluster.ready_pods("database", check=lambda pod: pod.node != name)
    moved = time.monotonic() - started
    await cluster.open(name)
    back = time.monotonic() - started

    assert not await runs_the_database(name)
    assert await bmc.log() == ["listening", "ForceOff", "On"]
    print(f"after the cut: powered off {off:.0f} s, moved {moved:.0f} s, back {back:.0f} s")
