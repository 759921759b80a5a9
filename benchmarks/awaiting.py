"""python -m benchmarks.awaiting: the reads for 20 nodes that await the same 110 Deployments."""

import asyncio

import uvloop

from benchmarks import population
from nodekeeper_common.api import resources
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.sandbox import Sandbox, open_sandbox

NODES, DEPLOYMENTS, SECONDS = 20, 110, 31


async def reads_while_waiting(sandbox: Sandbox, lagging: int) -> int:
    """The last `lagging` of the Deployments have no ready pod."""
    client, now = sandbox.client, format_time(utc_now())
    for number in range(DEPLOYMENTS):
        name, ready = f"app-{number}", number < DEPLOYMENTS - lagging
        await sandbox.apply(objects.deployment(name))
        await sandbox.apply(objects.bare_pod(name))
        for resource, status in (
            (resources.DEPLOYMENTS, {"replicas": 1, "readyReplicas": int(ready)}),
            (resources.PODS, {"conditions": [population.condition("Ready", str(ready))]}),
        ):
            body = {"status": status}
            await client.patch(resource, name, body, namespace="default", subresource="status")
    moved = [
        {"kind": "Deployment", "namespace": "default", "name": f"app-{number}", "ready": 1}
        for number in range(DEPLOYMENTS)
    ]
    settling = {"uid": "gone", "step": "Settling", "ended": now, "workloads": moved}
    claims = [{"name": f"node-{n}", "id": str(n), **settling} for n in range(NODES)]
    await sandbox.apply(objects.node_refresh("workers", {"pool": "bench"}))
    stored = {"status": {"cycle": {"id": "bench", "began": now}, "nodes": claims}}
    await client.patch(resources.NODE_REFRESHES, "workers", stored, subresource="status")

    replica = await sandbox.start("node-refresh", env={"LEADER_ELECT": "false"})
    await asyncio.sleep(SECONDS)
    requests = list(replica.proxy.requests)
    await sandbox.stop_services()
    status = (await client.get(resources.NODE_REFRESHES, "workers"))["status"]
    if [bool(claim.get("detail")) for claim in status["nodes"]] != [True] * NODES:
        raise RuntimeError(f"not every node is waiting: {status['conditions']}")
    return sum(each.method == "GET" and "/namespaces/default/" in each.path for each in requests)


async def measure() -> None:
    async with open_sandbox(controllers=False) as sandbox:
        for lagging in (DEPLOYMENTS, 1):
            reads = await reads_while_waiting(sandbox, lagging)
            print(f"{lagging} of {DEPLOYMENTS} not ready: {reads} reads in {SECONDS} s")


if __name__ == "__main__":
    uvloop.run(measure())
