"""All that the checks say about one NodeRefresh and its nodes. Every forecast is made from this."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from node_refresh.checks import NODE_CHECKS, POOL_CHECKS, QUEUE_CHECKS
from node_refresh.checks.check import Assessment, assess
from node_refresh.checks.holds import NodeHold, Standing, Wait
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Cycle, Refresh
from node_refresh.scheduling.decision import Verdict, decide, due
from node_refresh.scheduling.survey import Survey, survey
from nodekeeper_common.nodes.node import Node


class DueNode(Struct, frozen=True):
    node: str
    cause: str
    reason: str
    since: datetime | None


@dataclass(frozen=True)
class Outlook:
    refresh: Refresh
    view: View
    reader: Reader
    survey: Survey
    """Of the open cycle, or of one that would begin now."""
    verdict: Verdict
    """The reconciler's, as far as the caches decide it."""
    pool: Assessment[Wait]

    @classmethod
    async def of(cls, refresh: Refresh, view: View, reader: Reader) -> "Outlook":
        found = survey(refresh, refresh.cycle or Cycle("", view.now + timedelta(days=1)), view)
        verdict = decide(refresh, found if refresh.cycle else Survey(), view)
        pool = await assess(POOL_CHECKS, refresh, view, reader)
        retrying = refresh.cycle and refresh.cycle.retry_at
        if retrying and isinstance(verdict, Wait) and verdict.next == retrying:
            pool.holds.append(verdict)
        return cls(refresh, view, reader, found, verdict, pool)

    @property
    def starts(self) -> datetime | None:
        """When a node may first start, as far as time decides it. None if suspended or not due."""
        spec, now = self.refresh.spec, self.view.now
        if spec.suspend or not (due_at := due(self.refresh, self.view)):
            return None
        moments = (due_at, now, *(it.next for it in self.pool.holds if it.next))
        return spec.next_open(max(moments))

    def due_nodes(self) -> list[DueNode]:
        """Under `when`. One that is due for several causes is listed for each."""
        due = self.view.needs(self.refresh).due
        return [DueNode(it, n.cause, n.reason, n.since) for it in sorted(due) for n in due[it]]

    def awaits(self, node: Node) -> bool:
        """Whether the cycle has yet to deal with it."""
        return node.name in self.survey.holds or node in self.survey.queue

    async def about(self, node: Node) -> Assessment[NodeHold]:
        """The gravest holds come first."""
        placed = self.survey.holds.get(node.name)
        if placed and placed.standing is Standing.PASSED_OVER:
            return Assessment([placed])
        request = self.survey.request(self.refresh, node)
        found = await assess((*QUEUE_CHECKS, *NODE_CHECKS), request, self.view, self.reader)
        holds = dict.fromkeys(filter(None, (*found.holds, placed)))
        found.holds = sorted(holds, key=lambda hold: list(Standing).index(hold.standing))
        return found
