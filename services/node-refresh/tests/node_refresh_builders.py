"""Records for the pure tests, and a small cluster for those on the sandbox."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import msgspec

from node_refresh.checks.view import View
from node_refresh.resources.pods import Pod
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import claimant_of, progress_of
from node_refresh.resources.refresh import Refresh, Status
from node_refresh.resources.runs import Run, Runs
from node_refresh.resources.spec import Spec
from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Owner
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_common.nodes.node import DETAILED_NODES, NODES, Node, NodeCondition
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually

NOW = datetime(2026, 3, 4, 12, tzinfo=UTC)
POOL = {"pool": "a"}
SETTINGS = Settings(pod_namespace="nodekeeper", pod_name="node-refresh-0")
LAST_REFRESHED = "nodekeeper.io/last-refreshed"
KARPENTER = "karpenter.sh/termination"
JOBS = "nodekeeper-jobs"
JOB = {"type": "Job", "template": "patch"}
REBOOT = {**JOB, "expectReboot": True}
ALL_SWITCHES = {
    "node-refresh": {
        "actions": {
            "job": {"enabled": True, "templates": {"patch": objects.pod_template("patch")}},
            "delete": {"enabled": True},
        },
        "surge": {"enabled": True},
    }
}


def a_node(name, **fields):
    usual = {"created": NOW - timedelta(days=30), "labels": POOL, "ready_status": "True"}
    return Node(name=name, **{"uid": f"uid-{name}", "boot_id": "first", **usual, **fields})


def a_refresh(name="workers", *, status=None, request=None, **spec):
    spec = msgspec.convert({"targetNodeLabels": POOL, **spec}, Spec)
    return Refresh(name=name, uid=name, spec=spec, status=status or Status(), refresh_now=request)


def a_pod(name, kind="ReplicaSet", **fields):
    owner = Owner("apps/v1", kind, name, name, True) if kind else None
    return Pod(name=name, uid=name, owner=owner, **{"namespace": "default", **fields})


def conditions(*kinds, status="True", since=NOW - timedelta(hours=1)):
    return tuple(NodeCondition(kind, status, since) for kind in kinds)


def ran(at=NOW - timedelta(hours=1), **actions):
    """By node, the actions that have run on it."""
    by_node = {
        node: msgspec.json.encode(dict.fromkeys(each, Run(format_time(at), "earlier"))).decode()
        for node, each in actions.items()
    }
    return Runs(name="runs", uid="runs", by_node=by_node)


def pools_of(nodes, *refreshes, runs=None):
    return Pools(Store(nodes), Store(refreshes), Store([runs] if runs else []))


async def start(sandbox, **env):
    return await sandbox.start("node-refresh", env={"LEADER_ELECT": "false", **env})


async def add_nodes(sandbox, *names, labels=POOL, **more):
    """They are refreshed in the order of their names, if that is the order given."""
    return [await sandbox.kubelets.add(name, labels=labels, **more) for name in names]


async def run_on(sandbox, node, *manifests):
    """Start workloads on one node without pinning them to it, and wait until they are ready."""
    others = [each for each in sandbox.kubelets.nodes.values() if each is not node]
    for other in others:
        await other.taint("test/elsewhere:NoSchedule")
    for manifest in manifests:
        await sandbox.apply(manifest)
    for manifest in manifests:
        await until_ready(sandbox, manifest)
    for other in others:
        await other.taint(remove=["test/elsewhere"])


async def until_ready(sandbox, manifest):
    async def ready():
        stored = await sandbox.read(manifest)
        if manifest["kind"] == "Pod":
            return stored["status"]["phase"] == "Running"
        return stored.get("status", {}).get("readyReplicas") == manifest["spec"]["replicas"]

    await eventually(ready, f"{manifest['metadata']['name']} to be ready")


async def close_budget(sandbox, app):
    """A budget that lets none of the app's pods go."""
    budget = objects.disruption_budget(app, maxUnavailable=0)
    await sandbox.apply(budget)

    async def counted():
        return (await sandbox.read(budget))["status"].get("expectedPods")

    await eventually(counted, "the budget to count its pods")
    return budget


async def hold_drain(sandbox, node, app="guarded"):
    """Keep the node's drain from finishing until the returned budget is deleted."""
    await run_on(sandbox, node, objects.deployment(app))
    return await close_budget(sandbox, app)


async def apply_refresh(sandbox, name="workers", labels=POOL, **spec):
    manifest = objects.node_refresh(name, labels, **spec)
    await sandbox.apply(manifest)
    return manifest


async def status_of(sandbox, name="workers"):
    return (await sandbox.client.get(resources.NODE_REFRESHES, name)).get("status", {})


async def until_status(sandbox, phase, saying="", name="workers", within=90):
    async def reached():
        status = await status_of(sandbox, name)
        assert status.get("phase") == phase, status
        assert saying in message_of(status), status
        return status

    return await eventually(reached, f"{name} to be {phase}", within=within)


def message_of(status):
    return status["conditions"][-1]["message"]


def conditions_of(status):
    return {each["type"]: each["status"] for each in status["conditions"]}


async def uncordon(node):
    await node.edit(NodeChange(cordoned=False))


def released(node):
    return not node.cordoned and claimant_of(node) is None


def refreshed(node):
    return released(node) and LAST_REFRESHED in node.annotations


def at_step(step):
    return lambda node: (progress := progress_of(node)) and progress.step == step


def cordons(*replicas):
    """The nodes that these replicas cordoned, in order."""
    return [
        write.path.rpartition("/")[2]
        for replica in replicas
        for write in replica.proxy.writes("/nodes/")
        if write.status == 200 and write.json().get("spec", {}).get("unschedulable")
    ]


async def look_at(sandbox, *, later=timedelta()):
    return Cluster(
        sandbox.client, Store(await sandbox.client.list(DETAILED_NODES)), utc_now() + later
    )


@asynccontextmanager
async def watching(sandbox, resource, handler):
    """Call `handler` with the cache after every change that the API server reports."""
    informer = Informer(sandbox.client, resource)
    informer.on_change(lambda *_: handler(informer))
    task = asyncio.create_task(informer.run())
    await informer.synced.wait()
    try:
        yield informer
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def counting_cordons(sandbox):
    """Gives a list of how many nodes were cordoned, after each change."""
    counts = []
    async with watching(sandbox, NODES, lambda all_: counts.append(sum(n.cordoned for n in all_))):
        yield counts


def view_of(nodes, *refreshes, at=NOW, runs=None, **more):
    return View(pools_of(nodes, *refreshes, runs=runs), at, SETTINGS, **more)
