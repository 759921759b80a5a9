"""Reads one node's Lease at a time, and notices when the API server stops answering."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from nodekeeper_common import log
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.leases import LEASES
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import Clock
from nodekeeper_common.errors import ApiError, UnreachableError
from nodekeeper_common.nodes.node import Node
from oos_operator.resources.heartbeats import NAMESPACE, Heartbeat

# A kubelet renews this often, so a slower answer would be out of date on arrival.
_TIMEOUT_SECONDS = 10


class LeaseReader:
    """After a failed read only `run` tries again, so that a failing server isn't flooded.

    A watch can stay up while etcd is down, when no kubelet can renew. Only a read shows that.
    """

    def __init__(self, client: Client, clock: Clock, on_recovery: Callable[[], None]) -> None:
        self.problem: str | None = None
        self.recovered_at: datetime | None = None
        """When the API server last came back. A denied request doesn't count as its being down."""
        self._client, self._clock, self._on_recovery = client, clock, on_recovery
        self._failed = asyncio.Queue[str]()
        self._unreachable = False

    async def read(self, node: Node) -> Heartbeat | None:
        """None if the read failed."""
        try:
            heartbeat = await self._get(node.name)
        except ApiError as cause:
            if self.problem is None:
                log.warning(
                    "cannot read a node's Lease; retrying", node=node.name, error=str(cause)
                )
                self._failed.put_nowait(node.name)
            self._note(cause)
            return None
        return heartbeat

    async def run(self) -> None:
        while True:
            await self._retry(await self._failed.get())
            if self._unreachable:
                self.recovered_at = self._clock()
            self.problem, self._unreachable = None, False
            log.info("Leases can be read again")
            self._on_recovery()

    async def _retry(self, name: str) -> None:
        failures, asked_for = 1, 0.0
        while True:
            await asyncio.sleep(max(backoff(failures, first=0.5, longest=4), asked_for))
            try:
                await self._get(name)
            except ApiError as cause:
                self._note(cause)
                failures, asked_for = failures + 1, cause.retry_after
            else:
                return

    async def _get(self, name: str) -> Heartbeat:
        asked_at = self._clock()
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                lease = await self._client.find(LEASES, name, namespace=NAMESPACE)
        except TimeoutError:
            raise UnreachableError("the API server did not answer in time") from None
        return Heartbeat.of(lease, asked_at, self._client.clock_lead())

    def _note(self, cause: ApiError) -> None:
        self.problem = f"cannot read the Leases of nodes: {cause}"
        self._unreachable |= cause.status == 0 or cause.status >= 500
