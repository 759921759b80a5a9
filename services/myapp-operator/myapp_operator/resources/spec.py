"""A MyApp's spec and its rules, which the controller and the webhook share."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from nodekeeper_common.api import labels
from nodekeeper_common.api.objects import Wire
from nodekeeper_common.api.quantities import Quantity, thousandths

_LONGEST_NAME = 63 - len("-service")
_LONGEST_IMAGE = 600

_HOST_PART = r"[A-Za-z0-9](?:[-A-Za-z0-9]*[A-Za-z0-9])?"
_PATH_PART = r"[a-z0-9]+(?:(?:__?|\.|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?P<name>(?:(?:{_HOST_PART}(?:\.{_HOST_PART})*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?/)?"
    rf"{_PATH_PART}(?:/{_PATH_PART})*)"
    r"(?::(?P<tag>[A-Za-z0-9_][-A-Za-z0-9_.]{0,127}))?"
    r"(?:@(?P<digest>sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?"
)


class Resources(Wire):
    cpu: Quantity | None = None
    memory: Quantity | None = None
    memory_limit: Quantity | None = None


class Scheduling(Wire):
    node_selector: dict[str, str] | None = None
    priority_class: str | None = None
    scheduler_name: str | None = None


class Spec(Wire):
    replicas: int
    image: str
    port: int | None = None
    health_path: str | None = None
    env_vars: dict[str, str] | None = None
    resources: Resources | None = None
    scheduling: Scheduling | None = None


class Fault(NamedTuple):
    message: str
    value: object = None
    """What is at fault, in full: an update that leaves it alone has the same fault."""


_decode_spec = msgspec.json.Decoder(Spec).decode


def read_spec(raw: bytes | msgspec.Raw) -> Spec | Fault:
    try:
        return _decode_spec(raw or b"null")
    except ValueError as cause:
        return Fault(f"spec cannot be read: {str(cause).replace('`$', '`spec')}", bytes(raw))


def faults(name: str, spec: Spec) -> Iterator[Fault]:
    """Why no working Deployment and Service can be made of this."""
    if len(name) > _LONGEST_NAME or not re.fullmatch("[a-z]([-a-z0-9]*[a-z0-9])?", name):
        yield _fault(
            "metadata.name",
            name,
            f"cannot name a Service: use at most {_LONGEST_NAME} lower-case letters, digits and "
            "'-', starting with a letter",
        )
    if not 1 <= spec.replicas <= 100:
        yield _fault("spec.replicas", spec.replicas, "is out of range: use 1 to 100")
    if not _parse_image(spec.image):
        yield _fault("spec.image", spec.image, "is not an image reference such as nginx:1.27")
    if spec.port is not None and not 1 <= spec.port <= 65535:
        yield _fault("spec.port", spec.port, "is out of range: use 1 to 65535")
    if spec.health_path and not re.fullmatch("/[!-~]*", spec.health_path):
        yield _fault("spec.healthPath", spec.health_path, "is not a URL path such as /healthz")
    for variable in spec.env_vars or ():
        if not re.fullmatch("[ -<>-~]+", variable):
            yield _fault("spec.envVars", variable, "is not a name: use printable ASCII without '='")
    yield from _resource_faults(spec.resources or Resources())
    yield from _scheduling_faults(spec.scheduling or Scheduling())


def policy_faults(spec: Spec) -> Iterator[Fault]:
    """What only the webhook refuses. An older MyApp with such an image still runs."""
    if not (image := _parse_image(spec.image)):
        return
    if image["tag"] == "latest":
        yield Fault("Image tag 'latest' is not allowed", spec.image)
    elif not (image["tag"] or image["digest"]):
        yield _fault("spec.image", spec.image, "needs a tag or a digest, such as nginx:1.27")


def _parse_image(image: str) -> re.Match[str] | None:
    parts = _IMAGE.fullmatch(image) if len(image) <= _LONGEST_IMAGE else None
    return parts if parts and len(parts["name"]) <= 255 else None


def _resource_faults(resources: Resources) -> Iterator[Fault]:
    request, limit = resources.memory, resources.memory_limit
    for field, value in (("cpu", resources.cpu), ("memory", request), ("memoryLimit", limit)):
        if value is not None and thousandths(value) is None:
            example = "250m" if field == "cpu" else "256Mi"
            yield _fault(f"spec.resources.{field}", value, f"is not a quantity such as {example}")
    most = None if limit is None else thousandths(limit)
    if most is not None and most < (thousandths(request or 0) or 0):
        message = f"spec.resources.memoryLimit {limit} is below the memory request of {request}"
        yield Fault(message)


def _scheduling_faults(scheduling: Scheduling) -> Iterator[Fault]:
    for key, value in (scheduling.node_selector or {}).items():
        try:
            labels.check_key(key)
            labels.check_value(value)
        except ValueError:
            pair = f"{key}={value}"
            yield _fault("spec.scheduling.nodeSelector", pair, "is not a valid label")
    named = {"priorityClass": scheduling.priority_class, "schedulerName": scheduling.scheduler_name}
    for field, name in named.items():
        if name and not labels.is_subdomain(name):
            advice = "is not a name: use lower-case letters, digits, '-' and '.'"
            yield _fault(f"spec.scheduling.{field}", name, advice)


def _fault(field: str, value: Quantity, complaint: str) -> Fault:
    shown = f"{value[:100]}..." if isinstance(value, str) and len(value) > 100 else value
    return Fault(f"{field} {shown!r} {complaint}", value)
