"""Records for the pure tests, and a small cluster for those on the sandbox."""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
from msgspec.structs import replace

from node_refresh.api.maintenance import MAINTENANCES, Maintenance, Origin
from node_refresh.api.maintenance import Spec as MaintenanceSpec
from node_refresh.api.maintenance_status import Outcome, Reason, Result, Run, Step
from node_refresh.api.maintenance_status import Status as MaintenanceStatus
from node_refresh.api.mark import has_traces
from node_refresh.api.refresh import Cycle, Refresh, Status
from node_refresh.api.spec import ActionRules, Spec
from node_refresh.checks import ADMISSION
from node_refresh.checks.check import first_blocker
from node_refresh.checks.view import Request, View
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.pods import Pod, Workload
from node_refresh.pools.pool import Pools
from node_refresh.refresh.decision import ChooseNode, decide
from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import ConflictError, NotFoundError
from nodekeeper_common.nodes.node import DETAILED_NODES, NODES, Node, NodeCondition
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually

NOW = datetime(2026, 3, 4, 12, tzinfo=UTC)
CYCLE = Cycle("cycle", NOW - timedelta(hours=1))
POOL = {"pool": "a"}
SETTINGS = Settings(pod_namespace="nodekeeper", pod_name="node-refresh-0")
LAST_REFRESHED = "nodekeeper.io/last-refreshed"
NOT_READY_TAINT = "node.kubernetes.io/not-ready"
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
    usual["conditions"] = conditions("RebootRequired", status="False")
    return Node(name=name, **{"uid": f"uid-{name}", "boot_id": "first", **usual, **fields})


def a_refresh(name="workers", *, status=None, request=None, **spec):
    spec = msgspec.convert({"targetNodeLabels": POOL, **spec}, Spec)
    return Refresh(name=name, uid=name, spec=spec, status=status or Status(), refresh_now=request)


def running(name="workers", **spec):
    """A NodeRefresh in the middle of a cycle."""
    return a_refresh(name, status=Status(cycle=CYCLE), **spec)


def a_pod(name, kind="Deployment", owner=None, **fields):
    """A ready pod on the node a. `owner` names its workload, if that is not the pod's own name."""
    namespace = fields.pop("namespace", "default")
    workload = Workload(kind, namespace, owner or name) if kind else None
    usual = {"uid": name, "node": "a", "ready": True, "owner_api_version": "apps/v1"}
    return Pod(name=name, namespace=namespace, workload=workload, **usual | fields)


def a_maintenance(node="a", name=None, *, of=None, status=None, fields=None, **spec):
    """Asked for by hand, or by the NodeRefresh `of`. `fields` go to the record itself."""
    spec = msgspec.convert({"nodeName": node, **spec}, MaintenanceSpec)
    if of:
        cycle = of.status.cycle.id if of.status.cycle else ""
        origin = Origin(of.name, of.uid, cycle, "schedule", of.generation, when=of.spec.when)
        spec = replace(spec, refresh=origin, action=spec.action or of.spec.action)
    name = name or f"on-{node}"
    usual = {"name": name, "uid": name, "created": NOW, "status": status or MaintenanceStatus()}
    return Maintenance(spec=spec, **usual | (fields or {}))


def at(step, node="a", since=NOW, **fields):
    """The status of a NodeMaintenance that has reached a step."""
    usual = {"phase": step.value, "node_uid": f"uid-{node}", "cordon_time": since, "since": since}
    return MaintenanceStatus(step=step, **usual | fields)


def draining(refresh, nodes, **fields):
    """The records of the nodes that the NodeRefresh has begun."""
    fields |= {"pools": (refresh.name,)}
    return [a_maintenance(it, of=refresh, status=at(Step.DRAINING, it, **fields)) for it in nodes]


def ran(refresh, node, *actions, time=NOW - timedelta(hours=1), result=Result.SUCCEEDED):
    """The finished record of these actions, or of the NodeRefresh's first."""
    rules = [msgspec.convert(each, ActionRules) for each in actions] or [refresh.spec.action]
    reason = Reason.VERIFIED if result is Result.SUCCEEDED else Reason.ACTION_FAILED
    runs, outcome = tuple(Run(each, time) for each in rules), Outcome(result, reason, "", time)
    status = at(Step.FINISHED, node, time, runs=runs, outcome=outcome, release_time=time)
    return a_maintenance(node, f"{node}-{time:%d%H%M%S}", of=refresh, status=status)


def conditions(*kinds, status="True", since=NOW - timedelta(hours=1)):
    return tuple(NodeCondition(kind, status, since) for kind in kinds)


def view_of(nodes, *refreshes, at=NOW, records=(), pods=(), budgets=(), settings=SETTINGS, **more):
    caches = Caches(*map(Store, (nodes, refreshes, records, pods, budgets)))
    return View(caches, Pools(caches, settings), at, settings, **more)


def next_nodes(refresh, view):
    """The names of the nodes that may start now, in order, as far as the caches decide it."""
    queue = view.pool(refresh).queue if decide(refresh, view) == ChooseNode() else ()
    asked = (
        Request.for_candidate(refresh, it, view.caches.nodes.get(it.name), view) for it in queue
    )
    return "".join(it.node.name for it in asked if not first_blocker(ADMISSION, it, view))


async def start(sandbox, **env):
    return await sandbox.start("node-refresh", env={"LEADER_ELECT": "false", **env})


async def add_nodes(sandbox, *names, labels=POOL, **more):
    """They are refreshed in the order of their names, if that is the order given."""
    added = [await sandbox.kubelets.add(name, labels=labels, **more) for name in names]
    # The API server gives every new Node this taint, and the node controller then removes it.
    for machine in added:
        await machine.until(lambda node: not (node.ready and node.has_taint(NOT_READY_TAINT)))
    return added


async def run_on(sandbox, node, *manifests):
    """Start workloads on one node without pinning them to it, and wait until they are ready."""
    others = [each for each in sandbox.kubelets.nodes.values() if each is not node]
    for other in others:
        await other.taint("test/elsewhere:NoSchedule")
    for manifest in manifests:
        await sandbox.apply(manifest)
    for manifest in manifests:
        await eventually(partial(_runs_only_on, sandbox, node, manifest), f"pods on {node.name}")
        await until_ready(sandbox, manifest)
    for other in others:
        await other.taint(remove=["test/elsewhere"])


async def _runs_only_on(sandbox, node, manifest):
    """The scheduler may see a pod before the taints. A pod that it puts elsewhere is replaced."""
    labels = manifest["spec"].get("template", manifest)["metadata"]["labels"]
    namespace = manifest["metadata"].get("namespace", "default")
    pods = [it for it in sandbox.kubelets.find(**labels) if it.namespace == namespace]
    for pod in pods:
        if pod.node not in {"", node.name}:
            with suppress(NotFoundError, ConflictError):
                await sandbox.client.delete(
                    resources.PODS, pod.name, namespace=namespace, uid=pod.uid
                )
    if not pods and manifest["kind"] == "Pod":
        await sandbox.apply(manifest)
    wanted = manifest["spec"].get("replicas", 1)
    return [(it.node, it.ready) for it in pods] == [(node.name, True)] * wanted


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


async def until_status(sandbox, phase, reason=None, name="workers", within=60, progress=None):
    async def reached():
        status = await status_of(sandbox, name)
        assert status.get("phase") == phase, status
        assert reason in {None, reason_of(status)}, status
        assert progress in {None, status.get("progress")}, status
        return status

    return await eventually(reached, f"{name} to be {phase}", within=within)


async def records_of(sandbox, node=None):
    """The NodeMaintenances of one node or of all, in the order in which they ended."""
    found = await sandbox.client.list(MAINTENANCES)
    return sorted((it for it in found if node in {None, it.node_name}), key=lambda it: it.order)


async def until_step(sandbox, node, step, reason=None, *, naming="", within=60):
    """Waits until a NodeMaintenance of the node is at this step, waiting for this reason."""

    async def reached():
        records = await records_of(sandbox, node)
        for it in reversed(records):
            said = it.status.condition("Progressing")
            if it.step == step and reason in {None, said.reason} and naming in (said.message or ""):
                return it
        raise AssertionError([(it.step, it.status.condition("Progressing")) for it in records])

    return await eventually(reached, f"{node} to be at {step}", within=within)


async def until_job_runs(sandbox, node):
    """Waits until the controller has stored that the Job on this node has started."""

    async def seen():
        acting = (it for it in await records_of(sandbox, node) if it.step is Step.ACTING)
        return any(not it.status.runs[-1].waiting for it in acting)

    await eventually(seen, f"the Job on {node} to run")


def reason_of(status):
    return status["conditions"][-1]["reason"]


def message_of(status):
    return status["conditions"][-1]["message"]


def conditions_of(status):
    return {each["type"]: each["status"] for each in status["conditions"]}


async def uncordon(node):
    await node.edit(NodeChange(cordoned=False))


def released(node):
    return not node.cordoned and not has_traces(node)


def refreshed(node):
    return released(node) and LAST_REFRESHED in node.annotations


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
