"""All that the checks say about one NodeRefresh and its nodes. Every forecast is made from this."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker, Severity, gravest_first
from node_refresh.checks import ADMISSION, POOL_CHECKS
from node_refresh.checks.check import Findings, run_checks
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import Request, View
from node_refresh.pools.pool import Pool
from node_refresh.pools.standing import Standing
from node_refresh.refresh.choice import without_common_hours
from node_refresh.triggers.schedule import next_cycle
from nodekeeper_common.clock import earliest
from nodekeeper_common.nodes.node import Node


@dataclass(frozen=True)
class Outlook:
    refresh: Refresh
    view: View
    reader: Reader
    findings: Findings
    """About the whole pool."""

    @classmethod
    async def of(cls, refresh: Refresh, view: View, reader: Reader) -> "Outlook":
        findings = await run_checks(POOL_CHECKS, refresh, view, reader, all_=True)
        return cls(refresh, view, reader, findings)

    @property
    def pool(self) -> Pool:
        return self.view.pool(self.refresh)

    @property
    def blockers(self) -> list[Blocker]:
        return [*self.findings.blockers, *without_common_hours(self.refresh, self.view)[:1]]

    @property
    def due(self) -> datetime | None:
        """When the cycle that is not complete yet is or was due, leaving the window aside."""
        refresh, pool, now = self.refresh, self.pool, self.view.now
        if refresh.cycle:
            return refresh.cycle.began
        if not refresh.spec.when:
            return next_cycle(refresh, now).at
        needs = (
            need for it in (*pool.candidates.values(), *pool.stuck.values()) for need in it.needs
        )
        return earliest(*(need.since or now for need in needs)) or pool.next_change

    @property
    def starts(self) -> datetime | None:
        """When a node may first start, as far as time decides it. None if suspended or not due."""
        refresh, now = self.refresh, self.view.now
        if (
            refresh.spec.suspend
            or not (due := self.due)
            or (refresh.spec.when and refresh.abort_in_force(now))
        ):
            return None
        return refresh.spec.next_open(
            max(due, now, *(it.next for it in self.findings.blockers if it.next))
        )

    def request(self, standing: Standing, node: Node) -> Request:
        return Request.for_candidate(self.refresh, standing, node, self.view)

    def first_in_the_way(self, own: Sequence[Blocker]) -> Blocker | None:
        """Of a node's blockers and the pool's. One that needs a person goes before a mere wait."""
        found = (*own, *self.findings.blockers)
        needy = (it for it in found if it.degraded or it.severity is not Severity.WAITING)
        return next(needy, found[0] if found else None)

    async def about(self, standing: Standing, node: Node) -> Findings:
        """What blocks one node, the gravest first. What blocks the whole pool is left out."""
        if standing.blocker and (standing.unreported or standing.name in self.pool.passed_over):
            return Findings([standing.blocker])
        found = await run_checks(
            ADMISSION, self.request(standing, node), self.view, self.reader, all_=True
        )
        said = {(it.reason, it.message) for it in self.findings.blockers}
        own = {it.message: it for it in (*found.blockers, *filter(None, [standing.blocker]))}
        blockers = [it for it in own.values() if (it.reason, it.message) not in said]
        return Findings(sorted(blockers, key=gravest_first), found.risks)
