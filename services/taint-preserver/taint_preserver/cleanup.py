"""`taint-preserver cleanup`: a last save of every node, and then no finalizer of ours."""

from contextlib import suppress

from nodekeeper_common import log
from nodekeeper_common.cleanup import Cleanup
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import ApiError
from nodekeeper_common.informer import Informer
from nodekeeper_common.node_writes import write_node
from nodekeeper_common.nodes import NODES, Node
from taint_preserver.archive import Archive
from taint_preserver.decision import (
    FINALIZER,
    Release,
    contents_of,
    decide,
    gets_last_save,
    holds,
    without_finalizer,
)
from taint_preserver.record import RECORDS, StoredRecord, as_patch
from taint_preserver.settings import Settings


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    client, namespace = cleanup.client, settings.configmap_namespace
    # Records first: a Node that is listed later is never older than its record.
    records: Informer[StoredRecord] = Informer(client, RECORDS, namespace=namespace)
    with suppress(ApiError):  # Each save then reports the cause, and the finalizers still go.
        await records.load()
    nodes: Informer[Node] = Informer(client, NODES)
    await nodes.load()
    archive = Archive(client, records, namespace)

    async def save(name: str) -> None:
        node, record = nodes.get(name), archive.cached(name)
        if not (node and gets_last_save(node, record, settings)):
            return
        if holds(record, contents := contents_of(node, settings)):
            return
        if settings.dry_run:
            log.info("would save", node=name)
            return
        patch = as_patch(name, contents, node_version=node.resource_version)
        await archive.write(name, record, patch)
        log.info("saved", node=name, phase="cleanup")

    async def release(name: str) -> None:
        node = nodes.get(name)
        if not (node and FINALIZER in node.finalizers):
            return
        if settings.dry_run:
            cleanup.left("finalizer", node=name, reason="DRY_RUN is set")
            return
        if name not in unsaved:
            await save(name)  # After a conflict, the Node may have other taints.
        # A running node keeps its taints itself; one that is being deleted would lose them.
        elif isinstance(verdict := decide(node, None, utc_now(), settings), Release) and (
            utc_now() < verdict.deadline
        ):
            cleanup.left("finalizer", node=name, reason="its last save failed")
            return
        await write_node(nodes, node, without_finalizer(node))
        cleanup.removed("finalizer", node=name)

    await cleanup.each(nodes.keys(), save)
    unsaved = set(cleanup.failures)
    await cleanup.each(nodes.keys(), release)
    cleanup.left("records", namespace=namespace, count=len(records))
