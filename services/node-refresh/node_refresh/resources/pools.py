"""Which nodes are in which pool, and who has claimed which."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from node_refresh.resources.maintenance import PREFIX, Maintenance
from node_refresh.resources.progress import claimant_of, progress_of
from node_refresh.resources.refresh import Phase, Refresh, Step
from node_refresh.resources.runs import Runs, runs_in
from node_refresh.resources.spec import Spec
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import Store

Change = tuple[Node | None, Node | None]
"""A member before and after. None is for a node that is not in the pool."""

_CHANGES_KEPT = 128


class Pool:
    """The nodes that have a pool's labels, kept in step with each change."""

    def __init__(self, spec: Spec, nodes: Store[Node]) -> None:
        self._matches, self._nodes = spec.matches, nodes
        self._names: dict[str, None] = {}
        self._suspects: set[str] = set()
        self._changes = deque[Change](maxlen=_CHANGES_KEPT)
        self.version = 0
        """Counts each time that a member comes, goes or changes."""
        self.known: dict[str, Any] = {}
        """What others have worked out for each NodeRefresh, and from which version."""
        for node in nodes:
            self.update(None, node)

    def __iter__(self) -> Iterator[Node]:
        return filter(None, map(self._nodes.get, self._names))

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def suspects(self) -> Iterator[Node]:
        """Every member that may be unavailable is among these."""
        return filter(None, map(self._nodes.get, self._suspects))

    def changes_since(self, version: int) -> list[Change] | None:
        """None if there were too many to remember."""
        count = self.version - version
        return list(islice(reversed(self._changes), count)) if count <= _CHANGES_KEPT else None

    def update(self, old: Node | None, new: Node | None) -> None:
        old = old if old and old.name in self._names else None
        new = new if new and self._matches(new) else None
        if old:
            del self._names[old.name]
            self._suspects.discard(old.name)
        if new:
            self._names[new.name] = None
            if not new.ready or new.cordoned or new.taints:
                self._suspects.add(new.name)
        if old or new:
            self._changes.append((old, new))
            self.version += 1


class Pools:
    """All Nodes, and all who make requests for them."""

    def __init__(
        self,
        nodes: Store[Node],
        refreshes: Store[Refresh],
        runs: Store[Runs] | None = None,
        maintenances: Store[Maintenance] | None = None,
    ) -> None:
        self.nodes, self.refreshes = nodes, refreshes
        self._runs = Store[Runs]() if runs is None else runs
        self.maintenances = Store[Maintenance]() if maintenances is None else maintenances
        self._wanted = self.maintenances.index(lambda it: [] if it.over else [it.node_name])
        self._marked = nodes.index(lambda node: [] if (by := claimant_of(node)) is None else [by])
        self._roles = nodes.index(lambda node: [True] if node.is_control_plane else [])
        self.version = object()
        """Replaced when any Node comes, goes or changes."""
        self._pools: dict[frozenset[tuple[str, str]], Pool] = {}
        nodes.on_change(self._update)
        refreshes.on_change(self._drop_unused)

    def of(self, spec: Spec) -> Pool:
        """Only the first call for a set of labels looks at all Nodes."""
        if (labels := _labels(spec)) not in self._pools:
            self._pools[labels] = Pool(spec, self.nodes)
        return self._pools[labels]

    def maker(self, by: str) -> Refresh | None:
        """The NodeRefresh or NodeMaintenance with this name in a mark."""
        name = by.removeprefix(PREFIX)
        return self.refreshes.get(by) if name == by else self.maintenances.get(name)

    def makers(self) -> list[Refresh]:
        """In the order in which they get the budget."""
        return [*_oldest_first(self.maintenances), *self.refreshes]

    def maker_names(self) -> list[str]:
        return [each.by for each in self.makers()]

    def maintenances_of(self, node: str) -> list[Maintenance]:
        """Those that still want it."""
        return _oldest_first(self._wanted[node])

    def parkers_of(self, node: str) -> list[Maintenance]:
        return [each for each in self.maintenances_of(node) if each.parks]

    def under_its_pools(self, maintenance: Maintenance) -> Maintenance:
        """With the health checks of every pool that its node is in."""
        node = self.nodes.get(maintenance.node_name)
        specs = (each.spec for each in self.refreshes if node and each.spec.matches(node))
        checks = tuple(dict.fromkeys(check for spec in specs for check in spec.health_checks))
        spec = replace(maintenance.spec, health_checks=() if maintenance.urgent else checks)
        return replace(maintenance, spec=spec)

    def concerns(self, node: Node) -> bool:
        """Whether any NodeRefresh has to look again when this node changes."""
        # Any node can be what an open cycle waits for: room, a spare, or the control plane.
        watched = (each.cycle or each.spec.matches(node) for each in self.refreshes)
        return claimant_of(node) is not None or any(watched) or any(self._wanted)

    @property
    def runs(self) -> Runs:
        return runs_in(self._runs)

    @property
    def control_plane(self) -> Collection[Node]:
        return self._roles[True]

    def _update(self, old: Node | None, new: Node | None) -> None:
        self.version = object()
        for pool in self._pools.values():
            pool.update(old, new)

    def _drop_unused(self, old: Refresh | None, new: Refresh | None) -> None:
        if old and not new:
            for pool in self._pools.values():
                pool.known.pop(old.name, None)
        for labels in self._pools.keys() - {_labels(each.spec) for each in self.refreshes}:
            del self._pools[labels]

    def marked(self, refresh: str | None = None) -> list[Node]:
        claimants = list(self._marked) if refresh is None else [refresh]
        return [node for claimant in claimants for node in self._marked[claimant]]

    def failures(self, refresh: str) -> dict[str, str]:
        """The nodes whose action has failed, and how."""
        return {
            node.name: progress.failure
            for node in sorted(self.marked(refresh), key=lambda node: node.name)
            if (progress := progress_of(node)) and progress.step is Step.FAILED
        }

    def stopping(self, refresh: str) -> dict[str, str]:
        """Its failures, if there are more than `maxFailures`."""
        failures, stored = self.failures(refresh), self.refreshes.get(refresh)
        return failures if len(failures) > (stored.spec.max_failures if stored else 0) else {}

    def written_off(self) -> dict[str, str]:
        """The failed nodes that `maxFailures` allows for. They hold nothing up."""
        lenient = (it.name for it in self.refreshes if it.spec.max_failures)
        going_on = (name for name in lenient if not self.stopping(name))
        return {node: why for name in going_on for node, why in self.failures(name).items()}

    def claimants(self, *, but: str | None = None) -> dict[str, str]:
        """Who has claimed or marked each node, leaving out the claim with the id `but`."""
        taken = {
            node.name: claimant for claimant in self._marked for node in self._marked[claimant]
        }
        for refresh in self.makers():
            # A workload that never recovers must not stop the other pools for ever.
            given_up = refresh.status.phase == Phase.FAILED
            for claim in refresh.status.nodes:
                if claim.id != but and not (claim.ended and given_up):
                    taken[claim.name] = refresh.by
        for name in self.written_off():
            del taken[name]
        return taken


def _oldest_first(maintenances: Iterable[Maintenance]) -> list[Maintenance]:
    return sorted(
        maintenances, key=lambda it: (it.created.timestamp() if it.created else 0, it.name)
    )


def _labels(spec: Spec) -> frozenset[tuple[str, str]]:
    return frozenset(spec.target_node_labels.items())
