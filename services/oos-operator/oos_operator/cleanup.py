"""`oos-operator cleanup`. The service holds no finalizer or cordon, so it only reports."""

from nodekeeper_common.cleanup import Cleanup
from nodekeeper_common.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes import NODES
from oos_operator import marks
from oos_operator.settings import Settings


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    # Nothing here knows that a machine is back, and its volumes may be in use elsewhere.
    for node in await cleanup.client.list(NODES):
        if marks.our_taint(node):
            cleanup.left(
                "out-of-service taint",
                node=node.name,
                once_it_is_back=f"kubectl taint node {node.name} {OUT_OF_SERVICE_TAINT}-",
            )
