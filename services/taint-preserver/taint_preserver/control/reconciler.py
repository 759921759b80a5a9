"""Gathers a node and its record, decides, and writes."""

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
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.text import listing
from taint_preserver import metrics
from taint_preserver.control.departures import Departure, Departures
from taint_preserver.policy.decision import (
    DateRecord,
    Expire,
    LetGo,
    Rest,
    Restore,
    Save,
    SetFinalizer,
    Unreadable,
    Verdict,
    awaits_record,
    contents_of,
    decide,
    decide_departure,
    decide_save,
    is_recorded,
    lacks_any,
    outdates,
)
from taint_preserver.policy.wording import how_to_mend
from taint_preserver.resources.archive import Archive
from taint_preserver.resources.record import RECORDS, StoredRecord, as_patch, record_name
from taint_preserver.settings import Settings

# The work queue's longest pause after an error.
_LONGEST_RETRY = timedelta(minutes=1)
# While saves fail, departed nodes must not pile up in memory for ever.
_DEPARTURE_PATIENCE = timedelta(hours=1)
_UNMARK = NodeChange(annotations={RESTORED_ANNOTATION: None})


@dataclass(frozen=True)
class Reconciler:
    nodes: Informer[Node]
    archive: Archive
    departures: Departures
    events: Events
    clock: Clock
    settings: Settings
    _undone: set[str] = field(default_factory=set)
    """The names of the nodes whose restore admission has undone."""

    async def reconcile(self, name: str) -> datetime | None:
        node, record = self.nodes.get(name), self.archive.cached(name)
        if node is None:
            self._undone.discard(name)
        elif self.departures.is_settled(node):
            return None
        elif node.restored and name in self._undone:  # Taking the mark back failed at first.
            node = await self._write(node, _UNMARK)
        if node and awaits_record(node, self.settings):
            # A restore happens once, and no precondition on the Node covers the record.
            with counting_errors("configmap"):
                record = await self.archive.read(name)
        elif node and outdates(record, node):
            with counting_errors("node"):
                if (node := await self.nodes.refresh(name)) is None:
                    return None  # The watch will bring its last state.
            if awaits_record(node, self.settings):
                return None  # Another Node by now, and learning of it has queued the name again.
        if departure := self.departures.get(name):
            record = await self._save_departed(departure, node, record)

        verdict = decide(node, record, self.clock(), self.settings)
        if node is None:
            return await self._tend_record(name, verdict)
        if type(verdict) is Rest and is_recorded(node, self.settings) and outdates(record, node):
            # Even the fresh Node is older. Left so, the record would outrank its last save.
            contents = contents_of(node, self.settings)
            verdict = Save(reason="its version is from before etcd's restore", contents=contents)
        wake = await self._tend_node(node, record, verdict)
        metrics.RECONCILED.labels("cleanup" if node.deleted else "apply").inc()
        return wake

    async def _tend_node(
        self, node: Node, record: StoredRecord | None, verdict: Verdict
    ) -> datetime | None:
        match verdict:
            case Restore():
                await self._restore(node, verdict)
            case SetFinalizer():
                await self._set_finalizer(node, record, verdict)
            case Save():
                await self._save(node, record, verdict)
            case LetGo():
                return await self._let_go(node, record, verdict)
            case Unreadable():
                report_unreadable(self.events, node, verdict)
            case _:
                return await self._tend_record(node.name, verdict)
        return None

    async def _tend_record(self, name: str, verdict: Verdict) -> datetime | None:
        match verdict:
            case Rest():
                return verdict.until
            case Unreadable():
                report_unreadable(self.events, None, verdict)
            case DateRecord():
                with counting_errors("configmap"):
                    await self.archive.date(verdict.record, verdict.gone_since)
            case Expire():
                await self._expire(name, verdict)
        return None

    async def _set_finalizer(
        self, node: Node, record: StoredRecord | None, verdict: SetFinalizer
    ) -> None:
        try:
            await self._write(node, verdict.change)
        except UndoneError:
            # It may never stick, and the record must not wait for it.
            save = decide_save(node, record, self.settings)
            if isinstance(save, Save) and is_recorded(node, self.settings):
                await self._save(node, record, save)
            raise

    async def _write_restore(self, node: Node, verdict: Restore) -> None:
        """The mark must not stay on a Node that lacks its taints: they would be saved as gone."""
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
        # The series of a Node that went during the write would never be removed.
        if (cached := self.nodes.get(node.name)) and cached.uid == node.uid:
            metrics.count_restored(node, verdict.restored.taints)
        if verdict.event:
            opening = "Restored nothing:" if verdict.restored.empty else "Restored"
            message = f"{opening} {verdict.reason}"
            self.events.emit(NODES, node, verdict.event, message, warning=verdict.warning)

    async def _let_go(
        self, node: Node, record: StoredRecord | None, verdict: LetGo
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
            self.departures.settle(node)
        return None

    async def _save_departed(
        self, departure: Departure, successor: Node | None, record: StoredRecord | None
    ) -> StoredRecord | None:
        """Returns the record to go on with."""
        node = departure.node
        save = decide_departure(node, record, departure.seen, self.settings)
        if save and not (successor and successor.restored):
            try:
                await self._save(node, record, save)
            except ConflictError:
                raise
            except ApiError as cause:
                if successor:
                    # What can't be stored can still be restored, and must not be displaced.
                    unsaved = record or StoredRecord(name=record_name(node.name), uid="")
                    return replace(unsaved, contents=save.contents)
                if self.clock() - departure.seen < _DEPARTURE_PATIENCE:
                    raise
                lost = listing(save.contents.summary, limit=20)
                log.error("gave up the last save", node=node.name, lost=lost, error=str(cause))
            record = self.archive.cached(node.name)
            metrics.RECONCILED.labels("cleanup").inc()
        self.departures.settle(node)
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
                written = await self.archive.write(node.name, record, patch)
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
            await self.archive.delete(verdict.record)
        log.info("deleted a record", node=name, record=verdict.record.key, reason=verdict.reason)

    async def _write(self, node: Node, change: NodeChange) -> Node:
        with counting_errors("node"):
            return await write_node(self.nodes, node, change)


def report_unreadable(events: Events, node: Node | None, verdict: Unreadable) -> None:
    metrics.ERRORS.labels("configmap", "unreadable").inc()
    resource, about = NODES if node else RECORDS, node or verdict.record
    message = f"Restoring nothing while {verdict.reason}: {how_to_mend(verdict.record)}"
    events.emit(resource, about, "RecordUnreadable", message, warning=True, once=True)


@contextmanager
def counting_errors(kind: str) -> Iterator[None]:
    try:
        yield
    except ApiError as cause:
        if not isinstance(cause, ConflictError):
            metrics.ERRORS.labels(kind, "request_failed").inc()
        raise
