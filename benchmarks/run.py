"""One run: a cluster of one size, and every measurement on it."""

import asyncio
import signal
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from statistics import median
from typing import Any

from benchmarks import extremes, population
from benchmarks import measurements as measure
from benchmarks.observer import Observer
from benchmarks.population import Population
from benchmarks.scenarios import SCENARIOS, SPARE_NUMBERS, Failover, Release, versioned
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.sandbox import Sandbox, open_sandbox

_SINGLE_ROUNDS = 40
_IDLE_SECONDS = 20


class Run:
    def __init__(self, sandbox: Sandbox, nodes: int, services: Sequence[str], rounds: int) -> None:
        self.sandbox, self.services, self.rounds = sandbox, services, rounds
        self.population = Population(sandbox, nodes)
        self.results: Json = {"nodes": nodes, "services": defaultdict(dict)}
        self._burst = nodes // 5
        self._started = time.monotonic()
        client = sandbox.client
        self.caches: tuple[Informer[Any], ...] = (
            Informer(client, NODES),
            Informer(client, versioned(resources.CONFIG_MAPS), namespace=chart.NAMESPACE),
            Informer(client, versioned(resources.DEPLOYMENTS)),
        )
        self._parts: tuple[Any, ...] = (client, *map(Observer, self.caches))
        self._scenarios = {name: kind(*self._parts) for name, kind in SCENARIOS.items()}

    def say(self, doing: str) -> None:
        elapsed, nodes = time.monotonic() - self._started, self.population.nodes
        print(f"[{nodes} nodes, {elapsed:4.0f} s] {doing}", file=sys.stderr, flush=True)

    async def fill(self) -> None:
        self.say("filling the cluster")
        await self.population.add_nodes()
        await self.population.add_pods(6)
        for number in SPARE_NUMBERS:
            spare = population.node(number)
            spare["metadata"]["labels"]["pool"] = "spare"
            await self.sandbox.client.create(resources.NODES, spare)
        self.results["bytes"] = {
            "node": self.population.node_bytes,
            "pod": self.population.pod_bytes,
        }

    async def actions(self) -> None:
        for name in self.services:
            self.say(f"{name}: one object at a time")
            row, scenario = self.results["services"][name], self._scenarios[name]
            replica, _ = await measure.launch(self.sandbox, name)
            if name == "myapp-operator":
                apps = range(max(self._burst, _SINGLE_ROUNDS))
                row["apps"] = len(apps)
                bare = (objects.deployment(f"bare-{number}-deployment") for number in apps)
                await for_each(bare, self.sandbox.apply)
                row["create"] = await extremes.create_apps(self.sandbox, scenario, apps)
            await measure.quiet(self.sandbox)
            row["single"] = await measure.one_at_a_time(scenario, _SINGLE_ROUNDS)
            if name != "node-refresh":  # Its whole purpose is to take nodes one at a time.
                self.say(f"{name}: {self._burst} at once")
                row["burst"] = await measure.burst(self.sandbox, scenario, self._burst, self.rounds)
            if isinstance(scenario, Failover):
                row["late"] = await measure.lateness(scenario, 5)
            await replica.get("/metrics")
            await self._stop(replica)

    async def starts(self) -> None:
        go, floor, seconds = [], [], defaultdict(list)
        for number in range(1, self.rounds + 1):
            self.say(f"start-up, round {number}")
            go.append(await measure.go_baseline(self.sandbox))
            floor.append(await measure.start_floor(self.sandbox))
            for name in self.services:
                replica, took = await measure.launch(self.sandbox, name)
                seconds[name].append(took)
                await self._stop(replica)
        for name, rounds in {"go": go, "start_floor": floor}.items():
            self.results[name] = {key: median(each[key] for each in rounds) for key in rounds[0]}
        for name in self.services:
            self.results["services"][name]["start"] = median(seconds[name])

    async def kopf(self) -> None:
        self.say("the kopf baseline")
        scenario, last = Release(*self._parts), self.population.nodes - 1
        await scenario.cause(last)
        acted, started = scenario.effect(last, bare=False), time.time()
        operator = measure.kopf_baseline(self.sandbox)
        try:
            self.results["kopf"] = {
                "start": await asyncio.wait_for(acted, 600) - started,
                "single": await measure.one_at_a_time(scenario, _SINGLE_ROUNDS),
                "burst": await measure.burst(self.sandbox, scenario, self._burst, 1),
                "memory": operator.memory(),
            }
        finally:
            operator.kill()

    async def together(self) -> None:
        self.say("all services, idle but for heartbeats")
        for name in [*self.services, *self.services]:
            await measure.launch(self.sandbox, name)
        await measure.quiet(self.sandbox)
        before, beating = await measure.api_writes(self.sandbox), Failover(*self._parts)
        for second in range(_IDLE_SECONDS):
            some = range(second * 20, second * 20 + 20)
            await for_each(some, beating.heartbeat)
            await asyncio.sleep(1)
        self.results["idle_writes"] = await measure.api_writes(self.sandbox) - before
        self.results["status"] = await measure.command_seconds(self.sandbox, "status")

        for how in (signal.SIGTERM, signal.SIGKILL):
            self.say(f"takeover after {how.name}")
            times = await asyncio.gather(
                *(
                    measure.takeover(self.sandbox, name, self._scenarios[name], number, how)
                    for number, name in enumerate(self.services)
                )
            )
            for name, seconds in zip(self.services, times, strict=True):
                self.results["services"][name][how.name] = seconds
                if how is signal.SIGTERM:
                    await measure.launch(self.sandbox, name)
            await measure.quiet(self.sandbox)
        await self._stop_all()

    async def everything_returns(self) -> None:
        self.say("every node is deleted, and returns")
        self.results["return"] = await extremes.all_nodes_return(
            self.sandbox, Release(*self._parts), self.population.nodes
        )
        await self._stop_all()

    async def many_pods(self) -> None:
        self.say(f"filling to {self.population.nodes * 30} pods")
        await self.population.add_pods(30)
        memory = {"go": (await measure.go_baseline(self.sandbox))["memory"]}
        for name in self.services:
            self.say(f"{name}: memory")
            replica, _ = await measure.launch(self.sandbox, name)
            await measure.quiet(self.sandbox)
            await replica.get("/metrics")
            memory[name] = replica.memory()
            await replica.terminate()
        self.results["many_pods"] = memory

    async def webhooks(self) -> None:
        self.say("webhook latency")
        self.results["webhooks"] = await extremes.webhook_latency(self.sandbox, 500)
        await self._stop_all()

    async def _stop(self, replica: Replica) -> None:
        row = self.results["services"][replica.service]
        row["memory"] = max(row.get("memory", 0), replica.memory())
        await replica.terminate()

    async def _stop_all(self) -> None:
        await asyncio.gather(*(self._stop(r) for r in self.sandbox.replicas if r.status is None))


STEPS = ("actions", "starts", "kopf", "together", "everything_returns", "many_pods", "webhooks")


@asynccontextmanager
async def open_run(nodes: int, services: Sequence[str], rounds: int) -> AsyncIterator[Run]:
    async with open_sandbox(controllers=False) as sandbox:
        run = Run(sandbox, nodes, services, rounds)
        await run.fill()
        watches = [asyncio.create_task(cache.run()) for cache in run.caches]
        try:
            for cache in run.caches:
                await cache.synced.wait()
            yield run
        finally:
            for watch in watches:
                watch.cancel()
