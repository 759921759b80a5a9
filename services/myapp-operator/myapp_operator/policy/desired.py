"""What a MyApp's children should be: our fields, laid over whatever others have set.

Server-side apply can't do this job. It never removes what another field manager wrote, and the
first manager of an adopted child is the original controller.
"""

from dataclasses import dataclass

import msgspec

from myapp_operator.policy.gaps import Gap, gaps_between
from myapp_operator.resources.apps import MyApp, pod_labels
from myapp_operator.resources.children import OWN_FIELDS_ANNOTATION, Kind
from myapp_operator.resources.spec import Resources, Scheduling, Spec
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.quantities import thousandths
from nodekeeper_common.api.resources import MY_APPS

_DEFAULT_PORT = 80
_SERVICE_PORT = 80
_PORT_NAME = "http"
_PROBES = {
    "startupProbe": {"periodSeconds": 2, "failureThreshold": 150},
    "readinessProbe": {"periodSeconds": 5},
    "livenessProbe": {"periodSeconds": 10, "failureThreshold": 6},
}


class _OwnFields:
    """The optional fields that we set, so that one dropped from the spec is told from another's."""

    def __init__(self, stored: str | None) -> None:
        # Without a record, as on a child of the original controller, all of them count as ours.
        self._before = None if stored is None else set(stored.split(","))
        self._now: list[str] = []

    def put(self, parent: Json, key: str, value: object, *, prefix: str = "") -> None:
        if value is not None:
            parent[key] = value
            self._now.append(prefix + key)
        elif self._before is None or prefix + key in self._before:
            parent.pop(key, None)

    def __str__(self) -> str:
        return ",".join(sorted(self._now))


@dataclass(frozen=True)
class Blueprint:
    """All that decides what one child should be."""

    kind: Kind
    app: MyApp
    spec: Spec

    def new(self) -> Json:
        return self.laid_over({"metadata": {"name": self.kind.name_for(self.app)}})

    def laid_over(self, stored: Json) -> Json:
        copy = msgspec.json.decode(msgspec.json.encode(stored))
        return _shape(self.kind, self.app, self.spec, copy)

    def gaps(self, stored: Json) -> tuple[Gap, ...]:
        wanted = self.laid_over(stored)
        return () if wanted == stored else gaps_between(self.kind, stored, wanted)


def _shape(kind: Kind, app: MyApp, spec: Spec, manifest: Json) -> Json:
    metadata = manifest.setdefault("metadata", {})
    metadata.setdefault("labels", {}).update(pod_labels(app.name))
    owner = _entry(metadata.setdefault("ownerReferences", []), "uid", app.uid)
    owner.update(apiVersion=MY_APPS.api_version, kind=MY_APPS.kind, name=app.name)
    owner.update(controller=True, blockOwnerDeletion=True)
    if kind is Kind.SERVICE:
        _shape_service(manifest.setdefault("spec", {}), app, spec)
    else:
        annotations = metadata.setdefault("annotations", {})
        own = _OwnFields(annotations.get(OWN_FIELDS_ANNOTATION))
        _shape_deployment(manifest.setdefault("spec", {}), app, spec, own)
        annotations[OWN_FIELDS_ANNOTATION] = str(own)
    return manifest


def _shape_service(service: Json, app: MyApp, spec: Spec) -> None:
    service.update(type="ClusterIP", selector=pod_labels(app.name))
    # What only other types of Service may have, and the API server doesn't drop by itself.
    for field in ("externalName", "loadBalancerSourceRanges"):
        service.pop(field, None)
    ours = {"port": _SERVICE_PORT, "protocol": "TCP"}
    ports = service["ports"] = [
        {key: value for key, value in port.items() if key != "nodePort"}
        for port in service.get("ports", ())
        # A port with our name or with none is ours after an edit. The rest are someone else's.
        if ours.items() <= port.items() or port.get("name", _PORT_NAME) != _PORT_NAME
    ]
    if not (http := next((port for port in ports if ours.items() <= port.items()), None)):
        ports.insert(0, http := {"name": _PORT_NAME, **ours})
    http["targetPort"] = spec.port or _DEFAULT_PORT


def _shape_deployment(deployment: Json, app: MyApp, spec: Spec, own: _OwnFields) -> None:
    deployment["replicas"] = spec.replicas
    deployment.setdefault("selector", {"matchLabels": pod_labels(app.name)})
    template = deployment.setdefault("template", {})
    template.setdefault("metadata", {}).setdefault("labels", {}).update(pod_labels(app.name))
    pod = template.setdefault("spec", {})
    pod["automountServiceAccountToken"] = False
    _shape_scheduling(pod, spec.scheduling or Scheduling(), own)

    container = _entry(pod.setdefault("containers", []), "name", "app")
    container["image"] = spec.image
    container.pop("envFrom", None)
    # The API server stores no empty value, list or map, so we must expect none.
    env = sorted((spec.env_vars or {}).items())
    _set_unless_empty(
        container, "env", [{"name": k, "value": v} if v else {"name": k} for k, v in env]
    )
    port = spec.port or _DEFAULT_PORT
    _shape_port(container, port)
    _shape_resources(container.setdefault("resources", {}), spec.resources or Resources(), own)
    for name, timing in _PROBES.items():
        probe = _probe(container.get(name, timing), spec.health_path, port)
        own.put(container, name, probe)


def _shape_scheduling(pod: Json, scheduling: Scheduling, own: _OwnFields) -> None:
    wanted, selector = scheduling.node_selector or {}, pod.get("nodeSelector", {})
    for key in wanted.keys() | selector.keys():
        own.put(selector, key, wanted.get(key), prefix="nodeSelector.")
    _set_unless_empty(pod, "nodeSelector", selector)
    own.put(pod, "priorityClassName", scheduling.priority_class or None)
    own.put(pod, "schedulerName", scheduling.scheduler_name or None)
    pod.setdefault("schedulerName", "default-scheduler")


def _shape_port(container: Json, number: int) -> None:
    ports = container.setdefault("ports", [])
    if any(port["containerPort"] == number and port.get("name") != _PORT_NAME for port in ports):
        ports[:] = [port for port in ports if port.get("name") != _PORT_NAME]
    else:
        _entry(ports, "name", _PORT_NAME).update(containerPort=number, protocol="TCP")


def _shape_resources(resources: Json, wanted: Resources, own: _OwnFields) -> None:
    for group, key, quantity in (
        ("requests", "cpu", wanted.cpu),
        ("requests", "memory", wanted.memory),
        ("limits", "memory", wanted.memory_limit),
    ):
        amounts, text = resources.get(group, {}), None if quantity is None else str(quantity)
        if text and key in amounts and thousandths(amounts[key]) == thousandths(text):
            text = amounts[key]  # The API server spells 0.5 as 500m.
        own.put(amounts, key, text, prefix=f"{group}.")
        _set_unless_empty(resources, group, amounts)


def _probe(existing: Json, path: str | None, port: int) -> Json | None:
    """Only what is asked is ours, so timings that someone has tuned stay."""
    if not path:
        return None
    kept = {k: v for k, v in existing.items() if k not in {"exec", "tcpSocket", "grpc"}}
    return {**kept, "httpGet": {**existing.get("httpGet", {}), "path": path, "port": port}}


def _entry(entries: list[Json], key: str, value: object) -> Json:
    """The entry with this key, added if there is none."""
    for entry in entries:
        if entry.get(key) == value:
            return entry
    entries.append({key: value})
    return entries[-1]


def _set_unless_empty(parent: Json, key: str, value: Json | list[Json]) -> None:
    if value:
        parent[key] = value
    else:
        parent.pop(key, None)
