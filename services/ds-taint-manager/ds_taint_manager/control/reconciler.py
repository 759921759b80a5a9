"""Reconciles one node: reads its state, asks for a verdict, and writes the result."""

from dataclasses import dataclass, field
from datetime import datetime

from ds_taint_manager.control.caches import Caches
from ds_taint_manager.control.waits import Waits
from ds_taint_manager.metrics import Metrics
from ds_taint_manager.policy.decision import Open, Rearm, Verdict, Wait, change_for, decide
from ds_taint_manager.policy.dry_run import is_only_reported
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager.settings import Settings
from nodekeeper_common.clock import Clock, earliest
from nodekeeper_common.errors import ApiError, UndoneError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import NodeChange, write_node
from nodekeeper_common.runtime.events import Events


@dataclass
class Reconciler:
    caches: Caches
    waits: Waits
    metrics: Metrics
    events: Events
    clock: Clock
    settings: Settings
    _unanswered: dict[str, Open | Rearm] = field(default_factory=dict)

    async def reconcile(self, name: str) -> datetime | None:
        node, now = self.caches.nodes.get(name), self.clock()
        if node is None:
            self.waits.end(name)
            self._unanswered.pop(name, None)
            return None
        verdict = decide(node, self.caches.view(node, now), now, self.settings)
        self._settle_unanswered(node, verdict)
        wake = None
        if isinstance(verdict, Wait):
            event_due = self.waits.show(node, verdict, now)
            wake = earliest(verdict.until, event_due, self.caches.catching_up_until(now))
        else:
            self.waits.end(name)
        if is_only_reported(node, verdict, self.settings):
            self._report_dry_run(node, verdict)
        elif change := change_for(node, verdict, self.settings):
            await self._write(node, verdict, change)
        return wake

    async def _write(self, node: Node, verdict: Verdict, change: NodeChange) -> None:
        try:
            await write_node(self.caches.nodes, node, change)
        except UndoneError:
            # Admission may have kept our change to the taint, and reverted only a label or the
            # mark.
            self._unanswered.pop(node.name, None)
            if (stored := self.caches.nodes.get(node.name)) and self._shows(stored, verdict):
                self._report(node, verdict)
            raise
        except ApiError as cause:
            if isinstance(verdict, Open | Rearm) and not 400 <= cause.status < 500:
                self._unanswered[node.name] = verdict
            raise
        self._unanswered.pop(node.name, None)
        self._report(node, verdict)

    def _settle_unanswered(self, node: Node, verdict: Verdict) -> None:
        """Report an earlier write that was stored although its reply never arrived."""
        sent = self._unanswered.get(node.name)
        if sent and type(sent) is not type(verdict):
            del self._unanswered[node.name]
            if GateMark.of(node) == sent.mark and self._shows(node, sent):
                self._report(node, sent)

    def _shows(self, node: Node, verdict: Verdict) -> bool:
        return node.has_taint(self.settings.taint_key) == isinstance(verdict, Rearm)

    def _report(self, node: Node, verdict: Verdict) -> None:
        if isinstance(verdict, Open):
            self.metrics.count(verdict, (self.clock() - node.created).total_seconds())
            message, forced = f"Removed the startup taint: {verdict.reason}", bool(verdict.awaited)
            if forced:
                self.waits.give_up(node, verdict)
            self.events.emit(NODES, node, "StartupTaintRemoved", message, warning=forced)
        elif isinstance(verdict, Rearm):
            message = f"Put the startup taint back: {verdict.reason}"
            self.events.emit(NODES, node, "StartupTaintRearmed", message)

    def _report_dry_run(self, node: Node, verdict: Verdict) -> None:
        if isinstance(verdict, Open | Rearm):
            action = "put back" if isinstance(verdict, Rearm) else "remove"
            self.events.would(NODES, node, f"{action} the startup taint: {verdict.reason}")
