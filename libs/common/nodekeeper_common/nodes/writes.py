"""The one way in which a Node is written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import msgspec

from nodekeeper_common.api.objects import Json
from nodekeeper_common.nodes.node import KEPT_ANNOTATIONS, Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.finalizers import undone_finalizers
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.replies import undone_entries


@dataclass(frozen=True, kw_only=True)
class NodeChange:
    """One write. Lists replace the node's own; in a mapping, None removes the key."""

    taints: tuple[Taint, ...] | None = None
    finalizers: tuple[str, ...] | None = None
    cordoned: bool | None = None
    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)

    def as_patch(self) -> Json:
        metadata = {
            "finalizers": self.finalizers,
            "labels": dict(self.labels) or None,
            "annotations": dict(self.annotations) or None,
        }
        spec = {"taints": msgspec.to_builtins(self.taints), "unschedulable": self.cordoned}
        return {"metadata": _given(metadata), "spec": _given(spec)}

    def applied_to(self, node: Node) -> Node:
        """The node as this write would leave it."""
        return msgspec.structs.replace(
            node,
            **_given(
                {"taints": self.taints, "finalizers": self.finalizers, "cordoned": self.cordoned}
            ),
            labels=_given({**node.labels, **self.labels}),
            annotations=_given({**node.annotations, **self.annotations}),
        )

    def undone(self, before: Node, stored: Node) -> Iterator[str]:
        """The parts of this write that admission reverted.

        A value that admission replaced with its own, or something that it added, does not count.
        """
        asked = self.applied_to(before)
        if before.cordoned != asked.cordoned != stored.cordoned:
            yield "the cordon"
        for each in undone_entries(_taints(before), _taints(asked), _taints(stored)):
            yield f"the taint {each}"
        yield from undone_finalizers(before, asked.finalizers, stored)
        for key in undone_entries(before.labels, asked.labels, stored.labels):
            yield f"the label {key}"
        for key in undone_entries(before.annotations, asked.annotations, stored.annotations):
            if key.startswith(KEPT_ANNOTATIONS):
                yield f"the annotation {key}"


def _taints(node: Node) -> dict[str, str]:
    return {f"{taint.key}:{taint.effect}": taint.value for taint in node.taints}


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


async def write_node(nodes: Informer[Node], node: Node, change: NodeChange) -> Node:
    """Apply `change` only if the Node is still at the version that the decision was made on.

    Taints are one atomic list, so only this precondition prevents a lost update.

    Callers should not catch a ConflictError: the cache has been refreshed, and the controller
    decides again. Nor should they catch an UndoneError: a warning has been recorded, and the
    controller backs off.
    """
    return await nodes.patch(node, change.as_patch(), undone=partial(change.undone, node))
