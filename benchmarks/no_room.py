"""The proof that a pod has no place anywhere, beside one bare list of all pods."""

import time

import aiohttp

from benchmarks import measurements as measure
from benchmarks.population import node_name
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.paging import PAGE_SIZE, decode_page
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.sandbox import Sandbox


async def beside_a_list(sandbox: Sandbox, nodes: int) -> Json:
    """Seconds from the controller's start, since it lists the pods then, until it says NoRoom."""
    # It fits on an empty node, so only a look at every node's pods shows that it has no place.
    last, size = node_name(nodes - 1), {"requests": {"cpu": "15"}}
    containers = [{"name": "app", "image": objects.IMAGE, "resources": size}]
    pod = objects.bare_pod("big", nodeName=last, containers=containers)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "big", "uid": "big"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    await sandbox.apply(pod)
    await measure.at_rest(*sandbox.plane.parts.values())

    bare, started = await _bare_list(sandbox), time.monotonic()
    replica = await measure.launch(sandbox, "node-refresh")
    filled, labels = time.monotonic(), {"kubernetes.io/hostname": last}
    await sandbox.apply(objects.node_refresh("no-room", labels, drain={"requireRoom": "All"}))
    await measure.until_logged(replica, '"NoRoom"')
    ended = time.monotonic()
    return {"seconds": ended - started, "once_started": ended - filled, "bare": bare}


async def _bare_list(sandbox: Sandbox) -> float:
    """Seconds to fetch every page, and decode no pod."""
    plane, token = sandbox.plane, ""
    headers = {"Authorization": f"Bearer {plane.admin_token}", "Accept-Encoding": "identity"}
    connector = aiohttp.TCPConnector(ssl=plane.tls())
    async with aiohttp.ClientSession(
        plane.url, headers=headers, connector=connector, raise_for_status=True
    ) as session:
        started = time.monotonic()
        while True:
            query = {"limit": str(PAGE_SIZE), "continue": token}
            async with session.get(resources.PODS.path(), params=query) as reply:
                if not (token := decode_page(await reply.read()).metadata.token):
                    return time.monotonic() - started
