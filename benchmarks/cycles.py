"""node-refresh in a cycle: the whole beside a kubectl loop, and one node's share of the work."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import measurements as measure
from benchmarks.measurements import CORDONED, PATIENCE
from benchmarks.population import POOL, REPLICAS, Population, node_name
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate, Pod
from nodekeeper_sandbox.processes import Process
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.sandbox import Sandbox
from nodekeeper_sandbox.simulated_node import SimulatedNode
from nodekeeper_sandbox.waiting import eventually


@dataclass(frozen=True)
class Fleet:
    nodes: int
    pods_per_node: int
    width: int
    """How many nodes may be out at once."""


SMALL, LARGE = Fleet(60, 6, 4), Fleet(500, 10, 10)

_APPS_PER_NAMESPACE = 10
_WARM_UP_NODES, _COUNTED_NODES = 1, 6
_HEALTHY = {"status": "success", "data": {"resultType": "vector", "result": []}}
_EVERY_CHECK: Json = {
    "zoneByZone": True,
    "window": {"start": "00:00", "end": "00:00"},
    "canary": {"nodes": 1, "soakSeconds": 0},
    "healthChecks": [{"name": "up", "promql": "up == 0"}],
    "drain": {"requireRoom": "All", "waitForJobs": True},
}


async def beside_kubectl(fleet: Fleet) -> Json:
    """Each side gets a new cluster, so that neither inherits where the other left the pods."""
    return {
        "nodes": fleet.nodes,
        "node-refresh": await _timed(fleet, _refresh),
        "kubectl": await _timed(fleet, _drain_with_kubectl),
    }


async def one_node(nodes: int) -> Json:
    """The mean cost of a node in a cycle over this many, one at a time.

    Only the oldest 60 nodes, which the cycle takes first, have pods that a controller replaces.
    """
    async with _cluster(SMALL) as (sandbox, population):
        sandbox.kubelets.decree(Fate.IGNORED, lambda pod: pod.namespace == "default")
        await population.add_nodes(nodes)
        await population.add_pods(SMALL.pods_per_node, first_node=SMALL.nodes)
        _add_kubelets(sandbox, nodes)
        await measure.at_rest(*sandbox.plane.parts.values())
        async with _cycle(sandbox, width=1) as replica:
            await measure.until_logged(replica, CORDONED, 1 + _WARM_UP_NODES)
            cpu, requests = measure.cpu_seconds(replica), measure.requests(sandbox)
            await measure.until_logged(replica, CORDONED, 1 + _WARM_UP_NODES + _COUNTED_NODES)
            cpu, requests = measure.cpu_seconds(replica) - cpu, measure.requests(sandbox) - requests
            return {
                "cpu": cpu / _COUNTED_NODES,
                "requests": {key: it / _COUNTED_NODES for key, it in requests.most_common()},
                "memory": replica.memory(),
            }


async def _timed(fleet: Fleet, side: Callable[[Sandbox, Fleet], Awaitable[Json]]) -> Json:
    """A side ends once every node is back in service and every pod is ready."""
    async with _cluster(fleet) as (sandbox, _):
        evicted: list[str] = []

        def count(old: Pod | None, new: Pod | None) -> None:
            if old and not new:
                evicted.append(old.uid)

        def control_plane_cpu() -> float:
            return sum(map(measure.cpu_seconds, sandbox.plane.parts.values()))

        sandbox.kubelets.pods.on_change(count)
        cpu, found = control_plane_cpu(), await side(sandbox, fleet)
        await _until_all_ready(sandbox, fleet.nodes * fleet.pods_per_node)
        found["seconds"] = time.monotonic() - found.pop("started")
        found["control_plane_cpu"] = control_plane_cpu() - cpu
        for replica in sandbox.replicas:
            await measure.at_rest(replica)  # Its last Events count too.
        requests = dict(measure.requests(sandbox).most_common())
        return found | {"evictions": len(evicted), "requests": requests, "load": os.getloadavg()[0]}


async def _refresh(sandbox: Sandbox, fleet: Fleet) -> Json:
    """The time and the requests include the controller's start."""
    started = time.monotonic()
    async with _cycle(sandbox, fleet.width) as replica:
        await measure.until_logged(replica, '"CycleSucceeded"')
    summary = replica.logs("CycleSucceeded")[0]["detail"]
    if f"refreshed {fleet.nodes} of {fleet.nodes} " not in summary:
        raise RuntimeError(f"the cycle left nodes out: {summary}")
    return {"started": started, "cpu": measure.cpu_seconds(replica), "memory": replica.memory()}


@asynccontextmanager
async def _cycle(sandbox: Sandbox, width: int) -> AsyncIterator[Replica]:
    async with measure.answering(_HEALTHY) as address:
        replica = await measure.launch(sandbox, "node-refresh", PROMETHEUS_URL=f"http://{address}")
        spec = _EVERY_CHECK | {"maxUnavailable": width}
        await sandbox.apply(objects.node_refresh("bench", POOL, **spec))
        yield replica


async def _drain_with_kubectl(sandbox: Sandbox, fleet: Fleet) -> Json:
    """Like `xargs -P`: a lane takes the next node at once, and waits for no replacement pod."""

    async def kubectl(kubeconfig: Path, *arguments: str) -> None:
        cache, log = sandbox.plane.folder / "kubectl", sandbox.plane.folder / "kubectl.log"
        command = [f"{sandbox.plane.binaries / 'kubectl'}", f"--cache-dir={cache}", *arguments]
        process = Process(command, log, {"KUBECONFIG": str(kubeconfig)})
        if await process.wait(PATIENCE):
            raise RuntimeError(f"kubectl failed: {process.output()[-2000:]}")

    async def lane(names: Iterator[str]) -> None:
        for name in names:
            await kubectl(operator, "drain", name, "--ignore-daemonsets")
            await kubectl(operator, "uncordon", name)

    operator = await measure.account(sandbox, "operator", "*")
    await kubectl(sandbox.plane.kubeconfig, "api-resources")  # A user's discovery cache is warm.
    waiting = map(node_name, range(fleet.nodes))
    started, cpu = time.monotonic(), sum(os.times()[2:4])
    await asyncio.gather(*(lane(waiting) for _ in range(fleet.width)))
    return {"started": started, "cpu": sum(os.times()[2:4]) - cpu}


@asynccontextmanager
async def _cluster(fleet: Fleet) -> AsyncIterator[tuple[Sandbox, Population]]:
    """Deployments under budgets, with Kubernetes' own controllers and scheduler."""

    async def deploy(number: int) -> None:
        size = {"requests": {"cpu": "500m", "memory": "1Gi"}}
        containers = [{"name": "app", "image": objects.IMAGE, "resources": size}]
        name, team = f"app-{number}", f"team-{number // _APPS_PER_NAMESPACE}"
        await sandbox.namespace(team)
        await sandbox.apply(objects.deployment(name, REPLICAS, containers=containers), team)
        await sandbox.apply(objects.disruption_budget(name, maxUnavailable="50%"), team)

    async with measure.audited_sandbox() as sandbox:
        plane, population = sandbox.plane, Population(sandbox)
        await population.add_nodes(fleet.nodes)
        _add_kubelets(sandbox, fleet.nodes)
        flags = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        flags += ["--controllers=deployment,replicaset,disruption", "--kube-api-qps=500"]
        program = f"{plane.binaries / 'kube-controller-manager'}"
        plane.parts["controllers"] = Process([program, *flags], plane.folder / "controllers.log")
        plane.start_scheduler()
        running = asyncio.create_task(sandbox.kubelets.run())
        try:
            await for_each(range(fleet.nodes * fleet.pods_per_node // REPLICAS), deploy)
            await _until_all_ready(sandbox, fleet.nodes * fleet.pods_per_node)
            await measure.at_rest(*plane.parts.values())
            yield sandbox, population
        finally:
            running.cancel()
            await asyncio.wait([running])


def _add_kubelets(sandbox: Sandbox, nodes: int) -> None:
    """They run pods, and renew no Lease: no controller here looks at one."""
    for name in map(node_name, range(len(sandbox.kubelets.nodes), nodes)):
        sandbox.kubelets.nodes[name] = SimulatedNode(sandbox.client, name, 40, lambda _: None)
        sandbox.kubelets.nodes[name].alive = True


async def _until_all_ready(sandbox: Sandbox, total: int) -> None:
    pods = sandbox.kubelets.pods
    await eventually(lambda: len(pods) == total and all(it.ready for it in pods), within=PATIENCE)
