"""The kinds of a MyApp's children: Deployments, Services, disruption budgets and Ingresses.

The watches have no label selector, because it would miss a child that lost its labels, and someone
else's object that has a child's name. To save memory, the caches drop each object whose name no
child could have, and keep only the identity of one that no MyApp owns. They keep the selector of
every budget, because it may cover a MyApp's pods.
"""

from enum import StrEnum
from functools import partial

import msgspec

from myapp_operator.resources.apps import MyApp, pod_labels
from nodekeeper_common.api import resources
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.api.objects import ApiObject, Json, Metadata, Wire, key_of

OWN_FIELDS_ANNOTATION = "myapps.example.com/claimed-fields"
"""Every child has this annotation.

With our two labels, it identifies an orphan that we may adopt.
"""


class Kind(StrEnum):
    DEPLOYMENT = "deployment"
    SERVICE = "service"
    BUDGET = "budget"
    INGRESS = "ingress"

    @property
    def label(self) -> str:
        return CHILDREN[self].kind

    def name_for(self, app: MyApp) -> str:
        return f"{app.name}-{self}"

    def key_for(self, app: MyApp) -> str:
        return f"{app.key}-{self}"


class BriefCondition(Wire):
    """A condition of a Deployment or a pod, without the times that change on their own."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class Rollout(Wire):
    """A Deployment's status."""

    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    conditions: tuple[BriefCondition, ...] = ()

    def condition(self, kind: str) -> BriefCondition:
        return next((each for each in self.conditions if each.type == kind), BriefCondition())


class Child(ApiObject, frozen=True, kw_only=True):
    """An object with a name that a MyApp's child would have."""

    kind: Kind
    selector: Selector | None = None
    """The selector, if this is a PodDisruptionBudget."""
    owner_uid: str | None = None
    """The UID of the MyApp that owns it, if one does."""
    orphan: bool = False
    """Whether it has the labels of a MyApp's child, but no controller."""
    marked: bool = False
    """Whether it has our annotation.

    The fields from here on are set only for a child or an orphan.
    """
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    generation: int = 0
    replicas: int = 0
    rollout: Rollout = Rollout()
    encoded: bytes = b"{}"
    """What `manifest` returns, kept as JSON because that takes a fifth of the memory."""

    @property
    def app_key(self) -> str:
        return key_of(self.namespace, self.name.removesuffix(f"-{self.kind}"))

    def manifest(self) -> Json:
        """A fresh copy of the parts that a repair may touch."""
        return msgspec.json.decode(self.encoded, type=Json)


class _Metadata(Metadata, frozen=True):
    # These stay plain JSON, so that an update can write back other owners' references unchanged.
    owner_references: tuple[Json, ...] = ()  # type: ignore[assignment]


class _Child(Wire):
    metadata: _Metadata
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: Rollout = Rollout()


class _Scale(Wire):
    replicas: int = 0


class _Budget(Wire):
    selector: Selector | None = None


_decode_child = msgspec.json.Decoder(_Child).decode
_decode_budget = msgspec.json.Decoder(_Budget).decode
_decode_scale = msgspec.json.Decoder(_Scale).decode


def editable(reply: bytes) -> Json:
    """The same parts as `Child.manifest` returns, for an object of any name and owner."""
    return msgspec.json.decode(_encode_editable(_decode_child(reply)), type=Json)


def _encode_editable(child: _Child) -> bytes:
    metadata = child.metadata
    kept = {
        "labels": metadata.labels,
        "annotations": {
            k: v for k, v in metadata.annotations.items() if k == OWN_FIELDS_ANNOTATION
        },
        "ownerReferences": metadata.owner_references,
    }
    return msgspec.json.encode({"metadata": kept, "spec": child.spec})


def _owner_uid(references: tuple[Json, ...]) -> str | None:
    """The UID of the owning MyApp, even if someone cleared the reference's `controller` flag."""
    controllers = [each for each in references if each.get("controller")]
    return next((each["uid"] for each in controllers or references if _is_my_app(each)), None)


def _is_my_app(reference: Json) -> bool:
    return (reference["apiVersion"], reference["kind"]) == (
        resources.MY_APPS.api_version,
        resources.MY_APPS.kind,
    )


def _is_orphan(kind: Kind, metadata: _Metadata) -> bool:
    labels = pod_labels(metadata.name.removesuffix(f"-{kind}"))
    controlled = any(each.get("controller") for each in metadata.owner_references)
    return labels.items() <= metadata.labels.items() and not controlled


def _from_wire(kind: Kind, child: _Child) -> Child | None:
    metadata = child.metadata
    selector = _decode_budget(child.spec).selector if kind is Kind.BUDGET else None
    if not metadata.name.endswith(f"-{kind}"):
        return Child(**metadata.identity(), kind=kind, selector=selector) if selector else None
    owner_uid = _owner_uid(metadata.owner_references)
    if not (owner_uid or _is_orphan(kind, metadata)):
        return Child(**metadata.identity(), kind=kind, selector=selector)
    return Child(
        **metadata.identity(),
        kind=kind,
        selector=selector,
        owner_uid=owner_uid,
        orphan=not owner_uid,
        marked=OWN_FIELDS_ANNOTATION in metadata.annotations,
        terminating=metadata.deletion_timestamp is not None,
        finalizers=metadata.finalizers,
        generation=metadata.generation,
        replicas=_decode_scale(child.spec).replicas,
        rollout=child.status if kind is Kind.DEPLOYMENT else Rollout(),
        encoded=_encode_editable(child),
    )


CHILDREN = {
    kind: resource.decoded(_Child, partial(_from_wire, kind))
    for kind, resource in (
        (Kind.DEPLOYMENT, resources.DEPLOYMENTS),
        (Kind.SERVICE, resources.SERVICES),
        (Kind.BUDGET, resources.DISRUPTION_BUDGETS),
        (Kind.INGRESS, resources.INGRESSES),
    )
}
