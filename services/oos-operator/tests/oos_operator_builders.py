"""What the tests of oos-operator share."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator.settings import Settings

EXAMPLES = Path(__file__).parents[3] / "examples/oos-operator"

KEY = "node.kubernetes.io/out-of-service"
TAINT = f"{KEY}=shutdown:NoExecute"
MARK = "nodekeeper.io/out-of-service"
BOOT = "nodekeeper.io/fenced-boot"
CLOUD = "node.cloudprovider.kubernetes.io/shutdown:NoSchedule"
ZONE = "topology.kubernetes.io/zone"
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
EXCLUDED = {"remediation.medik8s.io/exclude-from-remediation": "true"}

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
LONG = timedelta(hours=1)
TIMER = {"REQUIRE_PROOF": "false"}
UNGUARDED = {"MAX_UNHEALTHY": "100%", "MAX_UNFENCED": "0"}


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def configured(**env):
    return Settings.from_env(env)


def a_node(name="n", *, status="Unknown", since=-3600, created=-86400, taints=(), **fields):
    return Node(
        name=name,
        uid=f"uid-{name}",
        created=at(created),
        ready_status=status,
        ready_changed=at(since) if status else None,
        taints=tuple(Taint.parse(each) if isinstance(each, str) else each for each in taints),
        **fields,
    )


def a_heartbeat(renewed, *, read=0, **fields):
    return Heartbeat(read_at=at(read), renewed=at(renewed), **fields)


async def start(sandbox, *, proxy=None, wait=True, **env):
    env = {"LEADER_ELECT": "false", **env}
    return await sandbox.start("oos-operator", env=env, proxy=proxy, wait=wait)


async def start_on_timer(sandbox, **options):
    """Without proof, so that a node is tainted as soon as the other guards allow it."""
    return await start(sandbox, **TIMER, **options)


async def add(sandbox, *names, **options):
    return await asyncio.gather(*(sandbox.kubelets.add(name, **options) for name in names))


async def add_dead(sandbox, name, *, ago=LONG, **options):
    machine = await sandbox.kubelets.add(name, **options)
    await machine.die(ago=ago)
    return machine


async def kill(machines, ago=LONG):
    await asyncio.gather(*(machine.die(ago=ago) for machine in machines))


def is_tainted(node):
    return node.has_taint(KEY)


def is_released(node):
    return not node.has_taint(KEY) and not {MARK, BOOT} & node.annotations.keys()


def taint_of(node):
    (taint,) = (each for each in node.taints if each.key == KEY)
    return taint


def added_at(node):
    return datetime.fromisoformat(taint_of(node).time_added)


async def tainted(machines):
    nodes = await asyncio.gather(*(machine.get() for machine in machines))
    return {node.name for node in nodes if is_tainted(node)}


async def stay_untainted(machines, seconds=0.5):
    async def none():
        return not await tainted(machines)

    await consistently(none, seconds=seconds)


async def withheld(sandbox, machine, guard):
    return await sandbox.event(machine.name, "OutOfServiceWithheld", f"({guard})")


async def until_withheld(replica, guard, count):
    async def reached():
        return await replica.metric("nodehealth_nodes_withheld", reason=guard) == count

    await eventually(reached, f"{count} withheld for {guard}")


def lease_reads(replica, name=""):
    ending = f"/kube-node-lease/leases/{name}"
    return [request for request in replica.proxy.requests if ending in request.path]
