"""One simulated machine: what its kubelet tells the API, and what can happen to it."""

import asyncio
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import Json
from nodekeeper_common.clock import format_micro_time, format_time, utc_now
from nodekeeper_common.errors import ApiError, ConflictError, NotFoundError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox.waiting import eventually

_CAPACITY = {"cpu": "64", "memory": "256Gi", "pods": "250"}
_REASONS = {
    "True": ("KubeletReady", "kubelet is posting ready status"),
    "False": ("KubeletNotReady", "container runtime is down"),
    "Unknown": ("NodeStatusUnknown", "Kubelet stopped posting node status."),
}


class SimulatedNode:
    def __init__(
        self, client: Client, name: str, lease_seconds: int, wake_pods: Callable[[str], None]
    ) -> None:
        self.name = name
        self.uid = ""
        self.alive = False
        self.boot_id = str(uuid.uuid4())
        self.system_uuid = str(uuid.uuid4())
        self.clock_skew = timedelta()
        """How far the machine's clock is ahead. It affects the times that the kubelet writes."""
        self._client, self._lease_seconds, self._wake_pods = client, lease_seconds, wake_pods
        self._ready = "True"
        self._heart: asyncio.Task[None] | None = None

    async def register(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[str] = (),
        annotations: Mapping[str, str] | None = None,
        finalizers: Iterable[str] = (),
        ready: bool = True,
    ) -> None:
        """Create the Node, as a kubelet does when it starts. Taints are `key=value:Effect`."""
        self._ready = str(ready)
        own = {"kubernetes.io/hostname": self.name[:63].rstrip(".-"), "kubernetes.io/os": "linux"}
        body = {
            "metadata": {
                "name": self.name,
                "labels": own | dict(labels or {}),
                "annotations": dict(annotations or {}),
                "finalizers": list(finalizers),
            },
            "spec": {
                "providerID": f"sandbox://{self.name}",
                "taints": msgspec.to_builtins([Taint.parse(taint) for taint in taints]),
            },
            "status": {"capacity": _CAPACITY, **self._status(self._ready, self._now())},
        }
        self.uid = (await self._client.create(NODES, body)).uid
        await self.power_on()

    async def get(self) -> Node:
        return await self._client.get(NODES, self.name)

    async def until(self, check: Callable[[Node], object], *, within: float = 60) -> Node:
        """Wait until the Node passes `check`."""

        async def passes() -> Node:
            node = await self._client.find(NODES, self.name)
            assert node is not None, f"{self.name} does not exist"
            assert check(node), node
            return node

        return await eventually(passes, f"a change to the node {self.name}", within=within)

    async def edit(self, change: NodeChange | Callable[[Node], NodeChange]) -> Node:
        """Change the Node as an administrator would."""
        while True:
            node = await self.get()
            patch = (change(node) if callable(change) else change).as_patch()
            patch["metadata"]["resourceVersion"] = node.resource_version
            with suppress(ConflictError):
                return await self._client.patch(NODES, self.name, patch)

    async def taint(self, *add: str, remove: Iterable[str] = ()) -> Node:
        """Add taints, and remove those with these keys, in one write."""
        added, keys = [Taint.parse(taint) for taint in add], set(remove)
        return await self.edit(
            lambda node: NodeChange(
                taints=(*(taint for taint in node.taints if taint.key not in keys), *added)
            )
        )

    async def set_ready(self, ready: bool, *, ago: timedelta = timedelta()) -> None:
        """Report this Ready status, from a kubelet that still runs and renews its Lease."""
        self._ready = str(ready)
        await self._report(self._ready, self._now() - ago)

    async def set_condition(self, kind: str, status: bool, *, ago: timedelta = timedelta()) -> None:
        """Set a condition, as a problem detector on the machine would."""
        condition = {
            "type": kind,
            "status": str(status),
            "lastTransitionTime": format_time(self._now() - ago),
        }
        body = {"status": {"conditions": [condition]}}
        await self._client.patch(NODES, self.name, body, subresource="status", how=Patch.STRATEGIC)

    async def die(self, *, noticed: bool = True, ago: timedelta = timedelta()) -> None:
        """Lose power. With `noticed`, skip the control plane's grace period.

        The Lease has then already expired, and Ready has been Unknown for `ago`.
        """
        await self.halt()
        if noticed:
            await self.backdate_lease(ago + timedelta(seconds=self._lease_seconds + 2))
            await self._report("Unknown", utc_now() - ago)

    async def backdate_lease(self, by: timedelta) -> None:
        """Make the last renewal this old, also by the API server's own date for it."""
        await self._renew(self._now() - by)
        entry = {
            "manager": "kubelet",  # The server drops a write that changes only the date.
            "operation": "Update",
            "apiVersion": resources.LEASES.api_version,
            "time": format_time(utc_now() - by),
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:spec": {"f:renewTime": {}}},
        }
        body = {"metadata": {"managedFields": [entry]}}
        await self._client.patch(resources.LEASES, self.name, body, namespace="kube-node-lease")

    async def revive(self, *, ready: bool = True, ago: timedelta = timedelta()) -> None:
        """Reach the API server again, without a reboot."""
        await self.power_on()
        await self.set_ready(ready, ago=ago)

    async def reboot(self) -> None:
        """Come up with a new boot ID, and start every pod again."""
        await self.halt()
        self.boot_id = str(uuid.uuid4())
        await self.set_ready(True)
        await self.power_on()

    async def delete(self, *, wait: bool = True) -> None:
        """Power off and delete the Node. Its pods stay behind, as they do in a real cluster."""
        await self.halt()
        self.boot_id = str(uuid.uuid4())
        with suppress(NotFoundError):
            await self._client.delete(NODES, self.name)
        if wait:
            await self.gone()

    async def gone(self, *, within: float = 60) -> None:
        async def absent() -> bool:
            return await self._client.find(NODES, self.name) is None

        await eventually(absent, f"the node {self.name} to go", within=within)

    async def halt(self) -> None:
        self.alive = False
        if self._heart:
            self._heart.cancel()
            await asyncio.wait([self._heart])

    async def power_on(self) -> None:
        await self.halt()
        await self._renew(self._now())
        self.alive = True
        self._heart = asyncio.create_task(self._beat())
        self._wake_pods(self.name)

    def _now(self) -> datetime:
        return utc_now() + self.clock_skew

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._lease_seconds / 4)
            with suppress(ApiError):
                node = await self.get()
                await self._renew(self._now())
                # The control plane marked this live node as Unknown.
                if node.ready_status == "Unknown":
                    await self._report(self._ready, self._now())

    async def _renew(self, at: datetime) -> None:
        owner = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid}
        lease = {
            "apiVersion": resources.LEASES.api_version,
            "kind": "Lease",
            "metadata": {"name": self.name, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": self.name,
                "leaseDurationSeconds": self._lease_seconds,
                "renewTime": format_micro_time(at),
            },
        }
        await self._client.patch(
            resources.LEASES, self.name, lease, namespace="kube-node-lease", how=Patch.APPLY
        )

    async def _report(self, ready: str, since: datetime) -> None:
        body = {"status": self._status(ready, since)}
        await self._client.patch(NODES, self.name, body, subresource="status", how=Patch.STRATEGIC)

    def _status(self, ready: str, since: datetime) -> Json:
        reason, message = _REASONS[ready]
        condition = {
            "type": "Ready",
            "status": ready,
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": format_time(self._now()),
            "lastTransitionTime": format_time(since),
        }
        info = {"bootID": self.boot_id, "systemUUID": self.system_uuid}
        return {"conditions": [condition], "nodeInfo": info}
