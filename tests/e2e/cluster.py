"""The cluster in KUBECONFIG, with real kubelets, and the tools to work on it."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from nodekeeper_common import SERVICES, __version__
from nodekeeper_common.api import resources
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.admin import Admin
from nodekeeper_sandbox.kubelets import PODS
from nodekeeper_sandbox.waiting import eventually

ROOT = Path(__file__).parents[2]
REGISTRY = os.environ.get("REGISTRY", "localhost:5000")
TAG = os.environ.get("TAG", __version__)
WEB_IMAGE = f"{REGISTRY}/e2e-web:1"
NODE_CONTROL = shlex.split(os.environ.get("E2E_NODE_CONTROL") or str(ROOT / "tools/kind-node.sh"))
NAMESPACE, JOBS, APPS = "nodekeeper", "nodekeeper-jobs", "nodekeeper-e2e"
PATIENCE = 300


async def sh(*command, stdin="", check=True):
    done = await asyncio.to_thread(
        subprocess.run, command, input=stdin, capture_output=True, text=True, cwd=ROOT
    )
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


async def nodekeeper(*arguments, check=True):
    command = (sys.executable, "-m", "nodekeeper_cli", *arguments, "-ojson")
    return json.loads(await sh(*command, check=check))


def web_pod(*, start_seconds=0, **pod):
    container = {
        "name": "web",
        "image": WEB_IMAGE,
        "env": [{"name": "START_SECONDS", "value": str(start_seconds)}],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
    }
    return {"containers": [container], **pod}


class Cluster(Admin):
    workers = ()

    async def apply(self, manifest, namespace=APPS):
        return await super().apply(manifest, namespace)

    async def install(self, values=None, helm="helm"):
        # Always: the tag stays the same from one build to the next.
        shared = {name: {"image": {"pullPolicy": "Always"}} for name in SERVICES}
        for name, own in (values or {}).items():
            shared[name] = shared.get(name, {}) | own
        shared["global"] = {"imageRegistry": REGISTRY, "imageTag": TAG}
        command = ("upgrade", "--install", "nodekeeper", "helm/nodekeeper", "-n", NAMESPACE)
        await sh(helm, *command, "--wait", "--timeout=10m", "--values=-", stdin=json.dumps(shared))
        for name in SERVICES:
            if shared[name].get("enabled", True):
                await self.leader(name)

    async def uninstall(self, helm="helm"):
        await sh(helm, "uninstall", "nodekeeper", "-n", NAMESPACE, "--wait", "--ignore-not-found")

    async def power(self, node, action):
        await sh(*NODE_CONTROL, node, action)

    async def node(self, name, check=lambda _: True):
        async def passes():
            node = await self.client.find(NODES, name)
            assert node is not None
            assert check(node), node
            return node

        return await eventually(passes, f"a change to {name}", within=PATIENCE)

    async def open(self, name):
        return await self.node(name, lambda node: not node.why_unavailable(marks.STARTUP_TAINT))

    async def ready_pods(self, app, count=1, check=lambda _: True):
        async def ready():
            pods = await self.client.list(PODS, namespace=APPS, labels=f"app={app}")
            pods = [pod for pod in pods if pod.ready and not pod.terminating and check(pod)]
            return pods if len(pods) == count else None

        return await eventually(ready, f"{count} pods of {app}", within=PATIENCE)

    async def leader(self, service):
        async def holder():
            lease = await self.client.find(resources.LEASES, service, namespace=NAMESPACE)
            name = lease and lease["spec"].get("holderIdentity", "").partition("_")[0]
            pod = name and await self.client.find(PODS, name, namespace=NAMESPACE)
            return pod if pod and not pod.terminating else None

        return await eventually(holder, f"a leader of {service}", within=PATIENCE)

    async def status(self, manifest, check):
        async def passes():
            status = (await self.read(manifest)).get("status", {})
            assert check(status), status
            return status

        return await eventually(passes, f"the status of {manifest['kind']}", within=2 * PATIENCE)

    async def serve(self, name, replicas, **pod):
        await self.apply(objects.deployment(name, replicas, **web_pod(start_seconds=2, **pod)))
        ports = [{"port": 80, "targetPort": 8080}]
        await self.apply(
            objects.manifest(
                "v1", "Service", name, spec={"selector": {"app": name}, "ports": ports}
            )
        )
        return await self.ready_pods(name, replicas)

    @asynccontextmanager
    async def polling(self, service, *, on, namespace=APPS):
        """Polls a Service from a DaemonSet's pod, which no drain evicts. Gives the outcomes."""
        address = (await self.client.get(resources.SERVICES, service, namespace=namespace))["spec"]
        env = [{"name": "POLL", "value": f"http://{address['clusterIP']}"}]
        client = await self.apply(
            objects.daemon_set(
                f"{service}-client",
                containers=[{"name": "client", "image": WEB_IMAGE, "env": env}],
                nodeSelector={"kubernetes.io/hostname": on},
            )
        )
        (pod,) = await self.ready_pods(f"{service}-client")

        async def lines():
            return (await sh("kubectl", "logs", "-n", APPS, pod.name)).splitlines()

        async def answered():
            so_far = await lines()
            return so_far[-3:] == ["hello"] * 3 and len(so_far)

        start, outcomes = await eventually(answered, "a first answer", within=PATIENCE), []
        yield outcomes
        outcomes += (await lines())[start:]
        await self.delete(client)

    async def logs(self):
        selector = "app.kubernetes.io/part-of=nodekeeper"
        flags = ("--tail=-1", "--prefix", "--ignore-errors")
        return await sh("kubectl", "logs", "-n", NAMESPACE, "-l", selector, *flags, check=False)


def saying(reason, text=""):
    return lambda status: any(
        each["reason"] == reason and text in each["message"]
        for each in status.get("conditions", ())
    )


def failures(outcomes):
    assert len(outcomes) > 20
    return sum(outcome != "hello" for outcome in outcomes)
