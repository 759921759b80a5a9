"""For each service: a write that makes it act, and the same two writes from a bare client.

The bare writes use keys that the service leaves alone, so both can alternate in one run.
"""

import asyncio
import hashlib
import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import timedelta

from benchmarks import population
from benchmarks.observer import Observer
from benchmarks.population import node_name
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import ApiObject, Json, Metadata, Wire
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import Node
from nodekeeper_sandbox import chart, objects

_IGNORED_TAINT = "nodekeeper.io/bench"
_SMALL_REPLY = resources.NODES.decoded(Wire, lambda _: None)
_serial = itertools.count(1)


class Versioned(ApiObject, frozen=True, kw_only=True):
    version: str
    generation: int


class _Object(Wire):
    metadata: Metadata


def versioned(resource: Resource[Json]) -> Resource[Versioned]:
    return resource.decoded(
        _Object,
        lambda each: Versioned(
            **each.metadata.identity(),
            version=each.metadata.resource_version,
            generation=each.metadata.generation,
        ),
    )


@dataclass(frozen=True)
class Scenario(ABC):
    client: Client
    nodes: Observer[Node]
    records: Observer[Versioned]
    deployments: Observer[Versioned]

    @abstractmethod
    def effect(self, number: int, *, bare: bool) -> asyncio.Future[float]: ...

    @abstractmethod
    async def cause(self, number: int) -> None: ...

    @abstractmethod
    async def bare(self, number: int) -> None: ...

    async def reset(self, number: int, *, bare: bool) -> None:  # noqa: B027
        """Undo both writes, where the next round needs it."""

    async def set_taints(self, number: int, *keys: str) -> None:
        taints = [{"key": key, "effect": "NoSchedule"} for key in keys]
        await self.client.patch(_SMALL_REPLY, node_name(number), {"spec": {"taints": taints}})


class Restore(Scenario):
    """A taint is added, and the record is written."""

    def effect(self, number: int, *, bare: bool) -> asyncio.Future[float]:
        key = f"{chart.NAMESPACE}/{self._record_name(number, bare)}"
        return self.records.expect(key, lambda _, new: new)

    async def cause(self, number: int) -> None:
        await self.set_taints(number, f"dedicated-{next(_serial)}")

    async def bare(self, number: int) -> None:
        node = self.nodes.cache.get(node_name(number))
        kept = [taint.key for taint in (node.taints if node else ()) if "dedicated" in taint.key]
        await self.set_taints(number, *kept, f"{_IGNORED_TAINT}-{next(_serial)}")
        name, data = self._record_name(number, True), {"taints": f"[{next(_serial)}]"}
        body = {"metadata": {"name": name, "namespace": chart.NAMESPACE}, "data": data}
        if self.records.cache.get(f"{chart.NAMESPACE}/{name}"):
            await self.client.replace(resources.CONFIG_MAPS, body)
        else:
            await self.client.create(resources.CONFIG_MAPS, body)

    def _record_name(self, number: int, bare: bool) -> str:
        digest = hashlib.sha256(node_name(number).encode()).hexdigest()
        return f"{'bare' if bare else 'node'}-taints-{digest}"


class Release(Scenario):
    """The startup taint is added, and lifted."""

    def effect(self, number: int, *, bare: bool) -> asyncio.Future[float]:
        key = _IGNORED_TAINT if bare else marks.STARTUP_TAINT
        return self.nodes.expect(
            node_name(number),
            lambda old, new: old and new and old.has_taint(key) and not new.has_taint(key),
        )

    async def cause(self, number: int) -> None:
        await self.set_taints(number, marks.STARTUP_TAINT)

    async def bare(self, number: int) -> None:
        await self.set_taints(number, _IGNORED_TAINT)
        await self.set_taints(number)


class Failover(Scenario):
    """A node is reported as long dead, and is tainted."""

    def effect(self, number: int, *, bare: bool) -> asyncio.Future[float]:
        key = _IGNORED_TAINT if bare else marks.OUT_OF_SERVICE_TAINT
        return self.nodes.expect(node_name(number), lambda _, new: new and new.has_taint(key))

    async def cause(self, number: int) -> None:
        await self.report(number, "Ready", "Unknown", timedelta(hours=1))

    async def bare(self, number: int) -> None:
        await self.report(number, "DiskPressure", "False", timedelta(seconds=next(_serial)))
        await self.set_taints(number, _IGNORED_TAINT)

    async def reset(self, number: int, *, bare: bool) -> None:
        if bare:
            await self.set_taints(number)
            return
        lifted = self.nodes.expect(node_name(number), lambda _, new: new and not new.taints)
        await self.report(number, "Ready", "True", timedelta(hours=1))
        await lifted

    async def heartbeat(self, number: int) -> None:
        await self.report(number, "DiskPressure", "False", timedelta())

    async def report(self, number: int, kind: str, status: str, ago: timedelta) -> None:
        body = {"status": {"conditions": [population.condition(kind, status, ago)]}}
        await self.client.patch(
            _SMALL_REPLY, node_name(number), body, subresource="status", how=Patch.STRATEGIC
        )


class Cordon(Scenario):
    """A NodeRefresh for a pool of two is created, and one of them is cordoned."""

    def effect(self, number: int, *, bare: bool) -> asyncio.Future[float]:
        seen = asyncio.get_running_loop().create_future()

        def first(cordoned: asyncio.Future[float]) -> None:
            if not seen.done():
                seen.set_result(cordoned.result())

        for name in SPARE_NODES:
            self.nodes.expect(name, lambda _, new: new and new.cordoned).add_done_callback(first)
        return seen

    async def cause(self, number: int) -> None:
        await self.client.create(
            resources.NODE_REFRESHES, objects.node_refresh("bench", {"pool": "spare"})
        )

    async def bare(self, number: int) -> None:
        await self.client.create(
            resources.NODE_REFRESHES, objects.node_refresh("bench", {}, suspend=True)
        )
        await self._cordon(True)

    async def reset(self, number: int, *, bare: bool) -> None:
        await self.client.delete(resources.NODE_REFRESHES, "bench")
        if bare:
            await self._cordon(False)
        while await self.client.find(resources.NODE_REFRESHES, "bench") or any(
            node and node.cordoned for node in map(self.nodes.cache.get, SPARE_NODES)
        ):
            await asyncio.sleep(0.02)

    async def _cordon(self, cordoned: bool) -> None:
        await self.client.patch(_SMALL_REPLY, SPARE_NODES[0], {"spec": {"unschedulable": cordoned}})


class Rollout(Scenario):
    """A MyApp's image changes, and so does its Deployment's."""

    def effect(self, number: int, *, bare: bool) -> asyncio.Future[float]:
        key = f"default/{'bare' if bare else 'app'}-{number}-deployment"
        return self.deployments.expect(
            key, lambda old, new: old and new and new.generation > old.generation
        )

    async def cause(self, number: int) -> None:
        await self._patch(number, {"spec": {"image": f"example.test/app:{next(_serial)}"}})

    async def bare(self, number: int) -> None:
        await self._patch(number, {"metadata": {"annotations": {"bench": str(next(_serial))}}})
        container = {"name": "app", "image": f"example.test/app:{next(_serial)}"}
        body = {"spec": {"template": {"spec": {"containers": [container]}}}}
        await self.client.patch(
            resources.DEPLOYMENTS,
            f"bare-{number}-deployment",
            body,
            namespace="default",
            how=Patch.STRATEGIC,
        )
        # The operator's second write, as one that it has no reason to correct.
        status = {"status": {"lastUpdated": f"2026-01-01T00:00:{next(_serial) % 60:02}Z"}}
        await self._patch(number, status, "status")

    async def _patch(self, number: int, body: Json, subresource: str = "") -> None:
        await self.client.patch(
            resources.MY_APPS, f"app-{number}", body, namespace="default", subresource=subresource
        )


SPARE_NUMBERS = (90_000, 90_001)
SPARE_NODES = tuple(map(node_name, SPARE_NUMBERS))
SCENARIOS: dict[str, type[Scenario]] = {
    "taint-preserver": Restore,
    "ds-taint-manager": Release,
    "oos-operator": Failover,
    "node-refresh": Cordon,
    "myapp-operator": Rollout,
}
