"""Verdicts in words, for dry runs and for `nodekeeper explain`."""

from nodekeeper_common.text import listing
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
)
from taint_preserver.resources.record import StoredRecord


def intention(verdict: Verdict) -> str:
    """Describe a verdict in words that can follow "it will" or "it would"."""
    match verdict:
        case NoChange() | Unreadable():
            return f"change nothing: {verdict.reason}"
        case Restore() if verdict.restored.empty:
            return f"mark the node as restored, with nothing to add: {verdict.reason}"
        case Restore():
            return f"restore {verdict.reason}"
        case SetFinalizer():
            return verdict.reason
        case Save():
            saved = listing(verdict.contents.summary) or "an empty record"
            return f"save {saved}: {verdict.reason}"
        case FinishDeletion():
            return f"let the deletion finish: {verdict.reason}"
        case SetGoneSince():
            verb = "start" if verdict.gone_since else "stop"
            return f"{verb} counting down to the record's expiry: {verdict.reason}"
        case Expire():
            return f"delete the record: {verdict.reason}"


def how_to_fix(record: StoredRecord) -> str:
    return f"fix it (kubectl -n {record.namespace} edit configmap {record.name}) or delete it"
