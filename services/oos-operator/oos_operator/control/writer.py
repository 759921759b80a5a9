"""Writes a verdict to its Node, and keeps track of writes whose outcome is not known yet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodekeeper_common.errors import ApiError, UndoneError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange, write_node
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from oos_operator import announcements
from oos_operator.policy.verdicts import (
    AddTaint,
    Adopt,
    Change,
    ClearMark,
    DropFence,
    Fence,
    PowerOn,
    RemoveTaint,
)
from oos_operator.resources import out_of_service

# After this long an unanswered write has failed: the API server gives up on it after a minute.
_LONGEST_UNCONFIRMED = timedelta(minutes=2)


@dataclass(frozen=True)
class _Write:
    verdict: Change | Fence | PowerOn
    result: Node
    """The node as the write would leave it, but still with its old resourceVersion."""
    expires: datetime


class Writer:
    """A write applies only to the resourceVersion that it names, so a newer one settles it."""

    def __init__(
        self, nodes: Informer[Node], events: Events, on_failure: Callable[[], None]
    ) -> None:
        self._nodes, self._events, self._on_failure = nodes, events, on_failure
        self._open: dict[str, _Write] = {}
        # Nodes as they were before a removal of the taint that admission undid.
        self._last_marked: dict[str, Node] = {}

    async def write(self, node: Node, verdict: Change | Fence | PowerOn, now: datetime) -> None:
        change, unconfirmed = _change(node, verdict, now), node.name in self._open
        # This is recorded before the first await, so that other workers' limits count it.
        self._open[node.name] = _Write(verdict, change.applied_to(node), now + _LONGEST_UNCONFIRMED)
        try:
            await write_node(self._nodes, node, change)
        except ApiError as cause:
            if (cause.refused or cause.status == 401) and not unconfirmed:
                self._discard(node.name)
            if isinstance(cause, UndoneError) and isinstance(verdict, RemoveTaint):
                self._last_marked[node.name] = node
                await self.keep_mark(node.name)
            raise
        self._announce(self._open.pop(node.name))

    def presumed(self) -> Iterator[Node]:
        """The nodes as the writes in flight, or without an answer, would leave them."""
        return (write.result for write in self._open.values() if self._may_land(write))

    def settle(self, name: str, now: datetime) -> None:
        """Find out what became of this node's last write, if no answer said so."""
        write = self._open.get(name)
        if write is None or (self._may_land(write) and now < write.expires):
            return
        node = self._nodes.get(name)
        if node and _outcome(node) == _outcome(write.result):
            self._announce(self._open.pop(name))
        else:
            self._discard(name)

    def unconfirmed_until(self, name: str) -> datetime | None:
        return write.expires if (write := self._open.get(name)) else None

    def unconfirmed(self) -> list[str]:
        return list(self._open)

    async def keep_mark(self, name: str) -> None:
        """Put the mark back if admission kept the taint. Without it, we'd never remove that."""
        before, node = self._last_marked.get(name), self._nodes.get(name)
        if (
            before
            and node
            and out_of_service.shutdown_taint(node) == out_of_service.shutdown_taint(before)
            and not out_of_service.is_marked(node)
        ):
            await write_node(self._nodes, node, out_of_service.restoring_mark(before))
        self._last_marked.pop(name, None)

    def _may_land(self, write: _Write) -> bool:
        node = self._nodes.get(write.result.name)
        return node is not None and node.resource_version == write.result.resource_version

    def _discard(self, name: str) -> None:
        if isinstance(self._open.pop(name).verdict, AddTaint | Fence):
            self._on_failure()

    def _announce(self, write: _Write) -> None:
        announcements.done(self._events, write.result, write.verdict)


def _outcome(node: Node) -> tuple[object, ...]:
    return (
        node.uid,
        node.annotations.get(out_of_service.ANNOTATION),
        out_of_service.shutdown_taint(node) is None,
        out_of_service.is_being_fenced(node),
        out_of_service.powered_on_at(node),
    )


def _change(node: Node, verdict: Change | Fence | PowerOn, now: datetime) -> NodeChange:
    match verdict:
        case AddTaint(grounds):
            return out_of_service.tainting(node, grounds, now)
        case RemoveTaint():
            return out_of_service.untainting(node)
        case Adopt():
            return out_of_service.marking(node, out_of_service.Grounds.ADOPTED)
        case ClearMark():
            return out_of_service.UNMARKING
        case Fence():
            return out_of_service.dating(out_of_service.FENCING_ANNOTATION, now)
        case DropFence():
            return out_of_service.DROPPING_FENCE
        case PowerOn():
            return out_of_service.dating(out_of_service.POWERED_ON_ANNOTATION, now)
