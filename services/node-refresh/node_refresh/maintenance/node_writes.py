"""Writes a Node so that a cordon and its mark come and go together."""

from contextlib import suppress

from node_refresh.api.mark import mark_of
from nodekeeper_common.errors import ConflictError, UndoneError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange, write_node
from nodekeeper_common.runtime.informer import Informer

_ATTEMPTS = 5


async def write_whole(nodes: Informer[Node], node: Node, change: NodeChange) -> None:
    """If admission undoes the cordon or the mark, the rest is put back and UndoneError is raised.

    Without its mark a cordon would be nobody's, and a release would pass for done.
    """
    try:
        await write_node(nodes, node, change)
    except UndoneError:
        stored, asked = nodes.get(node.name), change.applied_to(node)
        if stored and (stored.cordoned, mark_of(stored)) != (asked.cordoned, mark_of(asked)):
            await _put_back(nodes, node, change)
            raise
        if stored == node:  # Nothing was stored, so asking again at once would never end.
            raise


async def _put_back(nodes: Informer[Node], before: Node, change: NodeChange) -> None:
    back = NodeChange(
        cordoned=before.cordoned if change.cordoned else None,
        labels={key: before.labels.get(key) for key in change.labels},
        annotations={key: before.annotations.get(key) for key in change.annotations},
    )
    for _ in range(_ATTEMPTS):
        node = nodes.get(before.name)
        if not node or node.uid != before.uid or back.applied_to(node) == node:
            return
        with suppress(ConflictError):
            await write_node(nodes, node, back)
