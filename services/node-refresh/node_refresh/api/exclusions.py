"""The label and annotations that keep load balancers and autoscalers away from a cordoned node."""

import msgspec

from nodekeeper_common.api.objects import Wire
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange

DISPLACED_ANNOTATION = "nodekeeper.io/refresh-displaced"
"""The values that ours replaced. It is separate, so that it outlasts a mark removed by hand."""
LOAD_BALANCER_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
_KEEP_AWAY = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")
_YES = "true"


class _Displaced(Wire, omit_defaults=True):
    """The node's own values. None for a key that it did not have."""

    labels: dict[str, str | None] = {}
    annotations: dict[str, str | None] = {}


def add(node: Node, *, autoscalers: bool, load_balancers: bool) -> NodeChange:
    leftovers = remove(node)
    own = leftovers.applied_to(node)
    keys = [key for key in _KEEP_AWAY if autoscalers and own.annotations.get(key) != _YES]
    labels = [LOAD_BALANCER_LABEL] * (load_balancers and LOAD_BALANCER_LABEL not in own.labels)
    if not (keys or labels):
        return leftovers
    displaced = _Displaced(dict.fromkeys(labels), {key: own.annotations.get(key) for key in keys})
    stored = {DISPLACED_ANNOTATION: msgspec.json.encode(displaced).decode()}
    annotations = dict.fromkeys(keys, _YES) | stored
    return together(
        leftovers, NodeChange(labels=dict.fromkeys(labels, _YES), annotations=annotations)
    )


def remove(node: Node) -> NodeChange:
    """Puts the node's own values back. A value that someone has changed since then stays."""
    if (text := node.annotations.get(DISPLACED_ANNOTATION)) is None:
        return NodeChange()
    try:
        displaced = msgspec.json.decode(text, type=_Displaced)
    except msgspec.DecodeError:
        displaced = _Displaced()
    ours = LOAD_BALANCER_LABEL in displaced.labels and node.labels.get(LOAD_BALANCER_LABEL) == _YES
    annotations = {
        key: displaced.annotations[key]
        for key in _KEEP_AWAY
        if key in displaced.annotations and node.annotations.get(key) == _YES
    }
    return NodeChange(
        labels={LOAD_BALANCER_LABEL: None} if ours else {},
        annotations={**annotations, DISPLACED_ANNOTATION: None},
    )


def together(*changes: NodeChange) -> NodeChange:
    """One write with the labels and annotations of all, and the cordon of the last."""
    return NodeChange(
        cordoned=changes[-1].cordoned,
        labels={key: value for each in changes for key, value in each.labels.items()},
        annotations={key: value for each in changes for key, value in each.annotations.items()},
    )
