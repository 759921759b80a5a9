"""`node-refresh cleanup`: undoes drains, and leaves nodes whose action has begun."""

from node_refresh.progress import Result, holder_of, outcomes_of, progress_of, release
from node_refresh.refresh import KOPF_FINALIZER, REFRESHES, Step, drop_kopf_finalizer
from node_refresh.settings import Settings
from nodekeeper_common import log
from nodekeeper_common.cleanup import Cleanup
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import NotFoundError
from nodekeeper_common.informer import Informer
from nodekeeper_common.node_writes import write_node
from nodekeeper_common.nodes import NODES


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    await _release_nodes(cleanup, settings)
    await _drop_finalizers(cleanup, settings)


async def _release_nodes(cleanup: Cleanup, settings: Settings) -> None:
    nodes = Informer(cleanup.client, NODES)
    await nodes.load()

    async def clean(name: str) -> None:
        node = await nodes.refresh(name)
        if not node or not (progress := progress_of(node)):
            return
        holder = holder_of(node) or ""
        if node.cordoned and progress.step is not Step.DRAINING:
            fix = f"check the node, then run kubectl uncordon {name}"
            cleanup.left("the cordon of a node in mid-action", node=name, refresh=holder, fix=fix)
        elif settings.dry_run:
            log.info("would remove", what="cordon", node=name, refresh=holder)
        else:
            result = Result.INTERRUPTED if node.cordoned else Result.ABANDONED
            kept = {holder, *outcomes_of(node)}
            change = release(node, progress, result, "released by cleanup", kept, utc_now())
            await write_node(nodes, node, change)
            cleanup.removed("cordon", node=name, refresh=holder)

    await cleanup.each((node.name for node in nodes if holder_of(node) is not None), clean)


async def _drop_finalizers(cleanup: Cleanup, settings: Settings) -> None:
    refreshes = Informer(cleanup.client, REFRESHES)
    try:
        await refreshes.load()
    except NotFoundError:  # The CRD is gone, and its objects with it.
        return

    async def clean(name: str) -> None:
        refresh = await refreshes.refresh(name)
        if not refresh or KOPF_FINALIZER not in refresh.finalizers:
            return
        if settings.dry_run:
            log.info("would remove", what="finalizer", refresh=name)
        else:
            await drop_kopf_finalizer(refreshes, refresh)
            cleanup.removed("finalizer", refresh=name)

    await cleanup.each((it.name for it in refreshes if KOPF_FINALIZER in it.finalizers), clean)
