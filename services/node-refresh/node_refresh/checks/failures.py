"""What broke one node must not be done to the next."""

from collections.abc import Iterator

from node_refresh.api.refresh import Phase, Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import Request, View
from node_refresh.pools.standing import way_out_of
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import with_reasons


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    if failed := view.stopping(refresh):
        reasons = {it.node_name: it.failure.message for it in failed if it.failure}
        yield Blocker(
            "ActionFailed",
            f"NodeRefresh {refresh.name} is stopped, since the action failed on "
            + with_reasons(reasons),
            way_out_of(failed[0], view.caches.nodes.get(failed[0].node_name)),
            phase=Phase.FAILED,
            scope=Scope.EVERYTHING,
            degraded=True,
            stalls=False,
            audience=Audience.EVENT,  # The failure itself has been posted.
        )


def check(request: Request, view: View) -> Iterator[Blocker]:
    """Work by hand waits for every pool that its node is in, unless it is urgent."""
    if not (request.owner or request.urgent):
        for refresh in view.refreshes_of(request.node):
            yield from check_pool(refresh, view)
