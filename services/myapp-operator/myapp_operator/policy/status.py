"""The status that a MyApp should show."""

from collections.abc import Collection
from datetime import datetime

from myapp_operator.policy.decision import Cause
from myapp_operator.resources.apps import MyApp, Status, pod_labels
from myapp_operator.resources.children import Child, Rollout
from myapp_operator.resources.pods import TroubledPod
from nodekeeper_common.api import phrases
from nodekeeper_common.api.conditions import StatusCondition

ROLLED_OUT, ROLLING_OUT = "RolledOut", "RollingOut"
UNDONE = "WriteUndone"

_LONGEST_MESSAGE = 1024


def status_for(
    app: MyApp,
    deployment: Child | None,
    pods: Collection[TroubledPod],
    obstacle: Cause | None,
    now: datetime,
) -> Status:
    """Compute the status.

    `deployment` is the one that the MyApp owns. Unless there is an `obstacle`, it already has the
    spec of this generation.
    """
    rollout = deployment.rollout if deployment else Rollout()
    wanted = app.spec.replicas if app.spec else app.status.replicas or 1
    if deployment and not obstacle:  # Admission may have chosen another number.
        wanted = deployment.replicas or wanted
    seen = deployment is not None and rollout.observed_generation >= deployment.generation
    all_new = seen and rollout.replicas == rollout.updated_replicas == wanted
    complete = all_new and rollout.available_replicas == wanted and not obstacle
    trouble = obstacle or (None if complete else _trouble(app, rollout, pods, seen=seen))
    # Losing pods after this generation has rolled out does not start a new rollout.
    before = app.status.condition("Progressing")
    was_complete = (before.reason, before.observed_generation) == (ROLLED_OUT, app.generation)

    count = f"{rollout.ready_replicas} of {wanted} pods are ready"
    done = Cause(ROLLED_OUT, f"Generation {app.generation} has rolled out")
    under_way = Cause(ROLLING_OUT, f"Generation {app.generation} is rolling out")
    if complete:
        ready, progress = Cause(ROLLED_OUT, count), done
    elif obstacle:
        ready = progress = obstacle
    elif was_complete and all_new:
        ready, progress = trouble or Cause("PodsNotReady", count), done
    else:
        ready = trouble or Cause(ROLLING_OUT, f"{under_way.message}: {count}")
        progress = (_stall(rollout) if seen else None) or under_way
    return Status(
        state=_state(app, rollout, wanted, complete=complete, troubled=trouble is not None),
        observed_generation=app.generation,
        replicas=rollout.replicas,
        ready_replicas=rollout.ready_replicas,
        selector=",".join(f"{key}={value}" for key, value in pod_labels(app.name).items()),
        conditions=(
            _condition(app, "Ready", complete, ready, now),
            _condition(app, "Progressing", progress is under_way, progress, now),
        ),
    )


def url_of(app: MyApp, ingress: Child | None) -> str | None:
    """The URL comes from the stored Ingress, which differs from the spec if a write was refused."""
    body = ingress.manifest()["spec"] if ingress and not ingress.terminating else {}
    host = next((rule.get("host") for rule in body.get("rules", ())), None)
    wanted = app.spec is None or app.spec.ingress
    return f"{'https' if body.get('tls') else 'http'}://{host}" if host and wanted else None


def has_taken_effect(app: MyApp) -> bool:
    """Whether the status says that this generation's spec has reached the children."""
    progress = app.status.condition("Progressing")
    current = progress.observed_generation == app.generation
    return current and progress.reason in {ROLLED_OUT, ROLLING_OUT}


def undone_status(before: MyApp, asked: Status, after: MyApp) -> list[str]:
    """Report a status write that admission undid.

    An older CRD drops fields that it doesn't know, but then `lastUpdated` still changes, so that
    does not count.
    """

    def summary(status: Status) -> object:
        ready = status.condition("Ready")
        return status.state, status.observed_generation, ready.status, ready.reason

    lost = (
        summary(asked) != summary(before.status)
        or after.resource_version == before.resource_version
    )
    return ["the status"] if lost and after.status == before.status else []


def refusal(message: str) -> Cause:
    """The cause to report when the API server has refused a child or a pod."""
    return Cause("QuotaExceeded" if phrases.is_from_a_quota(message) else "Refused", message)


def _state(app: MyApp, rollout: Rollout, wanted: int, *, complete: bool, troubled: bool) -> str:
    before = app.status
    # The original controller said Running without looking, and never counted ready pods.
    has_run = before.state in {"Running", "Degraded"} and before.ready_replicas is not None
    if not (complete or has_run):
        adopted = before.state and before.ready_replicas is None
        if not (adopted and rollout.condition("Progressing").reason == "NewReplicaSetAvailable"):
            return "Pending"
    if rollout.ready_replicas >= wanted:
        return "Running"
    # A rolling update takes some pods away on purpose, and scaling up loses none.
    replacing = rollout.updated_replicas < rollout.replicas or _is_mid_rollout(rollout)
    planned = replacing and rollout.condition("Available").status == "True"
    lost = rollout.ready_replicas < (before.ready_replicas or wanted) and not planned
    return "Degraded" if lost or troubled or before.state == "Degraded" else "Running"


def _is_mid_rollout(rollout: Rollout) -> bool:
    return rollout.condition("Progressing").reason in {"NewReplicaSetCreated", "ReplicaSetUpdated"}


def _trouble(
    app: MyApp, rollout: Rollout, pods: Collection[TroubledPod], *, seen: bool
) -> Cause | None:
    if not seen:
        return None  # The Deployment's status is still about an earlier spec.
    if current := [pod for pod in pods if _is_current(pod, app, rollout)]:
        pod = min(current, key=lambda pod: pod.name)
        return Cause(pod.reason, f"Pod {pod.name} {pod.trouble}")
    if (failure := rollout.condition("ReplicaFailure")).status == "True":
        if phrases.is_from_pod_security(failure.message):
            return Cause("Refused", f"{_security_advice(app)}. {failure.message}")
        return refusal(failure.message)
    return _stall(rollout)


def _security_advice(app: MyApp) -> str:
    if app.spec and app.spec.security and app.spec.security.restricted:
        return "Pod Security refuses something that was added to the pods beside the MyApp's spec"
    return "Pod Security refuses the pods: set spec.security.restricted to true"


def _is_current(pod: TroubledPod, app: MyApp, rollout: Rollout) -> bool:
    """Whether the pod belongs to the current spec.

    A failing pod of an earlier spec stays for a while after the fix, and must not be reported.
    """
    if rollout.updated_replicas == rollout.replicas:
        return True
    # Prefer the ReplicaSet's name to the image, because the mistake may be in another field, and
    # admission may rewrite images.
    if named := phrases.new_replica_set(rollout.condition("Progressing").message):
        return pod.replica_set == named
    return app.spec is not None and pod.image == app.spec.image


def _stall(rollout: Rollout) -> Cause | None:
    progress = rollout.condition("Progressing")
    stalled = progress.status in {"False", "Unknown"} and progress.reason != "DeploymentResumed"
    return Cause(progress.reason, progress.message) if stalled else None


def _condition(app: MyApp, kind: str, met: bool, why: Cause, now: datetime) -> StatusCondition:
    message = why.message[:_LONGEST_MESSAGE]
    return app.status.condition(kind).restated(met, why.reason, message, app.generation, now)
