"""What node-refresh tells the `nodekeeper` command. Read-only, and needs no running controller."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from node_refresh.checks import equipment, readability
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.forecast.explanations import explain_node
from node_refresh.forecast.maintenances import MaintenanceSummary
from node_refresh.forecast.manifest import as_applied
from node_refresh.forecast.outlook import Outlook
from node_refresh.forecast.plan import Plan, plan_of
from node_refresh.forecast.summary import RefreshSummary, summary_of
from node_refresh.resources import runs
from node_refresh.resources.maintenance import MAINTENANCES, Maintenance, maker_named
from node_refresh.resources.own_pod import OwnPod
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import claimant_of, progress_of
from node_refresh.resources.refresh import KOPF_FINALIZER, REFRESHES, Refresh, Step
from node_refresh.scheduling.status import claimed_node
from node_refresh.scheduling.stored_times import corrected
from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.permissions import Account, Permission
from nodekeeper_common.errors import MissingPermissionError, NotFoundError
from nodekeeper_common.on_call.pause import pause_permission, read_pause
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster, Diagnosis, Explanation, Finding

_NAME = "node-refresh"
_START_IT = "start node-refresh, or run `node-refresh cleanup`"


async def plan(cluster: Cluster, settings: Settings, manifest: Json) -> Plan:
    """Raises ManifestError for a manifest that the API server would refuse."""
    stored = await _list_refreshes(cluster)
    refresh = as_applied(manifest, stored)
    stored.put(refresh.name, refresh)
    return await plan_of(await Outlook.of(refresh, *await _look(cluster, stored, settings)))


async def refreshes(cluster: Cluster, settings: Settings) -> list[RefreshSummary]:
    stored = await _list_refreshes(cluster)
    return list(map(summary_of, await _outlooks(cluster, stored, settings)))


async def maintenances(cluster: Cluster) -> list[MaintenanceSummary]:
    stored = sorted(await _list_maintenances(cluster), key=lambda it: (it.node_name, it.name))
    return [MaintenanceSummary.of(each, cluster.now) for each in stored]


def cordoned_by_others(cluster: Cluster) -> list[str]:
    cordoned = (node for node in cluster.nodes if node.cordoned)
    return sorted(n.name for n in cordoned if not ((it := progress_of(n)) and it.owns_cordon(n)))


async def _list_maintenances(cluster: Cluster) -> Store[Maintenance]:
    # Their CRD may be missing, or be newer than the roles of whoever asks.
    with suppress(NotFoundError, MissingPermissionError):
        return Store(await cluster.client.list(MAINTENANCES))
    return Store()


async def explain(
    cluster: Cluster, settings: Settings, only: str | None = None
) -> list[Explanation]:
    """Without `only`, the nodes in their turn. One that awaits it is `ok` until then."""
    nodes = [n for n in cluster.nodes if (n.name == only if only else claimant_of(n) is not None)]
    if not nodes:
        return []
    view, reader = await _look(cluster, await _list_refreshes(cluster), settings)
    nodes.sort(key=lambda node: node.name)
    return [await explain_node(node, view, reader) for node in nodes]


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    findings = []
    for node in sorted(cluster.nodes, key=lambda node: node.name):
        subject, progress = f"Node {node.name}", progress_of(node)
        if progress and progress.step is Step.FAILED:
            problem = f"it stays cordoned for {claimant_of(node)}: {progress.failure}"
            fix = f"repair the node, then run kubectl uncordon {node.name}"
            findings.append(Finding(subject=subject, problem=problem, fix=fix))
        elif progress and not (running or progress.step is Step.PARKED):
            problem = (
                f"{maker_named(claimant_of(node) or '')} holds it, and no controller is running"
            )
            findings.append(Finding(subject=subject, problem=problem, fix=_START_IT))
    for outlook in await _outlooks(cluster, await _list_refreshes(cluster), settings):
        subject = f"NodeRefresh {outlook.refresh.name}"
        found = _problems(outlook, running=running)
        findings += [Finding(subject=subject, problem=problem, fix=fix) for problem, fix in found]
    return findings


def _problems(outlook: Outlook, *, running: bool) -> Iterator[tuple[str, str]]:
    refresh, view = outlook.refresh, outlook.view
    edit = f"kubectl edit noderefresh {refresh.name}"
    if KOPF_FINALIZER in refresh.finalizers and not running:
        yield f"no controller is running to remove its finalizer {KOPF_FINALIZER}", _START_IT
    for unreadable in readability.check(refresh, view):
        yield unreadable.message, unreadable.way_out
    if refresh.problem:
        yield refresh.problem, edit
        return
    pool = view.pools.of(refresh.spec)
    if not any(map(view.settings.selects, pool)):
        yield "it selects no node", edit
    elif len(view.pools.nodes) == 1:
        yield "the cluster has one node, whose pods would have nowhere to go", "add a node"
    for hold in outlook.pool.holds:
        if hold.reason == equipment.REASON:
            yield hold.message, hold.way_out
        elif hold.reason in {"NodesLeft", "WorkloadsNotReady", "CanaryFailed"}:
            yield hold.message, f"see what blocks with `nodekeeper plan {refresh.name}`"


async def _list_refreshes(cluster: Cluster) -> Store[Refresh]:
    try:
        stored = await cluster.client.list(REFRESHES)
    except NotFoundError:  # The CRD is not installed.
        return Store()
    return Store(_up_to_date(each, cluster) for each in stored)


def _up_to_date(refresh: Refresh, cluster: Cluster) -> Refresh:
    """The status is only what a controller last saw, and none may be running."""
    refresh = corrected(refresh, cluster.now)
    status = refresh.status
    for claim in status.nodes:
        node = claimed_node(claim, cluster.nodes)
        if claim.step in {Step.DRAINING, Step.ACTING} and not (node and node.cordoned):
            detail = "it has been uncordoned" if node else "it is gone"
            status = status.with_claim(structs.replace(claim, step=Step.SETTLING, detail=detail))
    return refresh.with_status(status)


async def _outlooks(cluster: Cluster, stored: Store[Refresh], settings: Settings) -> list[Outlook]:
    if not len(stored):
        return []
    view, reader = await _look(cluster, stored, settings)
    return [await Outlook.of(it, view, reader) for it in sorted(stored, key=lambda it: it.name)]


async def _look(
    cluster: Cluster, stored: Store[Refresh], settings: Settings
) -> tuple[View, Reader]:
    """As the leader would, so that its pod and its node are treated as it treats them."""
    client, namespace = cluster.client, settings.pod_namespace
    with suppress(MissingPermissionError):
        name = settings.lease_name or _NAME
        lease = await client.find(resources.LEASES, name, namespace=namespace) or {}
        if pod := (lease.get("spec", {}).get("holderIdentity") or "").rpartition("_")[0]:
            settings = replace(settings, pod_name=pod)
    own_pod = OwnPod(client, settings)
    with suppress(MissingPermissionError):
        await own_pod.locate()
    ran = None
    if any(each.spec.when for each in stored):
        with suppress(MissingPermissionError):
            ran = await client.find(runs.RUNS, runs.NAME, namespace=namespace)
    maintenances, pause = await _list_maintenances(cluster), None
    pools = Pools(cluster.nodes.snapshot(), stored, Store([ran] if ran else []), maintenances)
    with suppress(MissingPermissionError):
        pause = await read_pause(client, namespace, cluster.now)
    view = View(pools, cluster.now, settings, own_pod.node, pause=pause)
    return view, Reader(client, own_pod, settings, Account(namespace, _NAME))


def permissions(settings: Settings) -> Iterator[Permission]:
    yield Permission(resources.NODE_REFRESHES, "get list watch patch")
    yield Permission(resources.NODE_REFRESHES, "patch", subresource="status")
    yield Permission(runs.RUNS, "get list watch create patch", settings.pod_namespace, runs.NAME)
    yield Permission(resources.NODE_MAINTENANCES, "get list watch")
    yield Permission(resources.NODE_MAINTENANCES, "patch", subresource="status")
    yield pause_permission(settings.pod_namespace)
    yield Permission(resources.PODS, "get list watch")
    yield Permission(resources.PODS, "create", subresource="eviction")
    yield Permission(resources.VOLUME_CLAIMS, "get")
    yield Permission(resources.VOLUMES, "get list")
    yield Permission(resources.VOLUME_ATTACHMENTS, "list")
    yield Permission(resources.NAMESPACES, "list")
    yield Permission(resources.DISRUPTION_BUDGETS, "list")
    yield Permission(resources.DAEMON_SETS, "get")
    yield Permission(resources.CSI_NODES, "get")
    yield Permission(resources.REPLICA_SETS, "get list watch")
    yield Permission(resources.DEPLOYMENTS, "get list watch")
    yield Permission(resources.STATEFUL_SETS, "get list watch")


DIAGNOSIS = Diagnosis(
    name=_NAME, settings=Settings, permissions=permissions, checkup=checkup, explain=explain
)
