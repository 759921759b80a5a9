"""Asks for reboots, and stands in for them: no test runs a real reboot command."""

import asyncio
from contextlib import asynccontextmanager

from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from tests.e2e.cluster import JOBS, WEB_IMAGE


async def touch(cluster, node, folder):
    container = {
        "name": "touch",
        "image": WEB_IMAGE,
        "command": ["touch", "/host/reboot-required"],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    volumes = [{"name": "host", "hostPath": {"path": folder}}]
    spec = {"containers": [container], "volumes": volumes, "restartPolicy": "Never"}
    pod = await cluster.apply(objects.bare_pod(f"touch-{node}", nodeName=node, **spec))
    await cluster.status(pod, lambda status: status.get("phase") == "Succeeded")
    await cluster.delete(pod)


@asynccontextmanager
async def rebooting(cluster):
    """Does what the Job would on a real machine. Gives the nodes that were rebooted."""
    rebooted, seen = [], set()

    async def follow():
        while True:
            for pod in await cluster.client.list(resources.PODS, namespace=JOBS):
                if pod["status"]["phase"] == "Succeeded" and pod["metadata"]["uid"] not in seen:
                    seen.add(pod["metadata"]["uid"])
                    rebooted.append(pod["spec"]["nodeName"])
                    await cluster.power(rebooted[-1], "reboot")
            await asyncio.sleep(0.5)

    task = asyncio.create_task(follow())
    try:
        yield rebooted
    finally:
        task.cancel()
