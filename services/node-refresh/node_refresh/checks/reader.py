"""The few things that the checks need and no cache has."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from node_refresh.cluster.devices import dra_resources
from node_refresh.cluster.jobs import JOBS, Job
from node_refresh.cluster.monitoring import Monitoring
from node_refresh.cluster.pods import Pod, Workload
from node_refresh.cluster.scheduling import Labels, Terms
from node_refresh.cluster.volumes import CLAIMED_VOLUMES, VOLUME_REACH
from node_refresh.simulation.simulator import Volumes
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.api.permissions import Account
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.clock import Clock
from nodekeeper_common.concurrency import read_each

T = TypeVar("T")

KEPT_FOR = timedelta(seconds=30)


class _Namespace(Wire):
    metadata: Metadata


_NAMESPACES = resources.NAMESPACES.decoded(
    _Namespace, lambda it: (it.metadata.name, it.metadata.labels)
)


class Reader:
    """Keeps its answers for 30 seconds. Whatever comes just before a disruption uses a new one."""

    def __init__(
        self,
        client: Client,
        clock: Clock,
        monitoring: Monitoring | None = None,
        account: Account | None = None,
        *,
        fresh: bool = False,
    ) -> None:
        """The `nodekeeper` command has no `monitoring`, and names the controller's `account`."""
        self.client, self.monitoring, self.account, self.fresh = client, monitoring, account, fresh
        self._clock = clock
        self._answers: dict[Hashable, Any] = {}
        self._since: datetime = clock()

    def forget(self) -> None:
        self._answers, self._since = {}, self._clock()

    async def remember(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        if abs(self._clock() - self._since) >= KEPT_FOR:
            self.forget()
        answers = self._answers
        if key not in answers:
            answers[key] = await read()
        answer: T = answers[key]
        return answer

    async def find(
        self, resource: Resource[T], name: str, namespace: str | None = None
    ) -> T | None:
        read = partial(self.client.find, resource, name, namespace=namespace)
        return await self.remember((resource, namespace, name), read)

    async def jobs_of(self, pods: Iterable[Pod]) -> dict[Workload, Job | None]:
        owners = (it.workload for it in pods if it.workload and it.is_of("Job") and it.running)
        return await read_each(owners, lambda it: self.find(JOBS, it.name, it.namespace))

    async def volume_of(self, claim: tuple[str, str]) -> str | None:
        """The name of the volume that is bound to a claim, given by its namespace and name."""
        return await self.find(CLAIMED_VOLUMES, claim[1], claim[0])

    async def volumes_of(self, pods: Iterable[Pod]) -> Volumes:
        async def reach(claim: tuple[str, str]) -> Terms | None:
            return (
                await self.find(VOLUME_REACH, it) if (it := await self.volume_of(claim)) else None
            )

        claims = ((pod.namespace, name) for pod in pods for name in pod.volume_claims)
        return await read_each(claims, reach)

    async def dra_resources_for(self, pods: Iterable[Pod]) -> frozenset[str]:
        """Nothing is read unless a pod requests an extended resource."""
        if not any("/" in name for pod in pods for name, _ in pod.constraints.needs.requests):
            return frozenset()
        return await self.remember("dra", partial(dra_resources, self.client))

    async def namespace_labels(self) -> Mapping[str, Labels]:
        return dict(await self.remember("namespaces", partial(self.client.list, _NAMESPACES)))
