"""The reconciler of a dry run, which reports what it would do."""

from dataclasses import dataclass
from datetime import datetime

from nodekeeper_common import log
from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from taint_preserver.control.reconciler import counting_errors, report_unreadable
from taint_preserver.policy.decision import FinishDeletion, NoChange, Unreadable, decide
from taint_preserver.policy.wording import intention
from taint_preserver.resources.record import RECORDS
from taint_preserver.resources.record_store import RecordStore
from taint_preserver.settings import Settings


@dataclass(frozen=True)
class DryRunReconciler:
    nodes: Informer[Node]
    record_store: RecordStore
    events: Events
    clock: Clock
    settings: Settings

    async def reconcile(self, name: str) -> datetime | None:
        node, record = self.nodes.get(name), self.record_store.cached(name)
        verdict = decide(node, record, self.clock(), self.settings)
        if isinstance(verdict, NoChange):
            return verdict.until
        if isinstance(verdict, Unreadable):
            report_unreadable(self.events, node, verdict)
        elif about := node or record:
            self.events.would(NODES if node else RECORDS, about, intention(verdict))
        # Even a dry run removes a finalizer from an earlier real run, or the deletion would hang.
        if node and isinstance(verdict, FinishDeletion):
            with counting_errors("node"):
                await write_node(self.nodes, node, verdict.change)
            log.info("released", node=node.name, phase="cleanup")
        return None
