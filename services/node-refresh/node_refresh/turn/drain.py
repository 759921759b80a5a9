"""Moves the pods off one node. What it remembers only saves requests; a restart loses nothing."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from node_refresh.leader import Leader
from node_refresh.resources import workloads
from node_refresh.resources.pods import PODS, Pod
from node_refresh.resources.progress import Progress
from node_refresh.resources.replicas import Tally, with_moved
from node_refresh.resources.request import Request
from node_refresh.resources.workloads import Workload
from node_refresh.turn.decision import next_to_go
from node_refresh.turn.surge import Surge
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
from nodekeeper_common.text import listing

_LONGEST_REFUSAL = 200
_SURGING = "waiting for its replacement to be ready"
_RECHECK_SURGE = timedelta(seconds=3)


@dataclass
class _Move:
    state: str = "not evicted yet"
    retry_at: datetime | None = None
    """None once nothing is left to do but wait for the pod to go."""
    failures: int = 0
    surges_with: Workload | None = None


class Drain:
    def __init__(self, leader: Leader, node: Node, progress: Progress) -> None:
        self.claim = progress.claim
        self._leader, self._node = leader, node
        self._surge = Surge(leader, progress)
        self._moves: dict[str, _Move] = {}
        self.moved: list[str] = []
        self._no_place: set[str] | None = None

    def describe(self, pods: Sequence[Pod]) -> str:
        """The pods in the way, those that something refuses first."""
        moves = [(pod, self._moves.get(pod.uid, _Move())) for pod in pods]
        moves.sort(key=lambda each: not each[1].failures)
        return listing(
            (f"{pod.key}: {'terminating' if pod.terminating else it.state}" for pod, it in moves),
            limit=3,
        )

    async def move(self, request: Request, pods: Sequence[Pod]) -> datetime | None:
        """Do what is due for each pod. Returns when the first is due again."""
        running = [pod for pod in pods if not pod.terminating]
        self._moves = {pod.uid: self._moves[pod.uid] for pod in running if pod.uid in self._moves}
        if new := [pod for pod in running if pod.uid not in self._moves]:
            await self._take_on(request, new)
        going = [pod for pod in next_to_go(pods, self._no_place or ()) if not pod.terminating]
        now = self._leader.clock()
        due = [pod for pod in going if (at := self._moves[pod.uid].retry_at) and at <= now]
        if due:
            await self._leader.read_pause()
        results = await asyncio.gather(
            *(self._move(request, pod) for pod in due), return_exceptions=True
        )
        for result in results:
            if result:
                raise result
        return earliest(*(self._moves[pod.uid].retry_at for pod in going))

    async def _take_on(self, request: Request, pods: Sequence[Pod]) -> None:
        leader = self._leader
        owners = await workloads.workloads_of(leader.client, pods)
        moved = await Tally(leader.client).before(pods, owners)
        # Stored before any pod goes: afterwards, nobody could say how many were ready.
        await leader.amend_claim(request.by, self.claim, lambda claim: with_moved(claim, moved))
        if self._no_place is None and len(pods) > 1:
            if not (room := leader.rooms.take(request.node, leader.clock())):
                room = await leader.reader().room_for(request.node, leader.view(), request.drain)
            self._no_place = {pod.uid for pod, _ in (*room.no_place, *room.pinned)}
        for pod in pods:
            owner = owners.get(pod.uid)
            may_surge = request.drain.surge and owner and owner.single
            self._moves[pod.uid] = _Move(
                retry_at=leader.clock(), surges_with=owner if may_surge else None
            )

    async def _move(self, request: Request, pod: Pod) -> None:
        leader, move = self._leader, self._moves[pod.uid]
        async with leader.eviction_slots:
            node, view = leader.nodes.get(self._node.name), leader.view()
            # Any of these may have changed while this pod waited for a slot.
            if not (node and node.cordoned) or view.stale or view.brake(request.by):
                return
            if owner := move.surges_with:
                step = self._surge.goes_on if move.state == _SURGING else self._surge.begin
                if await step(request, owner, pod):
                    self.moved += [pod.key] * (move.state != _SURGING)
                    move.state, move.retry_at = _SURGING, leader.clock() + _RECHECK_SURGE
                    return
                move.surges_with = None
            await self._evict(request, pod)

    async def _evict(self, request: Request, pod: Pod) -> None:
        leader, move = self._leader, self._moves[pod.uid]
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        path = PODS.path(pod.namespace, pod.name, "eviction")
        try:
            await leader.client.request("POST", path, body=eviction)
        except MissingPermissionError:
            raise
        except ApiError as cause:
            # A 409 is a failed UID precondition, but also a race for the budget's status.
            gone = isinstance(cause, NotFoundError | ConflictError)
            refused = isinstance(cause, ThrottledError)
            result = "gone" if gone else "refused" if refused else "error"
            move.failures += 1
            move.state = str(cause)[:_LONGEST_REFUSAL]
            at_least = max(cause.retry_after, leader.eviction_retries.book())
            pause = max(backoff(move.failures, first=0.5, longest=10), at_least)
            move.retry_at = leader.clock() + timedelta(seconds=pause)
        else:
            result, move.state, move.retry_at, move.failures = "evicted", "terminating", None, 0
            self.moved.append(pod.key)
        self._leader.metrics.count_eviction(request.by, result)
