"""What node-refresh tells the `nodekeeper` command. It only reads, and needs no controller."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from node_refresh.api.maintenance import MAINTENANCES
from node_refresh.api.manifest import as_applied
from node_refresh.api.mark import mark_of
from node_refresh.api.refresh import REFRESHES
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.cluster.budgets import DISRUPTION_BUDGETS
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.devices import DEVICE_CLASSES
from node_refresh.cluster.pods import PODS
from node_refresh.explain import findings
from node_refresh.explain.nodes import explain_node, needing_attention
from node_refresh.explain.outlook import Outlook
from node_refresh.explain.plan import Plan, plan_of
from node_refresh.explain.report import GRAVEST_FIRST, NodeReport, report_of
from node_refresh.explain.summaries import MaintenanceSummary, RefreshSummary
from node_refresh.pools.pool import Pools
from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Json
from nodekeeper_common.api.permissions import Account, Permission
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.errors import MissingPermissionError, NodekeeperError, NotFoundError
from nodekeeper_common.on_call.pause import pause_permission, read_pause
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster, Diagnosis, Explanation, Finding

R = TypeVar("R", bound=ApiObject)

_NAME = "node-refresh"


async def look(cluster: Cluster, settings: Settings, *, pods: bool) -> View:
    """The cluster as the leader sees it. Listing the pods is the slow part, so it is optional."""
    client, namespace, pause = cluster.client, settings.pod_namespace, None
    with suppress(MissingPermissionError):
        lease = (
            await client.find(resources.LEASES, settings.lease_name or _NAME, namespace=namespace)
            or {}
        )
        if leader := (lease.get("spec", {}).get("holderIdentity") or "").rpartition("_")[0]:
            settings = replace(settings, pod_name=leader)
    with suppress(MissingPermissionError):
        pause = await read_pause(client, namespace, cluster.now)
    refreshes = Store(it.with_possible_times(cluster.now) for it in await _list(cluster, REFRESHES))
    caches = Caches(cluster.nodes.snapshot(), refreshes, await _list(cluster, MAINTENANCES))
    view = View(caches, Pools(caches, settings), cluster.now, settings, pause=pause)
    if pods and len(refreshes):
        await _add_pods(cluster, caches)
    return view


async def _add_pods(cluster: Cluster, caches: Caches) -> None:
    for pod in await cluster.client.list(PODS):
        caches.pods.put(pod.key, pod)
    for budget in await cluster.client.list(DISRUPTION_BUDGETS):
        caches.budgets.put(budget.key, budget)


async def _list(cluster: Cluster, resource: Resource[R]) -> Store[R]:
    with suppress(NotFoundError):  # The CRD is not installed.
        return Store(await cluster.client.list(resource))
    return Store()


def _reader(cluster: Cluster, settings: Settings) -> Reader:
    return Reader(
        cluster.client, lambda: cluster.now, account=Account(settings.pod_namespace, _NAME)
    )


async def plan(cluster: Cluster, settings: Settings, manifest: Json) -> Plan:
    """Raises ManifestError for a manifest that the API server would refuse."""
    view = await look(cluster, settings, pods=False)
    refresh = as_applied(manifest, view.caches.refreshes)
    view.caches.refreshes.put(refresh.name, refresh)
    view.ahead = refresh.uid
    await _add_pods(cluster, view.caches)
    return await plan_of(await Outlook.of(refresh, view, _reader(cluster, settings)))


async def report(cluster: Cluster, settings: Settings, name: str | None = None) -> list[NodeReport]:
    """A node in several pools is reported once, with its gravest state."""
    view, reader = await look(cluster, settings, pods=True), _reader(cluster, settings)
    refreshes = sorted(
        (it for it in view.caches.refreshes if name in {None, it.name}), key=lambda it: it.name
    )
    if not refreshes:
        raise NodekeeperError(
            f"there is no NodeRefresh {name!r}" if name else "there is no NodeRefresh"
        )
    rows: list[NodeReport] = []
    for refresh in refreshes:
        found = await report_of(await Outlook.of(refresh, view, reader))
        if problem := refresh.problem or refresh.unreadable or (not found and "it selects no node"):
            raise NodekeeperError(f"NodeRefresh {refresh.name} proves nothing: {problem}")
        rows += found
    rows.sort(key=lambda it: GRAVEST_FIRST.index(it.state), reverse=True)
    return sorted({it.name: it for it in rows}.values(), key=lambda it: it.name)


async def summaries(
    cluster: Cluster, settings: Settings
) -> tuple[list[RefreshSummary], list[MaintenanceSummary]]:
    """Of the NodeMaintenances that NodeRefreshes made, only the unfinished ones are listed."""
    view = await look(cluster, settings, pods=False)
    refreshes = sorted(view.caches.refreshes, key=lambda it: it.name)
    shown = (it for it in view.caches.maintenances if it.by_hand or not it.finished)
    return (
        [RefreshSummary.of(it, view) for it in refreshes],
        [
            MaintenanceSummary.of(it, view.now)
            for it in sorted(shown, key=lambda it: (it.node_name, it.name))
        ],
    )


def cordoned_by_others(cluster: Cluster) -> list[str]:
    cordoned = ((node.name, mark_of(node)) for node in cluster.nodes if node.cordoned)
    return sorted(name for name, mark in cordoned if not mark or mark.was_cordoned)


async def explain(
    cluster: Cluster, settings: Settings, only: str | None = None
) -> list[Explanation]:
    view = await look(cluster, settings, pods=False)
    if only is None:
        return needing_attention(view)
    if not (node := view.caches.nodes.get(only)):
        return []
    if view.refreshes_of(node) and not view.caches.open_on(only):
        await _add_pods(cluster, view.caches)
    return [await explain_node(node, view, _reader(cluster, settings))]


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    view, reader = await look(cluster, settings, pods=True), _reader(cluster, settings)
    found = list(findings.of_work(view, running=running))
    for refresh in sorted(view.caches.refreshes, key=lambda it: it.name):
        found += findings.of_refresh(await Outlook.of(refresh, view, reader), running=running)
    return found


def permissions(settings: Settings) -> Iterator[Permission]:
    yield Permission(resources.NODE_REFRESHES, "get list watch patch")
    yield Permission(resources.NODE_REFRESHES, "patch", subresource="status")
    yield Permission(resources.NODE_MAINTENANCES, "get list watch create patch delete")
    yield Permission(resources.NODE_MAINTENANCES, "patch", subresource="status")
    yield Permission(
        resources.CONFIG_MAPS, "get delete", settings.pod_namespace, "node-refresh-runs"
    )
    yield pause_permission(settings.pod_namespace)
    yield Permission(resources.EVENTS, "create patch")
    yield Permission(resources.PODS, "get list watch")
    yield Permission(resources.PODS, "create", subresource="eviction")
    yield Permission(resources.VOLUME_CLAIMS, "get")
    yield Permission(resources.VOLUMES, "get list")
    yield Permission(resources.VOLUME_ATTACHMENTS, "list watch")
    yield Permission(resources.NAMESPACES, "list")
    yield Permission(resources.DISRUPTION_BUDGETS, "list watch")
    yield Permission(resources.CSI_NODES, "get")
    yield Permission(DEVICE_CLASSES, "list")
    yield Permission(resources.JOBS, "get")
    for workloads in (
        resources.DAEMON_SETS,
        resources.DEPLOYMENTS,
        resources.REPLICA_SETS,
        resources.STATEFUL_SETS,
    ):
        yield Permission(workloads, "get")


DIAGNOSIS = Diagnosis(
    name=_NAME, settings=Settings, permissions=permissions, checkup=checkup, explain=explain
)
