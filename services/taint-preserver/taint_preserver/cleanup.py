"""`taint-preserver cleanup`: a last save of every node, and then no finalizer of ours."""

from contextlib import suppress
from functools import partial

from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import ApiError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.cleanup import Cleanup
from taint_preserver.policy.decision import (
    FINALIZER,
    LetGo,
    contents_of,
    decide,
    gets_last_save,
    is_current,
    without_finalizer,
)
from taint_preserver.resources.archive import Archive
from taint_preserver.resources.record import RECORDS, StoredRecord, as_patch
from taint_preserver.settings import Settings


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    client, namespace = cleanup.client, settings.configmap_namespace
    # Records first: a Node that is listed later is never older than its record.
    records: Informer[StoredRecord] = Informer(client, RECORDS, namespace=namespace)
    with suppress(ApiError):  # Each save then reports the cause, and the finalizers still go.
        await records.load()
    nodes: Informer[Node] = Informer(client, NODES)
    await nodes.load()
    archive, listed = Archive(client, records, namespace), nodes.snapshot()

    async def save(name: str) -> None:
        node, record = nodes.get(name), archive.cached(name)
        if not (node and gets_last_save(node, record, settings)):
            return
        if is_current(record, contents := contents_of(node, settings)):
            return
        patch = as_patch(name, contents, node_version=node.resource_version)
        write = partial(archive.write, name, record, patch)
        await cleanup.change("save", write, node=name, phase="cleanup")

    async def let_go(name: str) -> None:
        node = nodes.get(name)
        if not (node and FINALIZER in node.finalizers):
            return
        if name not in unsaved:
            if node is not listed.get(name):  # After a conflict, the Node may have other taints.
                await save(name)
        # A running node keeps its taints itself; one that is being deleted would lose them.
        elif isinstance(verdict := decide(node, None, utc_now(), settings), LetGo) and (
            utc_now() < verdict.deadline
        ):
            cleanup.left("finalizer", node=name, reason="its last save failed")
            return
        write = partial(write_node, nodes, node, without_finalizer(node))
        await cleanup.change("remove", write, what="finalizer", node=name)

    await cleanup.each(nodes.keys(), save)
    unsaved = set(cleanup.failures)
    await cleanup.each(nodes.keys(), let_go)
    cleanup.left("records", namespace=namespace, count=len(records))
