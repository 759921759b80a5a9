"""A wish for one node's turn. The node checks and the turn need to know no more of who has it."""

from msgspec import Struct

from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import Progress, claimant_of
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.spec import ActionRules, DrainRules, Spec
from node_refresh.resources.window import Window
from node_refresh.settings import Settings
from nodekeeper_common.nodes.node import Node


class Request(Struct, frozen=True, kw_only=True):
    by: str
    """The name that goes into the node's mark."""
    node: Node
    drain: DrainRules
    action: ActionRules
    pool: Spec | None = None
    """Where one more node must be available."""
    window: Window | None = None
    """Outside it the drain is undone, and no action begins."""
    alone: bool = True
    """Whether its maker has no other node queued or in progress."""

    @classmethod
    def of(cls, refresh: Refresh, node: Node, *, alone: bool = True) -> "Request":
        spec = refresh.spec
        return cls(
            by=refresh.name,
            node=node,
            drain=spec.drain,
            action=spec.action,
            pool=spec,
            window=spec.window if spec.window and spec.window.strict else None,
            alone=alone,
        )


class Withdrawn(Struct, frozen=True):
    why: str


def request_behind(
    node: Node, progress: Progress, pools: Pools, settings: Settings
) -> Request | Withdrawn:
    """What a marked node's turn is for, as its maker wants it now."""
    refresh = pools.refreshes.get(claimant_of(node) or "")
    if refresh is None or refresh.deleting:
        return Withdrawn("its NodeRefresh was deleted")
    if refresh.unreadable:
        return Withdrawn(f"the status of NodeRefresh {refresh.name} can't be read")
    if not refresh.claim(progress.claim):
        return Withdrawn(f"NodeRefresh {refresh.name} no longer claims it")
    if not (refresh.spec.matches(node) and settings.selects(node)):
        return Withdrawn(refresh.problem or "it is no longer selected")
    if refresh.spec.action.type != progress.action:
        return Withdrawn("the action was changed")
    if pools.failures(refresh.name):
        return Withdrawn("the action failed on another node")
    return Request.of(refresh, node)
