"""Gathers a node's situation, has it decided, and carries out the verdict."""

from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from nodekeeper_common import log
from nodekeeper_common.clock import Clock, earliest, format_time
from nodekeeper_common.events import Events
from nodekeeper_common.informer import Informer
from nodekeeper_common.nodes import NODES, Node
from oos_operator import marks
from oos_operator.decision import Situation, decide
from oos_operator.fencing import Fencer
from oos_operator.heartbeats import Heartbeat
from oos_operator.lease_reader import LeaseReader
from oos_operator.limits import Limits
from oos_operator.outages import Outages
from oos_operator.settings import Settings
from oos_operator.verdicts import (
    WITHHELD_EVENT,
    AddTaint,
    Fence,
    Hold,
    Leave,
    ReadLease,
    RemoveTaint,
    Verdict,
    Wait,
    Withhold,
)
from oos_operator.withheld import Withheld
from oos_operator.writer import Writer, intention


@dataclass(kw_only=True)
class Reconciler:
    nodes: Informer[Node]
    leases: LeaseReader
    outages: Outages
    limits: Limits
    withheld: Withheld
    fencer: Fencer
    writer: Writer
    events: Events
    clock: Clock
    settings: Settings

    async def reconcile(self, name: str) -> datetime | None:
        node, verdict = self._decide(name, None)
        if node and self._may_fence(node, verdict):
            # Unlike a write, a fence request has no resourceVersion to catch a cache that lags.
            if await self.nodes.refresh(name) is None:
                return None
            node, verdict = self._decide(name, None)
        if node and isinstance(verdict, ReadLease):
            # Anything may change during the read, so everything is gathered again after it.
            node, verdict = self._decide(name, await self.leases.read(node))
        # No await from here to the write or the fence request: that is what upholds the limits.
        self._track(name, node, verdict)
        wake = await self._carry_out(node, verdict) if node else None
        return earliest(wake, self.writer.doubt_ends(name))

    def _decide(self, name: str, heartbeat: Heartbeat | None) -> tuple[Node | None, Verdict]:
        now = self.clock()
        self.writer.settle(name, now)
        node = self.nodes.get(name)
        if node is None:
            return None, Leave("it is gone")
        recoveries = filter(None, (self.nodes.recovered_at, self.leases.recovered_at))
        presumed = chain(self.writer.presumed(), self.fencer.presumed(now))
        situation = Situation(
            out_of_touch=bool(self.nodes.problem or self.leases.problem),
            back_in_touch=max(recoveries, default=None),
            heartbeat=heartbeat,
            outages=self.outages.around(node),
            other_control_plane=self.limits.other_control_plane(node, presumed),
            pace_slots=self.limits.pace_slots(node, now, self.writer.presumed()),
            fenced=self.fencer.confirms(node, now),
        )
        return node, decide(node, situation, now, self.settings)

    def _may_fence(self, node: Node, verdict: Verdict) -> bool:
        due = isinstance(verdict, ReadLease | Fence) and not marks.is_marked(node)
        return due and self.settings.fence_url is not None

    def _track(self, name: str, node: Node | None, verdict: Verdict) -> None:
        hold = verdict.hold if isinstance(verdict, Withhold) else None
        fencing = isinstance(verdict, Fence) and not self.settings.dry_run
        self.withheld.note(name, Hold.FENCING if fencing else hold)
        if hold is Hold.LIVE_LEASE or not isinstance(verdict, Fence | AddTaint | Withhold):
            self.fencer.forget(name)
        if not (node and marks.is_marked(node)):
            self.leases.forget(name)

    async def _carry_out(self, node: Node, verdict: Verdict) -> datetime | None:
        match verdict:
            case Leave():
                pass
            case ReadLease():
                return self.clock()
            case Wait(reason, until):
                # A tainted node is looked at every few seconds, and its Event has said why.
                say = log.debug if marks.is_marked(node) and not node.ready else log.info
                say("waiting", node=node.name, reason=reason, until=until and format_time(until))
                return until
            case Withhold(hold, reason, until):
                message = hold.message(reason)
                self.events.record(NODES, node, WITHHELD_EVENT, message, warning=True, once=True)
                return until
            case Fence(reason) if self.settings.dry_run:
                self.events.would(
                    NODES, node, f"fence the machine and add the out-of-service taint: {reason}"
                )
            case Fence():
                self.fencer.ask(node)
            # Even a dry run must not strand a taint that an earlier run added.
            case _ if self.settings.dry_run and not isinstance(verdict, RemoveTaint):
                self.events.would(NODES, node, intention(verdict))
            case _:
                await self.writer.write(node, verdict, self.clock())
        return None
