"""A wish for one node's turn. The node checks and the turn need to know no more of who has it."""

from datetime import datetime

from msgspec import Struct

from node_refresh.resources.maintenance import PREFIX, Maintenance, maker_named
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import Progress, claimant_of
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.spec import ActionRules, DrainRules, HealthCheck, Spec
from node_refresh.resources.window import Window
from node_refresh.settings import Settings
from nodekeeper_common.nodes.node import Node

NO_ACTION_LEFT = -1


class Remedy(Struct, frozen=True, kw_only=True):
    """Why a node is due, and which action it gets for that."""

    need: str = ""
    sick: bool = False
    rung: int = 0
    """Which of the spec's `actions`, or `NO_ACTION_LEFT`."""
    again: str = ""
    """What the loop guard has to say."""
    until: datetime | None = None
    """When that changes."""

    @property
    def waits(self) -> bool:
        return bool(self.again) and not self.sick

    @property
    def spent(self) -> bool:
        """Whether it is only drained, and then held as failed."""
        return self.rung == NO_ACTION_LEFT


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
    parks: bool = False
    """Whether the drained node is kept, in place of an action."""
    alone: bool = True
    """Whether its maker has no other node queued or in progress."""
    remedy: Remedy = Remedy()
    health_checks: tuple[HealthCheck, ...] = ()

    @classmethod
    def of(
        cls, refresh: Refresh, node: Node, *, alone: bool = True, remedy: Remedy | None = None
    ) -> "Request":
        spec, remedy = refresh.spec, remedy or Remedy()
        if isinstance(refresh, Maintenance):
            return cls(
                by=refresh.by,
                node=node,
                drain=spec.drain,
                action=spec.action,
                parks=refresh.parks,
                health_checks=spec.health_checks,
            )
        return cls(
            by=refresh.name,
            node=node,
            drain=spec.drain,
            action=ActionRules() if remedy.spent else spec.actions[remedy.rung],
            pool=spec,
            window=spec.window if spec.window and spec.window.strict else None,
            alone=alone,
            remedy=remedy,
            health_checks=spec.health_checks,
        )


class Withdrawn(Struct, frozen=True):
    why: str


def request_behind(
    node: Node, progress: Progress, pools: Pools, settings: Settings
) -> Request | Withdrawn:
    """What a marked node's turn is for, as its maker wants it now."""
    refresh = pools.maker(by := claimant_of(node) or "")
    if refresh is None or refresh.deleting:
        return Withdrawn(
            f"its Node{'Maintenance' if by.startswith(PREFIX) else 'Refresh'} was deleted"
        )
    if refresh.unreadable:
        return Withdrawn(f"the status of {maker_named(by)} can't be read")
    if not refresh.claim(progress.claim):
        return Withdrawn(f"{maker_named(by)} no longer claims it")
    if isinstance(refresh, Maintenance):
        chosen, refresh = not refresh.problem, pools.under_its_pools(refresh)
    elif urgent := [each.name for each in pools.maintenances_of(node.name) if each.urgent]:
        return Withdrawn(f"NodeMaintenance {urgent[0]} wants it urgently")
    else:
        chosen = refresh.spec.matches(node)
    if not (chosen and settings.selects(node)):
        return Withdrawn(refresh.problem or "it is no longer selected")
    if not NO_ACTION_LEFT <= progress.rung < len(refresh.spec.actions):
        return Withdrawn("the escalation was changed")
    request = Request.of(refresh, node, remedy=Remedy(need=progress.need, rung=progress.rung))
    if request.action.type != progress.action:
        return Withdrawn("the action was changed")
    if pools.stopping(by):
        return Withdrawn("the action failed on another node")
    return request
