"""Has machines powered off, in tasks of their own, so that a slow endpoint occupies no worker."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from nodekeeper_common import log
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import Clock
from nodekeeper_common.errors import NotLeaderError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.term import Term
from oos_operator import announcements, metrics
from oos_operator.fencing.endpoint import FenceEndpoint, FenceError
from oos_operator.policy.verdicts import Guard
from oos_operator.resources import out_of_service

# Anyone may switch the machine on again, so an older confirmation is asked for anew.
_PROOF_LASTS = timedelta(seconds=30)
_ASK_AGAIN_SECONDS = 1


@dataclass
class _Attempt:
    node: Node
    request: asyncio.Task[None] | None = None
    failures: int = 0
    accepted: bool = False
    confirmed_at: datetime | None = None

    def is_about(self, node: Node) -> bool:
        return (node.uid, node.status_since) == (self.node.uid, self.node.status_since)


class Fencer:
    """A task makes one request and then wakes the node, so each retry passes the guards again."""

    def __init__(
        self,
        endpoint: FenceEndpoint | None,
        term: Term,
        events: Events,
        clock: Clock,
        *,
        wake: Callable[[str], None],
        on_control_plane_free: Callable[[], None],
    ) -> None:
        self._endpoint, self._events, self._clock = endpoint, events, clock
        self._wake, self._on_control_plane_free = wake, on_control_plane_free
        self._term = term
        self._attempts: dict[str, _Attempt] = {}

    def ask(self, node: Node) -> None:
        attempt = self._attempts.get(node.name)
        if not (attempt and attempt.is_about(node)):
            self.forget(node.name)
            attempt = self._attempts[node.name] = _Attempt(node)
            log.info("asking the fence endpoint to power the machine off", node=node.name)
        attempt.node = node
        if self._endpoint and not attempt.request:
            # Started from a worker, it inherits the guard that checks the leader's Lease.
            attempt.request = self._term.start(self._request(self._endpoint, attempt))

    def confirms(self, node: Node, now: datetime) -> bool:
        attempt = self._attempts.get(node.name)
        if not (attempt and attempt.confirmed_at and attempt.is_about(node)):
            return False
        return now < attempt.confirmed_at + _PROOF_LASTS

    def presumed(self, now: datetime) -> Iterator[Node]:
        """The control-plane nodes that may have been powered off, as if they were tainted."""
        for attempt in self._attempts.values():
            if (node := attempt.node).is_control_plane:
                yield out_of_service.tainting(node, out_of_service.Grounds.FENCED, now).applied_to(
                    node
                )

    def halt(self, name: str) -> None:
        """Ask no further, and remember that the machine may be off."""
        if (attempt := self._attempts.get(name)) and attempt.request:
            attempt.request.cancel()
            attempt.request = None

    def forget(self, name: str) -> None:
        attempt = self._attempts.pop(name, None)
        if attempt and attempt.request:
            attempt.request.cancel()
        if attempt and attempt.node.is_control_plane:
            self._on_control_plane_free()

    async def _request(self, endpoint: FenceEndpoint, attempt: _Attempt) -> None:
        try:
            pause = self._answered(attempt, off=await endpoint.power_off(attempt.node))
        except NotLeaderError:
            pause = _ASK_AGAIN_SECONDS
        except FenceError as cause:
            pause = self._failed(attempt, str(cause))
        except Exception as cause:  # Nobody awaits this task, and the node must be woken.
            log.bug("fencing crashed; retrying", cause, node=attempt.node.name)
            pause = self._failed(attempt, "the request crashed; see the operator's log")
        await asyncio.sleep(pause)
        attempt.request = None
        self._wake(attempt.node.name)

    def _answered(self, attempt: _Attempt, *, off: bool) -> float:
        metrics.FENCE_REQUESTS.labels("off" if off else "pending").inc()
        if off:
            attempt.confirmed_at = self._clock()
            return 0
        if not attempt.accepted:
            attempt.accepted = True
            message = "The fence endpoint is powering the machine off"
            self._events.emit(NODES, attempt.node, "FencingStarted", message)
        return _ASK_AGAIN_SECONDS

    def _failed(self, attempt: _Attempt, why: str) -> float:
        metrics.FENCE_REQUESTS.labels("error").inc()
        attempt.failures += 1
        announcements.withheld(self._events, attempt.node, Guard.FENCING.holds(why))
        return backoff(attempt.failures, first=1, longest=30)
