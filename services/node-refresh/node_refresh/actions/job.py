"""Runs a Job on the node. With `expectReboot`, success is a new boot instead of its end."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from node_refresh.actions.action import Action, Grant, Lack
from node_refresh.actions.verdicts import Fail, Release, Stop, Verdict, awaiting
from node_refresh.resources import jobs
from node_refresh.resources.jobs import Job
from node_refresh.resources.progress import Progress, Result
from node_refresh.resources.request import Request
from node_refresh.resources.spec import ActionRules
from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.nodes.node import Node


class RunJob(Action):
    def grants(self, settings: Settings) -> Iterator[Grant]:
        where = settings.job_namespace
        yield Grant(
            Permission(jobs.JOBS, "create", where), f"create Jobs in {where}", "actions.job"
        )

    async def lack(self, client: Client, rules: ActionRules, settings: Settings) -> Lack | None:
        namespace = settings.job_namespace
        if await client.find(resources.POD_TEMPLATES, rules.template, namespace=namespace):
            return None
        return Lack(
            f"there is no PodTemplate {namespace}/{rules.template}",
            "add it to node-refresh.actions.job.templates in the chart",
        )

    def why_unfit(self, node: Node, rules: ActionRules) -> str | None:
        if rules.expect_reboot and not node.boot_id:
            return "it reports no bootID, so a reboot could not be seen"
        return None

    async def prepare(
        self, client: Client, request: Request, progress: Progress, settings: Settings
    ) -> Progress:
        job = await jobs.prepare(client, settings.job_namespace, progress, request)
        boot_id = request.node.boot_id if request.action.expect_reboot else None
        return replace(progress, job=job.ref, boot_id=boot_id)

    def describe(self, progress: Progress) -> str:
        return f"running Job {progress.job}"

    def judge(self, node: Node, progress: Progress, job: Job | None, now: datetime) -> Verdict:
        job = job if job and progress.job and job.uid == progress.job.uid else None
        if progress.boot_id is None:
            verdict = _judge_job(progress, job, now)
        else:
            verdict = _judge_reboot(node, progress, job, now)
        if isinstance(verdict, Release) and not node.ready:
            return awaiting("the node to be Ready", progress, now)
        return verdict

    async def carry_out(self, client: Client, node: Node, progress: Progress) -> None:
        if progress.job:
            await jobs.start(client, progress.job)

    async def stop(self, client: Client, progress: Progress) -> None:
        if progress.job:
            await jobs.stop(client, progress.job)

    async def discard(
        self, client: Client, node: Node, progress: Progress, settings: Settings
    ) -> None:
        await jobs.discard_unstarted(client, settings.job_namespace, jobs.job_name(node, progress))


def _judge_job(progress: Progress, job: Job | None, now: datetime) -> Verdict:
    if job is None:
        return Fail(f"Job {progress.job} was deleted before it was seen to complete")
    if job.failure:
        return Fail(f"Job {progress.job} failed: {job.failure}")
    if not job.complete:
        return awaiting(f"Job {progress.job} to complete", progress, now, pending=not job.started)
    return Release(Result.SUCCESS, f"Job {progress.job} completed")


def _judge_reboot(node: Node, progress: Progress, job: Job | None, now: datetime) -> Verdict:
    pending = job is not None and not job.started
    if node.boot_id in {"", progress.boot_id}:
        # The reboot may well kill the Job, so its failure is only mentioned.
        failed = f" (Job {progress.job} failed: {job.failure})" if job and job.failure else ""
        return awaiting(f"a reboot{failed}", progress, now, pending=pending)
    if pending:
        return Fail(f"it rebooted by itself, before Job {progress.job} had started")
    # The kubelet may start its pod again. And if the reboot killed it, it would set off alerts.
    if job and not (job.complete or job.deleting):
        return Stop()
    return Release(Result.SUCCESS, "rebooted")
