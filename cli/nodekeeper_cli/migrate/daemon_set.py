"""The parts of kured's DaemonSet that a migration reads."""

import re
from pathlib import PurePosixPath
from typing import Any

import msgspec

from nodekeeper_common.api.labels import Requirement
from nodekeeper_common.api.objects import Json, Wire
from nodekeeper_common.errors import NodekeeperError


class Mount(Wire):
    name: str
    mount_path: str
    sub_path: str = ""


class _HostPath(Wire):
    path: str


class Volume(Wire):
    name: str
    host_path: _HostPath | None = None


class _Reference(Wire):
    name: str


class _KeyReference(_Reference):
    key: str


class _ValueFrom(Wire):
    config_map_key_ref: _KeyReference | None = None
    secret_key_ref: _KeyReference | None = None


class _Variable(Wire):
    name: str
    value: str = ""
    value_from: _ValueFrom | None = None


class _Variables(Wire):
    prefix: str = ""
    config_map_ref: _Reference | None = None
    secret_ref: _Reference | None = None

    def __post_init__(self) -> None:
        if not (self.config_map_ref or self.secret_ref):
            raise ValueError("expected configMapRef or secretRef")


class Container(Wire):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_Variables, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()

    @property
    def is_kured(self) -> bool:
        image = re.split("[:@]", self.image.rpartition("/")[2])[0]
        return "kured" in {self.name, image, *(PurePosixPath(at).name for at in self.command[:1])}

    @property
    def version(self) -> tuple[int, int] | None:
        tag = re.search(r":v?(\d+)\.(\d+)[^/]*$", self.image)
        return (int(tag[1]), int(tag[2])) if tag else None


class Term(Wire):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class _NodeSelector(Wire):
    node_selector_terms: tuple[Term, ...] = ()


class _NodeAffinity(Wire):
    required_during_scheduling_ignored_during_execution: _NodeSelector = _NodeSelector()


class _Affinity(Wire):
    node_affinity: _NodeAffinity = _NodeAffinity()


class Pod(Wire):
    containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, str | int], ...] = ()
    affinity: _Affinity = _Affinity()

    @property
    def required_terms(self) -> tuple[Term, ...]:
        required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        return required.node_selector_terms


class _Template(Wire):
    spec: Pod = Pod()


class _Spec(Wire):
    template: _Template = _Template()


class _Metadata(Wire):
    name: str = ""
    namespace: str = ""
    annotations: dict[str, str] = {}


class _Status(Wire):
    desired_number_scheduled: int | None = None


class DaemonSet(Wire):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def title(self) -> str:
        return "/".join(filter(None, (self.metadata.namespace, self.metadata.name)))

    @property
    def pod(self) -> Pod:
        return self.spec.template.spec

    @property
    def is_kured(self) -> bool:
        return any(each.is_kured for each in self.pod.containers)

    @property
    def container(self) -> Container:
        return next(each for each in self.pod.containers if each.is_kured)


def decode(body: Json, where: str) -> DaemonSet:
    try:
        return msgspec.convert(without_nulls(body), DaemonSet)
    except msgspec.ValidationError as cause:
        raise NodekeeperError(f"{where}: not a valid DaemonSet: {cause}") from None


def without_nulls(value: Any) -> Any:
    """Helm charts often render an empty field as null, which Kubernetes takes as absent."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list | tuple) else value
