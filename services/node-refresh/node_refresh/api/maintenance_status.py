"""The status of a NodeMaintenance: the only record of the work on one node."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Self

from msgspec import field
from msgspec.structs import replace

from node_refresh.api.refresh import Time, possible
from node_refresh.api.spec import ActionRules
from nodekeeper_common.api.conditions import StatusCondition, condition_in
from nodekeeper_common.api.objects import Wire

NOT_SEEN = "NotSeenToStart"
"""What `Run.waiting` says until the kubelet has reported something."""
TOO_LATE = "StartedAfterReboot"
"""What it says of a pod that first ran in the new boot, and so did not cause that."""
_STEPS_KEPT = 24


class Step(StrEnum):
    """The rows of the table in `maintenance/steps.py`."""

    PENDING = "Pending"
    ADMITTED = "Admitted"
    DRAINING = "Draining"
    DETACHING = "Detaching"
    HELD = "Held"
    ACTING = "Acting"
    CANCELLING = "Cancelling"
    VERIFYING = "Verifying"
    FAILED = "Failed"
    RECOVERING = "Recovering"
    FINISHED = "Finished"

    @property
    def is_in_action(self) -> bool:
        """Whether the latest run has begun, and its result is still open."""
        return self in {Step.ACTING, Step.CANCELLING, Step.VERIFYING}


class Result(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SKIPPED = "Skipped"


class Reason(StrEnum):
    """Why the work ended as it did."""

    VERIFIED = "Verified"
    RELEASED = "Released"
    """The NodeMaintenance was deleted."""
    INTERRUPTED = "Interrupted"
    """Nothing is wrong with the node, which may start again at once."""
    TIMED_OUT = "DrainTimedOut"
    BLOCKED = "NodeBlocked"
    ABANDONED = "Abandoned"
    """Someone uncordoned the node, or it went down, before the work was done."""
    SKIPPED = "SkippedByRequest"
    NODE_GONE = "NodeGone"
    ACTION_FAILED = "ActionFailed"


class Outcome(Wire):
    result: Result
    reason: Reason
    message: str
    time: Time


class StepTime(Wire):
    name: Step
    time: Time


class JobRef(Wire, omit_defaults=True):
    namespace: str
    name: str
    uid: str = ""
    """Stored before the Job starts. From then on a Job that is missing is never made again."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def logs_command(self) -> str:
        return f"kubectl logs -n {self.namespace} job/{self.name}"


class Run(Wire, omit_defaults=True):
    """One action on the node. An escalation or a retry adds another."""

    action: ActionRules
    start_time: Time
    job: JobRef | None = None
    boot_id: str = field(default="", name="bootID")
    """The boot in which the action began."""
    new_boot_id: str = field(default="", name="newBootID")
    daemons: tuple[str, ...] = ()
    """The DaemonSets and static pods that were ready then, and so must be ready afterwards."""
    exit_code: int | None = None
    waiting: str = ""
    """Why the Job's pod has not started, such as ImagePullBackOff. Empty once it was seen to."""
    done_time: Time | None = None
    """When the action had done its part, after which the node must stop being due."""
    failure: str = ""
    cancelled: Reason | None = None
    """Set while its Job is being deleted before it could start. `failure` then says why."""

    @property
    def deadline(self) -> datetime:
        return self.start_time + timedelta(seconds=self.action.timeout_seconds)


class WorkloadRecord(Wire, omit_defaults=True):
    """A workload that has, or had, a pod on the node."""

    kind: str
    namespace: str
    name: str
    ready: int = 0
    """The most pods that it had ready, before the cordon or since. That many are awaited."""
    api_version: str = "apps/v1"
    pods: int = 0
    """How many of its pods that ignore a cordon were on the node at first."""
    evicted: tuple[str, ...] = ()
    """The UIDs of the pods that ignore a cordon and were chosen for eviction."""
    instances: tuple[str, ...] = ()
    """Its pods that stay through a reboot, as they were before. Their Ready status may linger."""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class DaemonRecord(Wire, omit_defaults=True):
    """A DaemonSet, or a static pod of the control plane, that was ready on the node."""

    name: str
    boot_id: str = field(default="", name="bootID")
    instances: tuple[str, ...] = ()
    """Its ready pods as last seen in that boot. A reboot can leave their Ready status behind."""


class Status(Wire):
    """None is written as null, which makes a merge patch remove the field."""

    phase: str | None = None
    step: Step = Step.PENDING
    since: Time | None = None
    """When this step's timeout began to run."""
    cause: str | None = None
    result: Result | None = None
    outcome: Outcome | None = None
    """Decided before the node is given back. It becomes the result once the workloads recover."""
    observed_generation: int = 0
    conditions: tuple[StatusCondition, ...] = ()
    steps: tuple[StepTime, ...] = ()
    queued: bool = False
    """Whether it waits only for the budget or the pause, and so goes ahead of routine work."""
    node_uid: str | None = None
    zone: str | None = None
    control_plane: bool = False
    was_cordoned: bool = False
    pools: tuple[str, ...] = ()
    """The NodeRefreshes whose budget it uses, even if its Node is deleted."""
    boot_id: str | None = field(default=None, name="bootID")
    workloads: tuple[WorkloadRecord, ...] = ()
    daemons: tuple[DaemonRecord, ...] = ()
    pods_left: tuple[str, ...] = ()
    """The pods that return after each eviction, and so stay. oos-operator reads this."""
    runs: tuple[Run, ...] = ()
    recovered: bool = False
    """Of a failed one: whether its workloads are no longer awaited."""
    failed_unseen: bool = False
    """Whether it failed after its deletion was asked for, so that nobody has dealt with that."""
    late: bool = False
    """Whether its workloads have missed `workloadReadyTimeoutSeconds`."""
    paused: bool = False
    """Whether the pause keeps a cordoned node waiting. Its timeout restarts afterwards."""
    attempts: int = 0
    """How many drains in a row were undone."""
    retry: str | None = None
    """The value of the retry annotation that it has answered."""
    first_run: int = 0
    """Where in `runs` the latest retry begins."""
    cordon_time: Time | None = None
    hold_time: Time | None = None
    release_time: Time | None = None
    """When it gave the node back for good. oos-operator reads this."""

    def condition(self, kind: str) -> StatusCondition:
        return condition_in(self.conditions, kind)

    def entering(self, step: Step, now: datetime, **changes: object) -> Self:
        steps = (*self.steps, StepTime(step, now))[-_STEPS_KEPT:]
        return replace(self, step=step, since=now, steps=steps, **changes)

    def with_run(self, **changes: object) -> Self:
        """With these changes to the latest run."""
        return replace(self, runs=(*self.runs[:-1], replace(self.runs[-1], **changes)))

    def with_possible_times(self, now: datetime) -> Self:
        """Brings a stored time from the future back to now, so a wrong clock can't stall a wait."""
        runs = (
            replace(
                it, start_time=possible(it.start_time, now), done_time=possible(it.done_time, now)
            )
            for it in self.runs
        )
        outcome = self.outcome and replace(self.outcome, time=possible(self.outcome.time, now))
        times = {
            name: possible(getattr(self, name), now)
            for name in ("since", "cordon_time", "hold_time", "release_time")
        }
        return replace(self, runs=tuple(runs), outcome=outcome, **times)
