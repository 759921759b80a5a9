"""What a person has asked for goes ahead of routine work, but not ahead of a repair."""

from collections.abc import Iterator
from functools import partial

from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker
from node_refresh.checks.view import Request, View
from nodekeeper_common.runtime.events import Audience

_first = partial(Blocker, "MaintenanceFirst", audience=Audience.EVENT)


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    """A repair goes on, because the unhealthy node may be what uses up the budget."""
    if not view.pool(refresh).unhealthy:
        yield from _queued(refresh, view)


def check(request: Request, view: View) -> Iterator[Blocker]:
    if not request.owner:
        return
    name = request.node.name
    for each in view.caches.open_on(name):
        if not (each.routine or each.uses_budget):
            yield _first(f"NodeMaintenance {each.name} wants {name}", _way_out(name))
    if not request.repair:
        yield from view.once(("queued", request.owner.uid), lambda: _queued(request.owner, view))


def _queued(refresh: Refresh | None, view: View) -> list[Blocker]:
    """A request that waits for anything but the budget holds no other node back."""
    members = view.pool(refresh).members if refresh else ()
    waiting = (it for it in view.caches.pending if not it.routine and it.node_name in members)
    queued = (it for it in waiting if it.status.queued or not it.status.phase)
    if not (first := min(queued, key=lambda it: (it.created, it.name), default=None)):
        return []
    message = f"NodeMaintenance {first.name} gets the budget first, for {first.node_name}"
    return [_first(message, _way_out(first.node_name))]


def _way_out(node: str) -> str:
    return f"wait, or run nodekeeper release {node}"
