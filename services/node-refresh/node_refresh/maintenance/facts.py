"""All that the step table decides from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from node_refresh.actions import disrupts
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Run, Status, Step
from node_refresh.api.mark import Mark, mark_of
from node_refresh.api.refresh import Refresh
from node_refresh.api.spec import ActionRules, Spec, When
from node_refresh.blockers import Blocker
from node_refresh.checks import daemons, pause
from node_refresh.checks.pods import Jobs
from node_refresh.checks.view import Request, View
from node_refresh.cluster.jobs import Job
from node_refresh.cluster.pods import JobProgress, Pod, Workload
from node_refresh.pools import loop_guard
from nodekeeper_common.nodes.node import Node

_USUAL = Spec({})


@dataclass(frozen=True, kw_only=True)
class Readings:
    """What `gather.py` has read for this step, beyond the caches."""

    error: str | None = None
    """Why a read failed. The rest is then missing, and proves nothing."""
    refusals: str = ""
    """What came of the last evictions, for the message of a drain that times out."""
    job: Job | None = None
    """The latest run's."""
    job_progress: JobProgress | None = None
    """Of that Job's pod as it was last seen, even if the pod has been deleted since."""
    jobs: Jobs = field(default_factory=dict)
    """The Jobs of the pods on the node."""
    kept_volumes: Collection[str | None] = ()
    """The volumes of the pods that stay, which will not detach."""
    before_action: Sequence[Blocker] = ()
    daemon_sets: daemons.Facts = field(default_factory=daemons.Facts)
    same_boot: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The daemons' ready pods, seen before the Node was last confirmed to be in its old boot."""
    wanted: Mapping[Workload, int | None] = field(default_factory=dict)
    """The replicas that a workload with missing pods asks for. None if it no longer exists."""


@dataclass(frozen=True)
class Facts:
    it: Maintenance
    view: View
    read: Readings = field(default_factory=Readings)

    @property
    def status(self) -> Status:
        return self.it.status

    @property
    def now(self) -> datetime:
        return self.view.now

    @property
    def name(self) -> str:
        """The node's."""
        return self.it.node_name

    @cached_property
    def node(self) -> Node | None:
        return self.view.caches.nodes.get(self.name)

    @property
    def pods(self) -> Collection[Pod]:
        return self.view.caches.pods_on[self.name]

    @cached_property
    def mark(self) -> Mark | None:
        """The Node's mark, if it is this NodeMaintenance's."""
        mark = mark_of(self.node) if self.node else None
        return mark if mark and mark.maintenance == self.it.name else None

    @cached_property
    def holder(self) -> Maintenance | None:
        """The other NodeMaintenance whose mark the Node has."""
        mark = mark_of(self.node) if self.node and not self.mark else None
        return self.view.caches.maintenances.get(mark.maintenance) if mark else None

    @property
    def shares_node(self) -> bool:
        """Whether this is a hold on a node that another hold, or a failure, keeps cordoned."""
        other = self.holder
        if not (self.it.is_hold and other and other.uses_budget):
            return False
        # Once it has the node it keeps it, also while the other is retried or hands the mark over.
        return self.it.has_node or other.is_open_hold or other.step is Step.FAILED

    @property
    def is_new_node(self) -> bool:
        """Whether the Node was deleted, and has registered again under its name."""
        return self.node is not None and self.node.uid != self.status.node_uid

    @property
    def is_cordoned(self) -> bool:
        """Whether the node is cordoned, and the cordon is marked as being for this work."""
        return bool(self.node and self.node.cordoned and (self.mark or self.shares_node))

    @cached_property
    def owner(self) -> Refresh | None:
        """Its NodeRefresh, if that still exists and its spec can be read."""
        owner = self.view.caches.owner_of(self.it)
        return None if owner and owner.problem else owner

    @property
    def when(self) -> When | None:
        """What the node must no longer be due for. The copy serves once the owner is gone."""
        origin = self.it.spec.refresh
        return self.owner.spec.when if self.owner else origin.when if origin else None

    @property
    def recovery_timeout(self) -> timedelta:
        spec = self.owner.spec if self.owner else _USUAL
        return timedelta(seconds=spec.workload_ready_timeout_seconds)

    @property
    def run(self) -> Run:
        return self.status.runs[-1]

    @property
    def has_acted(self) -> bool:
        """Whether an action has run under this cordon. Only a success or a person ends it then."""
        return len(self.status.runs) > self.status.first_run or self.it.failure is not None

    @property
    def must_stay_held(self) -> bool:
        """Someone may be working on the machine, so nothing but a release uncordons it."""
        it = self.it
        return it.is_hold and bool(it.spec.urgent or it.status.hold_time or self.shares_node)

    @property
    def paused(self) -> Blocker | None:
        if self.view.settings.dry_run:
            return Blocker("DryRun", "DRY_RUN is on", "turn DRY_RUN off", stalls=False)
        return pause.blocker(self.view, urgent=self.it.spec.urgent)

    @cached_property
    def next_action(self) -> ActionRules | None:
        """The action that is running or comes next. None for a hold, or if none is left."""
        status, asked, owner = self.status, self.it.spec.action, self.owner
        if status.step.is_in_action:
            return self.run.action
        if len(status.runs) > status.first_run:
            return self.escalation
        if not owner:
            return asked
        # A retry repeats the action that failed, as the NodeRefresh defines it now.
        name = str(self.run.action if status.runs else asked)
        current = next((it for it in owner.spec.actions if str(it) == name), None)
        return current or (asked if self.it.routine else owner.spec.action)

    @property
    def escalation(self) -> ActionRules | None:
        """The action to try after the latest run."""
        if not (self.owner and self.node):
            return None
        spec, records = self.owner.spec, self.view.caches.records_of(self.name)
        excluded = [str(it.action) for it in self.status.runs[self.status.first_run :]]
        excluded += loop_guard.barred(spec.when, records, self.now)
        return loop_guard.next_escalation(spec, self.node, excluded, after=self.run.action)

    def request(self, node: Node) -> Request:
        request = Request.for_maintenance(self.it, node, self.view)
        return replace(request, action=self.next_action or request.action)

    @property
    def has_disrupted(self) -> bool:
        return any(disrupts(run.action) for run in self.status.runs)

    @property
    def job_pod(self) -> Pod | None:
        """The latest Job's pod, if it may be running. One terminating on a silent node is not."""
        uid = self.run.job.uid if self.status.runs and self.run.job else None
        silent = not self.node or self.node.ready_status == "Unknown"
        pods = (it for it in self.pods if uid and it.owner_uid == uid and not it.finished)
        return next((it for it in pods if not (silent and it.terminating)), None)

    @property
    def job_started_after_reboot(self) -> bool:
        """For a leader that saw neither happen. The node's own clock has stamped both."""
        node, run, progress = self.node, self.run, self.read.job_progress
        if not (node and node.ready and node.boot_id != run.boot_id and progress):
            return False
        return run.start_time <= node.status_since < (progress.start_time or run.start_time)

    @property
    def job_may_run(self) -> bool:
        """Whether the latest Job runs now, or could still start."""
        job, progress = self.read.job, self.read.job_progress
        active = job and job.started and not (job.complete or job.failure or job.deleting)
        return bool(self.job_pod or (active and not progress))
