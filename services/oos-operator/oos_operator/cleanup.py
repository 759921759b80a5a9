"""`oos-operator cleanup`. The service holds no finalizer or cordon, so it only reports."""

from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.service.cleanup import Cleanup
from oos_operator.resources import out_of_service
from oos_operator.settings import Settings


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    # Taints stay, because the machine may not have rebooted and its volumes may be used elsewhere.
    for node in await cleanup.client.list(NODES):
        if out_of_service.is_being_fenced(node):
            key = out_of_service.FENCING_ANNOTATION
            cleanup.left(
                "fence under way, so the machine may be off",
                node=node.name,
                once_it_is_back=f"kubectl annotate node {node.name} {key}-",
            )
        if out_of_service.our_taint(node):
            cleanup.left(
                "out-of-service taint",
                node=node.name,
                once_it_has_rebooted=out_of_service.untaint_command(node),
            )
