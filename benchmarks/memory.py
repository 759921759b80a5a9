"""Each controller's peak memory in a large cluster, under its heaviest work, beside Go's."""

import asyncio
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from benchmarks import measurements as measure
from benchmarks import no_room, population
from benchmarks.population import POOL, Population, node_name
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.processes import Process
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.sandbox import Sandbox, open_sandbox
from nodekeeper_sandbox.waiting import eventually

# These are the controllers of kube-controller-manager whose caches come nearest to ours.
_GO_CONTROLLERS = {
    "Nodes": ("ttl",),
    "Nodes and ConfigMaps": ("ttl", "root-ca-certificate-publisher"),
    "Nodes and pods": ("daemonset",),
}
GO_BASELINES = {
    "taint-preserver": "Nodes and ConfigMaps",
    "ds-taint-manager": "Nodes and pods",
    "oos-operator": "Nodes",
    "node-refresh": "Nodes and pods",
}
# These switch off guards that would stop a burst on purpose, and waits that aren't work.
_ENV = {
    "ds-taint-manager": {"INHERITED_POD_GRACE": "0s"},
    "oos-operator": {"REQUIRE_PROOF": "false", "MAX_UNFENCED": "0", "RECOVERY_THRESHOLD": "0s"},
    "myapp-operator": {"WEBHOOK_ENABLED": "false"},
}
_PODS_PER_NODE, _MANY_PODS_PER_NODE = 6, 30


async def peaks(nodes: int) -> Json:
    """MiB by work and by service. The proof of no room is here, since it needs the same pods."""
    async with open_sandbox(controllers=False) as sandbox:
        filled = Population(sandbox)
        await filled.add_nodes(nodes)
        await filled.add_pods(_PODS_PER_NODE)
        cluster = _Cluster(sandbox, nodes)
        watch = asyncio.create_task(cluster.nodes.run())
        try:
            await cluster.nodes.synced.wait()
            found = await cluster.with_and_without_apprise("usual", cluster.usual)
            found["go"] = await _go_baselines(sandbox, _GO_CONTROLLERS)
            found["usual"] |= await cluster.create_apps()
            found |= await cluster.with_and_without_apprise("return", cluster.all_nodes_return)
            await filled.add_pods(_MANY_PODS_PER_NODE)
            found |= await cluster.with_and_without_apprise("many pods", cluster.with_many_pods)
            found["go, many pods"] = await _go_baselines(sandbox, ["Nodes and pods"])
            return found | {"no room": await no_room.beside_a_list(sandbox, nodes)}
        finally:
            watch.cancel()
            await asyncio.wait([watch])


class _Cluster:
    def __init__(self, sandbox: Sandbox, size: int) -> None:
        self.nodes = Informer(sandbox.client, NODES)
        self._sandbox, self._client = sandbox, sandbox.client
        # node-refresh takes the first nodes, and oos-operator then spares those for a while.
        self._all, self._burst = range(size), range(size - size // 5, size)
        self._notify: dict[str, str] = {}
        self._peaks: dict[str, float] = {}
        self._serial = itertools.count()

    async def with_and_without_apprise(
        self, name: str, work: Callable[[], Awaitable[None]]
    ) -> Json:
        found = {}
        async with measure.answering({}) as address:
            apprise = {"NOTIFY_URL": f"json://{address}", "NOTIFY_ON": "all"}
            for key, env in {name: {}, f"{name}, Apprise": apprise}.items():
                self._notify, self._peaks = env, {}
                await work()
                found[key] = self._peaks
                print(key, self._peaks, file=sys.stderr)
        self._notify = {}
        return found

    async def usual(self) -> None:
        """A fifth of the nodes need the controller at once."""
        async with self._running("taint-preserver"):
            await self._taint(self._burst, f"dedicated-{next(self._serial)}")
        async with self._running("oos-operator"):
            await self._report_ready("Unknown")
            await self._until(self._burst, lambda it: it.has_taint(marks.OUT_OF_SERVICE_TAINT))
            await self._report_ready("True")
            await self._until(self._burst, lambda it: not it.has_taint(marks.OUT_OF_SERVICE_TAINT))
        await self._release_and_refresh()

    async def with_many_pods(self) -> None:
        """Only these two controllers cache pods."""
        await self._release_and_refresh()

    async def all_nodes_return(self) -> None:
        """Every Node is deleted and registers again, gets its taint back and is released."""
        taint, startup = f"dedicated-{next(self._serial)}", _taints(marks.STARTUP_TAINT)
        async with (
            self._running("taint-preserver") as preserver,
            self._running("ds-taint-manager", WAIT_FOR_RESTORE="true"),
        ):
            await self._taint(self._all, taint)
            await measure.at_rest(preserver)
            await for_each(self._all, lambda n: self._client.delete(NODES, node_name(n)))
            await eventually(lambda: not len(self.nodes), within=measure.PATIENCE)
            await for_each(
                self._all, lambda n: self._client.create(NODES, population.node(n, startup))
            )
            await self._until(
                self._all, lambda it: it.has_taint(taint) and not it.has_taint(marks.STARTUP_TAINT)
            )
        await self._taint(self._all)

    async def create_apps(self) -> dict[str, float]:
        async def all_are_there() -> bool:
            await measure.at_rest(replica)
            return len(await self._client.list(resources.DEPLOYMENTS)) == len(self._burst)

        self._peaks = {}
        async with self._running("myapp-operator") as replica:
            await for_each(self._burst, lambda n: self._sandbox.apply(objects.my_app(f"app-{n}")))
            await eventually(all_are_there, within=measure.PATIENCE)
        return self._peaks

    async def _release_and_refresh(self) -> None:
        async with self._running("ds-taint-manager", WAIT_FOR_RESTORE="false"):
            await self._taint(self._burst, marks.STARTUP_TAINT)
            await self._until(self._burst, lambda it: not it.has_taint(marks.STARTUP_TAINT))
        # Some nodes pass the room check and are cordoned. They wait there, so no pod is lost.
        drain = {"requireRoom": "All", "leaveLoadBalancersSeconds": 800}
        refresh = objects.node_refresh("bench", POOL, maxUnavailable=10, drain=drain)
        async with self._running("node-refresh") as replica:
            await self._sandbox.apply(refresh)
            await measure.until_logged(replica, measure.CORDONED, 5)
            await self._sandbox.delete(refresh)
            await self._until(self._all, lambda it: not it.cordoned)

    @asynccontextmanager
    async def _running(self, service: str, **env: str) -> AsyncIterator[Replica]:
        env |= _ENV.get(service, {}) | self._notify
        replica = await measure.launch(self._sandbox, service, **env)
        yield replica
        await measure.at_rest(replica)
        await replica.get("/metrics")
        self._peaks[service] = replica.memory()
        await replica.terminate()

    async def _taint(self, numbers: range, *keys: str) -> None:
        """Returns once the cache has seen the writes."""

        async def patch(number: int) -> None:
            change = {"spec": {"taints": _taints(*keys)}}
            self.nodes.absorb(await self._client.patch(NODES, node_name(number), change))

        await for_each(numbers, patch)

    async def _report_ready(self, status: str) -> None:
        ready = population.condition("Ready", status, timedelta(hours=1))
        body = {"status": {"conditions": [ready]}}
        await for_each(
            map(node_name, self._burst),
            lambda name: self._client.patch(
                NODES, name, body, subresource="status", how=Patch.STRATEGIC
            ),
        )

    async def _until(self, numbers: range, check: Callable[[Node], bool]) -> None:
        def holds() -> bool:
            return all(it and check(it) for it in map(self.nodes.get, map(node_name, numbers)))

        await eventually(holds, within=measure.PATIENCE)


def _taints(*keys: str) -> Sequence[Json]:
    return [{"key": key, "effect": "NoSchedule"} for key in keys]


async def _go_baselines(sandbox: Sandbox, names: Iterable[str]) -> dict[str, float]:
    """Their peaks once their caches are filled. They may only read, so they do no work."""
    found, log = {}, sandbox.plane.folder / "go-baseline.log"
    kubeconfig = await measure.account(sandbox, "go-baseline", "get", "list", "watch")
    for name in names:
        controllers = [f"{each}-controller" for each in _GO_CONTROLLERS[name]]
        flags = [f"--kubeconfig={kubeconfig}", f"--controllers={','.join(controllers)}"]
        flags += ["--leader-elect=false", "--secure-port=0"]
        log.unlink(missing_ok=True)
        program = sandbox.plane.binaries / "kube-controller-manager"
        manager = Process([program, *flags], log)
        try:
            await measure.until_logged(manager, '"Caches are synced" controller=', len(controllers))
            found[name] = manager.memory()
        finally:
            manager.kill()
    return found
