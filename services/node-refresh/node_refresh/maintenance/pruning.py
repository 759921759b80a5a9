"""Deletes finished NodeMaintenances once nothing needs them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from node_refresh.actions import removes_node
from node_refresh.api.maintenance import MAINTENANCES, Maintenance
from node_refresh.api.maintenance_status import Result
from node_refresh.api.mark import last_success
from node_refresh.cluster.caches import Caches
from node_refresh.context import Context
from nodekeeper_common.errors import ConflictError, NotFoundError

KEY = "finished"
KEPT_FOR = timedelta(days=7)
MOST_KEPT = 100
"""Of the finished NodeMaintenances that nothing needs."""

_INTERVAL = timedelta(minutes=1)


class Pruning:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def reconcile(self, _: str) -> datetime:
        context = self._context
        for it in prunable(context.caches, context.clock()):
            with suppress(NotFoundError, ConflictError):
                await context.client.delete(
                    MAINTENANCES, it.name, uid=it.uid, resource_version=it.resource_version
                )
        return context.clock() + _INTERVAL


def prunable(caches: Caches, now: datetime) -> list[Maintenance]:
    spare: list[Maintenance] = []
    for node in {it.node_name for it in caches.maintenances}:
        records = [it for it in caches.records_of(node) if it.finished and not it.deleting]
        needed = {it.uid for it in _needed(records, caches, now)}
        spare += (it for it in records if it.uid not in needed and not it.retry_requested)
    spare.sort(key=lambda it: it.order, reverse=True)
    return [
        it for place, it in enumerate(spare) if place >= MOST_KEPT or now - it.order[0] > KEPT_FOR
    ]


def _needed(records: Sequence[Maintenance], caches: Caches, now: datetime) -> Iterator[Maintenance]:
    """Among the finished records of one node."""
    intervals = [it.spec.when.min_interval for it in caches.refreshes if it.spec.when]
    latest: dict[object, Maintenance] = {}
    for it in records:
        origin, owner = it.spec.refresh, caches.owner_of(it)
        node = caches.nodes.get(it.node_name)
        # GitOps applies a request again if it disappears, and its action would then run twice.
        if it.by_hand and it.applied:
            yield it
        # The loop guard, and the check on Delete's replacements, which looks twice as far back.
        if origin and origin.when and it.status.runs:
            interval = max([origin.when.min_interval, *intervals])
            if now < it.order[0] + interval * (2 if removes_node(it.last_action) else 1):
                yield it
        # The progress and the canaries of the latest cycle.
        if origin and owner and (cycle := owner.status.cycle) and cycle.id == origin.cycle:
            latest[it.mark_name, "cycle", it.result] = it
        if node and it.status.node_uid in {None, node.uid}:
            # An action that was never verified counts against the node until one succeeds.
            done = last_success(node, [run.action for run in it.status.runs])
            if (
                it.status.runs
                and it.result is not Result.SUCCEEDED
                and not (done and done > it.order[0])
            ):
                latest[it.mark_name, "unverified"] = it
            # What `nodekeeper report` says of the node, and when its drain is retried.
            if owner:
                latest[it.mark_name, it.result is Result.SUCCEEDED] = it
    yield from latest.values()
