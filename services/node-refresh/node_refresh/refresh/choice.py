"""Chooses the next node: the first candidate that the admission would let through."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from node_refresh.actions import disrupts
from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker
from node_refresh.checks import ADMISSION, own_node, pods
from node_refresh.checks.check import first_blocker, run_checks
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import Request, View
from node_refresh.pools.standing import Standing
from node_refresh.stalls import next_look

# After this many refusals by the costly checks, the reconciler starts again with a fresh view.
_MOST_IN_A_ROUND = 200


@dataclass
class Choice:
    standing: Standing | None = None
    refused: dict[str, Blocker] = field(default_factory=dict)
    """What blocks each candidate that was looked at."""
    newly_refused: dict[str, list[Blocker]] = field(default_factory=dict)
    """The answers of the costly checks in this round."""
    complete: bool = True
    """Whether every candidate has an answer."""


class Chooser:
    """Remembers which nodes the costly checks refused, so that those starve no other node."""

    def __init__(self) -> None:
        self._refused: dict[str, Blocker] = {}
        """The node that was asked about longest ago comes first."""
        self._stale: set[str] = set()
        self.next_look: datetime | None = None

    async def choose(
        self, refresh: Refresh, view: View, reader: Reader, clock: Callable[[], datetime]
    ) -> Choice:
        candidates, choice = view.pool(refresh).candidates, Choice()
        self._refused = {name: it for name, it in self._refused.items() if name in candidates}
        if self.next_look and view.now >= self.next_look:
            self._stale, self.next_look = set(self._refused), None
        self._stale |= {
            name for name, it in self._refused.items() if it.until and it.until <= view.now
        }
        for standing, request in self._in_order(refresh, view, choice):
            if len(choice.newly_refused) >= _MOST_IN_A_ROUND:
                choice.complete = False
                break
            found = await run_checks(ADMISSION, request, view, reader)
            self._refused.pop(standing.name, None)
            self._stale.discard(standing.name)
            if not found.blockers:
                choice.standing = standing
                break
            choice.refused[standing.name] = self._refused[standing.name] = found.blockers[0]
            choice.newly_refused[standing.name] = found.blockers
            await asyncio.sleep(0)  # The Lease needs the event loop too.
        if choice.newly_refused:
            self.next_look = next_look(view.now, clock())
        return choice

    def _in_order(
        self, refresh: Refresh, view: View, choice: Choice
    ) -> Iterator[tuple[Standing, Request]]:
        """The queue's order, except for the nodes that would hold the others up."""
        later: list[tuple[tuple[bool, ...], int, Standing, Request]] = []
        asked = {name: place for place, name in enumerate(self._refused)}
        for standing in view.pool(refresh).queue:
            if not (node := view.caches.nodes.get(standing.name)):
                continue
            if standing.name in self._refused and standing.name not in self._stale:
                choice.refused[standing.name] = self._refused[standing.name]
                continue
            request = Request.for_candidate(refresh, standing, node, view)
            if blocker := first_blocker(ADMISSION, request, view):
                choice.refused[standing.name] = blocker
                continue
            delays = (*delays_of(standing, request, view), standing.name in asked)
            if any(delays):
                later.append((delays, asked.get(standing.name, 0), standing, request))
            else:
                yield standing, request
        yield from (
            (standing, request) for *_, standing, request in sorted(later, key=lambda it: it[:2])
        )


def delays_of(standing: Standing, request: Request, view: View) -> tuple[bool, bool]:
    """Whether a node has pods to wait for, and whether its action would end the leader."""
    if standing.unhealthy:
        return False, False
    own = own_node.is_own(request, view) and disrupts(request.action)
    return bool(pods.awaited(request, view)), own


def without_common_hours(refresh: Refresh, view: View) -> list[Blocker]:
    """The due nodes that no window will ever free. This is known even while the window is shut."""
    pool, found = view.pool(refresh), []
    for name in sorted({pod.node for pod in view.caches.pods_with_hours} & pool.candidates.keys()):
        if node := view.caches.nodes.get(name):
            request = Request.for_candidate(refresh, pool.candidates[name], node, view)
            if not request.deadline and (blocker := pods.no_gap(request, view)):
                found.append(blocker)
    return found
