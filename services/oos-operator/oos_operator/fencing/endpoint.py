"""The endpoint in FENCE_URL, which powers machines off."""

from nodekeeper_common.nodes.node import Node
from nodekeeper_common.outbound.server import OutboundError, Server
from oos_operator.fencing.progress import Progress
from oos_operator.settings import Settings


class FenceEndpoint:
    def __init__(self, url: str, settings: Settings) -> None:
        files = settings.fence_token_file, settings.fence_ca_file
        seconds = settings.fence_timeout.total_seconds()
        self._server = Server("the fence endpoint", "FENCE", url, *files, seconds)
        self._server.check_files()

    async def power_off(self, node: Node) -> Progress:
        body = {"node": node.name, "uid": node.uid, "providerID": node.provider_id}
        answer = await self._server.request("POST", json=body)
        answer.expect_success()
        if answer.status not in {200, 202, 204}:
            raise OutboundError(f"the fence endpoint answered {answer.status}")
        return Progress.PENDING if answer.status == 202 else Progress.OFF
