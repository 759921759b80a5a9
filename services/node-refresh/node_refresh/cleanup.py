"""`node-refresh cleanup`: undoes drains, and leaves nodes that are held or in mid-action."""

from functools import partial

from node_refresh.api.maintenance import FINALIZER, MAINTENANCES, Maintenance
from node_refresh.api.maintenance_status import Result, Step
from node_refresh.api.mark import has_traces, mark_of, unmark
from node_refresh.api.refresh import KOPF_FINALIZER, REFRESHES
from node_refresh.settings import Settings
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.marks import PROGRESS_ANNOTATION, REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.cleanup import Cleanup


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    await cleanup.remove_finalizers(REFRESHES, KOPF_FINALIZER, "refresh")
    records = await cleanup.remove_finalizers(MAINTENANCES, FINALIZER, "maintenance")
    nodes = Informer(cleanup.client, NODES)
    await nodes.load()

    async def clean(name: str) -> None:
        node = await nodes.refresh(name)
        if not (node and has_traces(node)):
            return
        by = node.annotations.get(REFRESHING_ANNOTATION, "")
        if node.cordoned and (why := _why_it_stays(node, records)):
            fix = f"once the node is well and no work goes on there, run kubectl uncordon {name}"
            cleanup.left(f"the cordon of {why}", node=name, refresh=by, fix=fix)
            return
        change = unmark(node, utc_now(), uncordon=True)
        what = "cordon" if change.cordoned is False else "mark"
        write = partial(write_node, nodes, node, change)
        await cleanup.change("remove", write, what=what, node=name, refresh=by)

    await cleanup.each((node.name for node in nodes if has_traces(node)), clean)


def _why_it_stays(node: Node, records: Store[Maintenance]) -> str | None:
    if not (mark := mark_of(node)):
        damaged = {REFRESHING_ANNOTATION, PROGRESS_ANNOTATION} <= node.annotations.keys()
        return "a node whose mark can't be read" if damaged else None
    it = records.get(mark.maintenance)
    if any(
        each.is_open_hold and each.uses_budget for each in records if each.node_name == node.name
    ):
        return "a held node"
    if it and it.step is Step.RECOVERING and it.result is not Result.FAILED:
        return None
    return (
        "a node in mid-action" if mark.deadline or (it and (it.status.runs or it.failure)) else None
    )
