"""The guarantee of taint-preserver and ds-taint-manager together, against the real scheduler."""

import asyncio
import itertools
import random
from contextlib import asynccontextmanager

import pytest

from nodekeeper_common.api import resources
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.nodes.marks import STARTUP_TAINT
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.proxy import After, Before
from nodekeeper_sandbox.waiting import eventually

SEED = 4
NODE_COUNT = 50
KILLS = 4
PRESERVER, GATE = "taint-preserver", "ds-taint-manager"
STARTUP, DEDICATED = f"{STARTUP_TAINT}:NoSchedule", "dedicated=database:NoSchedule"
STRANGERS = [f"stranger-{number}" for number in range(5)]
ALONE = {"LEADER_ELECT": "false"}  # A successor need not wait for a killed leader's Lease.


async def dedicated_pool(sandbox):
    """Recorded nodes, and pending pods that would take any of them but for the taint."""
    tolerations = objects.tolerating(STARTUP_TAINT, "dedicated")
    await sandbox.apply(objects.daemon_set("network", tolerations=tolerations))
    names = (f"database-{number}" for number in range(NODE_COUNT))
    machines = [await sandbox.kubelets.add(name, taints=[DEDICATED]) for name in names]
    preserver = await sandbox.start(PRESERVER, env=ALONE)

    async def recorded():
        maps = await sandbox.client.list(resources.CONFIG_MAPS, namespace=chart.NAMESPACE)
        return sum("dedicated" in str(each.get("data")) for each in maps) == NODE_COUNT

    await eventually(recorded, "a record of every node")
    for name in STRANGERS:
        await sandbox.apply(objects.bare_pod(name))
    for name in STRANGERS:
        await sandbox.event(name, "FailedScheduling", "untolerated taint")
    return machines, preserver


async def landed(sandbox):
    """A bare pod that was ever bound is still bound, or else gone, which raises."""
    pods = [await sandbox.client.get(resources.PODS, n, namespace="default") for n in STRANGERS]
    return [pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"]]


@asynccontextmanager
async def watching_for_exposure(sandbox):
    """Every version of a Node that had neither taint, even if the scheduler missed its chance."""
    exposed, nodes = [], Informer(sandbox.client, NODES)

    def check(_, node):
        if node and not node.has_taint(STARTUP_TAINT) and DEDICATED not in map(str, node.taints):
            exposed.append(node)

    nodes.on_change(check)
    watch = asyncio.create_task(nodes.run())
    try:
        await nodes.synced.wait()
        yield nodes, exposed
    finally:
        watch.cancel()
        await asyncio.wait([watch])


async def keep_killing(sandbox, service, kills):
    """Each life ends just before or after one of its writes, so on any machine in mid-work."""
    dice = random.Random(f"{SEED} {service}")
    for _ in range(KILLS):
        await live_until_write(sandbox, service, dice.choice([Before, After]), dice.randint(1, 8))
        kills.append(service)
    await sandbox.start(service, env=ALONE)


async def live_until_write(sandbox, service, moment, number):
    proxy, writes, dead = await sandbox.proxy(), itertools.count(1), asyncio.Event()

    async def kill():
        replica.kill()
        dead.set()

    proxy.inject(
        moment(kill),
        method="PATCH|POST|PUT",
        path="/nodes|/configmaps",
        when=lambda _: next(writes) == number,
    )
    replica = await sandbox.start(service, env=ALONE, proxy=proxy, wait=False)
    await dead.wait()


@pytest.mark.slow
async def test_no_stranger_lands_on_a_returning_node_while_both_controllers_are_killed(sandbox):
    machines, preserver = await dedicated_pool(sandbox)
    preserver.kill()
    dice, kills = random.Random(SEED), []

    async def replace(machine, delay):
        await asyncio.sleep(delay)
        await machine.delete(wait=False)
        await eventually(lambda: not nodes.get(machine.name), "its Node to go", within=180)
        await machine.register(taints=[STARTUP])

    async with watching_for_exposure(sandbox) as (nodes, exposed), asyncio.TaskGroup() as tasks:
        killers = [tasks.create_task(keep_killing(sandbox, s, kills)) for s in (PRESERVER, GATE)]
        await asyncio.gather(*(replace(machine, dice.uniform(0, 10)) for machine in machines))
        await eventually(
            lambda: (
                {n.uid for n in nodes if not n.why_unavailable(STARTUP_TAINT)}
                == {machine.uid for machine in machines}
            ),
            "every node to open",
            within=180,
        )
        for killer in killers:
            killer.cancel()

    # The scheduler has seen the open nodes once it binds a pod that belongs there.
    await sandbox.apply(objects.bare_pod("database", tolerations=objects.tolerating("dedicated")))
    await sandbox.event("database", "Scheduled")
    assert await landed(sandbox) == []
    assert exposed == []
    assert min(kills.count(PRESERVER), kills.count(GATE)) >= 2


@pytest.mark.slow
async def test_with_the_preserver_held_back_a_stranger_lands_unless_the_gate_waits(sandbox):
    machines, preserver = await dedicated_pool(sandbox)
    await for_each(machines, lambda machine: machine.delete())
    preserver.kill()

    async with watching_for_exposure(sandbox) as (_, exposed):
        gate = await sandbox.start(GATE, env=ALONE)
        for machine in machines:
            await machine.register(taints=[STARTUP])
        await eventually(
            lambda: len({entry["node"] for entry in gate.logs("WaitingForRestore")}) == NODE_COUNT,
            "every node to wait for nothing but its restore",
        )
        assert (await landed(sandbox), exposed) == ([], [])

        gate.kill()
        await sandbox.start(GATE, env={**ALONE, "WAIT_FOR_RESTORE": "false"})

        taken = await eventually(lambda: landed(sandbox), "a stranger to land")
        await eventually(lambda: set(taken) <= {node.name for node in exposed})
