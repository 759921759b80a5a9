"""The rules of a MyApp's spec, which the controller and the webhook share."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from myapp_operator.resources import variables
from myapp_operator.resources.spec import Ingress, Resources, Scheduling, Security, Spec, Toleration
from nodekeeper_common.api import labels
from nodekeeper_common.api.quantities import Quantity, thousandths
from nodekeeper_common.text import listing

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


class Fault(NamedTuple):
    message: str
    value: object = None
    """The whole faulty value.

    It lets the webhook tell an existing fault from one that an update adds.
    """


_decode_spec = msgspec.json.Decoder(Spec).decode


def read_spec(raw: bytes | msgspec.Raw) -> Spec | Fault:
    try:
        return _decode_spec(raw or b"null")
    except ValueError as cause:
        return Fault(f"spec cannot be read: {str(cause).replace('`$', '`spec')}", bytes(raw))


def faults(name: str, spec: Spec) -> Iterator[Fault]:
    """The faults that prevent a working Deployment and Service."""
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
    yield from _source_faults(spec)
    yield from _path_faults(spec)
    yield from _security_faults(spec.security or Security())
    if spec.ingress:
        yield from _ingress_faults(spec.ingress)


def policy_faults(spec: Spec) -> Iterator[Fault]:
    """The faults that only the webhook refuses. An existing MyApp with one of them still runs."""
    env = spec.env_vars or {}
    if circular := sorted(variables.unexpanded(env, variables.in_order(env))):
        names = listing(repr(name[:100]) for name in circular)
        message = f"spec.envVars {names} can't be expanded: $(NAME) leads in a circle"
        yield Fault(f"{message}; write $$(NAME) where you mean the text", tuple(circular))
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
    for field, request, limit, example in (
        ("cpu", resources.cpu, resources.cpu_limit, "250m"),
        ("memory", resources.memory, resources.memory_limit, "256Mi"),
    ):
        path = f"spec.resources.{field}"
        for where, value in ((path, request), (f"{path}Limit", limit)):
            if value is not None and thousandths(value) is None:
                yield _fault(where, value, f"is not a quantity such as {example}")
        most = None if limit is None else thousandths(limit)
        if most is not None and most < (thousandths(request or 0) or 0):
            yield Fault(f"{path}Limit {limit} is below the {field} request of {request}")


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
        yield from _name_faults(f"spec.scheduling.{field}", name or None)
    for toleration in scheduling.tolerations or ():
        if complaint := _toleration_complaint(toleration):
            yield _fault("spec.scheduling.tolerations", toleration.key or "", complaint)


def _toleration_complaint(toleration: Toleration) -> str | None:
    try:
        labels.check_key(toleration.key or "any")
        labels.check_value(toleration.value or "")
    except ValueError:
        return "has a key or a value that no taint can have"
    exists = toleration.operator == "Exists"
    if not exists and (toleration.operator or "Equal") != "Equal":
        return "needs the operator Equal or Exists"
    if exists and toleration.value:
        return "can't have a value with the operator Exists"
    if not (exists or toleration.key):
        return "needs a key, or the operator Exists"
    if toleration.effect not in {None, "", "NoSchedule", "PreferNoSchedule", "NoExecute"}:
        return "needs the effect NoSchedule, PreferNoSchedule or NoExecute, or none"
    if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
        return "can have tolerationSeconds only with the effect NoExecute"
    return None


def _source_faults(spec: Spec) -> Iterator[Fault]:
    for field, sources in (("spec.envFrom", spec.env_from), ("spec.files", spec.files)):
        for number, source in enumerate(sources or ()):
            if (source.secret is None) == (source.config_map is None):
                yield Fault(f"{field}[{number}] needs either a secret or a configMap", source)
            yield from _name_faults(f"{field}.secret", source.secret)
            yield from _name_faults(f"{field}.configMap", source.config_map)
    for name in spec.image_pull_secrets or ():
        yield from _name_faults("spec.imagePullSecrets", name)
    yield from _name_faults("spec.serviceAccountName", spec.service_account_name or None)


def _path_faults(spec: Spec) -> Iterator[Fault]:
    paths = [("spec.files.path", each.path) for each in spec.files or ()]
    taken: set[tuple[str, ...]] = set()
    for field, path in (*paths, *(("spec.scratch", each) for each in spec.scratch or ())):
        parts = tuple(part for part in path.split("/") if part not in {"", "."})
        plain = path.isprintable() and ":" not in path and ".." not in parts
        if not (path.startswith("/") and parts and plain):
            yield _fault(field, path, "is not the full path of a folder, such as /etc/shop")
        elif parts in taken:
            yield _fault(field, path, "is used twice: each folder can hold one thing")
        taken.add(parts)


def _security_faults(security: Security) -> Iterator[Fault]:
    field, user = "spec.security.runAsUser", security.run_as_user
    if user is not None and not 0 <= user < 2**31:
        yield _fault(field, user, f"is out of range: use 0 to {2**31 - 1}")
    elif user == 0 and security.restricted:
        yield _fault(field, user, "is root, which `restricted` rules out: use one such as 10001")


def _ingress_faults(ingress: Ingress) -> Iterator[Fault]:
    if not labels.is_subdomain(ingress.host) or re.fullmatch("[0-9.]+", ingress.host):
        advice = "is not a DNS name in lower case such as shop.example.com, without scheme or port"
        yield _fault("spec.ingress.host", ingress.host, advice)
    yield from _name_faults("spec.ingress.className", ingress.class_name or None)
    yield from _name_faults("spec.ingress.tlsSecret", ingress.tls_secret or None)


def _name_faults(field: str, name: str | None) -> Iterator[Fault]:
    if name is not None and not labels.is_subdomain(name):
        yield _fault(field, name, "is not a name: use lower-case letters, digits, '-' and '.'")


def _fault(field: str, value: Quantity, complaint: str) -> Fault:
    shown = f"{value[:100]}..." if isinstance(value, str) and len(value) > 100 else value
    return Fault(f"{field} {shown!r} {complaint}", value)
