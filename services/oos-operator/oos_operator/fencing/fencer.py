"""Has machines powered off and on, in tasks of their own, so that a slow BMC holds no worker."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nodekeeper_common import log
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import Clock
from nodekeeper_common.errors import NotLeaderError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.outbound.server import OutboundError
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.term import Term
from oos_operator import announcements, metrics
from oos_operator.fencing.bmc_file import BmcFile
from oos_operator.fencing.endpoint import FenceEndpoint
from oos_operator.fencing.progress import Progress
from oos_operator.fencing.redfish import Redfish
from oos_operator.policy.verdicts import Guard
from oos_operator.settings import Settings

# Anyone may switch the machine on again, so an older confirmation is asked for anew.
_PROOF_LASTS = timedelta(seconds=30)
_ASK_AGAIN_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 30


@dataclass
class _Attempt:
    node: Node
    redfish: Redfish | None
    request: asyncio.Task[None] | None = None
    failures: int = 0
    accepted: bool = False
    confirmed_at: datetime | None = None


@dataclass(kw_only=True)
class Fencer:
    """A task takes one step and then wakes the node, so each next step passes the guards again."""

    bmcs: BmcFile
    endpoint: FenceEndpoint | None
    term: Term
    events: Events
    clock: Clock
    settings: Settings
    wake: Callable[[str], None]
    _attempts: dict[str, _Attempt] = field(default_factory=dict)
    _powered_on: dict[str, tuple[str, bool]] = field(default_factory=dict)
    """By name, each power-on that is yet to be noted: the UID, and whether it was read back."""

    def power_off(self, node: Node) -> None:
        self._start(node, self._power_off)

    def power_on(self, node: Node) -> None:
        self._start(node, self._power_on)

    def confirms(self, node: Node, now: datetime) -> bool:
        attempt = self._attempt(node)
        return bool(attempt and attempt.confirmed_at and now < attempt.confirmed_at + _PROOF_LASTS)

    def has_powered_on(self, node: Node, *, running: bool) -> bool:
        """Its kubelet may show that before its BMC does."""
        uid, read_back = self._powered_on.get(node.name, ("", False))
        return uid == node.uid and (read_back or running)

    def noted(self, name: str) -> None:
        self._powered_on.pop(name, None)

    def halt(self, name: str) -> None:
        """Send nothing more for now, and keep what is known."""
        if (attempt := self._attempts.get(name)) and attempt.request:
            attempt.request.cancel()
            attempt.request = None

    def forget(self, name: str) -> None:
        self.halt(name)
        self._attempts.pop(name, None)

    def _attempt(self, node: Node) -> _Attempt | None:
        """What was learnt about another failure, or from another BMC, doesn't count."""
        if (attempt := self._attempts.get(node.name)) is None:
            return None
        was = attempt.node.uid, attempt.node.status_since, attempt.redfish and attempt.redfish.bmc
        return attempt if was == (node.uid, node.status_since, self.bmcs.get(node.name)) else None

    def _start(self, node: Node, step: Callable[[_Attempt], Awaitable[float]]) -> None:
        if (attempt := self._attempt(node)) is None:
            self.forget(node.name)
            bmc = self.bmcs.get(node.name)
            redfish = Redfish(bmc, self.settings.fence_timeout.total_seconds()) if bmc else None
            attempt = self._attempts[node.name] = _Attempt(node, redfish)
        attempt.node = node
        # Started from a worker, it inherits the guard that checks the leader's Lease.
        attempt.request = attempt.request or self.term.start(self._run(step, attempt))

    async def _run(self, step: Callable[[_Attempt], Awaitable[float]], attempt: _Attempt) -> None:
        try:
            pause = await step(attempt)
        except NotLeaderError:
            pause = _ASK_AGAIN_SECONDS
        except Exception as cause:  # Nobody awaits this task, and the node must be woken.
            log.bug("fencing crashed; retrying", cause, node=attempt.node.name)
            pause = _LONGEST_PAUSE_SECONDS
        await asyncio.sleep(pause)
        attempt.request = None
        self.wake(attempt.node.name)

    async def _power_off(self, attempt: _Attempt) -> float:
        node, means = attempt.node, attempt.redfish or self.endpoint
        assert means, "the decision withholds a node that nothing can power off"
        try:
            progress = await means.power_off(node)
        except OutboundError as cause:
            metrics.FENCE_REQUESTS.labels("error").inc()
            announcements.withheld(self.events, node, Guard.FENCING.withholds(str(cause)))
            attempt.failures += 1
            return backoff(attempt.failures, first=1, longest=_LONGEST_PAUSE_SECONDS)
        if progress is Progress.CHECKED:
            return 0
        metrics.FENCE_REQUESTS.labels(progress).inc()
        if progress is Progress.OFF:
            attempt.confirmed_at = self.clock()
            return 0
        if not attempt.accepted:
            attempt.accepted = True
            who = "Its BMC" if attempt.redfish else "The fence endpoint"
            self.events.emit(NODES, node, "FencingStarted", f"{who} is powering the machine off")
        return _ASK_AGAIN_SECONDS

    async def _power_on(self, attempt: _Attempt) -> float:
        assert attempt.redfish, "the decision switches on only machines with a BMC"
        node = attempt.node
        try:
            read_back = await attempt.redfish.power_on(node)
        except OutboundError as cause:
            message = f"Cannot switch the machine on: {cause}"
            self.events.emit(NODES, node, "PowerOnFailed", message, warning=True, once=True)
            attempt.failures += 1
            return backoff(attempt.failures, first=1, longest=_LONGEST_PAUSE_SECONDS)
        self._powered_on[node.name] = node.uid, read_back
        return 0 if read_back else _ASK_AGAIN_SECONDS
