"""What a MyApp's pods should be."""

from collections.abc import Iterable
from hashlib import sha256

import msgspec

from myapp_operator.policy.own_fields import OwnFields, entry, set_unless_empty
from myapp_operator.resources import variables
from myapp_operator.resources.pods import FILES_VOLUME
from myapp_operator.resources.spec import Files, Resources, Scheduling, Security, Source, Spec
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.quantities import thousandths

PORT_NAME = "http"

_SCRATCH_VOLUME = "myapp-scratch-"
_READABLE = 0o644  # The API server's default.
_PROBES = {
    "startupProbe": {"periodSeconds": 2, "failureThreshold": 150},
    "readinessProbe": {"periodSeconds": 5},
    "livenessProbe": {"periodSeconds": 10, "failureThreshold": 6},
}


def app_container(pod: Json) -> Json:
    return entry(pod.setdefault("containers", []), "name", "app")


def shape_pod(pod: Json, spec: Spec, own: OwnFields) -> None:
    container = app_container(pod)
    container["image"] = spec.image
    own.put(container, "command", None if spec.command is None else list(spec.command))
    own.put(container, "args", None if spec.args is None else list(spec.args))
    _shape_environment(container, spec, own)
    _shape_port(container, spec.container_port)
    _shape_resources(container.setdefault("resources", {}), spec.resources or Resources(), own)
    _shape_probes(container, spec, own)
    _shape_folders(pod, container, spec)
    _shape_identity(pod, spec, own)
    _shape_security(pod, container, spec.security or Security(), own)
    _shape_scheduling(pod, spec.scheduling or Scheduling(), own)


def _shape_environment(container: Json, spec: Spec, own: OwnFields) -> None:
    def reference(source: Source) -> Json:
        kind = "secretRef" if source.secret else "configMapRef"
        return {kind: {"name": source.secret or source.config_map}}

    env = spec.env_vars or {}
    entries = [_filled({"name": name, "value": env[name]}) for name in variables.in_order(env)]
    set_unless_empty(container, "env", entries)
    sources = None if spec.env_from is None else list(map(reference, spec.env_from))
    own.put(container, "envFrom", sources)


def named_port(pod: Json, wanted: int) -> int | None:
    """The port that has our name now, unless that name would go when `wanted` is the port."""
    ports = app_container(pod).get("ports", [])
    named = (port["containerPort"] for port in ports if port.get("name") == PORT_NAME)
    return None if _has_another_name(ports, wanted) else next(named, None)


def _has_another_name(ports: list[Json], number: int) -> bool:
    return any(port["containerPort"] == number and port.get("name") != PORT_NAME for port in ports)


def _shape_port(container: Json, number: int) -> None:
    ports = container.setdefault("ports", [])
    if _has_another_name(ports, number):
        ports[:] = [port for port in ports if port.get("name") != PORT_NAME]
    else:
        entry(ports, "name", PORT_NAME).update(containerPort=number, protocol="TCP")


def _shape_resources(resources: Json, wanted: Resources, own: OwnFields) -> None:
    for group, key, quantity in (
        ("requests", "cpu", wanted.cpu),
        ("requests", "memory", wanted.memory),
        ("limits", "cpu", wanted.cpu_limit),
        ("limits", "memory", wanted.memory_limit),
    ):
        amounts, text = resources.get(group, {}), None if quantity is None else str(quantity)
        if text and key in amounts and thousandths(amounts[key]) == thousandths(text):
            text = amounts[key]  # The API server spells 0.5 as 500m.
        own.put(resources, (group, key), text)


def _shape_probes(container: Json, spec: Spec, own: OwnFields) -> None:
    """Set the probes. We own only what they check, so timings that someone has tuned stay."""
    port = spec.container_port
    for name, timing in _PROBES.items():
        existing = container.get(name, timing)
        kept = {
            k: v for k, v in existing.items() if k not in {"exec", "tcpSocket", "grpc", "httpGet"}
        }
        if spec.health_path:
            request = {**existing.get("httpGet", {}), "path": spec.health_path, "port": port}
            own.put(container, name, {**kept, "httpGet": request})
        elif spec.drain_safe and name == "readinessProbe":
            # Without a probe, a new pod would get requests, and replace an old pod, before it
            # listens.
            own.offer(container, (name,), {**kept, "tcpSocket": {"port": port}})
        else:
            own.put(container, name, None)


def _shape_folders(pod: Json, container: Json, spec: Spec) -> None:
    """Set our volumes and mounts. Their names identify them, so other people's are left alone."""
    volumes, mounts = list[Json](), list[Json]()
    for files in spec.files or ():
        name = _volume_name(FILES_VOLUME, files.path)
        volumes.append({"name": name, **_volume_source(files)})
        mounts.append({"name": name, "mountPath": files.path, "readOnly": True})
    for path in spec.scratch or ():
        name = _volume_name(_SCRATCH_VOLUME, path)
        volumes.append({"name": name, "emptyDir": {}})
        mounts.append({"name": name, "mountPath": path})

    paths = {mount["mountPath"].rstrip("/") for mount in mounts}
    standing = [
        mount
        for mount in container.get("volumeMounts", ())
        if _is_ours(mount) or mount["mountPath"].rstrip("/") not in paths
    ]
    set_unless_empty(container, "volumeMounts", _with_ours(standing, mounts))
    set_unless_empty(pod, "volumes", _with_ours(pod.get("volumes", []), volumes))


def _volume_name(prefix: str, path: str) -> str:
    return prefix + sha256(path.encode()).hexdigest()[:10]


def _volume_source(files: Files) -> Json:
    if files.secret:
        return {"secret": {"secretName": files.secret, "defaultMode": _READABLE}}
    return {"configMap": {"name": files.config_map, "defaultMode": _READABLE}}


def _is_ours(named: Json) -> bool:
    return bool(named["name"].startswith((FILES_VOLUME, _SCRATCH_VOLUME)))


def _with_ours(stored: list[Json], ours: list[Json]) -> list[Json]:
    """Replace our entries. A correct list keeps its order, since a new order restarts the pods."""
    if _by_name(filter(_is_ours, stored)) == _by_name(ours):
        return stored
    return [each for each in stored if not _is_ours(each)] + ours


def _by_name(entries: Iterable[Json]) -> list[Json]:
    return sorted(entries, key=lambda each: each["name"])


def _shape_identity(pod: Json, spec: Spec, own: OwnFields) -> None:
    account, secrets = spec.service_account_name or None, spec.image_pull_secrets
    pod["automountServiceAccountToken"] = account is not None
    # The API server fills in each of these from the other.
    own.put(pod, "serviceAccountName", account)
    own.put(pod, "serviceAccount", account)
    named = None if secrets is None else [{"name": name} for name in secrets]
    own.put(pod, "imagePullSecrets", named)


def _shape_security(pod: Json, container: Json, security: Security, own: OwnFields) -> None:
    context = pod.setdefault("securityContext", {})
    own.put(context, "runAsUser", security.run_as_user)
    for parent, path, value in (
        (context, ("runAsNonRoot",), True),
        (context, ("seccompProfile",), {"type": "RuntimeDefault"}),
        (container, ("securityContext", "allowPrivilegeEscalation"), False),
        (container, ("securityContext", "capabilities", "drop"), ["ALL"]),
    ):
        own.put(parent, path, value if security.restricted else None)


def _shape_scheduling(pod: Json, scheduling: Scheduling, own: OwnFields) -> None:
    wanted = scheduling.node_selector or {}
    for key in wanted.keys() | pod.get("nodeSelector", {}).keys():
        own.put(pod, ("nodeSelector", key), wanted.get(key))
    own.put(pod, "priorityClassName", scheduling.priority_class or None)
    own.put(pod, "schedulerName", scheduling.scheduler_name or None)
    pod.setdefault("schedulerName", "default-scheduler")
    tolerations = msgspec.to_builtins(scheduling.tolerations)
    own.put(pod, "tolerations", None if tolerations is None else list(map(_filled, tolerations)))


def _filled(fields: Json) -> Json:
    """Drop empty fields, because the API server doesn't store them."""
    return {key: value for key, value in fields.items() if value not in (None, "")}
