"""Who holds which node, and whether the budgets leave room for one more."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from node_refresh.progress import holder_of, progress_of
from node_refresh.refresh import Phase, Refresh, Step
from node_refresh.spec import Spec
from nodekeeper_common.nodes import Node
from nodekeeper_common.store import Store
from nodekeeper_common.text import listing

# Bounds the status, and the watches that drains keep open.
MOST_AT_ONCE = 50
_YOUNG = timedelta(minutes=15)


class Members:
    """The nodes that have a pool's labels, kept in step with each change."""

    def __init__(self, spec: Spec, nodes: Store[Node]) -> None:
        self._matches, self._nodes = spec.matches, nodes
        self._names: dict[str, None] = {}
        self._down: set[str] = set()
        self.version = object()
        """Replaced when a member comes, goes or changes."""
        for node in nodes:
            self.update(None, node)

    def __iter__(self) -> Iterator[Node]:
        return filter(None, map(self._nodes.get, self._names))

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def not_ready(self) -> Iterator[Node]:
        return filter(None, map(self._nodes.get, self._down))

    def update(self, old: Node | None, new: Node | None) -> None:
        if old and old.name in self._names:
            del self._names[old.name]
            self._down.discard(old.name)
            self.version = object()
        if new and self._matches(new):
            self._names[new.name] = None
            if not new.ready:
                self._down.add(new.name)
            self.version = object()


class Fleet:
    """All Nodes and all NodeRefreshes."""

    def __init__(self, nodes: Store[Node], refreshes: Store[Refresh]) -> None:
        self.nodes, self.refreshes = nodes, refreshes
        self._marked = nodes.index(lambda node: [] if (by := holder_of(node)) is None else [by])
        self._members: dict[frozenset[tuple[str, str]], Members] = {}
        nodes.on_change(self._update_members)
        refreshes.on_change(self._drop_unused_members)

    def members(self, spec: Spec) -> Members:
        """Only the first call for a set of labels looks at all Nodes."""
        if (labels := _labels(spec)) not in self._members:
            self._members[labels] = Members(spec, self.nodes)
        return self._members[labels]

    def concerns(self, node: Node) -> bool:
        """Whether any NodeRefresh has to look again when this node changes."""
        return holder_of(node) is not None or any(it.spec.matches(node) for it in self.refreshes)

    def _update_members(self, old: Node | None, new: Node | None) -> None:
        for members in self._members.values():
            members.update(old, new)

    def _drop_unused_members(self, *_: Refresh | None) -> None:
        for labels in self._members.keys() - {_labels(each.spec) for each in self.refreshes}:
            del self._members[labels]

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


def _labels(spec: Spec) -> frozenset[tuple[str, str]]:
    return frozenset(spec.target_node_labels.items())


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
            pool = self._fleet.members(refresh.spec)
            used = {name for name in self._held if name in pool}
            used |= {node.name for node in pool.not_ready() if self._now - node.created >= _YOUNG}
            budget = refresh.spec.budget(len(pool))
            self._full[refresh.name] = (
                f"NodeRefresh {refresh.name} allows {budget} unavailable, and {self._name(used)}"
                if len(used) >= budget
                else None
            )
        return self._full[refresh.name]

    def _name(self, nodes: Collection[str]) -> str:
        return listing(
            f"{node} is held by {self._held[node]}"
            if node in self._held
            else f"{node} is not Ready"
            for node in sorted(nodes)
        )
