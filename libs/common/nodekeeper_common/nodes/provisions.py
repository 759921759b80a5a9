"""What a DaemonSet says that it provides, and which of that a node lacks.

A pod can be Ready before its driver has registered, or with only some of its devices.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import TypeVar

from msgspec import Struct

from nodekeeper_common.api import labels, resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire
from nodekeeper_common.api.quantities import thousandths
from nodekeeper_common.nodes.node import Node

T = TypeVar("T")

_PREFIX = "nodekeeper.io/provides"
CSI_DRIVER = f"{_PREFIX}-csi-driver"
RESOURCE = f"{_PREFIX}-resource"
CONDITION = f"{_PREFIX}-condition"
_MOST_ENTRIES = 50


class CsiNode(ApiObject, frozen=True, kw_only=True):
    node_uid: str = ""
    drivers: tuple[str, ...] = ()


class Provisions(Struct, frozen=True, kw_only=True, gc=False):
    csi_drivers: tuple[str, ...] = ()
    resources: tuple[tuple[str, str], ...] = ()
    """Each resource's name and its minimum amount. An empty amount means any amount above zero."""
    conditions: tuple[tuple[str, str], ...] = ()
    problem: str = ""
    """Which annotation is unreadable, and why. If this is set, no node counts as provided for."""

    @classmethod
    def of(cls, daemon_set: Metadata, template: Metadata) -> "Provisions":
        """Read the annotations.

        Those on the pod template count too, because many charts can annotate nothing else.
        """
        annotations = template.annotations | daemon_set.annotations
        # If we ignored a misspelt annotation, every node would pass the check.
        ours = {key for key in annotations if key.startswith(_PREFIX)}
        if unknown := ours - {CSI_DRIVER, RESOURCE, CONDITION}:
            return cls(problem=f"{min(unknown)}: use {CSI_DRIVER}, {RESOURCE} or {CONDITION}")
        try:
            return cls(
                csi_drivers=_entries(annotations, CSI_DRIVER, _driver),
                resources=_entries(annotations, RESOURCE, _resource),
                conditions=_entries(annotations, CONDITION, _condition),
            )
        except ValueError as cause:
            return cls(problem=str(cause))

    def missing_on(self, node: Node, csi_node: CsiNode | None) -> Iterator[str]:
        """Yield each thing that the node lacks, in words.

        `node` must come from `DETAILED_NODES`.
        """
        # A CSINode outlives its Node for a while, and says nothing about a new Node with the same
        # name.
        drivers = csi_node.drivers if csi_node and csi_node.node_uid in {"", node.uid} else ()
        yield from (f"the CSI driver {name}" for name in self.csi_drivers if name not in drivers)
        for name, least in self.resources:
            has = dict(node.allocatable).get(name, "0")
            if (thousandths(has) or 0) < ((thousandths(least) or 0) if least else 1):
                yield f"the resource {name}{'=' if least else ''}{least} (it has {has})"
        for kind, status in self.conditions:
            has = next((each.status for each in node.conditions if each.type == kind), "absent")
            if has != status:
                yield f"the condition {kind}={status} (it is {has})"


def _entries(annotations: Mapping[str, str], key: str, read: Callable[[str], T]) -> tuple[T, ...]:
    texts = [*dict.fromkeys(filter(None, map(str.strip, annotations.get(key, "").split(","))))]
    if len(texts) > _MOST_ENTRIES:
        raise ValueError(f"{key}: use at most {_MOST_ENTRIES} entries")
    entries = []
    for text in texts:
        try:
            entries.append(read(text))
        except ValueError as cause:
            raise ValueError(f"{key}: {text[:80]!r} is not {cause}") from None
    return tuple(entries)


def _is_key(text: str) -> bool:
    try:
        return bool(labels.check_key(text))
    except ValueError:
        return False


def _driver(text: str) -> str:
    if not labels.is_subdomain(text.lower()):
        raise ValueError("a driver's name, such as ebs.csi.aws.com")
    return text


def _resource(text: str) -> tuple[str, str]:
    name, equals, least = map(str.strip, text.partition("="))
    if not _is_key(name) or (equals and thousandths(least) is None):
        raise ValueError("a resource, such as nvidia.com/gpu or nvidia.com/gpu=8")
    return name, least


def _condition(text: str) -> tuple[str, str]:
    kind, _, status = map(str.strip, text.partition("="))
    if not _is_key(kind) or status.title() not in {"True", "False", "Unknown"}:
        raise ValueError("a condition and its status, such as NetworkUnavailable=False")
    return kind, status.title()


class _Driver(Wire):
    name: str


class _Spec(Wire):
    drivers: tuple[_Driver, ...] | None = None


class _CsiNode(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()


@lru_cache(maxsize=64)
def _shared_names(drivers: tuple[_Driver, ...]) -> tuple[str, ...]:
    return tuple(driver.name for driver in drivers)


def _from_wire(csi_node: _CsiNode) -> CsiNode:
    owners = csi_node.metadata.owner_references
    return CsiNode(
        **csi_node.metadata.identity(),
        node_uid=next((owner.uid for owner in owners if owner.kind == "Node"), ""),
        drivers=_shared_names(csi_node.spec.drivers or ()),
    )


CSI_NODES = resources.CSI_NODES.decoded(_CsiNode, _from_wire)
