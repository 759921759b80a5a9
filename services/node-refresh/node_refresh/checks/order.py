"""The order of a rollout: `after`, and what an abort left undone."""

from collections.abc import Iterator
from functools import partial

from node_refresh.api.maintenance_status import Result
from node_refresh.api.refresh import Phase, Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import Request, View
from nodekeeper_common.text import listing


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    edit = f"correct spec.after with kubectl edit noderefresh {refresh.name}"
    invalid = partial(
        Blocker, "InvalidAfter", scope=Scope.EVERYTHING, phase=Phase.FAILED, degraded=True
    )
    if circle := _circle((refresh.name,), refresh, view, set()):
        yield invalid(f"spec.after goes in a circle: {' after '.join(circle)}", edit)
        return
    for name in refresh.spec.after:
        if not (first := view.caches.refreshes.get(name)):
            yield invalid(f"spec.after names {name}, and there is no such NodeRefresh", edit)
        elif not is_up_to_date(first, view):
            message = f"it goes after NodeRefresh {name}, which is not up to date"
            way_out = f"see what is left with nodekeeper report {name}"
            yield Blocker("WaitingForOther", message, way_out, scope=Scope.NEW_CYCLES, stalls=False)


def is_up_to_date(refresh: Refresh, view: View) -> bool:
    """Worked out from the current spec, because the stored condition may be a moment behind."""
    return not (refresh.problem or refresh.unreadable) and view.pool(refresh).up_to_date


def _circle(path: tuple[str, ...], last: Refresh, view: View, seen: set[str]) -> tuple[str, ...]:
    for name in last.spec.after:
        if name == path[0]:
            return (*path, name)
        if name not in seen and (other := view.caches.refreshes.get(name)):
            seen.add(name)
            if found := _circle((*path, name), other, view, seen):
                return found
    return ()


def check_after_abort(request: Request, view: View) -> Iterator[Blocker]:
    """This ends after two schedules, so that a node which never gives way starves no other."""
    owner = request.owner
    if not (owner and owner.abort and owner.cycle) or owner.spec.when:
        return
    aborted, pool = owner.abort.cycle, view.pool(owner)
    if aborted == owner.cycle.id or view.now >= (
        ends := owner.abort.time + 2 * owner.spec.schedule
    ):
        return

    def was_done(node: str) -> bool:
        records = (it for it in view.caches.records_of(node) if it.result is Result.SUCCEEDED)
        return any(it.spec.refresh and it.spec.refresh.cycle == aborted for it in records)

    def undone() -> list[str]:
        return sorted(it for it in (*pool.candidates, *pool.stuck) if not was_done(it))

    if was_done(request.node.name) and (first := view.once(("undone", owner.uid), undone)):
        message = f"the nodes that the aborted cycle left undone go first: {listing(first)}"
        yield Blocker("UndoneFirst", message, f"see nodekeeper explain {first[0]}", ends)
