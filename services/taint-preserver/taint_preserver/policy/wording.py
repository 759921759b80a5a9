"""Verdicts in words, for dry runs and for `nodekeeper explain`."""

from nodekeeper_common.text import listing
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
)
from taint_preserver.resources.record import StoredRecord


def intention(verdict: Verdict) -> str:
    """Completes "it will ..." and "it would ..."."""
    match verdict:
        case Rest() | Unreadable():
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
        case LetGo():
            return f"let the deletion finish: {verdict.reason}"
        case DateRecord():
            verb = "start" if verdict.gone_since else "stop"
            return f"{verb} the record's clock: {verdict.reason}"
        case Expire():
            return f"delete the record: {verdict.reason}"


def how_to_mend(record: StoredRecord) -> str:
    return f"mend it (kubectl -n {record.namespace} edit configmap {record.name}) or delete it"
