"""What to do next about a node name, given its Node and its record."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nodekeeper_common.clock import end_of_wait, format_duration
from nodekeeper_common.nodes.marks import RESTORED_ANNOTATION, UNREGISTERED_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.text import listing
from taint_preserver.resources.record import Contents, StoredRecord, in_order
from taint_preserver.settings import Settings

FINALIZER = "nodetaintpreserver.example.com/finalizer"

_NEW_NODE = timedelta(hours=1)
_EMPTY_RECORD_TTL = timedelta(hours=1)
_SAME_DELETION = timedelta(minutes=1)
# kOps labels a Node from its control plane, a moment after the Node has registered.
_LATE_LABEL, _LATE_LABEL_WAIT = "kops.k8s.io/instancegroup", timedelta(minutes=2)


@dataclass(frozen=True, kw_only=True)
class NoChange:
    reason: str
    until: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class AwaitLabels(NoChange):
    """Wait for the node's labels. Without them, we would misjudge its identity or its selection."""


@dataclass(frozen=True, kw_only=True)
class Unreadable:
    """Change nothing until someone fixes or deletes the record."""

    record: StoredRecord

    @property
    def reason(self) -> str:
        return f"the record {self.record.key} is unreadable ({self.record.problem})"


@dataclass(frozen=True, kw_only=True)
class Restore:
    """Add the missing taints and labels, and annotate the Node as restored, in one write."""

    reason: str
    change: NodeChange
    event: str | None
    warning: bool = False
    restored: Contents = field(default_factory=Contents)


@dataclass(frozen=True, kw_only=True)
class SetFinalizer:
    reason: str
    change: NodeChange


@dataclass(frozen=True, kw_only=True)
class Save:
    reason: str
    contents: Contents
    gone_since: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class FinishDeletion:
    """Save the record and remove the finalizer. A failing save delays that until the deadline."""

    reason: str
    change: NodeChange
    save: Save | None
    deadline: datetime


@dataclass(frozen=True, kw_only=True)
class SetGoneSince:
    """Store or clear the time at which the node was deleted, from which the record expires."""

    reason: str
    record: StoredRecord
    gone_since: datetime | None


@dataclass(frozen=True, kw_only=True)
class Expire:
    reason: str
    record: StoredRecord


Verdict = (
    NoChange | Unreadable | Restore | SetFinalizer | Save | FinishDeletion | SetGoneSince | Expire
)


def decide(
    node: Node | None, record: StoredRecord | None, now: datetime, settings: Settings
) -> Verdict:
    if node is None:
        return _decide_expiry(record, now, settings)
    if node.deleted and FINALIZER in node.finalizers:
        return _decide_deletion(node, node.deleted, record, now, settings)
    if not node.restored:
        return _decide_restore(node, record, now, settings)
    if change := _finalizer_change(node, settings):
        return change
    if not settings.selects(node):
        if record and record.node and record.contents and record.gone_since:
            return SetGoneSince(reason="its node exists again", record=record, gone_since=None)
        return NoChange(reason="it is not selected")
    return decide_save(node, record, settings)


def decide_save(node: Node, record: StoredRecord | None, settings: Settings) -> NoChange | Save:
    contents = contents_of(node, settings)
    if is_current(record, contents) and record and not record.gone_since:
        return NoChange(reason="its record is current")
    why = "its record differs from the node" if record else "it has no record"
    return Save(reason=why, contents=contents)


def decide_last_save(
    node: Node, record: StoredRecord | None, now: datetime, settings: Settings
) -> Save | None:
    """The last save of a Node that is already gone, from the last state seen of it."""
    if not is_recorded(node, settings) or outdates(record, node):
        return None
    contents = contents_of(node, settings)
    if record and (record.problem or (record.gone_since and is_current(record, contents))):
        return None
    return Save(reason="its node was deleted", contents=contents, gone_since=now)


def contents_of(node: Node, settings: Settings) -> Contents:
    return Contents(
        node_uid=node.uid,
        taints=in_order(taint for taint in node.taints if settings.preserves_taint(taint.key)),
        labels={key: value for key, value in node.labels.items() if settings.preserves_label(key)},
        identity={key: node.labels.get(key) for key in settings.identity_labels},
    )


def is_recorded(node: Node, settings: Settings) -> bool:
    """Whether this Node's changes are saved.

    Until it is restored, the record still holds the taints of the earlier Node with its name.
    """
    return node.restored and settings.selects(node)


def gets_last_save(node: Node, record: StoredRecord | None, settings: Settings) -> bool:
    """Whether to save this Node before its deletion.

    A Node that has the finalizer but was never restored may create a record, but not replace one.
    """
    starts_one = record is None and FINALIZER in node.finalizers
    return (node.restored or starts_one) and settings.selects(node)


def awaits_record(node: Node, settings: Settings) -> bool:
    return not (node.restored or node.deleted) and settings.selects(node)


def is_current(record: StoredRecord | None, contents: Contents) -> bool:
    return record is not None and record.node is not None and record.contents == contents


def outdates(record: StoredRecord | None, node: Node) -> bool:
    """Whether the record was saved from a later version of the Node, so that ours may be stale."""
    return record is not None and record.node_version > int(node.resource_version)


def lacks_any(node: Node, restored: Contents) -> bool:
    """Whether a restored taint or label is missing.

    A value or effect that admission changed is fine.
    """
    has_taints = all(node.has_taint(taint.key) for taint in restored.taints)
    return not (has_taints and restored.labels.keys() <= node.labels.keys())


def without_finalizer(node: Node) -> NodeChange:
    return NodeChange(finalizers=node.finalizers_without(FINALIZER))


def expiry(record: StoredRecord, settings: Settings) -> datetime | None:
    """When the record expires if its node does not return, or None if it is not due to expire."""
    if not (record.node and record.contents and record.gone_since and settings.record_ttl):
        return None
    if record.contents.empty:
        return record.gone_since + min(settings.record_ttl, _EMPTY_RECORD_TTL)
    return record.gone_since + settings.record_ttl


def _finalizer_change(node: Node, settings: Settings) -> SetFinalizer | None:
    wanted = settings.use_finalizer and settings.selects(node)
    # The API server takes no new finalizer once a deletion has begun.
    if wanted and not node.deleted and FINALIZER not in node.finalizers:
        change = NodeChange(finalizers=(*node.finalizers, FINALIZER))
        return SetFinalizer(reason="add the finalizer", change=change)
    if not wanted and FINALIZER in node.finalizers:
        return SetFinalizer(reason="remove the finalizer", change=without_finalizer(node))
    return None


def _decide_restore(
    node: Node, record: StoredRecord | None, now: datetime, settings: Settings
) -> Verdict:
    finalizer = _finalizer_change(node, settings)

    def mark(reason: str, event: str | None, *, warning: bool = False) -> Restore:
        change = _restoring(node, Contents(), finalizer)
        return Restore(reason=reason, change=change, event=event, warning=warning)

    if node.deleted:
        return NoChange(reason="it is being deleted before its restore, so its record stays")
    if not settings.selects(node):
        return mark("it is not selected", None)
    if wait := _awaited_labels(node, record, now, settings):
        return wait
    if record is None:
        return mark("it has no record", "NoTaintsToRestore")
    if (saved := record.contents) is None:
        return finalizer if finalizer and not settings.use_finalizer else Unreadable(record=record)
    if saved.node_uid == node.uid:
        return mark("its record was saved from this very Node", "NoTaintsToRestore")
    missing = _missing_from(node, saved, settings)
    left_out = listing(missing.summary, limit=20) or "nothing"
    if difference := _identity_difference(node, saved, settings):
        reason = f"its record is another machine's ({difference}); left out: {left_out}"
        return mark(reason, "RecordMismatch", warning=True)
    if missing.empty:
        return mark("its record holds nothing that it lacks", "NoTaintsToRestore")
    if saved.node_uid is None and now - node.created >= _NEW_NODE:
        reason = f"it is over an hour old and its record has no UID; left out: {left_out}"
        return mark(reason, "RestoreSkipped", warning=True)
    change = _restoring(node, missing, finalizer)
    return Restore(reason=_keys(missing), change=change, event="TaintsRestored", restored=missing)


def _awaited_labels(
    node: Node, record: StoredRecord | None, now: datetime, settings: Settings
) -> AwaitLabels | None:
    if node.has_taint(UNREGISTERED_TAINT):
        return AwaitLabels(reason=f"Karpenter has yet to label the node ({UNREGISTERED_TAINT})")
    had = record and record.contents and record.contents.identity.get(_LATE_LABEL)
    lacks = had and _LATE_LABEL in settings.identity_labels and _LATE_LABEL not in node.labels
    if lacks and now < (until := end_of_wait(node.created, _LATE_LABEL_WAIT, now)):
        return AwaitLabels(reason=f"kOps has yet to label the node ({_LATE_LABEL})", until=until)
    return None


def _missing_from(node: Node, saved: Contents, settings: Settings) -> Contents:
    return Contents(
        taints=tuple(
            taint
            for taint in saved.taints
            if settings.preserves_taint(taint.key) and not node.has_taint(taint.key)
        ),
        labels={
            key: value
            for key, value in saved.labels.items()
            if settings.preserves_label(key) and key not in node.labels
        },
    )


def _identity_difference(node: Node, saved: Contents, settings: Settings) -> str | None:
    for key in settings.identity_labels:
        has = node.labels.get(key)
        if (had := saved.identity.get(key, has)) != has:
            was, now = ("unset" if value is None else repr(value) for value in (had, has))
            return f"{key} was {was} and is {now}"
    return None


def _restoring(node: Node, missing: Contents, finalizer: SetFinalizer | None) -> NodeChange:
    return NodeChange(
        taints=(*node.taints, *missing.taints) if missing.taints else None,
        labels=missing.labels,
        annotations={RESTORED_ANNOTATION: node.uid},
        finalizers=finalizer.change.finalizers if finalizer else None,
    )


def _keys(contents: Contents) -> str:
    taints = dict.fromkeys(taint.key for taint in contents.taints)
    kinds = {"taints": listing(taints), "labels": listing(contents.labels)}
    return " and ".join(f"the {kind} {keys}" for kind, keys in kinds.items() if keys)


def _decide_deletion(
    node: Node, deleted: datetime, record: StoredRecord | None, now: datetime, settings: Settings
) -> FinishDeletion:
    change = without_finalizer(node)
    if not gets_last_save(node, record, settings):
        reason = "its record stays as it is"
        return FinishDeletion(reason=reason, change=change, save=None, deadline=deleted)
    gone_since = None  # While other finalizers keep the Node, its record must not start to expire.
    if not change.finalizers:
        # A retry keeps the same date, so that its save changes nothing and causes no further
        # reconcile.
        dated = record and record.gone_since
        gone_since = dated if dated and abs(now - dated) < _SAME_DELETION else now
    # We save even if the cached record looks current, because only a write proves that the cache is
    # right.
    contents = contents_of(node, settings)
    save = Save(reason="its node is being deleted", contents=contents, gone_since=gone_since)
    timeout = settings.finalizer_timeout if settings.use_finalizer else timedelta()
    deadline = end_of_wait(deleted, timeout, now)
    return FinishDeletion(
        reason="its record is saved first", change=change, save=save, deadline=deadline
    )


def _decide_expiry(record: StoredRecord | None, now: datetime, settings: Settings) -> Verdict:
    if record is None or record.node is None:
        return NoChange(reason="there is neither a node nor a record")
    if record.contents is None:
        return Unreadable(record=record)
    if not settings.record_ttl:
        return NoChange(reason="records are kept for ever")
    if not (record.gone_since and (due := expiry(record, settings))):
        return SetGoneSince(reason="its node is gone", record=record, gone_since=now)
    if record.gone_since > now + min(_SAME_DELETION, settings.record_ttl):
        return SetGoneSince(reason="its date lies in the future", record=record, gone_since=now)
    if now < due:
        return NoChange(reason="its node may still return", until=due)
    away = format_duration(due - record.gone_since)
    return Expire(reason=f"its node has been gone for {away}", record=record)
