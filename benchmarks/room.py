"""The verdict on room, against what kube-scheduler then does.

Each seed gives a random cluster, of which one node is judged. Then that node is cordoned, and its
pods are deleted and created again in a random order.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from random import Random

from benchmarks import random_clusters
from node_refresh.checks.reader import Reader
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.pods import PODS, Pod
from node_refresh.simulation.simulator import Room, Simulator
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.paging import Query
from nodekeeper_common.clock import utc_now
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.nodes.node import DETAILED_NODES, NODES
from nodekeeper_common.runtime.store import Store
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.sandbox import Sandbox, open_sandbox

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_NOW = {"gracePeriodSeconds": 0}


async def trial(sandbox: Sandbox, seed: int, busiest: bool = False) -> tuple[bool, bool]:
    """Whether the pods fit: as we say, and as it turns out. The cluster must be empty."""
    client, made, dice = sandbox.client, random_clusters.cluster(seed), Random(seed)
    manifests = {pod["metadata"]["name"]: pod for pod in made.pods}
    await _build(sandbox, made)
    pods = await _judged(client, await _create(client, made.pods), everywhere=True)
    hosts = Counter(sorted(pod.node for pod in pods))
    drained = hosts.most_common()[0][0] if busiest else dice.choice(list(hosts))
    moving = sorted((pod for pod in pods if pod.node == drained), key=lambda pod: pod.name)

    room = await verdict(client, drained, pods)

    await _remove(client, moving)
    await _cordon(client, next(it for it in made.nodes if it["metadata"]["name"] == drained))
    dice.shuffle(moving)
    left = await _schedule(client, [_replacement(manifests[pod.name]) for pod in moving])
    await _clear(sandbox, made)
    return not room.no_place, not left


async def verdict(client: Client, drained: str, pods: Sequence[Pod]) -> Room:
    """What node-refresh says of a drain of this node."""
    caches = Caches(nodes=Store(await client.list(DETAILED_NODES)), pods=Store(pods))
    node, reader = next(it for it in caches.nodes if it.name == drained), Reader(client, utc_now)
    moving = sorted(caches.pods_on[drained], key=lambda pod: pod.name)
    volumes, namespaces = await reader.volumes_of(pods), await reader.namespace_labels()
    dra = await reader.dra_resources_for(moving)
    return Simulator(caches, lambda _: None, {}).room_for(node, moving, volumes, namespaces, dra)


def _replacement(pod: Json) -> Json:
    return pod | {"spec": pod["spec"] | {"nodeName": ""}}


async def _create(client: Client, pods: Sequence[Json]) -> int:
    """All at once, as a drain has them made. Returns the latest resourceVersion."""
    versions = []

    async def create(pod: Json) -> None:
        body = pod | {"metadata": pod["metadata"] | {"uid": None}}
        stored = await client.create(PODS, body, namespace="default")
        versions.append(int(stored.resource_version))

    await for_each(pods, create)
    return max(versions)


async def _build(sandbox: Sandbox, made: random_clusters.Cluster) -> None:
    async def add(node: Json) -> None:
        await sandbox.client.create(NODES, node)
        # Admission has added the not-ready taint.
        await sandbox.client.patch(NODES, node["metadata"]["name"], {"spec": node["spec"]})

    # Any owner makes a pod one that would be replaced. No controller acts for a ConfigMap.
    owner = await sandbox.apply(objects.manifest("v1", "ConfigMap", "owner"))
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "controller": True}
    for pod in made.pods:
        pod["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
    await for_each([random_clusters.RUNTIME, *made.storage], sandbox.apply)
    await for_each(made.nodes, add)


async def _schedule(client: Client, pods: Sequence[Json]) -> Sequence[Json]:
    """Returns the pods that find no place, and deletes them.

    The scheduler retries a pod only after a pause. One that is created again is tried at once.
    """
    while pods:
        refused = await _judged(client, await _create(client, pods))
        await _remove(client, refused)
        if len(refused) == len(pods):
            break
        names = {pod.name for pod in refused}
        pods = [pod for pod in pods if pod["metadata"]["name"] in names]
    return pods


async def _judged(client: Client, version: int, *, everywhere: bool = False) -> list[Pod]:
    """The pods without a node, or all, once the scheduler has dealt with each."""
    query: Query = {
        "resourceVersion": version,
        "resourceVersionMatch": "NotOlderThan",
        "fieldSelector": None if everywhere else "spec.nodeName=",
    }
    async with asyncio.timeout(120):
        while True:
            pages = [page.items or () async for page in client.pages(PODS.path("default"), query)]
            pods = [pod for items in pages for pod in map(PODS.decode, items)]
            if all(pod.node or pod.unschedulable for pod in pods):
                return pods
            await asyncio.sleep(0.03)


async def _cordon(client: Client, node: Json) -> None:
    """Returns once the scheduler has seen it, which a pod that needs the new label proves."""
    spec = {"unschedulable": True, "taints": [*node["spec"]["taints"], _CORDON]}
    label = {"drained": node["metadata"]["name"]}
    await client.patch(NODES, label["drained"], {"metadata": {"labels": label}, "spec": spec})
    probe = objects.bare_pod("probe", nodeSelector=label, tolerations=[{"operator": "Exists"}])
    async with asyncio.timeout(120):
        while await _schedule(client, [probe]):
            pass
    await client.request("DELETE", PODS.path("default", "probe"), body=_NOW)


async def _remove(client: Client, pods: Sequence[Pod]) -> None:
    paths = [PODS.path(pod.namespace, pod.name) for pod in pods]
    await for_each(paths, lambda path: client.request("DELETE", path, body=_NOW))


async def _clear(sandbox: Sandbox, made: random_clusters.Cluster) -> None:
    async def drop(each: Json) -> None:
        kind, name = chart.resource_of(each), each["metadata"]["name"]
        await sandbox.client.patch(
            kind, name, {"metadata": {"finalizers": None}}, namespace="default"
        )
        await sandbox.delete(each)

    await sandbox.client.request("DELETE", PODS.path("default"), body=_NOW)
    await sandbox.client.request("DELETE", NODES.path())
    await for_each([*made.storage, random_clusters.RUNTIME], drop)


async def agreement(seeds: range, busiest: bool) -> Json:
    """Counts the clusters that lack room, and lists the seeds of the wrong verdicts."""
    async with open_sandbox(controllers=False) as sandbox:
        sandbox.plane.start_scheduler()
        outcomes = {seed: await trial(sandbox, seed, busiest) for seed in seeds}
    return {
        "node": "the busiest node" if busiest else "a random node",
        "clusters": len(seeds),
        "lack_room": sum(not fits for _, fits in outcomes.values()),
        "wrongly_fits": [seed for seed, it in outcomes.items() if it == (True, False)],
        "wrongly_no_room": [seed for seed, it in outcomes.items() if it == (False, True)],
    }
