"""Runs a Job on the node.

The Job is created suspended, its UID is stored in the NodeMaintenance, and only then is it started.
So a Job that is missing before that write has never run, and one that is missing after it is never
created again.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from node_refresh.actions.action import Action, Grant, Missing
from node_refresh.api.maintenance import NODE_LABEL, REFRESH_LABEL, Maintenance, as_label, digest
from node_refresh.api.maintenance_status import JobRef
from node_refresh.api.spec import ActionRules
from node_refresh.cluster.jobs import JOBS, STARTED_ANNOTATION, Job
from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.errors import ConflictError, NotFoundError, UndoneError
from nodekeeper_common.nodes.marks import REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import Node

_KEPT_SECONDS = 3 * 24 * 3600


class RunJob(Action):
    disrupts = True

    def grants(self, settings: Settings) -> Iterator[Grant]:
        where = settings.job_namespace
        yield Grant(Permission(JOBS, "create", where), f"create Jobs in {where}", "actions.job")

    async def missing(
        self, client: Client, rules: ActionRules, settings: Settings
    ) -> Missing | None:
        namespace = settings.job_namespace
        if await client.find(resources.POD_TEMPLATES, rules.template, namespace=namespace):
            return None
        return Missing(
            f"there is no PodTemplate {namespace}/{rules.template}",
            "add it to node-refresh.actions.job.templates in the chart",
        )

    def why_unfit(self, node: Node, rules: ActionRules) -> str | None:
        if rules.expect_reboot and not node.boot_id:
            return "it reports no bootID, so a reboot could not be seen"
        return None


def next_job(maintenance: Maintenance, namespace: str) -> JobRef:
    """Each run gets its own name, even one that follows a run that was cancelled."""
    node = re.sub("[^a-z0-9]+", "-", maintenance.node_name)[:38].rstrip("-")
    return JobRef(
        namespace, f"refresh-{node}-{digest(maintenance.uid, maintenance.resource_version)}"
    )


def manifest(template: Json, maintenance: Maintenance, job: JobRef, rules: ActionRules) -> Json:
    node, by = maintenance.node_name, maintenance.mark_name
    labels = {NODE_LABEL: as_label(node), REFRESH_LABEL: as_label(by.replace("/", "_"))}
    metadata = template.get("metadata", {})
    metadata = {**metadata, "labels": metadata.get("labels", {}) | labels}
    pod = {
        **template["spec"],
        **{
            kind: [_with_node_name(each, node) for each in template["spec"][kind]]
            for kind in ("initContainers", "containers")
            if kind in template["spec"]
        },
        "nodeName": node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # It has to run on this node, whatever taints the node has or gets as it reboots.
        "tolerations": [{"operator": "Exists"}],
    }
    # It has no owner, so that a failed Job outlasts both the Node and the NodeMaintenance.
    return {
        "metadata": {
            "name": job.name,
            "labels": {"app.kubernetes.io/managed-by": "node-refresh", **labels},
            "annotations": {REFRESHING_ANNOTATION: by},
        },
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            "activeDeadlineSeconds": rules.timeout_seconds,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": metadata, "spec": pod},
        },
    }


def _with_node_name(container: Json, node: str) -> Json:
    env = container.get("env", [])
    if any(each["name"] == "NODE_NAME" for each in env):
        return container
    # It comes first, so that the template's own variables can refer to it.
    return {**container, "env": [{"name": "NODE_NAME", "value": node}, *env]}


async def create(client: Client, maintenance: Maintenance, ref: JobRef, rules: ActionRules) -> Job:
    stored = await client.get(resources.POD_TEMPLATES, rules.template, namespace=ref.namespace)
    try:
        body = manifest(stored["template"], maintenance, ref, rules)
        job = await client.create(JOBS, body, namespace=ref.namespace)
    except ConflictError:
        job = await client.get(JOBS, ref.name, namespace=ref.namespace)
    if job.node != maintenance.node_name:  # It would patch or reboot a node that is not drained.
        await delete(client, job)
        raise UndoneError(f"admission undid the nodeName of Job {ref}")
    return job


async def start(client: Client, job: Job) -> None:
    body = {
        "metadata": {"uid": job.uid, "annotations": {STARTED_ANNOTATION: "true"}},
        "spec": {"suspend": False},
    }
    if (await client.patch(JOBS, job.name, body, namespace=job.namespace)).suspended:
        unmarked = {"metadata": {"uid": job.uid, "annotations": {STARTED_ANNOTATION: None}}}
        await client.patch(JOBS, job.name, unmarked, namespace=job.namespace)
        raise UndoneError(f"admission undid the start of Job {job.key}, which is still suspended")


async def delete(client: Client, job: Job) -> None:
    """A Job that has started stays until its pod has gone, so its absence proves that too."""
    propagation = "Foreground" if job.started else "Background"
    with suppress(NotFoundError):
        await client.delete(
            JOBS, job.name, namespace=job.namespace, uid=job.uid, propagation=propagation
        )
