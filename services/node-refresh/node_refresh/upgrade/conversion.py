"""The writes of the conversion. Each new leader runs it before its reconcilers start.

Every record is stored before any old data is removed, and a record's name follows from the old
data. So a run can be cut off at any write, and the next one finishes it.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace as with_fields
from itertools import count

from msgspec.structs import replace

from node_refresh.api.maintenance import MAINTENANCES, Maintenance, digest, manifest_of
from node_refresh.api.maintenance_status import Status
from node_refresh.api.mark import Mark, cordon
from node_refresh.api.refresh import REFRESHES
from node_refresh.api.status_writes import OutdatedCrdError, write_maintenance_status
from node_refresh.cluster.jobs import JOBS
from node_refresh.context import Context
from node_refresh.maintenance import transitions
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.report import reported
from node_refresh.upgrade import formats, records
from node_refresh.upgrade.formats import BY_HAND, OUTCOMES_ANNOTATION, RUNS_CONFIG_MAP, Work
from node_refresh.upgrade.records import Record
from nodekeeper_common import log
from nodekeeper_common.backoff import backoff
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.errors import ConflictError, NodekeeperError, NotFoundError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange, write_node


async def run(context: Context) -> None:
    """Returns once everything is converted. Until then no node is touched."""
    problems = log.Problems()
    for failures in count(1):
        try:
            await _convert(context)
            return
        except NodekeeperError as cause:
            if not isinstance(cause, ConflictError):
                problems.report(
                    None, "cannot convert what an earlier release stored; retrying", cause
                )
            for refresh in context.refreshes if isinstance(cause, OutdatedCrdError) else ():
                context.events.emit(
                    REFRESHES, refresh, "OutdatedCRD", str(cause), warning=True, once=True
                )
            await asyncio.sleep(backoff(failures, first=0.05, longest=10))


async def _convert(context: Context) -> None:
    client, namespace = context.client, context.settings.pod_namespace
    # The last leader's final writes must be in the caches before anything is decided.
    for refresh in await client.list(REFRESHES):
        context.refreshes.absorb(refresh)
    for maintenance in await client.list(MAINTENANCES):
        context.maintenances.absorb(maintenance)
    pools = dict(await client.list(formats.REFRESHES))
    requests = dict(await client.list(formats.MAINTENANCES))
    statuses = pools | {BY_HAND + name: status for name, status in requests.items()}
    claimed = {claim.name for status in statuses.values() for claim in status.nodes}
    for name in claimed | {it.name for it in context.caches.marked if formats.has_old_mark(it)}:
        await context.nodes.refresh(name)
    runs = await client.find(formats.CONFIG_MAPS, RUNS_CONFIG_MAP, namespace=namespace)
    found = formats.find_work(context.nodes, statuses, runs or {})

    for name, status in requests.items():
        await _store_request(context, name, status, found)
    await for_each(found, lambda work: _store_work(context, work))
    cooldowns = {}
    for name, status in pools.items():
        owner = context.refreshes.get(name)
        if owner and (record := records.record_for_cooldown(owner, status, context.clock())):
            cooldowns[name] = await _create(context, record)

    # In this order, no part of the old data means more once the part before it has gone.
    if runs is not None:
        with suppress(NotFoundError):
            await client.delete(formats.CONFIG_MAPS, RUNS_CONFIG_MAP, namespace=namespace)
    await for_each(found, lambda work: _replace_mark(context, work))
    for name in (name for name, status in requests.items() if status.nodes):
        await _clear_request(context, name)
    for name, status in pools.items():
        await _clear_refresh(context, name, status, cooldowns)
    with_outcomes = [it for it in context.nodes if OUTCOMES_ANNOTATION in it.annotations]
    await for_each(with_outcomes, lambda node: _remove_outcomes(context, node))


async def _store_request(
    context: Context, name: str, old: formats.Status, found: list[Work]
) -> None:
    # Today's status has no cycle, so a request that has lost its own is converted already.
    if not (old.cycle and (it := context.maintenances.get(name))):
        return
    # An old replica can lead once more during a rollout, and gives every open record a cycle.
    if it.status.since and not (old.nodes or old.cycle.ended or old.cycle.cooldown_from):
        await context.maintenances.patch(it, {"status": {"cycle": None}}, subresource="status")
        return
    claims = {claim.id for claim in old.nodes}
    own = [work for work in found if work.node == it.node_name and work.id in claims]
    work = max(own, key=lambda each: each.progress is not None, default=None)
    exists = await _job_exists(context, work)
    status = records.status_of_request(it, old, work, context.view(), job_exists=exists)
    await _store(context, it, status)


async def _store_work(context: Context, work: Work) -> None:
    it = _record_of(context, work)
    if it and it.status.since:
        return
    exists = await _job_exists(context, work)
    if record := records.record_of(work, context.view(), job_exists=exists):
        await _create(context, record)


def _record_of(context: Context, work: Work) -> Maintenance | None:
    """A request that was deleted and made again has the name in the mark, but not its claim."""
    if work.claim and work.by.startswith(BY_HAND):
        return context.maintenances.get(work.by.removeprefix(BY_HAND))
    suffix = digest(work.node, work.id)
    return next(
        (it for it in context.caches.records_of(work.node) if it.name.endswith(suffix)), None
    )


async def _job_exists(context: Context, work: Work | None) -> bool:
    old = work.progress if work else None
    if not (old and old.job and old.boot_id and old.step == "Acting"):
        return True
    job = await context.client.find(JOBS, old.job.name, namespace=old.job.namespace)
    return bool(job and not job.deleting)


async def _create(context: Context, record: Record) -> Maintenance:
    client, manifest = context.client, manifest_of(record.spec, record.key)
    it = context.maintenances.get(manifest["metadata"]["name"])
    it = it or await client.create(MAINTENANCES, manifest)
    if record.spec.refresh and not it.spec.refresh:
        await client.patch(MAINTENANCES, it.name, {"metadata": {"finalizers": None}})
        await client.delete(MAINTENANCES, it.name, uid=it.uid)
        raise OutdatedCrdError(MAINTENANCES.kind, "spec.refresh")
    context.maintenances.absorb(it)
    if not it.status.since:
        await _store(context, it, record.status)
    return it


async def _store(context: Context, it: Maintenance, status: Status) -> None:
    view = context.view()
    status = replace(status.with_possible_times(view.now), conditions=it.status.conditions)
    await write_maintenance_status(
        context.maintenances, it, reported(Facts(it.with_status(status), view))
    )
    log.info("converted an earlier release's work", maintenance=it.name, step=status.step.value)


async def _replace_mark(context: Context, work: Work) -> None:
    node = context.nodes.get(work.node)
    if not (work.progress and node and formats.has_old_mark(node)):
        return
    if it := _record_of(context, work):
        change = transitions.cordon(Facts(it, context.view()), node)
    else:  # This names no record, so the reconciler undoes the drain or hands the node to a hold.
        mark = Mark(records.UNKNOWN, node.uid, work.progress.was_cordoned)
        change = cordon(node, mark, work.by, autoscalers=True, balancers=False)
    # If someone has uncordoned the node meanwhile, the reconciler must see that.
    await write_node(context.nodes, node, with_fields(change, cordoned=None))


async def _clear_request(context: Context, name: str) -> None:
    if it := context.maintenances.get(name):
        await context.maintenances.patch(it, {"status": {"nodes": None}}, subresource="status")


async def _clear_refresh(
    context: Context, name: str, old: formats.Status, cooldowns: Mapping[str, Maintenance]
) -> None:
    owner = context.refreshes.get(name)
    if not (owner and (cycle := owner.status.cycle) and old.cycle):
        return
    if old.nodes or old.cycle.cooldown_from:
        # `deleted` now counts only the Nodes that have no record.
        deleted = [it for it in old.nodes if it.ended and it.action == "Delete"]
        gone = [it for it in deleted if not _exists(context.nodes.get(it.name), it.uid)]
        left = max(cycle.deleted - len(gone) - (name in cooldowns), 0)
        unused = dict.fromkeys(("cooldownFrom", "retries", "retryAt"))
        body = {"status": {"nodes": [], "cycle": {"deleted": left, **unused}}}
        await context.refreshes.patch(owner, body, subresource="status")


def _exists(node: Node | None, uid: str) -> bool:
    return node is not None and node.uid == uid


async def _remove_outcomes(context: Context, node: Node) -> None:
    if latest := context.nodes.get(node.name):
        await write_node(context.nodes, latest, NodeChange(annotations={OUTCOMES_ANNOTATION: None}))
