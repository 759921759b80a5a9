"""Reads what one node holds. No pod is cached: few nodes are ever asked about."""

from functools import partial

from nodekeeper_common.api.client import Client
from nodekeeper_common.nodes.node import Node
from oos_operator.resources.load import MOVING_PODS, Load, attachments_of


async def read_load(client: Client, node: Node, *, cached: bool = True) -> Load:
    read = partial(client.list, cached=cached, complete=True)
    if pods := await read(MOVING_PODS, fields=f"spec.nodeName={node.name}"):
        return Load(pods=tuple(sorted(pods)))
    return Load(volumes=tuple(sorted(await read(attachments_of(node.name)))))
