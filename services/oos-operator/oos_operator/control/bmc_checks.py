"""Reads each node's BMC regularly, so that a wrong password shows before the node fails."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.outbound.server import OutboundError
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from oos_operator.control import config_maps
from oos_operator.fencing.bmc_file import BmcFile
from oos_operator.fencing.redfish import Redfish
from oos_operator.policy.decision import UNLISTED, why_excluded
from oos_operator.resources import bmc_report
from oos_operator.resources.bmc_report import BmcReport, Problems
from oos_operator.resources.bmcs import Bmc
from oos_operator.settings import Settings

# Checks are far apart, so that a wrong password doesn't make the BMC lock its user out.
_INTERVAL = timedelta(minutes=10)
_SECONDS_BETWEEN_REPORTS = 1


@dataclass(kw_only=True)
class BmcChecks:
    client: Client
    nodes: Informer[Node]
    reports: Informer[BmcReport]
    bmcs: BmcFile
    events: Events
    clock: Clock
    settings: Settings
    on_change: Callable[[], None]
    results: dict[str, str | None]
    """By node name, why its BMC failed the last check, or None if it passed."""
    _next: dict[str, tuple[tuple[Bmc | None, str], datetime]] = field(default_factory=dict)
    """By node name, the BMC and UUID that were checked, and when the next check is due."""

    def __post_init__(self) -> None:
        # The last leader's results stand until this one has checked each BMC.
        self.results |= {
            name: why for name, why in self._stored().nodes.items() if self.nodes.get(name)
        }

    async def check(self, name: str) -> datetime | None:
        node, bmc = self.nodes.get(name), self.bmcs.get(name)
        if not node or not self._needs_a_bmc(node):
            self._next.pop(name, None)
            if self.results.pop(name, None) or not self.reports:
                self.on_change()
            return None
        subject, last = (bmc, node.system_uuid), self._next.get(name)
        if last and last[0] == subject and self.clock() < last[1]:
            return last[1]
        problem = await self._problem(node, bmc)
        if problem:
            message = f"It could not be fenced: {problem}"
            self.events.emit(NODES, node, "BmcCheckFailed", message, warning=True, once=True)
        if problem != self.results.get(name) or not self.reports:
            self.on_change()
        again = self.clock() + _INTERVAL * random.uniform(0.8, 1)
        self.results[name], self._next[name] = problem, (subject, again)
        return again

    async def report(self, _: str) -> datetime | None:
        """Writes when the problems have changed, and when a first round has found none."""
        failing = sorted((name, why) for name, why in self.results.items() if why)
        problems = Problems(file=self.bmcs.problem, nodes=dict(failing[: bmc_report.MOST_NODES]))
        if problems != self._stored() or (not self.reports and self._has_checked_all()):
            data = {bmc_report.KEY: msgspec.json.encode(problems).decode()}
            namespace = self.settings.pod_namespace
            await config_maps.store(self.client, self.reports, namespace, bmc_report.NAME, data)
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)  # A burst of results is then one write.
        return None

    def _needs_a_bmc(self, node: Node) -> bool:
        by_endpoint = self.settings.fence_url and not self.bmcs.get(node.name)
        return not (by_endpoint or why_excluded(node, self.settings))

    def _has_checked_all(self) -> bool:
        return all(node.name in self._next or not self._needs_a_bmc(node) for node in self.nodes)

    async def _problem(self, node: Node, bmc: Bmc | None) -> str | None:
        if bmc is None:
            return UNLISTED
        try:
            await Redfish(bmc, self.settings.fence_timeout.total_seconds()).read(node)
        except OutboundError as cause:
            return str(cause)
        return None

    def _stored(self) -> Problems:
        return next((each.problems for each in self.reports), Problems())
