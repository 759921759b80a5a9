"""`node-refresh cleanup`: undoes drains, and leaves nodes that are held or in mid-action."""

from functools import partial

from node_refresh.resources.progress import (
    Result,
    claimant_of,
    has_traces,
    outcomes_of,
    progress_of,
    release,
    without_traces,
)
from node_refresh.resources.refresh import KOPF_FINALIZER, REFRESHES, Step
from node_refresh.settings import Settings
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.cleanup import Cleanup


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    await _release_nodes(cleanup)
    await cleanup.remove_finalizers(REFRESHES, KOPF_FINALIZER, "refresh")


async def _release_nodes(cleanup: Cleanup) -> None:
    nodes = Informer(cleanup.client, NODES)
    await nodes.load()

    async def clean(name: str) -> None:
        node = await nodes.refresh(name)
        if not (node and has_traces(node)):
            return
        if not (progress := progress_of(node)):
            write = partial(write_node, nodes, node, without_traces(node))
            await cleanup.change("remove", write, what="notices", node=name)
            return
        claimant = claimant_of(node) or ""
        if node.cordoned and progress.parks:
            fix = f"once the work on it is done, run kubectl uncordon {name}"
            cleanup.left("the cordon of a held node", node=name, refresh=claimant, fix=fix)
        elif node.cordoned and (progress.step is not Step.DRAINING or progress.earlier):
            fix = f"check the node, then run kubectl uncordon {name}"
            cleanup.left("the cordon of a node in mid-action", node=name, refresh=claimant, fix=fix)
        else:
            result = Result.INTERRUPTED if node.cordoned else Result.ABANDONED
            kept = {claimant, *outcomes_of(node)}
            change = release(node, progress, result, "released by cleanup", kept, utc_now())
            write = partial(write_node, nodes, node, change)
            what = "cordon" if progress.owns_cordon(node) else "mark"
            await cleanup.change("remove", write, what=what, node=name, refresh=claimant)

    await cleanup.each((node.name for node in nodes if has_traces(node)), clean)
