"""Fills the sandbox with realistic Nodes and Pods.

The API server stores one of each sort. The rest are copies of its bytes, put straight into etcd
with other names and UIDs of the same length, which takes seconds instead of most of an hour.
"""

import base64
import hashlib
import itertools
import uuid
from collections.abc import Iterable, Iterator
from datetime import timedelta

import aiohttp

from nodekeeper_common.api.client import Patch
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.resources import NODES, PODS
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.sandbox import Sandbox
from nodekeeper_sandbox.waiting import eventually
from taint_preserver.policy.decision import FINALIZER

POOL = {"pool": "bench"}
REPLICAS = 10
_IMAGES = 20
_PER_TRANSACTION, _TRANSACTION_BYTES = 100, 2**20


def node_name(number: int) -> str:
    return f"node-{number:05}.eu-west-1.compute.internal"


def _digest(text: object) -> str:
    return hashlib.sha256(str(text).encode()).hexdigest()


def condition(kind: str, status: str, ago: timedelta = timedelta()) -> Json:
    return {
        "type": kind,
        "status": status,
        "reason": f"Kubelet{kind}",
        "message": f"kubelet is posting its {kind} status",
        "lastHeartbeatTime": format_time(utc_now()),
        "lastTransitionTime": format_time(utc_now() - ago),
    }


def node(number: int, taints: Iterable[Json] = ()) -> Json:
    name, sizes = node_name(number), {"cpu": "16", "memory": "64Gi", "pods": "110"}
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "m6i.4xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": f"eu-west-1{'abc'[number % 3]}",
        "eks.amazonaws.com/nodegroup": "workers",
        "eks.amazonaws.com/capacityType": "ON_DEMAND",
        "example.test/team": "platform",
        **POOL,
    }
    names = [f"registry.example.test/team/service-{image}" for image in range(_IMAGES)]
    pressures = ("MemoryPressure", "DiskPressure", "PIDPressure")
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": f"aws:///eu-west-1/{name}", "taints": list(taints)},
        "status": {
            "capacity": sizes,
            "conditions": [*(condition(k, "False") for k in pressures), condition("Ready", "True")],
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": {"bootID": str(uuid.uuid4()), "kubeletVersion": "v1.34.3"},
            "images": [
                {
                    "names": [f"{image}@sha256:{_digest(image)}", f"{image}:1.2.3"],
                    "sizeBytes": 10**8,
                }
                for image in names
            ],
        },
    }


def _pod(name: str, host: str, app: str, owner: Json) -> Json:
    hash_label = "controller-revision-hash" if owner["kind"] == "DaemonSet" else "pod-template-hash"
    container = {
        "name": "app",
        "image": f"registry.example.test/team/{app}:1.2.3",
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    metadata = {
        "name": name,
        "labels": {"app": app, hash_label: _digest(app)[:10]},
        "ownerReferences": [{"apiVersion": "apps/v1", "controller": True, **owner}],
    }
    spec = {"nodeName": host, "containers": [container]}
    return {"metadata": metadata, "spec": spec | {"automountServiceAccountToken": False}}


def _running(app: str) -> Json:
    now = format_time(utc_now())
    container = {"name": "app", "image": app, "imageID": f"sha256:{_digest(app)}", "ready": True}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": now}
            for kind in ("Initialized", "ContainersReady", "Ready")
        ],
        "containerStatuses": [container | {"state": {"running": {"startedAt": now}}}],
    }


class Population:
    def __init__(self, sandbox: Sandbox) -> None:
        self.nodes = self.pods_per_node = 0
        self._sandbox, self._client = sandbox, sandbox.client

    async def add_nodes(self, total: int) -> None:
        """Bring the cluster up to this many, in three zones."""
        for number in range(self.nodes, self.nodes + 3):
            name, created = node_name(number), await self._client.create(NODES, node(number))
            # As taint-preserver leaves a node, and without the not-ready taint, which no
            # controller manager is here to take off.
            restored = {marks.RESTORED_ANNOTATION: created["metadata"]["uid"]}
            metadata = {"annotations": restored, "finalizers": [FINALIZER]}
            first = await self._client.patch(
                NODES, name, {"metadata": metadata, "spec": {"taints": None}}
            )
            swaps = ({name: node_name(n)} for n in range(number + 3, total, 3))
            await self._copy(f"/registry/minions/{name}", first, swaps)
        self.nodes = total

    async def add_pods(self, per_node: int, first_node: int = 0) -> None:
        """Bring each node up to this many. Half are of DaemonSets, and half of Deployments."""
        for slot in range(self.pods_per_node, per_node):
            await self._add_pod_to(range(first_node, self.nodes), slot)
        self.pods_per_node = per_node

    async def _add_pod_to(self, numbers: range, slot: int) -> None:
        if slot % 2 == 0:
            app, tolerations = f"daemon-{slot:02}", objects.tolerating(marks.STARTUP_TAINT)
            created = await self._sandbox.apply(objects.daemon_set(app, tolerations=tolerations))
            owner = {"kind": "DaemonSet", "name": app, "uid": created["metadata"]["uid"]}
        else:
            app, uid = _deployment(slot, numbers[0])
            owner = {"kind": "ReplicaSet", "name": f"{app}-{_digest(app)[:10]}", "uid": uid}

        def swap(number: int) -> dict[str, str]:
            old = (*_deployment(slot, numbers[0]), name, node_name(numbers[0]))
            new = (*_deployment(slot, number), _pod_name(slot, number), node_name(number))
            return dict(zip(old, new, strict=True))

        name = _pod_name(slot, numbers[0])
        manifest = _pod(name, node_name(numbers[0]), app, owner)
        await self._client.create(PODS, manifest, namespace="default")
        first = await self._client.patch(
            PODS,
            name,
            {"status": _running(app)},
            namespace="default",
            subresource="status",
            how=Patch.STRATEGIC,
        )
        await self._copy(f"/registry/pods/default/{name}", first, map(swap, numbers[1:]))
        await self._cached(_pod_name(slot, numbers[-1]))

    async def _cached(self, pod: str) -> None:
        """Wait for the API server's cache to have taken in the copies."""
        query = {"resourceVersion": "0", "fieldSelector": f"metadata.name={pod}"}

        async def there() -> bool:
            reply = await self._client.request("GET", PODS.path("default"), query=query)
            return pod.encode() in reply

        await eventually(there, "the API server's cache", within=300)

    async def _copy(self, key: str, original: Json, swaps: Iterator[dict[str, str]]) -> None:
        def encoded(data: bytes, swap: dict[str, str]) -> str:
            for old, new in swap.items():
                data = data.replace(old.encode(), new.encode())
            return base64.b64encode(data).decode()

        uid = original["metadata"]["uid"]
        async with aiohttp.ClientSession(
            self._sandbox.plane.etcd_url, raise_for_status=True
        ) as etcd:
            async with etcd.post("/v3/kv/range", json={"key": encoded(key.encode(), {})}) as reply:
                stored = base64.b64decode((await reply.json())["kvs"][0]["value"])
            count = min(_PER_TRANSACTION, _TRANSACTION_BYTES // len(stored))
            while batch := list(itertools.islice(swaps, count)):
                puts = [
                    {
                        "key": encoded(key.encode(), swap),
                        "value": encoded(stored, swap | {uid: str(uuid.uuid4())}),
                    }
                    for swap in batch
                ]
                body = {"success": [{"requestPut": put} for put in puts]}
                async with etcd.post("/v3/kv/txn", json=body) as reply:
                    await reply.read()


def _pod_name(slot: int, number: int) -> str:
    return f"pod-{slot:02}-{number:05}-with-a-usual-length"


def _deployment(slot: int, number: int) -> tuple[str, str]:
    """The name of a pod's Deployment, and the UID of its ReplicaSet."""
    name = f"static-{slot:02}-{number // REPLICAS:04}"
    return name, str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
