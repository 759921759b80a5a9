"""The pods of MyApps that are in trouble, or may be. Healthy ones are not kept."""

from sys import intern

from myapp_operator.resources.apps import MANAGER
from myapp_operator.resources.children import BriefCondition
from nodekeeper_common.api import phrases, resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire, key_of

POD_SELECTOR = f"managed-by={MANAGER}"
FILES_VOLUME = "myapp-files-"
LONGEST_TROUBLE = 500

_STARTING = {"", "ContainerCreating", "PodInitializing"}
_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}


class TroubledPod(ApiObject, frozen=True, kw_only=True):
    app_key: str
    replica_set: str
    image: str
    reason: str
    """The reason for the status.

    It is empty if only an Event can tell whether anything is wrong.
    """
    trouble: str
    see_event: str = ""
    """The reason of the kubelet's Event that would say more."""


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
    conditions: tuple[BriefCondition, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Named(Wire):
    name: str = ""


class _Spec(Wire):
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Named, ...] = ()
    image_pull_secrets: tuple[_Named, ...] = ()


class _Pod(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _container_trouble(container: _Container) -> tuple[str, str] | None:
    # The kubelet alternates between two reasons, and puts its back-off time in the message. Our
    # wording stays the same, so the MyApp's status is not rewritten at every attempt.
    waiting, ended = container.state.waiting or _Detail(), container.state.terminated
    if waiting.reason in _PULL_FAILURES:
        return "ImagePullBackOff", f"cannot pull the image {container.image}"
    crashed_again = ended and ended.exit_code and container.restart_count
    if waiting.reason == "CrashLoopBackOff" or crashed_again:
        last = ended or container.last_state.terminated
        how = f" ({last.reason or 'Error'}, exit code {last.exit_code})" if last else ""
        return "CrashLoopBackOff", f"keeps crashing in the container {container.name}{how}"
    if waiting.reason not in _STARTING:
        trouble = f"cannot start the container {container.name}: {waiting.message}"
        if phrases.needs_a_user_id(waiting.message):
            trouble = f"needs spec.security.runAsUser, such as 10001. It {trouble}"
        return waiting.reason, trouble
    return None


def _trouble(status: _Status) -> tuple[str, str] | None:
    for each in status.conditions:
        if (each.type, each.status) == ("PodScheduled", "False"):
            return each.reason or "Unschedulable", f"cannot be scheduled: {each.message}"
    containers = (*status.init_container_statuses, *status.container_statuses)
    return next(filter(None, map(_container_trouble, containers)), None)


def _awaits_files(pod: _Pod) -> bool:
    met = {each.type for each in pod.status.conditions if each.status == "True"}
    starting = pod.status.phase == "Pending" and "PodReadyToStartContainers" not in met
    return starting and any(each.name.startswith(FILES_VOLUME) for each in pod.spec.volumes)


def _from_wire(pod: _Pod) -> TroubledPod | None:
    metadata, see_event = pod.metadata, ""
    if metadata.deletion_timestamp or pod.status.phase in {"Succeeded", "Failed"}:
        return None
    if found := _trouble(pod.status):
        if found[0] == "ImagePullBackOff" and pod.spec.image_pull_secrets:
            see_event = "FailedToRetrieveImagePullSecret"
    elif _awaits_files(pod):
        found, see_event = ("", "cannot get its files"), "FailedMount"
    else:
        return None
    return TroubledPod(
        **metadata.identity(),
        app_key=intern(key_of(metadata.namespace, metadata.labels.get("app", ""))),
        replica_set=intern(owner.name if (owner := metadata.controller) else ""),
        image=intern(next((each.image for each in pod.spec.containers if each.name == "app"), "")),
        reason=intern(found[0]),
        trouble=found[1][:LONGEST_TROUBLE],
        see_event=see_event,
    )


TROUBLED_PODS = resources.PODS.decoded(_Pod, _from_wire)
