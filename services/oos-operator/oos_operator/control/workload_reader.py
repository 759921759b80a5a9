"""Reads one node's pods and volume attachments. They are seldom needed, so none is cached."""

from dataclasses import replace
from functools import partial

from nodekeeper_common.api.client import Client
from nodekeeper_common.nodes.node import Node
from oos_operator.resources.workloads import PODS, Workloads, attachments_of


async def read_workloads(client: Client, node: Node, *, cached: bool = True) -> Workloads:
    read = partial(client.list, cached=cached, complete=True)
    pods = await read(PODS, fields=f"spec.nodeName={node.name}")
    workloads = Workloads(pods=tuple(sorted(pods, key=lambda pod: pod.key)))
    if workloads.applications:
        return workloads
    return replace(workloads, volumes=tuple(sorted(await read(attachments_of(node.name)))))
