"""No cycle begins over no nodes."""

from collections.abc import Iterator

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh
from nodekeeper_common.text import listing


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    wanted = refresh.spec.target_node_labels
    if wanted and not refresh.cycle and not selected(refresh, view):
        yield no_nodes(refresh)


def selected(refresh: Refresh, view: View) -> bool:
    return any(map(view.settings.selects, view.pools.of(refresh.spec)))


def no_nodes(refresh: Refresh) -> Wait:
    labels = listing(f"{key}={value}" for key, value in refresh.spec.target_node_labels.items())
    return Wait(
        "NoMatchingNodes",
        f"no selected node has the labels {labels or 'of an empty targetNodeLabels'}",
        "check targetNodeLabels, NODE_SELECTOR and the label nodekeeper.io/ignore",
        reach=Reach.NEW_CYCLES,
        degraded=True,
    )
