"""The `cleanup` command. This service holds no finalizer and no cordon, so it only reports."""

from ds_taint_manager.settings import Settings
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.service.cleanup import Cleanup


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    for node in await cleanup.client.list(NODES):
        if node.has_taint(settings.taint_key):
            cleanup.left(
                "startup taint",
                node=node.name,
                remove_with=f"kubectl taint node {node.name} {settings.taint_key}-",
            )
