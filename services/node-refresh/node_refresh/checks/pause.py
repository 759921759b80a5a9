"""Nothing starts during the pause, while `spec.suspend` is set, or after an abort."""

from collections.abc import Iterator
from functools import partial

from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import Request, View
from nodekeeper_common.runtime.events import Audience

_on_purpose = partial(Blocker, scope=Scope.NEW_CYCLES, stalls=False)


def blocker(view: View, *, urgent: bool = False) -> Blocker | None:
    if urgent or not (pause := view.pause):
        return None
    # The pause has one entry of its own in the history.
    words = (pause.reason, pause.message, pause.way_out, pause.until)
    return _on_purpose(*words, keeps_place=True, audience=Audience.EVENT)


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    yield from filter(None, [blocker(view)])
    if refresh.spec.suspend:
        yield _on_purpose("Suspended", "suspended", "set spec.suspend to false")
    if abort := refresh.abort_in_force(view.now):
        ends = None if refresh.spec.when else abort.time + refresh.spec.schedule
        by = f" by {refresh.requester}" if refresh.requester else ""
        way_out = (
            f"change the spec, or run kubectl annotate noderefresh {refresh.name} "
            'nodekeeper.io/refresh-now="$(date +%s)" --overwrite'
        )
        yield _on_purpose("Aborted", f"aborted{by}: {abort.reason}", way_out, ends, next=ends)


def check(request: Request, view: View) -> Iterator[Blocker]:
    yield from filter(None, [blocker(view, urgent=request.urgent)])
