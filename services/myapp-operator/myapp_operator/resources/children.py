"""Deployments, Services, disruption budgets and Ingresses.

The watches have no label selector, since neither a child that lost its labels nor a stranger
that holds a child's name would match one. What is kept is small instead: nothing of an object
whose name no MyApp could want, and only the identity of one that no MyApp owns. Of every
budget the selector is kept, since it may cover a MyApp's pods.
"""

from enum import StrEnum
from functools import partial

import msgspec

from myapp_operator.resources.apps import MyApp, pod_labels
from nodekeeper_common.api import resources
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.api.objects import ApiObject, Json, Metadata, Wire, key_of

OWN_FIELDS_ANNOTATION = "myapps.example.com/claimed-fields"
"""On every child. With our two labels, it is the mark by which a child is taken back."""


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


class Observation(Wire):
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
    conditions: tuple[Observation, ...] = ()

    def condition(self, kind: str) -> Observation:
        return next((each for each in self.conditions if each.type == kind), Observation())


class Child(ApiObject, frozen=True, kw_only=True):
    """An object with a name that a MyApp's child would have."""

    kind: Kind
    selector: Selector | None = None
    """A budget's."""
    owner_uid: str | None = None
    """The MyApp's, if one owns it."""
    orphan: bool = False
    """It has the labels of this MyApp's children, and no controller."""
    marked: bool = False
    """This and the fields below are filled in only for an owned child or an orphan."""
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    generation: int = 0
    replicas: int = 0
    rollout: Rollout = Rollout()
    encoded: bytes = b"{}"
    """What `manifest` returns, at a fifth of the memory."""

    @property
    def app_key(self) -> str:
        return key_of(self.namespace, self.name.removesuffix(f"-{self.kind}"))

    def manifest(self) -> Json:
        """A fresh copy of the parts that a repair may touch."""
        return msgspec.json.decode(self.encoded, type=Json)


class _Metadata(Metadata, frozen=True):
    # As they came, so that a repair can write back those of other owners.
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
    """Like `Child.manifest`, whatever the object's name and owner."""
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
    """Of the controller if that is a MyApp, or of a MyApp whose `controller` flag was cleared."""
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
