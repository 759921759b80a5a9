"""Reads what one node holds. No pod is cached: few nodes are ever asked about."""

from functools import partial

from nodekeeper_common.api.client import Client
from nodekeeper_common.nodes.node import Node
from oos_operator.resources.workloads import MOVING_PODS, Workloads, attachments_of


async def read_workloads(client: Client, node: Node, *, cached: bool = True) -> Workloads:
    read = partial(client.list, cached=cached, complete=True)
    if pods := await read(MOVING_PODS, fields=f"spec.nodeName={node.name}"):
        return Workloads(pods=tuple(sorted(pods)))
    return Workloads(volumes=tuple(sorted(await read(attachments_of(node.name)))))
