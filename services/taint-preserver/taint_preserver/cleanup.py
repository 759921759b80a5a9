"""The `cleanup` command, which saves every node's record and then removes our finalizers."""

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
    FinishDeletion,
    contents_of,
    decide,
    gets_last_save,
    is_current,
    without_finalizer,
)
from taint_preserver.resources.record import RECORDS, StoredRecord, as_patch
from taint_preserver.resources.record_store import RecordStore
from taint_preserver.settings import Settings


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    client, namespace = cleanup.client, settings.configmap_namespace
    # The records are listed first, so that no listed Node is older than its record.
    records: Informer[StoredRecord] = Informer(client, RECORDS, namespace=namespace)
    # If this fails, each save reports the cause, and the finalizers are still removed.
    with suppress(ApiError):
        await records.load()
    nodes: Informer[Node] = Informer(client, NODES)
    await nodes.load()
    record_store, listed = RecordStore(client, records, namespace), nodes.snapshot()

    async def save(name: str) -> None:
        node, record = nodes.get(name), record_store.cached(name)
        if not (node and gets_last_save(node, record, settings)):
            return
        if is_current(record, contents := contents_of(node, settings)):
            return
        patch = as_patch(name, contents, node_version=node.resource_version)
        write = partial(record_store.write, name, record, patch)
        await cleanup.change("save", write, node=name, phase="cleanup")

    async def remove_finalizer(name: str) -> None:
        node = nodes.get(name)
        if not (node and FINALIZER in node.finalizers):
            return
        if name not in unsaved:
            if node is not listed.get(name):  # After a conflict, the Node may have other taints.
                await save(name)
        # The save failed. That loses nothing on a running node, but a node that is being deleted
        # would lose its taints.
        elif isinstance(verdict := decide(node, None, utc_now(), settings), FinishDeletion) and (
            utc_now() < verdict.deadline
        ):
            cleanup.left("finalizer", node=name, reason="its last save failed")
            return
        write = partial(write_node, nodes, node, without_finalizer(node))
        await cleanup.change("remove", write, what="finalizer", node=name)

    await cleanup.each(nodes.keys(), save)
    unsaved = set(cleanup.failures)
    await cleanup.each(nodes.keys(), remove_finalizer)
    cleanup.left("records", namespace=namespace, count=len(records))
