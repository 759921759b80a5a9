"""What a person has asked for goes ahead of routine work."""

from collections.abc import Iterator

from node_refresh.checks import budget
from node_refresh.checks.holds import NodeHold, Wait
from node_refresh.checks.view import View
from node_refresh.resources.maintenance import Maintenance
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.request import Request
from nodekeeper_common.on_call import pause

REASON = "MaintenanceFirst"


def check_pool(refresh: Refresh, view: View) -> Iterator[Wait]:
    """A repair goes on: the budget that a NodeMaintenance waits for may be the sick node's."""
    if not view.needs(refresh).sick:
        yield from (Wait(REASON, *words) for words in _ahead(refresh, view))


def check_node(request: Request, view: View) -> Iterator[NodeHold]:
    name = request.node.name
    for each in view.pools.maintenances_of(name):
        message = f"NodeMaintenance {each.name} wants {name}"
        yield NodeHold(REASON, message, f"wait, or nodekeeper release {name}")
    refresh = view.pools.refreshes.get(request.by)
    if refresh and view.needs(refresh).sick and not request.remedy.sick:
        yield from (NodeHold(REASON, *words) for words in _ahead(refresh, view))


def _ahead(refresh: Refresh, view: View) -> Iterator[tuple[str, str]]:
    """The next share of the budget is not ours. One that waits for anything else stops nothing."""
    waiting = view.once("next in line", lambda: list(filter(_is_next, view.pools.maintenances)))
    for each in waiting:
        if each.node_name in view.pools.of(refresh.spec):
            message = f"NodeMaintenance {each.name} gets the budget first, for {each.node_name}"
            yield message, f"wait, or nodekeeper release {each.node_name}"


def _is_next(maintenance: Maintenance) -> bool:
    if maintenance.over or maintenance.status.nodes:
        return False
    return maintenance.status.condition("Progressing").reason in {None, budget.REASON, pause.REASON}
