"""`node-refresh cleanup`: undoes drains, and leaves nodes that are held or in mid-action."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from node_refresh.actions import disrupts
from node_refresh.api import exclusions
from node_refresh.api.maintenance import FINALIZER, MAINTENANCES, Maintenance
from node_refresh.api.maintenance_status import Reason, Result, Status, Step
from node_refresh.api.mark import has_traces, mark_of, note_success, unmark
from node_refresh.api.refresh import KOPF_FINALIZER, REFRESHES
from node_refresh.api.status_writes import write_maintenance_status
from node_refresh.checks.view import View
from node_refresh.cluster.caches import Caches
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.report import reported
from node_refresh.maintenance.transitions import end, with_status
from node_refresh.pools.pool import Pools
from node_refresh.settings import Settings
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import NotFoundError
from nodekeeper_common.nodes.marks import PROGRESS_ANNOTATION, REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import NodeChange, write_node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.cleanup import Cleanup


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    # The nodes come first, because a record that is being deleted goes with its finalizer.
    await _release_nodes(cleanup, settings)
    await cleanup.remove_finalizers(REFRESHES, KOPF_FINALIZER, "refresh")
    await cleanup.remove_finalizers(MAINTENANCES, FINALIZER, "maintenance")


async def _release_nodes(cleanup: Cleanup, settings: Settings) -> None:
    nodes, records = Informer(cleanup.client, NODES), Informer(cleanup.client, MAINTENANCES)
    await nodes.load()
    with suppress(NotFoundError):  # The CRD is gone, and its objects with it.
        await records.load()
    caches = Caches(nodes, maintenances=records)

    async def clean(name: str) -> None:
        node, work = await nodes.refresh(name), list(caches.open_on(name))
        by = node.annotations.get(REFRESHING_ANNOTATION, "") if node else ""
        if node and node.cordoned and (why := _why_it_stays(node, work)):
            fix = f"once the node is well and no work goes on there, run kubectl uncordon {name}"
            cleanup.left(f"the cordon of {why}", node=name, refresh=by, fix=fix)
            return
        # Or a later install would take our uncordon for a person's, and pass the node over.
        for it in work:
            if it.uses_budget and not (it.status.release_time or _kept_for(it)):
                view = View(caches, Pools(caches, settings), utc_now(), settings)
                ending = partial(write_maintenance_status, records, it, _ended(Facts(it, view)))
                await cleanup.change("close", ending, maintenance=it.name)
        if node and has_traces(node):
            change = _release(node, work)
            what = "cordon" if change.cordoned is False else "mark"
            write = partial(write_node, nodes, node, change)
            await cleanup.change("remove", write, what=what, node=name, refresh=by)

    busy = {it.node_name for it in records if it.uses_budget}
    await cleanup.each(busy | {node.name for node in nodes if has_traces(node)}, clean)


def _kept_for(it: Maintenance) -> str | None:
    """Why this work must keep its node cordoned, with no controller to see it through."""
    if it.is_open_hold and it.uses_budget:
        return "a held node"
    if it.failure or (it.result is Result.FAILED and not it.status.release_time):
        return "a node whose action has failed"
    acting = it.has_node and any(disrupts(run.action) for run in it.status.runs)
    return "a node in mid-action" if acting else None


def _why_it_stays(node: Node, work: list[Maintenance]) -> str | None:
    if why := next(filter(None, map(_kept_for, work)), None):
        return why
    if not (mark := mark_of(node)):
        damaged = {REFRESHING_ANNOTATION, PROGRESS_ANNOTATION} <= node.annotations.keys()
        return "a node whose mark can't be read" if damaged else None
    has_record = any(it.name == mark.maintenance for it in work)
    return "a node in mid-action" if mark.deadline and not has_record else None


def _ended(f: Facts) -> Status:
    status = f.status
    if status.step is not Step.RECOVERING:
        status = end(f, Reason.INTERRUPTED, "node-refresh was uninstalled").status
    return reported(with_status(f, replace(status, release_time=f.now)))


def _release(node: Node, work: list[Maintenance]) -> NodeChange:
    mark, change = mark_of(node), unmark(node, utc_now(), uncordon=True)
    it = next((it for it in work if mark and it.name == mark.maintenance), None)
    if it and (outcome := it.status.outcome) and outcome.reason is Reason.VERIFIED:
        return exclusions.together(note_success(node, [it.last_action], outcome.time), change)
    return change
