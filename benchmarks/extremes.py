"""Runs beyond the table: every node returning at once, many MyApps, and the webhooks."""

import asyncio
import time
from statistics import median, quantiles

from benchmarks import population
from benchmarks.measurements import launch, quiet
from benchmarks.population import node_name
from benchmarks.scenarios import Scenario
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.errors import ApiError
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.sandbox import Sandbox
from nodekeeper_sandbox.waiting import eventually


async def all_nodes_return(sandbox: Sandbox, scenario: Scenario, count: int) -> Json:
    client, nodes = sandbox.client, scenario.nodes
    await launch(sandbox, "taint-preserver")
    await launch(sandbox, "ds-taint-manager", WAIT_FOR_RESTORE="true")
    await for_each(range(count), lambda number: scenario.set_taints(number, f"dedicated-{number}"))
    await quiet(sandbox)

    gone = [nodes.expect(node_name(number), lambda _, new: not new) for number in range(count)]
    started = time.time()
    await for_each(range(count), lambda number: client.delete(resources.NODES, node_name(number)))
    deletion = max(await asyncio.gather(*gone)) - started

    opened = [
        nodes.expect(
            node_name(number), lambda _, new: new and not new.has_taint(marks.STARTUP_TAINT)
        )
        for number in range(count)
    ]
    startup, started = [{"key": marks.STARTUP_TAINT, "effect": "NoSchedule"}], time.time()
    await for_each(
        range(count), lambda n: client.create(resources.NODES, population.node(n, startup))
    )
    registration = time.time() - started
    reopening = max(await asyncio.gather(*opened)) - started
    back = (nodes.cache.get(node_name(number)) for number in range(count))
    return {
        "deletion": deletion,
        "registration": registration,
        "return": reopening,
        "restored": sum(
            bool(node and node.has_taint(f"dedicated-{n}")) for n, node in enumerate(back)
        ),
    }


async def create_apps(sandbox: Sandbox, scenario: Scenario, numbers: range) -> float:
    """Seconds until each has its Deployment. myapp-operator must be running."""
    made = [
        scenario.deployments.expect(f"default/app-{number}-deployment", lambda _, new: new)
        for number in numbers
    ]
    started = time.time()
    await for_each(numbers, lambda number: sandbox.apply(objects.my_app(f"app-{number}")))
    return max(await asyncio.gather(*made)) - started


async def webhook_latency(sandbox: Sandbox, rounds: int) -> Json:
    """A dry-run create, without the webhooks and through both of them."""

    async def create() -> float:
        started = time.monotonic()
        path, body = resources.MY_APPS.path("default"), objects.my_app("probe")
        try:
            await sandbox.client.request("POST", path, query={"dryRun": "All"}, body=body)
        except ApiError as cause:
            raise AssertionError(cause) from None
        return time.monotonic() - started

    async def sample() -> Json:
        await quiet(sandbox)
        await eventually(create)
        times = [await create() for _ in range(rounds)]
        return {"median": median(times), "p99": quantiles(times, n=100)[98]}

    without = await sample()
    replica, _ = await launch(sandbox, "myapp-operator", WEBHOOK_ENABLED="true")
    await replica.ready()
    return {"without": without, "with": await sample()}
