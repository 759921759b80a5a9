"""The nodes that a reading check has made wait, and when each is asked about again.

They leave the queue meanwhile, so they starve no other node and cause no loop of reads.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from node_refresh.checks import budget
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh
from nodekeeper_common.nodes.node import Node

# Pods are not watched, so the room that one leaves behind is found only by looking.
_AGAIN = timedelta(seconds=30)
_SHORTEST_REST, _LONGEST_REST = timedelta(seconds=1), timedelta(minutes=15)
_REST_FACTOR = 10


@dataclass(frozen=True)
class _Deferral:
    hold: NodeHold
    asked: datetime
    again: datetime
    nodes_version: object


class Deferrals:
    def __init__(self) -> None:
        self._nodes: dict[str, _Deferral] = {}
        self._rest_until: datetime | None = None

    def add(
        self, waiting: Iterable[tuple[Node, NodeHold]], view: View, version: object, now: datetime
    ) -> list[tuple[Node, NodeHold]]:
        """`view` and `version` are from before the reads. Returns those whose reason is news."""
        news = []
        for node, hold in waiting:
            if node.uid not in self._nodes or self._nodes[node.uid].hold.reason != hold.reason:
                news.append((node, hold))
            again = min(hold.until or now + _AGAIN, now + _AGAIN)
            self._nodes[node.uid] = _Deferral(hold, now, again, version)
            # However large the cluster and however often it changes, most of the time is rest.
            rest = min(max((now - view.now) * _REST_FACTOR, _SHORTEST_REST), _LONGEST_REST)
            self._rest_until = now + rest
        return news

    def drop(self, node: Node) -> None:
        self._nodes.pop(node.uid, None)

    def standing(self, refresh: Refresh | None, view: View) -> dict[str, NodeHold]:
        """By UID, the answers that still count. All do while `refresh` has no budget left."""
        # Or the status would go back and forth with each turn of another NodeRefresh.
        full = self._nodes and refresh and any(budget.check_pool(refresh, view))
        return {
            uid: it.hold
            for uid, it in self._nodes.items()
            if full or view.now < self._due(it, view)
        }

    def asked(self) -> dict[str, datetime]:
        return {uid: each.asked for uid, each in self._nodes.items()}

    def next_look(self, view: View) -> datetime | None:
        due = (self._due(each, view) for each in self._nodes.values())
        return min((at for at in due if at > view.now), default=None)

    def _due(self, deferral: _Deferral, view: View) -> datetime:
        at = deferral.again if deferral.nodes_version is view.pools.version else deferral.asked
        return max(at, self._rest_until or at)
