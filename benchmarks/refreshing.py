"""python -m benchmarks.refreshing: what node-refresh costs where work could multiply."""

import argparse
import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from statistics import median

import uvloop

from benchmarks.measurements import cpu_seconds, launch
from benchmarks.population import Population, node_name
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.processes import run
from nodekeeper_sandbox.sandbox import Sandbox, open_sandbox
from nodekeeper_sandbox.waiting import eventually

POOL = {"pool": "bench"}


async def writes(sandbox: Sandbox) -> None:
    """200 NodeRefreshes, each with two nodes of its own, take turns. A turn lasts two seconds."""
    refreshes, counted = 200, 16
    await Population(sandbox, 2 * refreshes).add_nodes()
    await for_each(range(2 * refreshes), lambda n: _label(sandbox, n, {"team": str(n // 2)}))
    drain = {"leaveLoadBalancersSeconds": 2}
    manifests = (
        objects.node_refresh(f"team-{n}", {"team": str(n)}, drain=drain) for n in range(refreshes)
    )
    await for_each(manifests, sandbox.apply)
    replica = await sandbox.start("node-refresh", env={"LEADER_ELECT": "false"})

    def cordons() -> int:
        bodies = (each.json() for each in replica.proxy.writes("/nodes/") if each.status == 200)
        return sum(bool(each.get("spec", {}).get("unschedulable")) for each in bodies)

    async def all_have_begun() -> bool:
        stored = await sandbox.client.list(resources.NODE_REFRESHES)
        return all(
            "cycle" in it.get("status", {}) and not _has_reached(it, "FindingNodes")
            for it in stored
        )

    async def writes_at_cordon(number: int) -> int:
        await eventually(lambda: cordons() >= number, within=600)
        return len(replica.proxy.writes("/noderefreshes/"))

    await eventually(all_have_begun, within=600)
    before = await writes_at_cordon(first := cordons() + 1)
    each = (await writes_at_cordon(first + counted) - before) / counted
    print(f"{refreshes} NodeRefreshes: {each:.1f} status writes for each node")


async def plan(sandbox: Sandbox) -> None:
    """100 nodes of 250 pods under 600 budgets, all in one namespace."""
    population = Population(sandbox, 100)
    await population.add_nodes()
    await population.add_pods(250, daemons=False)
    budgets = (objects.disruption_budget(f"app-{n:02}", maxUnavailable=1) for n in range(600))
    await for_each(budgets, sandbox.apply)
    await sandbox.apply(objects.node_refresh("bench", POOL, drain={"requireRoom": "All"}))
    for pods in (250, 260):
        sizes = {"status": {"allocatable": {"cpu": "64", "pods": str(pods)}}}
        for number in range(population.nodes):
            await sandbox.client.patch(
                resources.NODES, node_name(number), sizes, subresource="status"
            )
        command, env = (
            "-m nodekeeper_cli plan bench -o json",
            {"KUBECONFIG": str(sandbox.plane.kubeconfig)},
        )
        before = os.times()
        done = await run(sys.executable, *command.split(), env=env)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        states = [node["state"] for node in json.loads(done.stdout)["plans"][0]["nodes"]]
        print(f"plan, with {states.count('ready')} of 100 nodes ready: {seconds:.1f} s of CPU")


async def verdicts(sandbox: Sandbox, nodes: int = 5000) -> None:
    """From creating a NodeRefresh to its first claim, or to NoRoom, with 30 pods on each node."""
    population = Population(sandbox, nodes)
    await population.add_nodes()
    await population.add_pods(30)
    replica, _ = await launch(sandbox, "node-refresh", LEADER_ELECT="false")
    await replica.get("/metrics")

    async def timed(labels: dict[str, str], reason: str) -> tuple[float, float]:
        manifest = objects.node_refresh("bench", labels)
        cpu, started = cpu_seconds(replica), time.time()
        await sandbox.apply(manifest)
        async with asyncio.timeout(600):
            while not _has_reached(await sandbox.read(manifest) or {}, reason):
                await asyncio.sleep(0.05)
        took = time.time() - started, cpu_seconds(replica) - cpu
        await sandbox.delete(manifest)
        return took

    rounds = []
    for number in range(5):
        rounds.append(await timed(POOL, "ProcessingNode"))
        while await sandbox.client.list(
            resources.NODES, fields="spec.unschedulable=true", cached=True
        ):
            await asyncio.sleep(0.2)
        await _label(sandbox, number, {marks.IGNORE_LABEL: "true"})  # It has lost pods.
    seconds, cpu = map(median, zip(*rounds, strict=True))
    print(f"room: {seconds:.2f} s, {cpu:.2f} s of CPU, peak {replica.memory():.0f} MiB")

    # It fits on an empty node, so only a look at every pod shows that it has no place.
    last, big = node_name(nodes - 1), {"requests": {"cpu": "15"}}
    pod = objects.bare_pod(
        "big", nodeName=last, containers=[{"name": "app", "image": "app", "resources": big}]
    )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "big", "uid": "big"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    await sandbox.apply(pod)
    seconds, cpu = await timed({"kubernetes.io/hostname": last}, "NoRoom")
    print(f"no room: {seconds:.1f} s, {cpu:.1f} s of CPU, peak {replica.memory():.0f} MiB")


def _has_reached(refresh: Json, reason: str) -> bool:
    return any(each["reason"] == reason for each in refresh.get("status", {}).get("conditions", ()))


async def _label(sandbox: Sandbox, number: int, labels: dict[str, str]) -> None:
    await sandbox.client.patch(resources.NODES, node_name(number), {"metadata": {"labels": labels}})


SCENARIOS: dict[str, Callable[[Sandbox], Awaitable[None]]] = {
    "writes": writes,
    "plan": plan,
    "verdicts": verdicts,
}


async def measure(names: list[str]) -> None:
    for name in names:
        async with open_sandbox(controllers=False) as sandbox:
            await SCENARIOS[name](sandbox)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.refreshing", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    uvloop.run(measure(parser.parse_args().scenarios))
