"""Resource descriptors: where a kind lives in the API, and how its objects are decoded."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast
from urllib.parse import quote

import msgspec

from nodekeeper_common.api.objects import Json, name_in
from nodekeeper_common.errors import NodekeeperError, UnreadableError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
W = TypeVar("W")

# Go writes years that Python's datetime can't hold, and a machine with a wrong clock sends them.
_TOO_EARLY = re.compile(rb'(?<=":")(0000|-\d+)-\d\d-\d\dT[\d:.]+Z"')
_TOO_LATE = re.compile(rb'(?<=":")\d{5,}-\d\d-\d\dT[\d:.]+Z"')


@dataclass(frozen=True)
class Resource(Generic[T_co]):
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    decode: Callable[[bytes | msgspec.Raw], T_co]

    def decoded(self, wire: type[W], convert: Callable[[W], T]) -> "Resource[T]":
        """The same resource, decoded as `wire` and then converted.

        A cache leaves out each object for which `convert` returns None.
        """
        decode = msgspec.json.Decoder(wire).decode

        def read(raw: bytes | msgspec.Raw) -> T:
            try:
                try:
                    return convert(decode(raw))
                except msgspec.ValidationError:
                    return convert(decode(_with_possible_dates(bytes(raw))))
            except Exception as cause:  # Any error here concerns only this one object.
                what = f"the {self.kind} {name_in(raw).key}"
                raise UnreadableError(f"cannot read {what}: {cause}") from None

        return replace(cast("Resource[T]", self), decode=read)

    def path(self, namespace: str | None = None, name: str | None = None, sub: str = "") -> str:
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if self.namespaced and namespace:
            parts += ["namespaces", _segment(namespace)]
        parts.append(self.plural)
        if name is not None:
            parts.append(_segment(name))
        return "/".join([*parts, sub] if sub else parts)


def _with_possible_dates(raw: bytes) -> bytes:
    return _TOO_LATE.sub(b'9999-01-01T00:00:00Z"', _TOO_EARLY.sub(b'0002-01-01T00:00:00Z"', raw))


def _segment(name: str) -> str:
    # These three would address the collection or its parent, however they are quoted.
    if name in {"", ".", ".."}:
        raise NodekeeperError(f"{name!r} is not a valid name")
    return quote(name, safe="")


def resource(
    api_version: str, kind: str, plural: str = "", *, namespaced: bool = True
) -> Resource[Json]:
    """Describe a resource whose objects are read as plain JSON."""
    return Resource(
        api_version, kind, plural or f"{kind.lower()}s", namespaced, msgspec.json.decode
    )


CONFIG_MAPS = resource("v1", "ConfigMap")
EVENTS = resource("v1", "Event")
NAMESPACES = resource("v1", "Namespace", namespaced=False)
NODES = resource("v1", "Node", namespaced=False)
PODS = resource("v1", "Pod")
POD_TEMPLATES = resource("v1", "PodTemplate")
SECRETS = resource("v1", "Secret")
SERVICES = resource("v1", "Service")
SERVICE_ACCOUNTS = resource("v1", "ServiceAccount")
VOLUMES = resource("v1", "PersistentVolume", namespaced=False)
VOLUME_CLAIMS = resource("v1", "PersistentVolumeClaim")
VOLUME_ATTACHMENTS = resource("storage.k8s.io/v1", "VolumeAttachment", namespaced=False)
CSI_NODES = resource("storage.k8s.io/v1", "CSINode", namespaced=False)
DAEMON_SETS = resource("apps/v1", "DaemonSet")
DEPLOYMENTS = resource("apps/v1", "Deployment")
REPLICA_SETS = resource("apps/v1", "ReplicaSet")
STATEFUL_SETS = resource("apps/v1", "StatefulSet")
JOBS = resource("batch/v1", "Job")
LEASES = resource("coordination.k8s.io/v1", "Lease")
DISRUPTION_BUDGETS = resource("policy/v1", "PodDisruptionBudget")
INGRESSES = resource("networking.k8s.io/v1", "Ingress", "ingresses")
AUTOSCALERS = resource("autoscaling/v2", "HorizontalPodAutoscaler")
MUTATING_WEBHOOKS = resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", namespaced=False
)
VALIDATING_WEBHOOKS = resource(
    "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", namespaced=False
)
MY_APPS = resource("example.com/v1", "MyApp")
NODE_MAINTENANCES = resource("nodekeeper.io/v1alpha1", "NodeMaintenance", namespaced=False)
NODE_REFRESHES = resource(
    "stable.example.com/v1alpha1", "NodeRefresh", "noderefreshes", namespaced=False
)
