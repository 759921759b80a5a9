"""The Job of a node.

It is created suspended, its UID is stored on the Node, and only then is it started. So a Job that
is missing before that write has never run, and one that is missing after it is never made again.
"""

import hashlib
import re
from contextlib import suppress

from node_refresh.resources.progress import JobRef, Progress
from node_refresh.resources.request import Request
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject, Condition, Json, Metadata, Wire
from nodekeeper_common.errors import ApiError, ConflictError, NotFoundError, UndoneError
from nodekeeper_common.nodes.marks import REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import Node

NODE_LABEL, REFRESH_LABEL = "nodekeeper.io/node", "nodekeeper.io/refresh"
_STARTED_ANNOTATION = "nodekeeper.io/started"
_KEPT_SECONDS = 3 * 24 * 3600


class Job(ApiObject, frozen=True, kw_only=True):
    started: bool = False
    """Ours to say, since resuming a Job that a person has suspended would run it again."""
    suspended: bool = False
    node: str = ""
    deleting: bool = False
    complete: bool = False
    failure: str | None = None

    @property
    def ref(self) -> JobRef:
        return JobRef(self.namespace, self.name, self.uid)


def job_name(node: Node, progress: Progress) -> str:
    run = f"{node.uid}/{progress.cycle}"
    if progress.need or progress.rung:  # Then one cycle can have several Jobs for a node.
        run += f"/{progress.claim}/{progress.rung}"
    digest = hashlib.sha256(run.encode()).hexdigest()[:10]
    return f"refresh-{re.sub('[^a-z0-9]+', '-', node.name)[:38].rstrip('-')}-{digest}"


def _as_label(name: str) -> str:
    """A name may have 253 characters, and a label's value only 63."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:10]
    return name if len(name) <= 63 else f"{name[:52]}-{digest}"


def _with_node_name(container: Json, node: Node) -> Json:
    env = container.get("env", [])
    if any(each["name"] == "NODE_NAME" for each in env):
        return container
    # First, so that the template's own variables can refer to it.
    return {**container, "env": [{"name": "NODE_NAME", "value": node.name}, *env]}


def manifest(template: Json, progress: Progress, request: Request) -> Json:
    node = request.node
    labels = {
        NODE_LABEL: _as_label(node.name),
        REFRESH_LABEL: _as_label(request.by.replace("/", "_")),
    }
    metadata = template.get("metadata", {})
    metadata = {**metadata, "labels": metadata.get("labels", {}) | labels}
    pod = {
        **template["spec"],
        **{
            kind: [_with_node_name(each, node) for each in template["spec"][kind]]
            for kind in ("initContainers", "containers")
            if kind in template["spec"]
        },
        "nodeName": node.name,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # It has to run on this node, whatever taints the node has or gets as it reboots.
        "tolerations": [{"operator": "Exists"}],
    }
    return {
        "metadata": {
            "name": job_name(node, progress),
            "labels": {"app.kubernetes.io/managed-by": "node-refresh", **labels},
            "annotations": {REFRESHING_ANNOTATION: request.by},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
            ],
        },
        "spec": {
            "suspend": True,
            "backoffLimit": 0,
            "activeDeadlineSeconds": request.action.timeout_seconds,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": metadata, "spec": pod},
        },
    }


async def prepare(client: Client, namespace: str, progress: Progress, request: Request) -> Job:
    name = request.action.template
    stored = await client.get(resources.POD_TEMPLATES, name, namespace=namespace)
    try:
        body = manifest(stored["template"], progress, request)
        job = await client.create(JOBS, body, namespace=namespace)
    except ConflictError:
        job = await client.get(JOBS, job_name(request.node, progress), namespace=namespace)
    if job.node != request.node.name:  # It would patch or reboot a node that is not drained.
        await stop(client, job.ref)
        raise UndoneError(f"admission undid the nodeName of Job {job.ref}")
    return job


async def start(client: Client, job: JobRef) -> None:
    body = {
        "metadata": {"uid": job.uid, "annotations": {_STARTED_ANNOTATION: "true"}},
        "spec": {"suspend": False},
    }
    if (await client.patch(JOBS, job.name, body, namespace=job.namespace)).suspended:
        unmarked = {"metadata": {"uid": job.uid, "annotations": {_STARTED_ANNOTATION: None}}}
        await client.patch(JOBS, job.name, unmarked, namespace=job.namespace)
        raise UndoneError(f"admission undid the start of Job {job}, which is still suspended")


async def stop(client: Client, job: JobRef) -> None:
    with suppress(NotFoundError):
        await client.delete(JOBS, job.name, namespace=job.namespace, uid=job.uid)


async def discard_unstarted(client: Client, namespace: str, name: str) -> None:
    """A suspended Job never expires. It is harmless too, so no error here holds a node."""
    with suppress(ApiError):
        job = await client.find(JOBS, name, namespace=namespace)
        if job and not job.started:
            await client.delete(JOBS, name, namespace=namespace, uid=job.uid)


class _Status(Wire):
    conditions: tuple[Condition, ...] = ()


class _PodSpec(Wire):
    node_name: str = ""


class _Template(Wire):
    spec: _PodSpec = _PodSpec()


class _Spec(Wire):
    suspend: bool = False
    template: _Template = _Template()


class _Job(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _from_wire(job: _Job) -> Job:
    met = {each.type: each.reason for each in job.status.conditions if each.status == "True"}
    return Job(
        **job.metadata.identity(),
        started=_STARTED_ANNOTATION in job.metadata.annotations or not job.spec.suspend,
        suspended=job.spec.suspend,
        node=job.spec.template.spec.node_name,
        deleting=job.metadata.deletion_timestamp is not None,
        complete="Complete" in met,
        failure=(met["Failed"] or "no reason given") if "Failed" in met else None,
    )


JOBS = resources.JOBS.decoded(_Job, _from_wire)
