"""No cycle begins over no nodes."""

from collections.abc import Iterator

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh
from nodekeeper_common.text import listing


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    wanted = refresh.spec.target_node_labels
    if refresh.cycle or not wanted or any(map(view.settings.selects, view.pools.of(refresh.spec))):
        return
    labels = listing(f"{key}={value}" for key, value in wanted.items())
    yield Wait(
        "NoMatchingNodes",
        f"no selected node has the labels {labels}",
        "check targetNodeLabels, NODE_SELECTOR and the label nodekeeper.io/ignore",
        reach=Reach.NEW_CYCLES,
        degraded=True,
    )
