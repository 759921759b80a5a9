"""Reconciles one node name: reads the Node and its record, asks for a verdict, and writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from nodekeeper_common import log
from nodekeeper_common.clock import Clock, format_time
from nodekeeper_common.errors import ApiError, ConflictError, UndoneError
from nodekeeper_common.nodes.marks import RESTORED_ANNOTATION
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import NodeChange, write_node
from nodekeeper_common.runtime.events import Audience, Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.text import listing
from taint_preserver import metrics
from taint_preserver.control.deleted_nodes import DeletedNode, DeletedNodes
from taint_preserver.policy.decision import (
    Expire,
    FinishDeletion,
    NoChange,
    Restore,
    Save,
    SetFinalizer,
    SetGoneSince,
    Unreadable,
    Verdict,
    awaits_record,
    contents_of,
    decide,
    decide_last_save,
    decide_save,
    is_recorded,
    lacks_any,
    outdates,
)
from taint_preserver.policy.wording import how_to_fix
from taint_preserver.resources.record import RECORDS, StoredRecord, as_patch, record_name
from taint_preserver.resources.record_store import RecordStore
from taint_preserver.settings import Settings

# The work queue retries a failed key within this time.
_LONGEST_RETRY = timedelta(minutes=1)
# After this long we give up on a deleted Node's last save, so that such Nodes don't pile up in
# memory.
_LAST_SAVE_TIMEOUT = timedelta(hours=1)
_UNMARK = NodeChange(annotations={RESTORED_ANNOTATION: None})


@dataclass(frozen=True)
class Reconciler:
    nodes: Informer[Node]
    record_store: RecordStore
    deleted_nodes: DeletedNodes
    events: Events
    clock: Clock
    settings: Settings
    _undone: set[str] = field(default_factory=set)
    """The names of the nodes whose restore admission has undone."""

    async def reconcile(self, name: str) -> datetime | None:
        node, record = self.nodes.get(name), self.record_store.cached(name)
        if node is None:
            self._undone.discard(name)
        elif self.deleted_nodes.is_settled(node):
            return None
        # An earlier attempt to remove the restored annotation failed.
        elif node.restored and name in self._undone:
            node = await self._write(node, _UNMARK)
        if node and awaits_record(node, self.settings):
            # A Node is restored only once, so read the record from the API server. The cached one
            # could be out of date, and the write to the Node would not notice.
            with counting_errors("configmap"):
                record = await self.record_store.read(name)
        elif node and outdates(record, node):
            with counting_errors("node"):
                if (node := await self.nodes.refresh(name)) is None:
                    return None  # The Node is gone, and the watch will deliver its last state.
            if awaits_record(node, self.settings):
                # A new Node has taken the name, and the refresh has queued the name again.
                return None
        if deleted_node := self.deleted_nodes.get(name):
            record = await self._save_deleted(deleted_node, node, record)

        verdict = decide(node, record, self.clock(), self.settings)
        if node is None:
            return await self._apply_to_record(name, verdict)
        if (
            type(verdict) is NoChange
            and is_recorded(node, self.settings)
            and outdates(record, node)
        ):
            # The record names a later version than the current Node has, so etcd was restored. Save
            # it again, or the Node's last save would be skipped as stale.
            contents = contents_of(node, self.settings)
            verdict = Save(reason="its version is from before etcd's restore", contents=contents)
        wake = await self._apply_to_node(node, record, verdict)
        metrics.RECONCILED.labels("cleanup" if node.deleted else "apply").inc()
        return wake

    async def _apply_to_node(
        self, node: Node, record: StoredRecord | None, verdict: Verdict
    ) -> datetime | None:
        match verdict:
            case Restore():
                await self._restore(node, verdict)
            case SetFinalizer():
                await self._set_finalizer(node, record, verdict)
            case Save():
                await self._save(node, record, verdict)
            case FinishDeletion():
                return await self._finish_deletion(node, record, verdict)
            case Unreadable():
                report_unreadable(self.events, node, verdict)
            case _:
                return await self._apply_to_record(node.name, verdict)
        return None

    async def _apply_to_record(self, name: str, verdict: Verdict) -> datetime | None:
        match verdict:
            case NoChange():
                return verdict.until
            case Unreadable():
                report_unreadable(self.events, None, verdict)
            case SetGoneSince():
                with counting_errors("configmap"):
                    await self.record_store.date(verdict.record, verdict.gone_since)
            case Expire():
                await self._expire(name, verdict)
        return None

    async def _set_finalizer(
        self, node: Node, record: StoredRecord | None, verdict: SetFinalizer
    ) -> None:
        try:
            await self._write(node, verdict.change)
        except UndoneError:
            # Admission may never let the finalizer stay, so save the record without it.
            save = decide_save(node, record, self.settings)
            if isinstance(save, Save) and is_recorded(node, self.settings):
                await self._save(node, record, save)
            raise

    async def _write_restore(self, node: Node, verdict: Restore) -> None:
        """Write the restore.

        If admission drops the taints, remove the restored annotation too, or the next save would
        erase them from the record.
        """
        change = verdict.change
        if node.name in self._undone and not verdict.restored.empty:
            node = await self._write(node, NodeChange(taints=change.taints, labels=change.labels))
            change = NodeChange(annotations=change.annotations, finalizers=change.finalizers)
        try:
            await self._write(node, change)
        except UndoneError:
            self._undone.discard(node.name)
            if (stored := self.nodes.get(node.name)) and lacks_any(stored, verdict.restored):
                self._undone.add(node.name)
                await self._write(stored, _UNMARK)
            raise
        self._undone.discard(node.name)

    async def _restore(self, node: Node, verdict: Restore) -> None:
        await self._write_restore(node, verdict)
        # Skip a Node that was deleted during the write, because its series would never be removed.
        if (cached := self.nodes.get(node.name)) and cached.uid == node.uid:
            metrics.count_restored(node, verdict.restored.taints)
        if verdict.event:
            opening = "Restored nothing:" if verdict.restored.empty else "Restored"
            message = f"{opening} {verdict.reason}"
            audience = Audience.EVENT if verdict.event == "NoTaintsToRestore" else None
            self.events.emit(
                NODES, node, verdict.event, message, warning=verdict.warning, audience=audience
            )

    async def _finish_deletion(
        self, node: Node, record: StoredRecord | None, verdict: FinishDeletion
    ) -> datetime | None:
        failure = None
        try:
            if verdict.save:
                await self._save(node, record, verdict.save, holds_until=verdict.deadline)
        except ConflictError:
            raise
        except ApiError as cause:
            now, failure = self.clock(), cause
            if verdict.deadline - now > _LONGEST_RETRY:
                raise
            if now < verdict.deadline:  # The queue's own backoff could overshoot the deadline.
                pause = max(
                    timedelta(seconds=max(cause.retry_after, 1)), (verdict.deadline - now) / 4
                )
                return min(now + pause, verdict.deadline)
        await self._write(node, verdict.change)
        log.info("released", node=node.name, phase="cleanup")
        if failure:
            metrics.ERRORS.labels("node", "finalizer_timeout").inc()
            message = f"Let the node go without its last save, which still fails: {failure}"
            self.events.emit(NODES, node, "FinalizerTimeout", message, warning=True)
        elif not verdict.change.finalizers:
            self.deleted_nodes.settle(node)
        return None

    async def _save_deleted(
        self, deleted_node: DeletedNode, successor: Node | None, record: StoredRecord | None
    ) -> StoredRecord | None:
        """Save a deleted Node's last state, and return the record for the next decision."""
        node = deleted_node.node
        save = decide_last_save(node, record, deleted_node.seen, self.settings)
        if save and not (successor and successor.restored):
            try:
                await self._save(node, record, save)
            except ConflictError:
                raise
            except ApiError as cause:
                if successor:
                    # The save failed, but the new Node can still be restored from what we have in
                    # memory.
                    unsaved = record or StoredRecord(name=record_name(node.name), uid="")
                    return replace(unsaved, contents=save.contents)
                if self.clock() - deleted_node.seen < _LAST_SAVE_TIMEOUT:
                    raise
                lost = listing(save.contents.summary, limit=20)
                log.error("gave up the last save", node=node.name, lost=lost, error=str(cause))
            record = self.record_store.cached(node.name)
            metrics.RECONCILED.labels("cleanup").inc()
        self.deleted_nodes.settle(node)
        return record

    async def _save(
        self,
        node: Node,
        record: StoredRecord | None,
        save: Save,
        *,
        holds_until: datetime | None = None,
    ) -> None:
        patch = as_patch(
            node.name, save.contents, node_version=node.resource_version, gone_since=save.gone_since
        )
        try:
            with counting_errors("configmap"):
                written = await self.record_store.write(node.name, record, patch)
                if written and written.contents != save.contents:
                    raise UndoneError("admission changed what it holds", status=200)
        except ConflictError:
            raise
        except ApiError as cause:
            held = (
                f", which holds the deletion until {format_time(holds_until)}"
                if holds_until
                else ""
            )
            message = f"Cannot save the node's record{held}: {cause}"
            self.events.emit(NODES, node, "SaveFailed", message, warning=True, once=True)
            raise
        phase = "cleanup" if node.deleted or save.gone_since else "apply"
        saved = listing(save.contents.summary, limit=20)
        log.info("saved", node=node.name, phase=phase, reason=save.reason, contents=saved)

    async def _expire(self, name: str, verdict: Expire) -> None:
        # The Node cache can lag, and a deletion can't be undone.
        with counting_errors("node"):
            if await self.nodes.refresh(name):
                return
        with counting_errors("configmap"):
            await self.record_store.delete(verdict.record)
        log.info("deleted a record", node=name, record=verdict.record.key, reason=verdict.reason)

    async def _write(self, node: Node, change: NodeChange) -> Node:
        with counting_errors("node"):
            return await write_node(self.nodes, node, change)


def report_unreadable(events: Events, node: Node | None, verdict: Unreadable) -> None:
    metrics.ERRORS.labels("configmap", "unreadable").inc()
    resource, about = NODES if node else RECORDS, node or verdict.record
    message = f"Restoring nothing while {verdict.reason}: {how_to_fix(verdict.record)}"
    events.emit(resource, about, "RecordUnreadable", message, warning=True, once=True)


@contextmanager
def counting_errors(kind: str) -> Iterator[None]:
    try:
        yield
    except ApiError as cause:
        if not isinstance(cause, ConflictError):
            metrics.ERRORS.labels(kind, "request_failed").inc()
        raise
