"""Powers machines off and on in background tasks, so that a slow BMC blocks no worker."""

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
from nodekeeper_common.runtime.events import Audience, Events
from nodekeeper_common.runtime.term import Term
from oos_operator import announcements, metrics
from oos_operator.fencing.bmc_file import BmcFile
from oos_operator.fencing.endpoint import FenceEndpoint
from oos_operator.fencing.progress import Progress
from oos_operator.fencing.redfish import Redfish
from oos_operator.policy.verdicts import Guard
from oos_operator.resources import out_of_service
from oos_operator.settings import Settings

# Anyone may switch the machine on again, so a confirmation that it is off soon expires.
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


@dataclass
class _PowerOn:
    uid: str
    stored_at: datetime
    sent: bool = False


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
    _power_ons: dict[str, _PowerOn] = field(default_factory=dict)
    """By node name, the power-ons that this leader has begun and not yet seen take effect."""

    def power_off(self, node: Node) -> None:
        self._start(node, self._power_off)

    def power_on(self, node: Node) -> None:
        self._start(node, self._power_on)

    def confirms(self, node: Node, now: datetime) -> bool:
        attempt = self._attempt(node)
        return bool(attempt and attempt.confirmed_at and now < attempt.confirmed_at + _PROOF_LASTS)

    def begin_power_on(self, node: Node, now: datetime) -> None:
        """Only the leader that stores a power-on sends it, since no other knows if it was sent."""
        self._power_ons[node.name] = _PowerOn(node.uid, now.replace(microsecond=0))

    def is_powering_on(self, node: Node) -> bool:
        begun, stored_at = self._power_ons.get(node.name), out_of_service.powered_on_at(node)
        return begun is not None and (begun.uid, begun.stored_at) == (node.uid, stored_at)

    def end_power_on(self, name: str, running: Node | None) -> None:
        """`running` is the node if its BMC or its kubelet has shown that the machine is on."""
        begun = self._power_ons.pop(name, None)
        if begun and begun.sent and running and running.uid == begun.uid:
            announcements.powered_on(self.events, running)

    def halt(self, name: str) -> None:
        """Cancel the request under way, but keep any confirmation that the machine is off."""
        if (attempt := self._attempts.get(name)) and attempt.request:
            attempt.request.cancel()
            attempt.request = None

    def forget(self, name: str) -> None:
        self.halt(name)
        self._attempts.pop(name, None)

    def _attempt(self, node: Node) -> _Attempt | None:
        """The node's attempt, unless that was for an earlier failure or through another BMC."""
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
        # The task inherits the worker's context, which checks the leader's Lease before a request.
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
            message = f"{who} is powering the machine off"
            self.events.emit(NODES, node, "FencingStarted", message, audience=Audience.CHAT)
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
        if begun := self._power_ons.get(node.name):
            begun.sent = True
        if not read_back:
            return _ASK_AGAIN_SECONDS
        self.end_power_on(node.name, node)
        return 0
