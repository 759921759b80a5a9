"""Keeps each claim until the workloads that left its node are ready again."""

from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from node_refresh.leader import Leader
from node_refresh.resources import workloads
from node_refresh.resources.refresh import Refresh, Status
from nodekeeper_common.text import listing

# Only one awaited workload is watched, and its status can hide a pod that came and went.
_RECOUNT = timedelta(seconds=15)


class Awaiting:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader

    async def follow(self, name: str, status: Status) -> Status:
        """The status without the claims whose workloads have recovered."""
        leader, first = self._leader, None
        for claim in (each for each in status.nodes if each.ended):
            if lagging := await workloads.lagging(leader.client, claim.workloads):
                status = status.with_claim(replace(claim, detail=listing(lagging.values())))
                first = first or next(iter(lagging))
            else:
                status = status.without_claim(claim)
        if first:
            leader.watches.keep(
                ("refresh", name),
                partial(leader.wake_refresh, name),
                workloads.WORKLOADS[first.kind],
                namespace=first.namespace,
                fields=f"metadata.name={first.name}",
            )
        else:
            self.forget(name)
        return status

    def next_look(self, refresh: Refresh) -> datetime | None:
        if any(claim.ended for claim in refresh.status.nodes):
            return self._leader.clock() + _RECOUNT
        return None

    def forget(self, name: str) -> None:
        self._leader.watches.close(("refresh", name))
