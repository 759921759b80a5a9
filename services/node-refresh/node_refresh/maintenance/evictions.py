"""Moves the pods off one node. What it remembers only paces its requests."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from node_refresh.blockers import Blocker
from node_refresh.checks import room
from node_refresh.cluster.pods import PODS, Pod
from node_refresh.context import Context
from node_refresh.maintenance.drain_plan import next_to_go
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.surge import Surge
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import earliest
from nodekeeper_common.errors import (
    ApiError,
    ConflictError,
    MissingPermissionError,
    NotFoundError,
    ThrottledError,
)
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import listing

_LONGEST_REFUSAL = 200
_RECHECK_SURGE = timedelta(seconds=3)


@dataclass
class _Move:
    retry_at: datetime | None
    """None once nothing is left to do but wait for the pod to go."""
    state: str = "not evicted yet"
    refusals: int = 0
    may_surge: bool = False
    surging: bool = False


class Evictions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._moves: dict[str, _Move] = {}
        self._no_place: set[str] | None = None
        self._last: Sequence[Pod] = ()
        self.moved: list[str] = []

    @property
    def refused(self) -> set[str]:
        """The UIDs of the pods whose last eviction was refused."""
        return {uid for uid, move in self._moves.items() if move.refusals}

    def describe(self) -> str:
        """The pods that were in the way at the last look, those that are refused first."""
        moves = [(pod, self._moves.get(pod.uid, _Move(None))) for pod in self._last]
        moves.sort(key=lambda each: not each[1].refusals)
        states = (
            f"{pod.key}: {'terminating' if pod.terminating else it.state}" for pod, it in moves
        )
        return listing(states, limit=3)

    async def move(self, f: Facts, node: Node, pods: Sequence[Pod]) -> datetime | None:
        """Does what is due for each pod, and returns when the first is due again."""
        context, request, self._last = self._context, f.request(node), pods
        self._moves = {
            pod.uid: self._moves.get(pod.uid) or _Move(f.now, may_surge=request.drain.surge)
            for pod in pods
            if not pod.terminating
        }
        if self._no_place is None and len(self._moves) > 1:
            found = await room.simulate(request, f.view, context.reader)
            self._no_place = {pod.uid for pod, _ in (*found.no_place, *found.pinned)}
        refused = self.refused
        going = [
            it
            for it in next_to_go(pods, self._no_place or (), refused, f.view)
            if not it.terminating
        ]
        due = [it for it in going if (at := self._moves[it.uid].retry_at) and at <= f.now]
        if due:
            await context.read_pause()
        results = await asyncio.gather(
            *(self._move(f, node, it) for it in due), return_exceptions=True
        )
        if error := next(filter(None, results), None):
            raise error
        if any(self._moves[it.uid].refusals and it.uid not in refused for it in due):
            return f.now  # A refusal may have cleared the way for the next group.
        return earliest(*(self._moves[it.uid].retry_at for it in going))

    async def _move(self, f: Facts, node: Node, pod: Pod) -> None:
        context, move = self._context, self._moves[pod.uid]
        async with context.eviction_slots:
            # Any of these may have changed while this pod waited for a slot.
            latest = Facts(f.it, context.view())
            if not latest.is_cordoned or latest.view.stale or latest.paused:
                return
            if move.may_surge:
                surge = Surge(context, f, node)
                if await (surge.goes_on(pod) if move.surging else surge.begin(pod)):
                    self.moved += [pod.key] * (not move.surging)
                    move.surging, move.state = True, "waiting for its replacement to be ready"
                    move.retry_at = context.clock() + _RECHECK_SURGE
                    return
                move.may_surge = False
            context.metrics.count_eviction(f.it.mark_name, await self._evict(f, pod, move))

    async def _evict(self, f: Facts, pod: Pod, move: _Move) -> str:
        """Returns the label for node_refresh_evictions_total."""
        context = self._context
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await context.client.request(
                "POST", PODS.path(pod.namespace, pod.name, "eviction"), body=eviction
            )
        except MissingPermissionError:
            raise
        except ApiError as cause:
            move.refusals, move.state = move.refusals + 1, str(cause)[:_LONGEST_REFUSAL]
            at_least = max(cause.retry_after, context.eviction_retries.book())
            pause = max(backoff(move.refusals, first=0.5, longest=10), at_least)
            move.retry_at = context.clock() + timedelta(seconds=pause)
            if isinstance(cause, ThrottledError) and move.refusals > 1:
                way_out = (
                    "run enough ready replicas for its PodDisruptionBudget, or relax that budget"
                )
                message = f"the eviction of pod {pod.key} is refused"
                context.tell_pod(
                    Blocker("EvictionRefused", message, way_out, pod=pod), f.it.mark_name
                )
            # A 409 means a failed UID precondition, but also a race for the budget's status.
            if isinstance(cause, NotFoundError | ConflictError):
                return "gone"
            return "refused" if isinstance(cause, ThrottledError) else "error"
        move.state, move.retry_at, move.refusals = "terminating", None, 0
        self.moved.append(pod.key)
        message = f"evicted for the maintenance of node {f.name}, {f.it.purpose}"
        context.events.emit(PODS, pod, "EvictedForMaintenance", message, audience=Audience.EVENT)
        return "evicted"
