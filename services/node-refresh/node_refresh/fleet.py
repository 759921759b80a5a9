"""Who holds which node, and whether the budgets leave room for one more."""

from collections.abc import Collection
from datetime import datetime, timedelta

from node_refresh.progress import holder_of, progress_of
from node_refresh.refresh import Phase, Refresh, Step
from nodekeeper_common.nodes import Node
from nodekeeper_common.store import Store
from nodekeeper_common.text import listing

# Bounds the status, and the watches that drains keep open.
MOST_AT_ONCE = 50
_YOUNG = timedelta(minutes=15)


class Fleet:
    """All Nodes and all NodeRefreshes."""

    def __init__(self, nodes: Store[Node], refreshes: Store[Refresh]) -> None:
        self.nodes, self.refreshes = nodes, refreshes
        self._marked = nodes.index(lambda node: [] if (by := holder_of(node)) is None else [by])

    def marked(self, refresh: str | None = None) -> list[Node]:
        holders = list(self._marked) if refresh is None else [refresh]
        return [node for holder in holders for node in self._marked[holder]]

    def failures(self, refresh: str) -> dict[str, str]:
        """The nodes whose action has failed, and how."""
        return {
            node.name: progress.failure
            for node in sorted(self.marked(refresh), key=lambda node: node.name)
            if (progress := progress_of(node)) and progress.step is Step.FAILED
        }

    def holders(self, *, but: str | None = None) -> dict[str, str]:
        """The NodeRefresh that holds each held node, leaving out the claim with the id `but`."""
        held = {node.name: holder for holder in self._marked for node in self._marked[holder]}
        for refresh in self.refreshes:
            # A workload that never recovers must not stop the other pools for ever.
            given_up = refresh.status.phase == Phase.FAILED
            for claim in refresh.status.nodes:
                if claim.id != but and not (claim.ended and given_up):
                    held[claim.name] = refresh.name
        return held


class Budgets:
    """The room that `refresh` has at one moment. Each pool is counted once, and only if needed."""

    def __init__(
        self, refresh: Refresh, fleet: Fleet, now: datetime, *, but: str | None = None
    ) -> None:
        self._refresh, self._fleet, self._now = refresh, fleet, now
        self._held = fleet.holders(but=but)
        self._others = [each for each in fleet.refreshes if each.name != refresh.name]
        self._full: dict[str, str | None] = {}

    def why_no_room(self) -> str | None:
        """Why no node at all may start."""
        alone = [
            each.name
            for each in self._others
            if each.spec.max_unavailable is None and each.name in self._held.values()
        ]
        if self._refresh.spec.max_unavailable is None and self._held:
            return f"one node is refreshed at a time, and {self._name(self._held)}"
        if alone:
            return f"NodeRefresh {alone[0]} allows one node in the whole cluster, and holds it"
        if len(self._held) >= MOST_AT_ONCE:
            return f"{MOST_AT_ONCE} nodes are being refreshed, which is the most at once"
        return self._why_full(self._refresh)

    def why_no_room_for(self, node: Node) -> str | None:
        """Why this node may not start, where others might: it is in another pool too."""
        if holder := self._held.get(node.name):
            return f"{node.name} is held by NodeRefresh {holder}"
        overlapping = (each for each in self._others if each.spec.matches(node))
        return next(filter(None, map(self._why_full, overlapping)), None)

    def _why_full(self, refresh: Refresh) -> str | None:
        if refresh.name not in self._full:
            pool = [node for node in self._fleet.nodes if refresh.spec.matches(node)]
            used = sorted(node.name for node in pool if self._uses_budget(node))
            budget = refresh.spec.budget(len(pool))
            self._full[refresh.name] = (
                f"NodeRefresh {refresh.name} allows {budget} unavailable, and {self._name(used)}"
                if len(used) >= budget
                else None
            )
        return self._full[refresh.name]

    def _uses_budget(self, node: Node) -> bool:
        return node.name in self._held or (not node.ready and self._now - node.created >= _YOUNG)

    def _name(self, nodes: Collection[str]) -> str:
        return listing(
            f"{node} is held by {self._held[node]}"
            if node in self._held
            else f"{node} is not Ready"
            for node in sorted(nodes)
        )
