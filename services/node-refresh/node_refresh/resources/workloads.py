"""The controllers behind pods that we may read, and whether they can surge."""

from collections.abc import Iterable
from functools import partial
from typing import Literal

from node_refresh.resources.pods import RESTARTED_ANNOTATION, DisruptionBudget, Pod
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.api.objects import ApiObject, Metadata, Owner, Wire
from nodekeeper_common.concurrency import read_each

Kind = Literal["Deployment", "StatefulSet", "ReplicaSet"]


class Workload(ApiObject, frozen=True, kw_only=True):
    kind: Kind
    wanted: int
    ready: int
    selector: str
    owner: Owner | None = None
    restarted_at: str | None = None
    why_no_surge: str | None = None
    rolling: bool = False
    """Whether its controller has yet to bring all of its pods to the present template."""

    @property
    def single(self) -> bool:
        return self.kind == "Deployment" and self.wanted == 1


async def workloads_of(client: Client, pods: Iterable[Pod]) -> dict[str, Workload]:
    """By the pod's UID. Pods of any other kind of owner are left out."""

    async def read(namespace: str, owner: Owner | None) -> Workload | None:
        if owner and owner.api_version == "apps/v1" and owner.kind in WORKLOADS:
            return await client.find(WORKLOADS[owner.kind], owner.name, namespace=namespace)
        return None

    async def find(key: tuple[str, Owner]) -> Workload | None:
        workload = await read(*key)
        return workload and (await read(workload.namespace, workload.owner) or workload)

    owners = {pod.uid: (pod.namespace, pod.owner) for pod in pods if pod.owner}
    found = await read_each(owners.values(), find)
    return {uid: workload for uid, key in owners.items() if (workload := found[key])}


async def why_no_surge(
    client: Client, workload: Workload, pod: Pod, budgets: Iterable[DisruptionBudget]
) -> str | None:
    """Why a restart would not move this single replica without a gap."""
    if workload.why_no_surge:
        return workload.why_no_surge
    # A restart asks no budget, so it must not do what no eviction ever could.
    covering = [budget for budget in budgets if budget.covers(pod)]
    if len(covering) > 1:
        return "its pod is under more than one budget"
    if covering and covering[0].never_opens:
        return f"budget {covering[0].key} is written to allow no disruption"
    for name in pod.volume_claims:
        modes = await client.find(_ACCESS_MODES, name, namespace=pod.namespace) or ()
        if not {"ReadWriteMany", "ReadOnlyMany"}.intersection(modes):
            return f"its volume {name} is {modes[0] if modes else 'missing'}"
    # A replacement that crashes likewise would never let the old pod go.
    return "its pod is not ready, so there is no gap to avoid" if pod.unready else None


async def restart(client: Client, workload: Workload, stamp: str) -> Workload:
    """As `kubectl rollout restart` does, and only if the Deployment is still as it was read."""
    body = {
        "metadata": {"resourceVersion": workload.resource_version},
        "spec": {"template": {"metadata": {"annotations": {RESTARTED_ANNOTATION: stamp}}}},
    }
    resource = WORKLOADS[workload.kind]
    return await client.patch(resource, workload.name, body, namespace=workload.namespace)


class _Rolling(Wire):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class _Strategy(Wire):
    type: str = "RollingUpdate"
    rolling_update: _Rolling = _Rolling()


class _Annotated(Wire):
    annotations: dict[str, str] = {}


class _Template(Wire):
    metadata: _Annotated = _Annotated()


class _Spec(Wire):
    replicas: int = 1
    paused: bool = False
    selector: Selector = Selector()
    strategy: _Strategy = _Strategy()
    template: _Template = _Template()
    access_modes: tuple[str, ...] = ()


class _Status(Wire):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _workload(kind: Kind, workload: _Object) -> Workload:
    return Workload(
        **workload.metadata.identity(),
        kind=kind,
        wanted=0 if workload.metadata.deletion_timestamp else workload.spec.replicas,
        ready=workload.status.ready_replicas,
        selector=_as_query(workload.spec.selector),
        owner=workload.metadata.controller,
        restarted_at=workload.spec.template.metadata.annotations.get(RESTARTED_ANNOTATION),
        why_no_surge=_why_strategy_cannot_surge(workload.spec),
        rolling=workload.status.observed_generation < workload.metadata.generation
        or workload.status.updated_replicas < workload.status.replicas,
    )


def _why_strategy_cannot_surge(spec: _Spec) -> str | None:
    rolling = spec.strategy.rolling_update
    if spec.paused:
        return "it is paused"
    if spec.strategy.type != "RollingUpdate":
        return f"its strategy is {spec.strategy.type}"
    if not int(str(rolling.max_surge).rstrip("%")):
        return "its maxSurge is 0"
    # A percentage rounds down, so of one replica only 100% is any.
    lost = rolling.max_unavailable
    if lost == "100%" or (isinstance(lost, int) and lost > 0):
        return "its maxUnavailable lets the old pod go first"
    return None


def _as_query(selector: Selector) -> str:
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    terms = [f"{key}={value}" for key, value in selector.match_labels.items()]
    terms += [
        forms[each.operator].format(each.key, ",".join(each.values))
        for each in selector.match_expressions
    ]
    return ",".join(terms)


WORKLOADS = {
    "Deployment": resources.DEPLOYMENTS.decoded(_Object, partial(_workload, "Deployment")),
    "StatefulSet": resources.STATEFUL_SETS.decoded(_Object, partial(_workload, "StatefulSet")),
    "ReplicaSet": resources.REPLICA_SETS.decoded(_Object, partial(_workload, "ReplicaSet")),
}
_ACCESS_MODES = resources.VOLUME_CLAIMS.decoded(_Object, lambda it: it.spec.access_modes)
