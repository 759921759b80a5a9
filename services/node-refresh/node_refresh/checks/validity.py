"""A NodeRefresh does nothing if it can't be read, or if it selects no node."""

from collections.abc import Iterator
from functools import partial

from node_refresh.api.refresh import Phase, Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import View
from nodekeeper_common.text import listing


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    stop = partial(Blocker, scope=Scope.EVERYTHING, degraded=True, phase=Phase.FAILED)
    edit = f"kubectl edit noderefresh {refresh.name}"
    if refresh.unreadable:
        yield stop("UnreadableStatus", refresh.unreadable, f"{edit} --subresource=status")
    elif refresh.problem:
        yield stop("InvalidSpec", refresh.problem, edit)
    elif not (refresh.spec.target_node_labels or refresh.cycle):
        message = "targetNodeLabels is empty, which selects no node"
        yield stop("NoMatchingNodes", message, "name a label", phase=Phase.IDLE)


def check_selection(refresh: Refresh, view: View) -> Iterator[Blocker]:
    pool = view.pool(refresh)
    if refresh.spec.target_node_labels and not any(it in pool.standings for it in pool.members):
        yield no_nodes(refresh)


def no_nodes(refresh: Refresh) -> Blocker:
    spec = refresh.spec
    labels = [f"{key}={value}" for key, value in spec.target_node_labels.items()]
    wanted = listing(filter(None, (*labels, spec.target_node_selector)))
    return Blocker(
        "NoMatchingNodes",
        f"no selected node has the labels {wanted or 'of an empty targetNodeLabels'}",
        "check targetNodeLabels, targetNodeSelector, NODE_SELECTOR and the label "
        "nodekeeper.io/ignore",
        scope=Scope.NEW_CYCLES,
        degraded=True,
    )
