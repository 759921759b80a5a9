"""Nothing starts while a watch is down, because any node may have gone down unseen."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import Request, View

# A watch that comes back with no news wakes nothing, so we have to look again.
_RECHECK = timedelta(seconds=1)


def blocker(view: View) -> Blocker | None:
    if not view.stale:
        return None
    return Blocker(
        "StaleView",
        f"the view of the cluster is stale: {view.stale}",
        "let node-refresh reach the API server again",
        view.now + _RECHECK,
        degraded=True,
        keeps_place=True,
    )


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    if stale := blocker(view):
        yield replace(stale, scope=Scope.EVERYTHING if refresh.cycle else Scope.NEW_CYCLES)


def check(request: Request, view: View) -> Iterator[Blocker]:
    yield from filter(None, [blocker(view)])
