"""node-refresh during a cycle: what one Node change costs, and the whole beside kubectl drain."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks import measurements as measure
from benchmarks.population import Population, node_name
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Pod
from nodekeeper_sandbox.processes import Process, free_port
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.sandbox import Sandbox
from nodekeeper_sandbox.simulated_node import SimulatedNode
from nodekeeper_sandbox.waiting import eventually

POOL = {"pool": "bench"}
WIDTH, PODS_PER_NODE = 10, 10
_REPLICAS, _APPS_PER_NAMESPACE = 10, 10
_CHANGES = 20
_EVERY_CHECK: Json = {
    "maxUnavailable": WIDTH,
    "zoneByZone": True,
    "window": {"start": "00:00", "end": "00:00"},
    "canary": {"nodes": 1, "soakSeconds": 0},
    "healthChecks": [{"name": "up", "promql": "up == 0"}],
    "drain": {"requireRoom": "All", "waitForJobs": True},
}


async def cpu_for_a_change(sandbox: Sandbox, replica: Replica) -> Json:
    """Seconds of CPU for a new label on one Node, in a cycle by schedule and in one by need."""
    found = {}
    for kind, spec in {"schedule": {}, "need": {"when": {"labels": POOL}}}.items():
        # The first node's turn waits before it evicts, which keeps the cycle open.
        drain = {"leaveLoadBalancersSeconds": 800}
        manifest = objects.node_refresh(kind, POOL, drain=drain, **spec)
        await sandbox.apply(manifest)
        await eventually(lambda: _cordoned(sandbox))
        await measure.at_rest(replica)
        before = measure.cpu_seconds(replica)
        for number in range(_CHANGES):
            label = {"metadata": {"labels": {"changed": kind}}}
            await sandbox.client.patch(resources.NODES, node_name(50 + number), label)
            await asyncio.sleep(0.35)  # Changes that come closer together get one look.
        found[kind] = (measure.cpu_seconds(replica) - before) / _CHANGES
        await sandbox.delete(manifest)
        while await _cordoned(sandbox):
            await asyncio.sleep(0.2)
    return found


async def _cordoned(sandbox: Sandbox) -> list[Json]:
    return await sandbox.client.list(resources.NODES, fields="spec.unschedulable=true", cached=True)


async def beside_kubectl(sandbox: Sandbox, nodes: int) -> Json:
    """Each side ends once every node is back in service and every pod is ready."""
    async with _workloads(sandbox, nodes) as all_ready:
        evicted: list[str] = []

        def count(old: Pod | None, new: Pod | None) -> None:
            if old and not new:
                evicted.append(old.uid)

        async def timed(work: Awaitable[Json]) -> Json:
            evicted.clear()
            before, started, found = await _costs(sandbox), time.monotonic(), await work
            await eventually(all_ready, within=300)
            found |= {"seconds": time.monotonic() - started, "evictions": len(evicted)}
            return found | {key: it - before[key] for key, it in (await _costs(sandbox)).items()}

        sandbox.kubelets.pods.on_change(count)
        ours = await timed(_refresh(sandbox, nodes))
        theirs = await timed(_drain_with_kubectl(sandbox, nodes))
    return {"node-refresh": ours, "kubectl": theirs, "ratio": ours["seconds"] / theirs["seconds"]}


async def _costs(sandbox: Sandbox) -> dict[str, float]:
    return {
        "reads": sum(count for _, count in await measure.api_requests(sandbox, "GET|LIST")),
        "writes": await measure.api_writes(sandbox),
        "control_plane_cpu": sum(map(measure.cpu_seconds, sandbox.plane.parts.values())),
    }


async def _refresh(sandbox: Sandbox, nodes: int) -> Json:
    async with _prometheus() as url:
        replica, _ = await measure.launch(sandbox, "node-refresh", PROMETHEUS_URL=url)
        await sandbox.apply(objects.node_refresh("bench", POOL, **_EVERY_CHECK))
        await measure.until_logged(replica, '"CycleSucceeded"', pause=0.5)
    if (
        f"refreshed {nodes} of {nodes} "
        not in (summary := replica.logs("CycleSucceeded")[0])["detail"]
    ):
        raise RuntimeError(f"the cycle left nodes out: {summary}")
    found = {"cpu": measure.cpu_seconds(replica), "memory": replica.memory()}
    await replica.terminate()
    return found


async def _drain_with_kubectl(sandbox: Sandbox, nodes: int) -> Json:
    async def kubectl(*arguments: str) -> None:
        cache, log = sandbox.plane.folder / "kubectl", sandbox.plane.folder / "kubectl.log"
        command = [f"{sandbox.plane.binaries / 'kubectl'}", f"--cache-dir={cache}", *arguments]
        process = Process(command, log, {"KUBECONFIG": str(sandbox.plane.kubeconfig)})
        if await process.wait(300):
            raise RuntimeError(f"kubectl failed: {process.output()[-2000:]}")

    async def lane(names: Iterator[str]) -> None:
        for name in names:
            await kubectl("drain", name, "--ignore-daemonsets")
            await kubectl("uncordon", name)

    waiting, before = map(node_name, range(nodes)), sum(os.times()[2:4])
    await asyncio.gather(*(lane(waiting) for _ in range(WIDTH)))
    return {"cpu": sum(os.times()[2:4]) - before}


@asynccontextmanager
async def _workloads(sandbox: Sandbox, nodes: int) -> AsyncIterator[Callable[[], bool]]:
    """Deployments under budgets, with Kubernetes' own controllers and scheduler."""
    plane, kubelets, total = sandbox.plane, sandbox.kubelets, nodes * PODS_PER_NODE
    await Population(sandbox, nodes).add_nodes()
    for name in map(node_name, range(nodes)):
        # They run pods, and renew no Lease: no controller here looks at one.
        kubelets.nodes[name] = SimulatedNode(sandbox.client, name, 40, lambda _: None)
        kubelets.nodes[name].alive = True
    flags = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    flags += ["--controllers=deployment,replicaset,disruption", "--kube-api-qps=500"]
    program = f"{plane.binaries / 'kube-controller-manager'}"
    plane.parts["controllers"] = Process([program, *flags], plane.folder / "controllers.log")
    plane.start_scheduler()

    async def deploy(number: int) -> None:
        size = {"requests": {"cpu": "500m", "memory": "1Gi"}}
        containers = [{"name": "app", "image": objects.IMAGE, "resources": size}]
        name, team = f"app-{number}", f"team-{number // _APPS_PER_NAMESPACE}"
        await sandbox.namespace(team)
        await sandbox.apply(objects.deployment(name, _REPLICAS, containers=containers), team)
        await sandbox.apply(objects.disruption_budget(name, maxUnavailable="50%"), team)

    def all_ready() -> bool:
        return len(kubelets.pods) == total and all(pod.ready for pod in kubelets.pods)

    running = asyncio.create_task(kubelets.run())
    try:
        await for_each(range(total // _REPLICAS), deploy)
        await eventually(all_ready, within=600)
        await measure.quiet(sandbox)
        yield all_ready
    finally:
        running.cancel()
        await asyncio.wait([running])


@asynccontextmanager
async def _prometheus() -> AsyncIterator[str]:
    """Finds nothing, whatever it is asked."""

    async def answer(_: web.BaseRequest) -> web.Response:
        return web.json_response(
            {"status": "success", "data": {"resultType": "vector", "result": []}}
        )

    runner, port = web.ServerRunner(web.Server(answer, access_log=None)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        await runner.cleanup()
