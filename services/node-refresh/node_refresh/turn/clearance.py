"""What must hold before an action begins, and before its node is given back."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from node_refresh.actions.verdicts import CarryOut, Release, Verdict, Watch, awaiting
from node_refresh.checks import canary, daemons, detachment, freshness, health, local_volumes
from node_refresh.checks.check import NodeCheck, ReadingCheck, assess
from node_refresh.checks.holds import Standing
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources import jobs
from node_refresh.resources.pods import PODS, Pod, leaving, on_node
from node_refresh.resources.progress import Progress, Result, claimant_of
from node_refresh.resources.refresh import Step
from node_refresh.resources.request import Request
from node_refresh.turn.cure import decide_cure
from node_refresh.turn.decision import came_back, decide_action, wait_for
from nodekeeper_common.clock import earliest
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

# The node and its pods are watched. What else is asked is not.
_RECHECK = timedelta(seconds=15)


@dataclass(frozen=True)
class Acted:
    """A node whose action has done its own part."""

    node: Node
    progress: Progress
    pods: Sequence[Pod]
    now: datetime


Awaited = tuple[str, datetime | None]
"""What is still to come, and when, if that is only a matter of time."""


async def _job_pod_has_ended(acted: Acted, reader: Reader) -> AsyncIterator[Awaited]:
    job = acted.progress.job
    for pod in acted.pods:
        if job and pod.owner and pod.owner.uid == job.uid and not pod.finished:
            yield f"the Job's pod {pod.key} to end", None


async def _daemons_are_back(acted: Acted, reader: Reader) -> AsyncIterator[Awaited]:
    node, before = acted.node, acted.progress.daemons
    facts = await daemons.gather(reader.client, node, acted.pods, before)
    rebooted = node.boot_id != acted.progress.daemons_boot
    for each in daemons.missing(facts, before if rebooted else {}):
        yield each, None
    # Being ready at the deadline is enough.
    if acted.progress.deadline and acted.now < acted.progress.deadline:
        for key, until in daemons.unsteady(facts, acted.pods, before, acted.now):
            yield f"DaemonSet {key} to stay ready", until


BEFORE_ACTION: Sequence[NodeCheck] = (
    ReadingCheck(local_volumes.gather, local_volumes.judge),
    ReadingCheck(detachment.gather, detachment.judge),
    ReadingCheck(canary.gather_for_action, canary.judge_action),
    ReadingCheck(health.gather_for_action, health.judge_action),
)
"""Asked of a drained node. A hold that blocks undoes the drain; any other, at its timeout."""

BEFORE_RELEASE: Sequence[Callable[[Acted, Reader], AsyncIterator[Awaited]]] = (
    _job_pod_has_ended,
    _daemons_are_back,
)
"""Each names what is still to come. If that is not there by the deadline, the action has failed."""


async def hold_action(
    request: Request, progress: Progress, view: View, reader: Reader
) -> Release | Watch | None:
    holds = (await assess(BEFORE_ACTION, request, view, reader, stop=True)).holds
    if not holds:
        return None
    if holds[0].standing is Standing.BLOCKED:
        return Release(Result.BLOCKED, listing(hold.message for hold in holds))
    return wait_for(holds[0], request, progress, view.now)


async def assess_action(node: Node, progress: Progress, view: View, reader: Reader) -> Verdict:
    """The action's own verdict, unless what is on the node stands against it."""
    if progress.curing and progress.step is Step.ACTING:
        return decide_cure(node, progress, view)
    client, job = reader.client, None
    if (ref := progress.job) and progress.step is Step.ACTING:
        job = await client.find(jobs.JOBS, ref.name, namespace=ref.namespace)
    verdict = decide_action(
        node, progress, job, view.now, view.brake(claimant_of(node)) or freshness.hold(view)
    )
    if isinstance(verdict, CarryOut):
        if came := leaving(
            await client.list(PODS, fields=on_node(node.name), complete=True), view.settings
        ):
            return Watch(came_back(came), earliest(progress.deadline, progress.start_by))
    elif isinstance(verdict, Release) and verdict.result is Result.SUCCESS:
        pods = await client.list(PODS, fields=on_node(node.name), complete=True)
        return await _hold_release(Acted(node, progress, pods, view.now), reader) or verdict
    return verdict


async def _hold_release(acted: Acted, reader: Reader) -> Verdict | None:
    lacking = [each for check in BEFORE_RELEASE async for each in check(acted, reader)]
    if not lacking:
        return None
    verdict = awaiting(listing(what for what, _ in lacking), acted.progress, acted.now)
    if isinstance(verdict, Watch):
        moments = (until for _, until in lacking)
        return Watch(verdict.reason, earliest(verdict.until, acted.now + _RECHECK, *moments))
    return verdict
