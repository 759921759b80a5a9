"""Records each NodeRefresh's creation, change and deletion in the history."""

import msgspec

from node_refresh.api.refresh import REFRESHES, Refresh
from node_refresh.context import Context
from nodekeeper_common.runtime.events import Audit
from nodekeeper_common.runtime.term import Term


def follow(context: Context, term: Term) -> None:
    def on_change(old: Refresh | None, new: Refresh | None) -> None:
        if old and not new:
            context.earlier_specs.pop(old.uid, None)
            _record(context, old, "RefreshDeleted", "deleted")
        elif old and new and old.generation != new.generation:
            context.earlier_specs.setdefault(old.uid, old.spec)

    term.follow(context.refreshes, on_change)


def note_spec(context: Context, refresh: Refresh) -> None:
    """Call this once a status is stored. The old status shows an edit made while no leader ran."""
    observed = refresh.status.observed_generation
    if observed == refresh.generation:
        return
    spec, earlier = msgspec.to_builtins(refresh.spec), context.earlier_specs.pop(refresh.uid, None)
    if earlier and observed:
        before = msgspec.to_builtins(earlier)
        spec = {
            key: spec.get(key) for key in {**before, **spec} if before.get(key) != spec.get(key)
        }
    text = msgspec.json.encode(spec).decode()
    if observed:
        _record(context, refresh, "RefreshChanged", f"its spec was changed: {text}")
    else:
        _record(context, refresh, "RefreshCreated", f"created with the spec {text}")


def _record(context: Context, refresh: Refresh, reason: str, message: str) -> None:
    context.events.emit(
        REFRESHES, refresh, reason, message, audit=Audit(action=str(refresh.spec.action))
    )
