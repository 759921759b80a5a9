"""The cluster at one moment, as far as the caches show it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

from node_refresh.resources.maintenance import Maintenance
from node_refresh.resources.pools import Pools
from node_refresh.resources.refresh import Refresh
from node_refresh.settings import Settings
from node_refresh.triggers.needs import Needs, needs_in
from nodekeeper_common.blockers import Blocker

T = TypeVar("T")


@dataclass
class View:
    pools: Pools
    now: datetime
    settings: Settings
    own_node: str | None = None
    """Where the leader runs."""
    deciding: str | None = None
    """The id of a claim that is being decided on, and so must not count against itself."""
    stale: str | None = None
    """Why the Nodes may have changed unseen."""
    pause: Blocker | None = None
    _known: dict[Hashable, Any] = field(default_factory=dict)

    def brake(self, by: str | None) -> Blocker | None:
        """Under it this maker starts no turn, and its drains are undone."""
        maker = self.pools.maker(by or "")
        urgent = isinstance(maker, Maintenance) and maker.urgent
        return self.settings.brake or (None if urgent else self.pause)

    @cached_property
    def claimants(self) -> dict[str, str]:
        return self.pools.claimants(but=self.deciding)

    @cached_property
    def in_turn(self) -> set[str]:
        """The nodes that are cordoned for a turn, or are about to be."""
        claims = (claim for maker in self.pools.makers() for claim in maker.status.nodes)
        claimed = {claim.name for claim in claims if not claim.ended and claim.id != self.deciding}
        return claimed | {node.name for node in self.pools.marked()}

    @cached_property
    def written_off(self) -> dict[str, str]:
        return self.pools.written_off()

    @cached_property
    def sick(self) -> dict[str, str]:
        """The nodes that any NodeRefresh finds sick, and how."""
        asking = (it for it in self.pools.refreshes if it.spec.when and it.spec.when.conditions)
        return {node: how for each in asking for node, how in self.needs(each).sick.items()}

    def needs(self, refresh: Refresh) -> Needs:
        return needs_in(refresh, self.pools, self.now, self.settings)

    def once(self, key: Hashable, count: Callable[[], T]) -> T:
        """For what is the same for many nodes, so that a pass over a pool stays one pass."""
        if key not in self._known:
            self._known[key] = count()
        known: T = self._known[key]
        return known
