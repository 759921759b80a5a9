"""Stands in for the reconciler in a dry run."""

from dataclasses import dataclass
from datetime import datetime

from nodekeeper_common import log
from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from taint_preserver.control.reconciler import counting_errors, report_unreadable
from taint_preserver.policy.decision import LetGo, Rest, Unreadable, decide
from taint_preserver.policy.wording import intention
from taint_preserver.resources.archive import Archive
from taint_preserver.resources.record import RECORDS
from taint_preserver.settings import Settings


@dataclass(frozen=True)
class Rehearsal:
    nodes: Informer[Node]
    archive: Archive
    events: Events
    clock: Clock
    settings: Settings

    async def reconcile(self, name: str) -> datetime | None:
        node, record = self.nodes.get(name), self.archive.cached(name)
        verdict = decide(node, record, self.clock(), self.settings)
        if isinstance(verdict, Rest):
            return verdict.until
        if isinstance(verdict, Unreadable):
            report_unreadable(self.events, node, verdict)
        elif about := node or record:
            self.events.would(NODES if node else RECORDS, about, intention(verdict))
        # A finalizer from an earlier run must not strand the node.
        if node and isinstance(verdict, LetGo):
            with counting_errors("node"):
                await write_node(self.nodes, node, verdict.change)
            log.info("released", node=node.name, phase="cleanup")
        return None
