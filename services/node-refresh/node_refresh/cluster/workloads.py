"""Deployments, StatefulSets and ReplicaSets: the pods they want, and whether they can surge."""

from collections.abc import Sequence

from node_refresh.cluster.budgets import DisruptionBudget
from node_refresh.cluster.pods import RESTARTED_ANNOTATION, Pod
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire


class Scalable(ApiObject, frozen=True, kw_only=True):
    wanted: int
    restarted_at: str | None = None
    why_no_surge: str | None = None
    rolling: bool = False
    """Whether its controller has yet to bring all of its pods to the present template."""


async def why_no_surge(
    client: Client, workload: Scalable, pod: Pod, covering: Sequence[DisruptionBudget]
) -> str | None:
    """Why a restart would not move this single replica without a gap."""
    if workload.why_no_surge:
        return workload.why_no_surge
    # A restart bypasses disruption budgets, so it must not do what no eviction ever could.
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


async def restart(client: Client, workload: Scalable, stamp: str) -> Scalable:
    """As `kubectl rollout restart` does, and only if the Deployment is still as it was read."""
    body = {
        "metadata": {"resourceVersion": workload.resource_version},
        "spec": {"template": {"metadata": {"annotations": {RESTARTED_ANNOTATION: stamp}}}},
    }
    return await client.patch(DEPLOYMENTS, workload.name, body, namespace=workload.namespace)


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
    strategy: _Strategy = _Strategy()
    template: _Template = _Template()
    access_modes: tuple[str, ...] = ()


class _Status(Wire):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _scalable(workload: _Object) -> Scalable:
    return Scalable(
        **workload.metadata.identity(),
        wanted=0 if workload.metadata.deletion_timestamp else workload.spec.replicas,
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


DEPLOYMENTS = resources.DEPLOYMENTS.decoded(_Object, _scalable)
SCALABLES = {
    "Deployment": DEPLOYMENTS,
    "StatefulSet": resources.STATEFUL_SETS.decoded(_Object, _scalable),
    "ReplicaSet": resources.REPLICA_SETS.decoded(_Object, _scalable),
}
_ACCESS_MODES = resources.VOLUME_CLAIMS.decoded(_Object, lambda it: it.spec.access_modes)
