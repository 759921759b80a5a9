"""What is stored on a Node: the progress of its turn, and how each NodeRefresh's last one ended."""

from collections.abc import Container
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Self

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from node_refresh.resources import notices
from node_refresh.resources.refresh import Step
from node_refresh.resources.spec import ActionRules, ActionType
from nodekeeper_common.api.objects import Wire
from nodekeeper_common.clock import format_time, parse_time
from nodekeeper_common.nodes.marks import PROGRESS_ANNOTATION, REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange

OUTCOMES_ANNOTATION = "nodekeeper.io/refresh-outcomes"
LAST_REFRESHED_ANNOTATION = "nodekeeper.io/last-refreshed"

_LONGEST_DETAIL = 600
_LONGEST_TIMEOUT = 999_999_999


class Result(StrEnum):
    SUCCESS = "success"
    TIMEOUT = "timeout"
    BLOCKED = "blocked"
    INTERRUPTED = "interrupted"
    """Given up for no fault of the node's, which may be chosen again at once."""
    ABANDONED = "abandoned"
    """No longer this cycle's to process."""
    GONE = "gone"


class JobRef(Wire):
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Progress(Wire, omit_defaults=True):
    """Enough to finish an action even when its NodeRefresh is gone."""

    step: Step
    since: datetime
    node_uid: str = ""
    cycle: str = ""
    claim: str = ""
    retries: int = 0
    action: ActionType = "Uncordon"
    deadline: datetime | None = None
    job: JobRef | None = None
    boot_id: str | None = None
    """The boot to be replaced, if success is a reboot."""
    failure: str = ""
    timeout_seconds: Annotated[int, Meta(ge=0, le=_LONGEST_TIMEOUT)] = 0
    """The action's, against which its deadline is checked. The first release stored none."""
    start_by: datetime | None = None
    """When a strict window closes."""
    daemons: dict[str, str] = {}
    """The DaemonSets that were ready here before the action, each with its pods' `run`."""
    daemons_boot: str = ""
    """The boot in which those were seen."""
    need: str = ""
    """Why the node was due, under `when`."""
    rung: int = 0
    """Which of the spec's `actions` this is."""
    earlier: str = ""
    """What came of the action before this one. After one, only success gives the node back."""
    curing: bool = False
    """Whether the last action to begin has succeeded, and left the node due."""
    paused: bool = False
    """Whether a pause has put off the next action, whose wait begins again afterwards."""
    was_cordoned: bool = False
    """Whether the cordon is someone else's, and so stays after the turn."""
    parks: bool = False
    """Whether the node is kept once it is drained. oos-operator reads this."""
    was_parked: bool = False

    def __post_init__(self) -> None:
        if any(
            moment and not moment.tzinfo for moment in (self.since, self.deadline, self.start_by)
        ):
            raise ValueError("a time has no zone")

    def corrected(self, now: datetime) -> Self:
        """If its times can't be true, the step begins again: that doubles its wait at worst."""
        since = self.since if self.since.year >= 1970 and self.since <= now else now
        if deadline := self.deadline:
            latest = since + timedelta(seconds=self.timeout_seconds or _LONGEST_TIMEOUT)
            if since != self.since or deadline.year < 1970 or deadline > latest:
                timeout = self.timeout_seconds or ActionRules().timeout_seconds
                deadline = since + timedelta(seconds=timeout)
        return replace(self, since=since, deadline=deadline)

    def owns_cordon(self, node: Node) -> bool:
        return self.node_uid == node.uid and not self.was_cordoned


class Outcome(Wire, omit_defaults=True):
    cycle: str
    claim: str
    result: Result
    retries: int = 0
    detail: str = ""
    mended: bool = False
    """Whether a person took it back once it was no longer due, so that any need is a new one."""


_decode_progress = msgspec.json.Decoder(Progress).decode
_decode_outcomes = msgspec.json.Decoder(dict[str, Outcome]).decode


def claimant_of(node: Node) -> str | None:
    """The name of the NodeRefresh or NodeMaintenance whose mark the node carries."""
    return node.annotations.get(REFRESHING_ANNOTATION)


def has_traces(node: Node) -> bool:
    """Whether anything of a turn is on the node."""
    keys = (REFRESHING_ANNOTATION, PROGRESS_ANNOTATION, notices.DISPLACED_ANNOTATION)
    return any(key in node.annotations for key in keys)


def without_traces(node: Node) -> NodeChange:
    """For a mark that was removed by hand. Its progress would make the next one pass for ours."""
    stale = NodeChange(annotations={PROGRESS_ANNOTATION: None})
    return notices.together(notices.take_down(node), stale)


def progress_of(node: Node) -> Progress | None:
    if claimant_of(node) is None:
        return None
    if (text := node.annotations.get(PROGRESS_ANNOTATION)) is None:
        # We write both annotations at once, so a person set this mark, and any cordon is theirs.
        return Progress(Step.DRAINING, node.created, node.uid, was_cordoned=True)
    try:
        return _decode_progress(text)
    except msgspec.DecodeError:
        failure = f"{PROGRESS_ANNOTATION} is unreadable, so an action may have begun"
        return Progress(Step.FAILED, node.created, node.uid, failure=failure)


def outcomes_of(node: Node) -> dict[str, Outcome]:
    """By NodeRefresh, so that overlapping pools each see their own."""
    try:
        return _decode_outcomes(node.annotations.get(OUTCOMES_ANNOTATION, "{}"))
    except msgspec.DecodeError:
        return {}


def last_renewed(node: Node) -> datetime:
    text = node.annotations.get(LAST_REFRESHED_ANNOTATION)
    return (parse_time(text) if text else None) or node.created


def cordon(refresh: str, progress: Progress) -> NodeChange:
    annotations = {REFRESHING_ANNOTATION: refresh, PROGRESS_ANNOTATION: _encode(progress)}
    return NodeChange(cordoned=True, annotations=annotations)


def advance(progress: Progress) -> NodeChange:
    return NodeChange(annotations={PROGRESS_ANNOTATION: _encode(progress)})


def with_outcome(
    node: Node, refresh: str, outcome: Outcome, existing: Container[str]
) -> NodeChange:
    """Store an outcome, and drop those of NodeRefreshes that are not among `existing`."""
    outcomes = {**outcomes_of(node), refresh: outcome}
    kept = {name: each for name, each in outcomes.items() if name in existing}
    return NodeChange(annotations={OUTCOMES_ANNOTATION: _encode(kept) if kept else None})


def release(
    node: Node,
    progress: Progress,
    result: Result,
    detail: str,
    existing: Container[str],
    now: datetime,
    *,
    mended: bool = False,
) -> NodeChange:
    """Uncordon, remove the mark and our notices, and store the outcome, in one write."""
    succeeded = result is Result.SUCCESS
    detail = "" if succeeded else detail[:_LONGEST_DETAIL]
    annotations: dict[str, str | None] = {REFRESHING_ANNOTATION: None, PROGRESS_ANNOTATION: None}
    if progress.cycle and progress.node_uid == node.uid:
        outcome = Outcome(progress.cycle, progress.claim, result, progress.retries, detail, mended)
        annotations |= with_outcome(node, claimant_of(node) or "", outcome, existing).annotations
    if succeeded:
        annotations[LAST_REFRESHED_ANNOTATION] = format_time(now)
    cordoned = False if progress.owns_cordon(node) else None
    return notices.together(
        notices.take_down(node), NodeChange(cordoned=cordoned, annotations=annotations)
    )


def _encode(value: object) -> str:
    return msgspec.json.encode(value).decode()
