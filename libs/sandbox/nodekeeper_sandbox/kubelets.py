"""Simulated kubelets: they report pods as running and end them, but start no container."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import Enum

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import ApiObject, Condition, Json, Metadata, Wire, find_condition
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_common.errors import ConflictError, NotFoundError
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox.simulated_node import SimulatedNode


class Fate(Enum):
    """The state that a pod's kubelet reports.

    By default a Job's pod succeeds, and others are ready.
    """

    READY = "Running"
    UNREADY = "Unready"
    SUCCEED = "Succeeded"
    FAIL = "Failed"
    PULL_ERROR = "ImagePullBackOff"
    CRASH_LOOP = "CrashLoopBackOff"
    IGNORED = "Ignored"
    """The kubelet ignores the pod: its status stays as it is, and its deletion never finishes."""


class Pod(ApiObject, frozen=True, kw_only=True):
    node: str
    labels: Mapping[str, str]
    owner_kind: str
    images: Mapping[str, str]
    phase: str
    ready: bool
    terminating: bool


class _Container(Wire):
    name: str
    image: str = ""


class _Spec(Wire):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()


class _Status(Wire):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()


class _Pod(Wire):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


def _from_wire(pod: _Pod) -> Pod:
    ready, owner = find_condition(pod.status.conditions, "Ready"), pod.metadata.controller
    return Pod(
        **pod.metadata.identity(),
        node=pod.spec.node_name,
        labels=pod.metadata.labels,
        owner_kind=owner.kind if owner else "",
        images={container.name: container.image for container in pod.spec.containers},
        phase=pod.status.phase,
        ready=ready is not None and ready.status == "True",
        terminating=pod.metadata.deletion_timestamp is not None,
    )


PODS = resources.PODS.decoded(_Pod, _from_wire)


@dataclass(eq=False)
class Decree:
    fate: Fate
    applies: Callable[[Pod], bool]
    kubelets: "Kubelets"

    def lift(self) -> None:
        self.kubelets.lift(self)


class Kubelets:
    def __init__(self, client: Client) -> None:
        self.nodes: dict[str, SimulatedNode] = {}
        self.pods = Informer(client, PODS)
        """Every pod of the cluster, as the kubelets last saw it."""
        self._client = client
        self._by_node = self.pods.index(lambda pod: [pod.node])
        self._decrees: list[Decree] = []
        self._reported: dict[str, tuple[Fate, str]] = {}
        self._controller = Controller("kubelets", keys=self.pods.keys, clock=utc_now, workers=4)
        self.pods.on_change(self._controller.enqueue_changed)
        self.pods.on_change(self._forget)

    async def run(self) -> None:
        try:
            await asyncio.gather(self.pods.run(), self._controller.run(self._sync))
        finally:
            await self.reset()

    async def add(
        self,
        name: str,
        *,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[str] = (),
        annotations: Mapping[str, str] | None = None,
        finalizers: Iterable[str] = (),
        ready: bool = True,
        lease_seconds: int = 40,
    ) -> SimulatedNode:
        """Start a machine that registers a Node. It renews its Lease four times per duration."""
        if earlier := self.nodes.get(name):
            await earlier.halt()
        node = self.nodes[name] = SimulatedNode(self._client, name, lease_seconds, self._wake)
        await node.register(
            labels=labels,
            taints=taints,
            annotations=annotations,
            finalizers=finalizers,
            ready=ready,
        )
        return node

    async def adopt(self, name: str) -> SimulatedNode:
        """Simulate the machine of an existing Node. It is powered on if the Node is Ready."""
        node = self.nodes[name] = SimulatedNode(self._client, name, 40, self._wake)
        stored = await node.get()
        node.uid, node.boot_id = stored.uid, stored.boot_id
        if stored.ready:
            await node.power_on()
        return node

    def decree(self, fate: Fate, applies: Callable[[Pod], bool] = lambda _: True) -> Decree:
        """Report this state for all matching pods, including future ones. The latest call wins."""
        self._decrees.insert(0, decree := Decree(fate, applies, self))
        self._controller.enqueue_all()
        return decree

    def lift(self, decree: Decree) -> None:
        self._decrees.remove(decree)
        self._controller.enqueue_all()

    def find(self, *, node: str | None = None, **labels: str) -> list[Pod]:
        pods = self.pods if node is None else self._by_node[node]
        return [pod for pod in pods if labels.items() <= pod.labels.items()]

    async def reset(self) -> None:
        self._decrees.clear()
        while self.nodes:
            await self.nodes.popitem()[1].halt()

    def _wake(self, node: str) -> None:
        for pod in self._by_node[node]:
            self._controller.enqueue(pod.key)

    def _forget(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new:
            self._reported.pop(old.uid, None)

    async def _sync(self, key: str) -> datetime | None:
        pod = self.pods.get(key)
        node = self.nodes.get(pod.node) if pod else None
        if not (pod and node and node.alive):
            return None
        usual = Fate.SUCCEED if pod.owner_kind == "Job" else Fate.READY
        fate = next((each.fate for each in self._decrees if each.applies(pod)), usual)
        if fate is Fate.IGNORED:
            return None
        if pod.terminating:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            with suppress(NotFoundError, ConflictError):
                await self._client.request(
                    "DELETE", PODS.path(pod.namespace, pod.name), body=options
                )
        elif pod.phase not in {"Succeeded", "Failed"}:
            told = self._reported.get(pod.uid) == (fate, node.boot_id)
            if not told or pod.ready != (fate is Fate.READY):
                report = (fate, node.boot_id)
                status = {"status": _status(pod, fate, node.boot_id)}
                # After a reboot only the container IDs are new. The cache leaves them out, and
                # would take the write for one that admission has undone.
                await self.pods.patch(
                    pod, status, subresource="status", how=Patch.STRATEGIC, undone=lambda _: ()
                )
                self._reported[pod.uid] = report
        return None


def _status(pod: Pod, fate: Fate, boot_id: str) -> Json:
    now, ready = format_time(utc_now()), fate is Fate.READY
    phase, state = "Running", Json(running={"startedAt": now})
    if fate in {Fate.SUCCEED, Fate.FAIL}:
        ended = {"exitCode": int(fate is Fate.FAIL), "startedAt": now, "finishedAt": now}
        phase, state = fate.value, {"terminated": ended}
    elif fate in {Fate.PULL_ERROR, Fate.CRASH_LOOP}:
        phase = "Pending" if fate is Fate.PULL_ERROR else "Running"
        state = {"waiting": {"reason": fate.value, "message": "Back-off"}}
    return {
        "phase": phase,
        "startTime": now,
        "conditions": [
            {"type": kind, "status": str(ready), "lastTransitionTime": now}
            for kind in ("ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {
                "name": name,
                "image": image,
                "imageID": "",
                "containerID": f"sandbox://{pod.uid}/{boot_id}/{name}",
                "ready": ready,
                "state": state,
            }
            for name, image in pod.images.items()
        ],
    }
