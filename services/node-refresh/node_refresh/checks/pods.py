"""Which pods a drain moves, and whether any of the node's pods forbids it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from node_refresh.actions import disrupts
from node_refresh.api.spec import DrainRules
from node_refresh.api.window import leave_no_gap
from node_refresh.blockers import Blocker, Risk, Severity, blocked
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import Request, View
from node_refresh.cluster.jobs import Job
from node_refresh.cluster.pods import SAFE_TO_EVICT, Pod, Protection, Workload
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import listing

Jobs = Mapping[Workload, Job | None]


def is_our_job(pod: Pod, view: View) -> bool:
    return pod.job is not None and pod.namespace == view.settings.job_namespace


def leaving(node: str, view: View) -> list[Pod]:
    """The pods that must be gone for the node to count as drained."""
    own = view.own_pod.uid if view.own_pod else None

    def stays(pod: Pod) -> bool:
        return pod.finished or pod.mirror or pod.is_of("DaemonSet") or is_our_job(pod, view)

    found = (pod for pod in view.caches.pods_on[node] if not stays(pod) and pod.uid != own)
    return sorted(found, key=lambda pod: pod.key)


def vetoes_have_ended(request: Request, view: View) -> bool:
    return request.deadline is not None and view.now >= request.deadline


def awaited(request: Request, view: View) -> list[Pod]:
    """The pods that the drain lets finish, instead of evicting them."""
    rules, selector = request.drain, request.drain.awaited_pods
    jobs = rules.wait_for_jobs and not vetoes_have_ended(request, view)
    pods = view.caches.pods_on[request.node.name] if jobs or selector else ()
    return [
        pod
        for pod in pods
        if pod.running and not is_our_job(pod, view)
        if (jobs and pod.is_of("Job")) or (selector and selector.matches(pod.labels))
    ]


def to_evict(request: Request, view: View) -> list[Pod]:
    if not request.drain.evict:
        return []
    finishing = {pod.uid for pod in awaited(request, view)}
    return [it for it in leaving(request.node.name, view) if it.running and it.uid not in finishing]


def _disrupted(request: Request, view: View) -> list[Pod]:
    """The pods that the drain evicts, or that the action ends."""
    if not disrupts(request.action):
        return to_evict(request, view)
    finishing = {pod.uid for pod in awaited(request, view)}
    pods = (it for it in view.caches.pods_on[request.node.name] if it.running)
    found = (it for it in pods if it.uid not in finishing and not is_our_job(it, view))
    return sorted(found, key=lambda pod: pod.key)


async def gather(request: Request, view: View, reader: Reader) -> Jobs:
    return await reader.jobs_of(() if request.drain.evict_jobs else _disrupted(request, view))


def judge(request: Request, view: View, jobs: Jobs) -> Iterator[Blocker | Risk]:
    """An urgent hold cordons the node all the same. Its drain then leaves these pods alone."""
    if not request.is_urgent_hold:
        yield from vetoes(request, view, jobs)
    closed: dict[str, Pod] = {}
    for pod in (it for it in to_evict(request, view) if not it.pending):
        for budget in (it for it in view.caches.budgets_over(pod) if it.allowed < 1):
            closed.setdefault(budget.key, pod)
    # This blocks nothing, because some storage systems open their budgets in answer to a drain.
    for name, first in closed.items():
        yield Risk("BudgetClosed", f"budget {name} allows no disruption of {first.key}")


def vetoes(request: Request, view: View, jobs: Jobs) -> Iterator[Blocker]:
    for pod in to_evict(request, view):
        yield from _would_lose_data(pod, request.drain, view)
    if vetoes_have_ended(request, view):
        return
    pods = _disrupted(request, view)
    found = [
        *filter(None, [no_gap(request, view)]),
        *(
            it
            for pod in pods
            for each in pod.protections
            if (it := _protected(pod, each, view.now))
        ),
        *(it for pod in pods if (it := _last_try(pod, jobs, view))),
    ]
    for veto in found:
        if deadline := request.deadline:
            message = f"{veto.message} (the deadline ends this at {format_time(deadline)})"
            until = earliest(veto.until, deadline)
            yield replace(veto, message=message, until=until, severity=Severity.WAITING)
        elif request.owner and veto.reason != "NoCommonHours":
            limit = f"to limit such waits, set deadlineSeconds in NodeRefresh {request.owner.name}"
            yield replace(veto, way_out=f"{veto.way_out}; {limit}")
        else:
            yield veto


def holds_its_data(pod: Pod) -> bool:
    """Whether the pod is a StatefulSet's whose only storage is an emptyDir on the node's disk."""
    stored = pod.volume_claims or pod.ephemeral_claims
    return pod.is_of("StatefulSet") and pod.disk_empty_dir and not stored and not pod.safe_to_evict


def _would_lose_data(pod: Pod, rules: DrainRules, view: View) -> Iterator[Blocker]:
    """No deadline overrides these."""
    if not pod.workload and not rules.evict_bare_pods:
        way_out = "delete the pod, or set drain.evictBarePods: true"
        yield blocked(
            f"pod {pod.key} has no controller, so an eviction would lose it", way_out, pod
        )
    if rules.evict_empty_dir is False and pod.empty_dir:
        way_out = "delete the pod, or unset drain.evictEmptyDir"
        yield blocked(
            f"pod {pod.key} has an emptyDir, and drain.evictEmptyDir is off", way_out, pod
        )
    if rules.evict_empty_dir is None and holds_its_data(pod):
        message = f"pod {pod.key} of a StatefulSet keeps its data in an emptyDir"
        way_out = (
            "give it a persistent volume, or if that data may be lost, run "
            f"kubectl annotate pod -n {pod.namespace} {pod.name} {SAFE_TO_EVICT}=true --overwrite"
        )
        yield blocked(message, way_out, pod)
    # The API server asks no budget about a Pending pod, and refuses one that is under two.
    if not pod.pending and len(covering := view.caches.budgets_over(pod)) > 1:
        names = " and ".join(sorted(it.name for it in covering))
        message = f"pod {pod.key} is under more than one PodDisruptionBudget: {names}"
        yield blocked(message, "leave it under only one", pod)


def _protected(pod: Pod, protection: Protection, now: datetime) -> Blocker | None:
    message = f"pod {pod.key} is annotated {protection.key}"
    remove = f"kubectl annotate pod -n {pod.namespace} {pod.name} {protection.key}-"
    if hours := protection.hours:
        until = hours.closing(now) if hours.opening(now) <= now else now
    elif protection.lasts and pod.started:
        # If the node's clock has dated the pod's start far ahead, we count from its creation.
        believed = pod.started <= now + protection.lasts
        until = (pod.started if believed else pod.created or now) + protection.lasts
    else:
        if protection.problem:
            message += f"={protection.value!r}, which can't be read and so protects it for good"
            remove = f"{protection.problem}, or run {remove}"
        return blocked(message, remove, pod)
    if now >= until:
        return None
    return _waiting(
        "DoNotDisrupt",
        f"{message} until {format_time(until)}",
        f"wait, or run {remove}",
        pod,
        until,
    )


def _last_try(pod: Pod, jobs: Jobs, view: View) -> Blocker | None:
    if not (pod.workload and (job := jobs.get(pod.workload))) or job.retries_left is None:
        return None
    # Each of the Job's pods that this drain or another one evicts uses up a retry.
    drained = {pod.node, *(it.node_name for it in view.caches.admitted if it.has_node)}
    siblings = (it for it in view.caches.pods_of[pod.workload] if not it.finished)
    evicted = sum(it.node in drained or it.terminating for it in siblings)
    per_index = job.retries_per_index
    if evicted <= job.retries_left and (per_index is None or pod.index_failures < per_index):
        return None
    return _waiting(
        "JobOnLastTry",
        f"evicting pod {pod.key} would fail {pod.workload}, which has no retry left",
        "wait for it to finish, raise its backoffLimit, or set drain.evictJobs: true",
        pod,
    )


def no_gap(request: Request, view: View) -> Blocker | None:
    """Whether the protected hours of the node's pods cover the whole window."""
    pods = [it for it in _disrupted(request, view) if any(each.hours for each in it.protections)]
    hours = tuple({each.hours: None for it in pods for each in it.protections if each.hours})
    window = request.owner.spec.window if request.owner else None
    if not hours:
        return None
    covered = view.once(("gap", window, hours), lambda: leave_no_gap(window, hours, view.now))
    if not covered:
        return None
    message = (
        f"the protected hours of {listing(pod.key for pod in pods)} leave no time "
        f"{'in the window ' if window else ''}to drain {request.node.name}"
    )
    way_out = "shorten those hours, move the window, or set deadlineSeconds"
    return Blocker(
        "NoCommonHours", message, way_out, severity=Severity.BLOCKED, degraded=True, pod=pods[0]
    )


def _waiting(
    reason: str, message: str, way_out: str, pod: Pod, until: datetime | None = None
) -> Blocker:
    return Blocker(
        reason, message, way_out, until, pod=pod, degraded=True, audience=Audience.HISTORY
    )
