"""The pods of MyApps that are in trouble. Healthy ones are not kept."""

from sys import intern

from myapp_operator.resources.apps import MANAGER
from myapp_operator.resources.children import Observation
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire, key_of

POD_SELECTOR = f"managed-by={MANAGER}"

_STARTING = {"", "ContainerCreating", "PodInitializing"}
_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}


class TroubledPod(ApiObject, frozen=True, kw_only=True):
    app_key: str
    replica_set: str
    image: str
    reason: str
    trouble: str


class _Detail(Wire):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class _State(Wire):
    waiting: _Detail | None = None
    terminated: _Detail | None = None


class _Container(Wire):
    name: str = ""
    image: str = ""
    restart_count: int = 0
    state: _State = _State()
    last_state: _State = _State()


class _Status(Wire):
    phase: str = ""
    conditions: tuple[Observation, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Spec(Wire):
    containers: tuple[_Container, ...] = ()


class _Pod(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _container_trouble(container: _Container) -> tuple[str, str] | None:
    # The kubelet alternates between two reasons, and counts its back-off in the message. These
    # words stay the same meanwhile, so the MyApp's status isn't rewritten at every attempt.
    waiting, ended = container.state.waiting or _Detail(), container.state.terminated
    if waiting.reason in _PULL_FAILURES:
        return "ImagePullBackOff", f"cannot pull the image {container.image}"
    crashed_again = ended and ended.exit_code and container.restart_count
    if waiting.reason == "CrashLoopBackOff" or crashed_again:
        last = ended or container.last_state.terminated
        how = f" ({last.reason or 'Error'}, exit code {last.exit_code})" if last else ""
        return "CrashLoopBackOff", f"keeps crashing in the container {container.name}{how}"
    if waiting.reason not in _STARTING:
        return waiting.reason, f"cannot start the container {container.name}: {waiting.message}"
    return None


def _trouble(status: _Status) -> tuple[str, str] | None:
    for each in status.conditions:
        if (each.type, each.status) == ("PodScheduled", "False"):
            return each.reason or "Unschedulable", f"cannot be scheduled: {each.message}"
    containers = (*status.init_container_statuses, *status.container_statuses)
    return next(filter(None, map(_container_trouble, containers)), None)


def _from_wire(pod: _Pod) -> TroubledPod | None:
    metadata = pod.metadata
    over = metadata.deletion_timestamp or pod.status.phase in {"Succeeded", "Failed"}
    if over or not (found := _trouble(pod.status)):
        return None
    return TroubledPod(
        **metadata.identity(),
        app_key=intern(key_of(metadata.namespace, metadata.labels.get("app", ""))),
        replica_set=intern(owner.name if (owner := metadata.controller) else ""),
        image=intern(next((each.image for each in pod.spec.containers if each.name == "app"), "")),
        reason=intern(found[0]),
        trouble=found[1][:500],
    )


TROUBLED_PODS = resources.PODS.decoded(_Pod, _from_wire)
