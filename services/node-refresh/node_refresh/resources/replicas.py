"""How many ready pods a controller of any kind had before a drain, and has now."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import Raw, structs

from node_refresh.resources.pods import PODS, Pod
from node_refresh.resources.refresh import Claim, Moved
from node_refresh.resources.workloads import WORKLOADS, Workload
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.concurrency import read_each


@dataclass(frozen=True)
class Lag:
    message: str
    certain: bool = True
    """If not, a pod is missing, and its controller may well no longer want it."""


def subject_of(moved: Moved) -> Moved:
    """The same for all claims that await this controller."""
    return structs.replace(moved, ready=0)


def is_readable(moved: Moved) -> bool:
    return moved.api_version == "apps/v1" and moved.kind in WORKLOADS


def _controller_of(pod: Pod) -> Moved | None:
    owner = pod.owner
    return Moved(owner.kind, pod.namespace, owner.name, 0, owner.api_version) if owner else None


def _is_of(pod: Pod, moved: Moved) -> bool:
    """By name and kind alone: an operator's upgrade can change the API version."""
    return pod.is_of(moved.kind) and pod.owner is not None and pod.owner.name == moved.name


def pods_of(moved: Moved) -> Resource[Pod | None]:
    """For a watch on its namespace that keeps no other pod."""

    def decode(raw: bytes | Raw) -> Pod | None:
        return pod if _is_of(pod := PODS.decode(raw), moved) else None

    return replace(PODS, decode=decode)  # type: ignore[arg-type]


def with_moved(claim: Claim, moved: Sequence[Moved]) -> Claim:
    """A count that the claim has already is the earlier one, and stays."""
    known = {subject_of(each): each for each in (*claim.workloads, *claim.controllers)}
    for each in moved:
        known.setdefault(subject_of(each), each)
    workloads = [it for it in known.values() if is_readable(it) and it.kind != "ReplicaSet"]
    others = [each for each in known.values() if each not in workloads]
    return structs.replace(claim, workloads=tuple(workloads), controllers=tuple(others))


class Tally:
    """The reads of one look. None is made twice, however many nodes await the same controller."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._workloads: dict[Moved, Workload | None] = {}
        self._ready: dict[Moved, int] = {}
        self._versions: dict[str, int | None] = {}
        self._asking = asyncio.Lock()
        self._namespaces: dict[str, dict[tuple[str, str], list[bool]]] = {}

    async def before(self, pods: Sequence[Pod], owners: Mapping[str, Workload]) -> list[Moved]:
        """The controllers that are to lose these pods. `owners` are those that could be read."""
        ready = defaultdict[Moved, int](int)
        known = {}
        for pod in pods:
            if owner := owners.get(pod.uid):
                subject = Moved(owner.kind, owner.namespace, owner.name, 0)
                ready[subject] += pod.ready
                known[subject] = owner.ready
            elif pod.long_running and (other := _controller_of(pod)) and not is_readable(other):
                known[other] = sum(await self._readiness(other))
        return [structs.replace(it, ready=max(n, ready[it])) for it, n in known.items()]

    async def lagging(self, moved: Sequence[Moved]) -> dict[Moved, Lag]:
        """Those that have fewer ready than before, and than they now want."""
        # One after another, since several may need the same list.
        lags = {each: await self._unread_lag(each) for each in moved if not is_readable(each)}
        lags |= await read_each(filter(is_readable, moved), self._lag)
        return {each: lag for each in moved if (lag := lags[each])}

    async def _lag(self, moved: Moved) -> Lag | None:
        client, subject, namespace = self._client, subject_of(moved), moved.namespace
        if subject not in self._workloads:
            found = await client.find(WORKLOADS[moved.kind], moved.name, namespace=namespace)
            self._workloads[subject] = found
        if not (workload := self._workloads[subject]):
            return None
        ready, needed = workload.ready, min(moved.ready, workload.wanted)
        # A status can still count the pod that has just gone, so good news is checked against pods.
        if ready >= needed > 0:
            if subject not in self._ready:
                labels, version = workload.selector, await self._version_of(namespace)
                pods = await client.list(PODS, namespace=namespace, labels=labels, version=version)
                self._ready[subject] = sum(pod.ready and not pod.terminating for pod in pods)
            ready = self._ready[subject]
        return Lag(f"{moved} has {ready} of {needed} ready") if ready < needed else None

    async def _version_of(self, namespace: str) -> int | None:
        """Without one, each workload can cost etcd a scan of the namespace's pods."""
        async with self._asking:
            if namespace not in self._versions:
                path = PODS.path(namespace)
                self._versions[namespace] = await self._client.version_in_cache(path)
        return self._versions[namespace]

    async def _unread_lag(self, moved: Moved) -> Lag | None:
        pods = await self._readiness(moved)
        if (ready := sum(pods)) >= moved.ready:
            return None
        return Lag(f"{moved} has {ready} of {moved.ready} ready", certain=not all(pods))

    async def _readiness(self, moved: Moved) -> list[bool]:
        """Of each pod that it has and that is not on its way out."""
        if moved.namespace not in self._namespaces:
            found = defaultdict[tuple[str, str], list[bool]](list)
            async for page in self._client.pages(PODS.path(moved.namespace), {}):
                for pod in map(PODS.decode, page.items or ()):
                    if pod.owner and pod.long_running and not (pod.terminating or pod.finished):
                        found[pod.owner.kind, pod.owner.name].append(pod.ready)
            self._namespaces[moved.namespace] = found
        return self._namespaces[moved.namespace].get((moved.kind, moved.name), [])
