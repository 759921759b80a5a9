"""The old formats. They kept the work on one node in four places, joined by the id of a claim.

Those are a claim in the status of whoever asked for the work, the Node's `refresh-progress`, the
Node's `refresh-outcomes`, and the ConfigMap `node-refresh-runs`.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from node_refresh.api.maintenance_status import JobRef, Run, WorkloadRecord
from node_refresh.api.mark import Mark
from node_refresh.api.refresh import Time
from node_refresh.api.spec import ActionRules, ActionType
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ConfigMap, Metadata, Wire
from nodekeeper_common.clock import parse_time
from nodekeeper_common.nodes.marks import PROGRESS_ANNOTATION, REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import Node

RUNS_CONFIG_MAP = "node-refresh-runs"
OUTCOMES_ANNOTATION = "nodekeeper.io/refresh-outcomes"
BY_HAND = "nodemaintenance/"
"""Comes before the name of a NodeMaintenance, where that of a NodeRefresh could stand."""


class Progress(Wire):
    step: str
    since: Time
    node_uid: str = ""
    cycle: str = ""
    claim: str = ""
    action: ActionType = "Uncordon"
    deadline: Time | None = None
    job: JobRef | None = None
    boot_id: str | None = None
    """Set only if the action expects a reboot."""
    failure: str = ""
    daemons: dict[str, str] = {}
    daemons_boot: str = ""
    need: str = ""
    rung: int = 0
    """The action's index in the spec. It is negative if the loop guard has left none."""
    earlier: str = ""
    """Why the action before this one was not enough."""
    curing: bool = False
    """Whether the latest action has succeeded, and the node is still due."""
    was_cordoned: bool = False
    parks: bool = False
    """Whether the node is held."""
    was_parked: bool = False


class Outcome(Wire):
    cycle: str
    claim: str
    result: str
    detail: str = ""

    @property
    def failed(self) -> bool:
        """Whether someone uncordoned the node after its action had failed."""
        return "after the action failed" in self.detail


class Claim(Wire):
    name: str = ""
    uid: str = ""
    id: str = ""
    zone: str = ""
    action: str | None = None
    """Stored just before the action began."""
    ended: str | None = None
    workloads: tuple[WorkloadRecord, ...] = ()
    controllers: tuple[WorkloadRecord, ...] = ()
    maintenance: str = ""
    """Only today's entries have this."""


class Cycle(Wire):
    id: str = ""
    ended: str | None = None
    cooldown_from: str | None = None
    """When a node last succeeded."""
    summary: str | None = None


class Status(Wire):
    """Of a NodeRefresh or a NodeMaintenance."""

    nodes: tuple[Claim, ...] = ()
    cycle: Cycle | None = None


class _Run(Wire):
    at: str
    claim: str = ""


class _Object(Wire):
    metadata: Metadata
    status: Any = None


def _old_status(it: _Object) -> tuple[str, Status] | None:
    """The part of the status that only an earlier release writes, if there is any."""
    try:
        status = msgspec.convert(it.status or {}, Status)
    except msgspec.ValidationError:
        return None  # The reconcilers report a status that can't be read.
    claims = tuple(each for each in status.nodes if each.name and not each.maintenance)
    # The cycle that today's finished NodeMaintenances have is named after their UID.
    cycle = status.cycle if status.cycle and status.cycle.id != it.metadata.uid else None
    return (it.metadata.name, Status(claims, cycle)) if claims or cycle else None


REFRESHES = resources.NODE_REFRESHES.decoded(_Object, _old_status)
MAINTENANCES = resources.NODE_MAINTENANCES.decoded(_Object, _old_status)
CONFIG_MAPS = resources.CONFIG_MAPS.decoded(ConfigMap, lambda it: it.data)


@dataclass
class Work:
    """All that is left of one claim on a node. Any part may be missing."""

    node: str
    id: str
    by: str = ""
    """Who asked for it. The ConfigMap doesn't say."""
    cycle: str = ""
    claim: Claim | None = None
    progress: Progress | None = None
    outcome: Outcome | None = None
    runs: list[Run] = field(default_factory=list)


def find_work(
    nodes: Iterable[Node], statuses: Mapping[str, Status], runs: Mapping[str, str]
) -> list[Work]:
    """`statuses` is by who asked, and `runs` is the data of the ConfigMap."""
    found: dict[tuple[str, str], Work] = {}

    def work(node: str, claim: str, by: str = "", cycle: str = "") -> Work:
        return found.setdefault((node, claim), Work(node, claim, by, cycle))

    claims = {}
    for by, status in statuses.items():
        for claim in status.nodes:
            work(claim.name, claim.id, by, status.cycle.id if status.cycle else "").claim = claim
            if not claim.ended:
                claims[claim.uid] = claim
    for node in nodes:
        if progress := _progress_of(node, claims.get(node.uid)):
            by = node.annotations[REFRESHING_ANNOTATION]
            work(node.name, progress.claim, by, progress.cycle).progress = progress
        outcomes = _decode(node.annotations.get(OUTCOMES_ANNOTATION), dict[str, Outcome]) or {}
        for by, outcome in outcomes.items():
            work(node.name, outcome.claim, by, outcome.cycle).outcome = outcome
    for name, text in runs.items():
        for action, run in (_decode(text, dict[str, _Run]) or {}).items():
            kind, _, template = action.partition(" ")
            with suppress(msgspec.ValidationError):
                rules = msgspec.convert({"type": kind, "template": template}, ActionRules)
                if at := parse_time(run.at):
                    work(name, run.claim).runs.append(Run(rules, at))
    for each in found.values():
        each.runs.sort(key=lambda run: run.start_time)
    return list(found.values())


def has_old_mark(node: Node) -> bool:
    """This is also true of a mark that is damaged."""
    text = node.annotations.get(PROGRESS_ANNOTATION)
    return bool(REFRESHING_ANNOTATION in node.annotations and text and not _decode(text, Mark))


def _progress_of(node: Node, claim: Claim | None) -> Progress | None:
    if not has_old_mark(node):
        return None
    progress: Progress | None = _decode(node.annotations[PROGRESS_ANNOTATION], Progress)
    if progress:  # A restored backup can bring another Node's mark.
        return progress if progress.node_uid == node.uid else None
    if not claim:
        return None
    failure = f"{PROGRESS_ANNOTATION} was unreadable, so an action may have begun"
    damaged = Progress("Failed", node.created, node.uid, claim=claim.id, failure=failure)
    return replace(damaged, action="Job") if claim.action == "Job" else damaged


def _decode(text: str | None, kind: Any) -> Any:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=kind) if text else None
    return None
