"""The steps of `make bench`, and the clusters that they share."""

import asyncio
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from benchmarks import cycles, extremes, population, releases, starts
from benchmarks import measurements as measure
from benchmarks.observer import Observer
from benchmarks.population import Population
from benchmarks.scenarios import SCENARIOS, SPARE_NUMBERS, Failover, Release, versioned
from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.sandbox import Sandbox

_USUAL = ("actions", "releases", "starts", "change", "together", "everything_returns")
CLUSTERS = (
    (1, (*_USUAL, "webhooks", "many_pods")),
    (1, ("large_nodes",)),
    (10, ("change",)),
    (10, ("cycle",)),
)
"""By what each divides the number of nodes, and its steps."""
STEPS = tuple(dict.fromkeys(step for _, steps in CLUSTERS for step in steps))

_SINGLE_ROUNDS = 40
_IDLE_SECONDS = 5
_LARGE_NODE_IMAGES = 152
_BEGAN = time.monotonic()


def new_results(nodes: int) -> Json:
    services = {name: Json(memory={}) for name in SERVICES}
    return {"nodes": nodes, "services": services, "bytes": {}, "change": {}, "failed": []}


class Run:
    def __init__(
        self, sandbox: Sandbox, nodes: int, services: Sequence[str], rounds: int, results: Json
    ) -> None:
        self.sandbox, self.services, self.rounds, self.results = sandbox, services, rounds, results
        self.population = Population(sandbox, nodes)
        self._rows, self._burst, self._step = results["services"], nodes // 5, ""
        client = sandbox.client
        self._caches: tuple[Informer[Any], ...] = (
            Informer(client, NODES),
            Informer(client, versioned(resources.CONFIG_MAPS), namespace=chart.NAMESPACE),
            Informer(client, versioned(resources.DEPLOYMENTS)),
        )
        self._watches: list[asyncio.Task[None]] = []
        self._parts: tuple[Any, ...] = (client, *map(Observer, self._caches))
        self._scenarios = {name: kind(*self._parts) for name, kind in SCENARIOS.items()}

    async def take(self, step: str) -> None:
        self._step = step
        if not self._watches and step != "cycle":
            await self._fill()
        self._say("begins")
        await getattr(self, step)()
        await self._stop_all()

    async def close(self) -> None:
        for watch in self._watches:
            watch.cancel()
        await asyncio.gather(*self._watches, return_exceptions=True)

    def _say(self, doing: str) -> None:
        where = f"{time.monotonic() - _BEGAN:4.0f} s, {self.population.nodes} nodes"
        print(f"[{where}] {self._step}: {doing}", file=sys.stderr, flush=True)

    async def _fill(self) -> None:
        self._say("filling the cluster")
        filled, large = self.population, self._step == "large_nodes"
        await filled.add_nodes(_LARGE_NODE_IMAGES if large else population.IMAGES)
        await filled.add_pods(6)
        self.results["bytes"]["large node" if large else "node"] = filled.node_bytes
        self.results["bytes"]["pod"] = filled.pod_bytes
        for number in SPARE_NUMBERS:
            spare = population.node(number)
            spare["metadata"]["labels"]["pool"] = "spare"
            await self.sandbox.client.create(resources.NODES, spare)
        await starts.add_reader(self.sandbox)
        self._watches = [asyncio.create_task(cache.run()) for cache in self._caches]
        for cache in self._caches:
            await cache.synced.wait()

    async def actions(self) -> None:
        for name in self.services:
            self._say(name)
            row, scenario = self._rows[name], self._scenarios[name]
            replica = await self._launch(name)
            if name == "myapp-operator":
                apps = range(self._burst)
                bare = (objects.deployment(f"bare-{number}-deployment") for number in apps)
                await for_each(bare, self.sandbox.apply)
                self.results["new_apps"] = await extremes.create_apps(self.sandbox, scenario, apps)
            await measure.quiet(self.sandbox)
            await measure.at_rest(replica)
            row["single"] = await measure.one_at_a_time(scenario, _SINGLE_ROUNDS)
            if name != "node-refresh":  # Its whole purpose is to take few nodes at a time.
                row["burst"] = await measure.burst(self.sandbox, scenario, self._burst)
            if isinstance(scenario, Failover):
                self.results["late"] = await measure.lateness(scenario, 3)
            await self._stop(replica)

    async def releases(self) -> None:
        self.results["releases"] = await releases.cpu_for_releases(
            self.sandbox, Release(*self._parts), self._burst, self.rounds
        )

    async def starts(self) -> None:
        for name in self.services:
            self._say(name)
            seconds, go = defaultdict(list), []
            watches = await starts.watched_by(self.sandbox, name)
            # With nothing written, this etcd can't show that the API server's cache is current.
            replica, idle = await measure.launch(self.sandbox, name)
            await self._stop(replica)
            async with starts.kubelets_posting(self.sandbox):
                for _ in range(self.rounds):
                    seconds["imports"].append(await starts.imports(name))
                    seconds["fetch"].append(await starts.bare_fetch(self.sandbox, watches))
                    replica, synced = await measure.launch(self.sandbox, name)
                    since = time.monotonic()
                    await replica.ready()
                    seconds["synced"].append(synced)
                    seconds["ready"].append(synced + time.monotonic() - since)
                    await self._stop(replica)
                    go.append(await starts.go_baseline(self.sandbox, starts.GO_CONTROLLERS[name]))
            row = self._rows[name]
            row["start"] = {key: median(each) for key, each in seconds.items()} | {"idle": idle}
            row["go"] = {key: median(each[key] for each in go) for key in go[0]}

    async def change(self) -> None:
        seconds = await cycles.cpu_for_a_change(self.sandbox, await self._launch("node-refresh"))
        self.results["change"][self.population.nodes] = seconds

    async def together(self) -> None:
        for name in [*self.services, *self.services]:
            await self._launch(name)
        await measure.quiet(self.sandbox)
        before, beating = await measure.api_writes(self.sandbox), Failover(*self._parts)
        for second in range(_IDLE_SECONDS):
            await for_each(range(second * 80, second * 80 + 80), beating.heartbeat)
            await asyncio.sleep(1)
        self.results["idle_writes"] = await measure.api_writes(self.sandbox) - before
        self.results["status"] = await measure.command_seconds(self.sandbox, "status")

        for how in (signal.SIGTERM, signal.SIGKILL):
            self._say(f"takeover after {how.name}")
            for replica in self._running():
                self._note_memory(replica)
            times = await asyncio.gather(
                *(
                    measure.takeover(self.sandbox, name, self._scenarios[name], number, how)
                    for number, name in enumerate(self.services)
                )
            )
            for name, seconds in zip(self.services, times, strict=True):
                self._rows[name][how.name] = seconds
                if how is signal.SIGTERM:
                    await self._launch(name)
            await measure.quiet(self.sandbox)

    async def everything_returns(self) -> None:
        self.results["return"] = await extremes.all_nodes_return(
            self.sandbox, Release(*self._parts), self.population.nodes
        )

    async def webhooks(self) -> None:
        self.results["webhooks"] = await extremes.webhook_latency(self.sandbox, 300)

    async def many_pods(self) -> None:
        await self.population.add_pods(30)
        for name in self.services:
            self._say(name)
            await measure.at_rest(replica := await self._launch(name))
            await self._stop(replica)

    async def large_nodes(self) -> None:
        """A start, and the service's work on a few nodes."""
        go = {}
        for name in self.services:
            self._say(name)
            await measure.at_rest(replica := await self._launch(name))
            if name in {"taint-preserver", "ds-taint-manager", "oos-operator"}:
                await measure.timed(self._scenarios[name], range(100), bare=False)
            await self._stop(replica)
            if (controllers := starts.GO_CONTROLLERS[name]) not in go:
                go[controllers] = await starts.go_baseline(self.sandbox, controllers)
            self._rows[name]["go_large_nodes"] = go[controllers]

    async def cycle(self) -> None:
        self.results["cycle"] = await cycles.beside_kubectl(self.sandbox, self.population.nodes)

    async def _launch(self, name: str) -> Replica:
        """In a cluster as busy as a real one. What follows is timed without that noise."""
        async with starts.kubelets_posting(self.sandbox):
            return (await measure.launch(self.sandbox, name))[0]

    def _running(self) -> list[Replica]:
        return [replica for replica in self.sandbox.replicas if replica.status is None]

    def _note_memory(self, replica: Replica) -> None:
        peaks = self._rows[replica.service]["memory"]
        peaks[self._step] = max(peaks.get(self._step, 0), replica.memory())

    async def _stop(self, replica: Replica) -> None:
        await replica.get("/metrics")
        self._note_memory(replica)
        await replica.terminate()

    async def _stop_all(self) -> None:
        await asyncio.gather(*map(self._stop, self._running()))
