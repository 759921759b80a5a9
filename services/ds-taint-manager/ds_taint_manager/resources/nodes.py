"""Nodes with their conditions, which a DaemonSet may provide."""

import dataclasses
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from nodekeeper_common.nodes.node import DETAILED_NODES, Node, NodeCondition


@lru_cache(maxsize=256)
def _shared(states: tuple[tuple[str, str], ...]) -> tuple[NodeCondition, ...]:
    """Most nodes have the same conditions apart from the times, so they share one copy."""
    return tuple(NodeCondition(*state) for state in states)


def _decode(raw: bytes | msgspec.Raw) -> Node:
    node = DETAILED_NODES.decode(raw)
    return replace(node, conditions=_shared(tuple((c.type, c.status) for c in node.conditions)))


NODES = dataclasses.replace(DETAILED_NODES, decode=_decode)
