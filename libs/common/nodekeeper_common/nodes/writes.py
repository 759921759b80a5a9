"""The one way in which a Node is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from nodekeeper_common.api.objects import Json
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.informer import Informer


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


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


async def write_node(nodes: Informer[Node], node: Node, change: NodeChange) -> Node:
    """Apply `change` only if `node` is still the version that it was decided on.

    Taints are one atomic list, so nothing less prevents a lost update. On a ConflictError the
    cache is fresh again: let it pass, and the controller decides again.
    """
    return await nodes.patch(node, change.as_patch())
