"""A NodeMaintenance: the work on one node, whether a person or a NodeRefresh asked for it."""

import hashlib
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from node_refresh.api.maintenance_status import Outcome, Reason, Result, Status, Step
from node_refresh.api.refresh import REQUESTER_ANNOTATION, Time
from node_refresh.api.spec import ActionRules, DrainRules, Silence, When
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json, Metadata, Wire
from nodekeeper_common.runtime.events import Audit
from nodekeeper_common.runtime.finalizers import Finalizable

NODE_LABEL, REFRESH_LABEL = "nodekeeper.io/node", "nodekeeper.io/refresh"
RETRY_ANNOTATION, SKIP_ANNOTATION = "nodekeeper.io/retry", "nodekeeper.io/skip"
FINALIZER = "nodekeeper.io/maintenance"
"""Keeps the record until its node is given back, so that a running action is seen through."""

_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
_DOING = {
    Step.PENDING: "waiting to take",
    Step.ADMITTED: "cordoning",
    Step.DETACHING: "finishing the drain of",
    Step.HELD: "holding",
    Step.ACTING: "starting the action on",
    Step.CANCELLING: "cancelling the action on",
}
_APPLIED_BY = (
    "app.kubernetes.io/instance",
    "argocd.argoproj.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
)


class Phase(StrEnum):
    PENDING = "Pending"
    DRAINING = "Draining"
    HELD = "Held"
    ACTING = "Acting"
    SETTLING = "Settling"
    COMPLETE = "Complete"
    FAILED = "Failed"
    SKIPPED = "Skipped"


class Origin(Wire, omit_defaults=True):
    """`spec.refresh`: the NodeRefresh that created the NodeMaintenance, and why.

    It is no owner reference, because the record must outlast the NodeRefresh.
    """

    name: str
    uid: str
    cycle: str = ""
    cause: str = ""
    generation: int = 0
    request: str | None = None
    """The NodeRefresh's refresh-now annotation at the time."""
    when: When | None = None
    due_since: Time | None = None
    attempts: int = 0
    """How many drains of the node were undone in a row before this one."""
    exhausted: bool = False
    """Whether the loop guard has left no action, so that the node is drained and then fails."""


class Spec(Wire, omit_defaults=True):
    node_name: str
    reason: str = ""
    duration_seconds: int = 0
    urgent: bool = False
    drain: DrainRules = DrainRules()
    action: ActionRules | None = None
    """Without one it is a hold, which keeps the drained node until it is deleted."""
    silence: Silence | None = None
    refresh: Origin | None = None

    def __post_init__(self) -> None:
        if not (self.drain.evict or (self.action and self.action.type != "Delete")):
            raise ValueError("drain.evict can't be false for a hold, or with the action Delete")


class Maintenance(Finalizable, frozen=True, kw_only=True):
    spec: Spec
    problem: str | None = None
    """What is wrong with the spec."""
    status: Status = Status()
    unreadable: bool = False
    """If so, `status` is a failure that stands in for the stored one, which is left as it is."""
    created: datetime = _LONG_AGO
    generation: int = 0
    deleting: bool = False
    applied: bool = False
    """Whether a tool applies it from a file, and so would create it again if it were pruned."""
    requester: str = ""
    retry: str | None = None
    skip: str | None = None
    """The reason that `nodekeeper skip` gave."""

    @property
    def node_name(self) -> str:
        return self.spec.node_name

    @property
    def step(self) -> Step:
        return self.status.step

    @property
    def is_hold(self) -> bool:
        return self.spec.action is None

    @property
    def by_hand(self) -> bool:
        return self.spec.refresh is None

    @property
    def finished(self) -> bool:
        return self.step is Step.FINISHED

    @property
    def uses_budget(self) -> bool:
        return self.step not in {Step.PENDING, Step.FINISHED}

    @property
    def has_node(self) -> bool:
        """Whether its node is cordoned for it, or is about to be."""
        return self.uses_budget and self.step is not Step.RECOVERING

    @property
    def is_open_hold(self) -> bool:
        wanted = not (self.deleting or self.problem or self.finished)
        return self.is_hold and wanted and self.step not in {Step.RECOVERING, Step.FAILED}

    @property
    def result(self) -> Result | None:
        """It is known while the workloads still recover, before the status shows it."""
        return self.status.outcome.result if self.status.outcome else None

    @property
    def failure(self) -> Outcome | None:
        """A failure that nobody has dealt with. It lasts through a retry, until that succeeds."""
        return self.status.outcome if self.has_node and self.result is Result.FAILED else None

    @property
    def routine(self) -> bool:
        """Whether a NodeRefresh wants it, and no person has taken it over with a retry."""
        return not (self.by_hand or self.status.retry)

    @property
    def retry_requested(self) -> bool:
        return self.retry not in {None, self.status.retry}

    @property
    def order(self) -> tuple[datetime, str]:
        """Sorts the records of a node by when they ended, with those that go on last."""
        outcome = self.status.outcome
        return (outcome.time if outcome else datetime.max.replace(tzinfo=UTC)), self.name

    @property
    def cause(self) -> str:
        if self.spec.refresh:
            return self.spec.refresh.cause
        return "hold" if self.is_hold else "request"

    @property
    def expected_end(self) -> datetime | None:
        start = self.status.hold_time if self.is_hold else self.status.cordon_time
        seconds = self.spec.duration_seconds
        return start + timedelta(seconds=seconds) if start and seconds else None

    def is_overdue(self, now: datetime) -> bool:
        return self.has_node and self.expected_end is not None and now >= self.expected_end

    @property
    def mark_name(self) -> str:
        """Names it, or its NodeRefresh, in the Node's annotation and in messages."""
        return self.spec.refresh.name if self.spec.refresh else f"nodemaintenance/{self.name}"

    @property
    def by(self) -> str | None:
        return self.requester or (self.spec.refresh and f"NodeRefresh {self.mark_name}") or None

    @property
    def person(self) -> str:
        """Who asked for a retry or a skip, which no NodeRefresh does. kubectl leaves no name."""
        return self.requester or "someone"

    @property
    def purpose(self) -> str:
        """Such as `asked for by alice: disk swap`."""
        asked = "asked for" + " urgently" * self.spec.urgent + f" by {self.by}" * bool(self.by)
        return f"{asked}: {self.spec.reason}" if self.spec.reason else asked

    @property
    def step_message(self) -> str:
        """What the status says while the step waits for nothing."""
        return f"{_DOING.get(self.step, self.step.value.lower())} {self.node_name}"

    @property
    def waits_for(self) -> str | None:
        message = self.status.condition("Progressing").message
        return None if message == self.step_message else message

    @property
    def last_action(self) -> ActionRules | None:
        return self.status.runs[-1].action if self.status.runs else self.spec.action

    @property
    def audit(self) -> Audit:
        action, result = self.last_action, self.result
        return Audit(
            by=self.by,
            cause=self.cause,
            action=str(action) if action else None,
            result=result.value if result else None,
        )

    def with_status(self, status: Status) -> Self:
        return replace(self, status=status)


def digest(*parts: object) -> str:
    return hashlib.sha256("/".join(map(str, parts)).encode()).hexdigest()[:10]


def as_label(name: str) -> str:
    """A name may have 253 characters, and a label's value only 63."""
    return name if len(name) <= 63 else f"{name[:52]}-{digest(name)}"


def manifest_of(spec: Spec, key: object) -> Json:
    """The same `key` gives the same name, so a request that is repeated creates nothing twice."""
    labels, prefix = {NODE_LABEL: as_label(spec.node_name)}, spec.node_name
    if spec.refresh:
        labels[REFRESH_LABEL] = as_label(spec.refresh.name)
        prefix = f"{spec.refresh.name}-{prefix}"
    name = f"{prefix[:200].rstrip('.-')}-{digest(spec.node_name, key)}"
    metadata = {"name": name, "labels": labels}
    return {"metadata": {**metadata, "finalizers": [FINALIZER]}, "spec": msgspec.to_builtins(spec)}


class _Maintenance(Wire):
    metadata: Metadata
    spec: dict[str, Any] = {}
    status: Any = None


def _from_wire(stored: _Maintenance) -> Maintenance:
    metadata, problem, unreadable = stored.metadata, None, False
    created = metadata.creation_timestamp or _LONG_AGO
    try:
        spec = msgspec.convert(stored.spec, Spec)
    except msgspec.ValidationError as cause:
        action = ActionRules() if stored.spec.get("action") else None
        spec = Spec(str(stored.spec.get("nodeName", "")), action=action)
        problem = "the spec is not valid: " + str(cause).replace("`$", "`spec")
    try:
        status = msgspec.convert(stored.status or {}, Status)
        if status.step.is_in_action and not status.runs:
            raise msgspec.ValidationError(f"the step {status.step} needs an entry in `$.runs`")
    except msgspec.ValidationError as cause:
        # An action may be running, so the node must go on using the budget.
        message = "its status can't be read: " + str(cause).replace("`$", "`status")
        outcome = Outcome(Result.FAILED, Reason.ACTION_FAILED, message, created)
        status, unreadable = Status(Phase.FAILED.value, Step.FAILED, created, outcome=outcome), True
    return Maintenance(
        **metadata.identity(),
        spec=spec,
        problem=problem,
        status=status,
        unreadable=unreadable,
        created=created,
        generation=metadata.generation,
        deleting=metadata.deletion_timestamp is not None,
        finalizers=metadata.finalizers,
        applied=any(
            key.startswith(_APPLIED_BY) for key in (*metadata.labels, *metadata.annotations)
        ),
        requester=metadata.annotations.get(REQUESTER_ANNOTATION, "")[:256],
        retry=metadata.annotations.get(RETRY_ANNOTATION),
        skip=metadata.annotations.get(SKIP_ANNOTATION),
    )


MAINTENANCES = resources.NODE_MAINTENANCES.decoded(_Maintenance, _from_wire)
