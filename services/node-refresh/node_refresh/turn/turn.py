"""One node's turn: what it watches and waits for, and each write that takes it further."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from node_refresh import metrics
from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import Release
from node_refresh.leader import Leader
from node_refresh.resources.pods import PODS, Pod, on_node
from node_refresh.resources.progress import Progress, Result, advance, claimant_of, release
from node_refresh.resources.refresh import Step
from node_refresh.turn.cure import mended_by_hand
from node_refresh.turn.drain import Drain
from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.errors import UndoneError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.text import listing

R = TypeVar("R", bound=ApiObject)

_MOST_NAMED = 40
_EVENTS = {
    Result.SUCCESS: "NodeRefreshed",
    Result.TIMEOUT: "DrainTimedOut",
    Result.BLOCKED: "NodeBlocked",
}


class Turn:
    """It lasts for one step. What it remembers only saves requests."""

    def __init__(self, leader: Leader, node: Node, progress: Progress) -> None:
        self.leader, self.node, self.progress = leader, node, progress
        self.by = claimant_of(node) or ""
        self.drain = Drain(leader, node, progress)
        self._watched: set[object] = set()
        self._pods: Informer[Pod] | None = None

    def follow(self, node: Node, progress: Progress) -> bool:
        """Take up the latest versions, unless they are those of another turn or step."""
        was = self.progress
        if (was.claim, was.step, was.since) != (progress.claim, progress.step, progress.since):
            return False
        self.node, self.progress, self.by = node, progress, claimant_of(node) or ""
        return True

    def watch(
        self, resource: Resource[R], fields: str, namespace: str | None = None
    ) -> Informer[R]:
        name = self.node.name
        wake = partial(self.leader.wake_node, name)
        self._watched.add(waiter := ("node", name, resource.plural))
        return self.leader.watches.keep(waiter, wake, resource, namespace=namespace, fields=fields)

    def watch_pods(self) -> None:
        self._pods = self.watch(PODS, on_node(self.node.name))

    def seen_pods(self) -> list[Pod]:
        """Empty while the watch is down or half loaded: it may lack a reason to evict nothing."""
        return [] if self._pods is None or self._pods.problem else list(self._pods)

    async def read_pods(self) -> list[Pod]:
        """Only a list that succeeds and is current says that a pod is not there."""
        client, fields = self.leader.client, on_node(self.node.name)
        version = await client.version_in_cache(PODS.path())
        return await client.list(PODS, fields=fields, complete=True, version=version)

    def note(self, note: str) -> None:
        """Say in the status what it is waiting for."""
        if self.leader.notes.get(self.node.name) != note:
            self.leader.notes[self.node.name] = note
            self.leader.wake_refresh(self.by)

    def announce(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.leader.announce(self.by, self.node, reason, message, warning=warning)

    @contextmanager
    def warning_if_undone(self) -> Iterator[None]:
        """For an action's writes, which pass no informer that would warn."""
        try:
            yield
        except UndoneError as cause:
            self.announce("WriteUndone", str(cause), warning=True)
            raise

    async def advance(self, progress: Progress) -> None:
        await write_node(self.leader.nodes, self.node, advance(progress))
        if progress.step is not self.progress.step:
            self.close()

    async def fail(self, reason: str) -> None:
        now = self.leader.clock()
        await self.advance(replace(self.progress, step=Step.FAILED, since=now, failure=reason))
        self.leader.metrics.count_node(self.by, metrics.ACTION_FAILED)
        message = f"{reason}; it stays cordoned until you run kubectl uncordon {self.node.name}"
        self.announce("ActionFailed", message, warning=True)

    async def release(self, verdict: Release) -> None:
        leader, node, progress, result = self.leader, self.node, self.progress, verdict.result
        ours = node.cordoned and progress.node_uid == node.uid
        if progress.earlier and ours and result is not Result.SUCCESS:
            await self.fail(f"{progress.earlier}; the next action was given up: {verdict.reason}")
            await ACTIONS[progress.action].discard(leader.client, node, progress, leader.settings)
            return
        existing, view = leader.pools.maker_names(), leader.view()
        mended = mended_by_hand(node, progress, view)
        change = release(node, progress, result, verdict.reason, existing, view.now, mended=mended)
        try:
            await leader.write_whole(node, change)
        finally:
            leader.wake_refresh(self.by)
        self.close()
        message = verdict.reason
        if node.cordoned:
            message += "; uncordoned" if progress.owns_cordon(node) else "; its cordon stays"
        as_planned = result is Result.SUCCESS or progress.step is Step.PARKED
        self.announce(_EVENTS.get(result, "NodeReleased"), message, warning=not as_planned)
        if result is not Result.SUCCESS:
            await ACTIONS[progress.action].discard(leader.client, node, progress, leader.settings)

    def close(self) -> None:
        if moved := self.drain.moved:
            self.announce("PodsMoved", f"moved {listing(moved, limit=_MOST_NAMED)}")
            moved.clear()
        while self._watched:
            self.leader.watches.close(self._watched.pop())
        self.leader.notes.pop(self.node.name, None)
