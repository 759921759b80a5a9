"""Reads what one node holds. No pod is cached: few nodes are ever asked about."""

from nodekeeper_common.api.client import Client
from nodekeeper_common.nodes.node import Node
from oos_operator.resources.load import MOVING_PODS, Load, attachments_of


async def read_load(client: Client, node: Node) -> Load:
    if pods := await client.list(MOVING_PODS, fields=f"spec.nodeName={node.name}", cached=True):
        return Load(pods=tuple(sorted(pods)))
    return Load(volumes=tuple(sorted(await client.list(attachments_of(node.name), cached=True))))
