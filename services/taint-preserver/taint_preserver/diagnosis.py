"""What the `nodekeeper` command says about this controller. Reads only."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta

from nodekeeper_common.api import resources
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.clock import format_duration
from nodekeeper_common.errors import MissingPermissionError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service.diagnosis import Cluster, Diagnosis, Explanation, Finding
from nodekeeper_common.text import listing
from taint_preserver.policy.decision import (
    FINALIZER,
    AwaitLabels,
    FinishDeletion,
    Restore,
    Unreadable,
    contents_of,
    decide,
    is_current,
    is_recorded,
)
from taint_preserver.policy.wording import how_to_fix, intention
from taint_preserver.resources.record import RECORDS, StoredRecord, record_name
from taint_preserver.settings import Settings

_MOST_SINGLE_READS = 20
# The controller needs a moment for a new node, so a shorter delay is not reported.
_GRACE = timedelta(minutes=1)
_ORIGINAL_NAMESPACE = "default"
_CHECK_CONTROLLER = "check that taint-preserver has a leader, and read its log"


async def explain(
    cluster: Cluster, settings: Settings, only: str | None = None
) -> list[Explanation]:
    if only:
        nodes = [node] if (node := cluster.nodes.get(only)) else []
    else:
        nodes = sorted(filter(_waits, cluster.nodes), key=lambda node: node.name)
    records = await _records_of(nodes, cluster, settings)
    explanations = [
        _explain(node, records.get(record_name(node.name)), cluster, settings) for node in nodes
    ]
    return [each for each in explanations if only or each.state != "ok"]


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    namespace = settings.configmap_namespace
    records = await _all_records(cluster, namespace)
    findings = [
        Finding(
            subject=f"configmap {record.key}",
            problem=f"The record of {record.node or 'a node'} is unreadable: {record.problem}",
            fix=how_to_fix(record),
        )
        for record in records.values()
        if record.problem
    ]
    if not running:
        findings += _unattended_finalizers(cluster)
    elif not settings.dry_run:
        findings += _overdue(cluster, records, settings)
    # These two checks read outside the records' namespace, which not every user may do.
    with suppress(MissingPermissionError):
        if running and not await cluster.client.find(resources.NAMESPACES, namespace):
            problem = "It does not exist, so no record can be saved"
            fix = f"kubectl create namespace {namespace}"
            findings.append(Finding(subject=f"namespace {namespace}", problem=problem, fix=fix))
    with suppress(MissingPermissionError):
        findings += await _left_behind(cluster, records, namespace)
    return findings


def _waits(node: Node) -> bool:
    return FINALIZER in node.finalizers if node.deleted else not node.restored


async def _all_records(cluster: Cluster, namespace: str) -> dict[str, StoredRecord]:
    return {each.name: each for each in await cluster.client.list(RECORDS, namespace=namespace)}


async def _records_of(
    nodes: Sequence[Node], cluster: Cluster, settings: Settings
) -> dict[str, StoredRecord]:
    namespace = settings.configmap_namespace
    if len(nodes) > _MOST_SINGLE_READS:
        return await _all_records(cluster, namespace)
    reads = (cluster.client.find(RECORDS, record_name(n.name), namespace=namespace) for n in nodes)
    return {record.name: record for record in await asyncio.gather(*reads) if record}


def _explain(
    node: Node, record: StoredRecord | None, cluster: Cluster, settings: Settings
) -> Explanation:
    verdict = decide(node, record, cluster.now, settings)
    state, since, at, held_by, way_out = "ok", None, None, None, None
    will = intention(verdict)
    if isinstance(verdict, FinishDeletion):
        state, since = "deletion-held", node.deleted
        held_by = f"the finalizer {FINALIZER}"
        way_out = f"{_CHECK_CONTROLLER}; if it is gone for good, run `taint-preserver cleanup`"
        if verdict.save:
            at, held_by = verdict.deadline, f"{held_by}, until a save succeeds or the timeout ends"
            way_out = f"fix what the node's SaveFailed Event names, or else {way_out}"
    elif isinstance(verdict, AwaitLabels):
        state, since, at = "awaiting-restore", node.created, verdict.until
        held_by, way_out = verdict.reason, "check that it runs, and read its log"
        will = "decide on the restore once the node has its labels"
    elif _waits(node) and record and record.problem and settings.selects(node):
        state, since = "record-unreadable", node.created
        held_by, way_out = Unreadable(record=record).reason, how_to_fix(record)
        will = "restore the node as soon as its record is readable or gone"
    elif settings.dry_run:
        will = f"change nothing, since DRY_RUN is set; it would {will}"
    elif isinstance(verdict, Restore):
        state, since = "awaiting-restore", node.created
        held_by, way_out = "taint-preserver has not handled this Node yet", _CHECK_CONTROLLER
    return Explanation(
        node=node.name,
        state=state,
        since=since,
        sees=tuple(_observations(node, record, settings)),
        will=will,
        at=at,
        held_by=held_by,
        way_out=way_out,
    )


def _observations(node: Node, record: StoredRecord | None, settings: Settings) -> Iterator[str]:
    if not settings.selects(node):
        yield "the node is not selected"
    yield "the node is marked as restored" if node.restored else "the node is not restored yet"
    yield f"worth keeping on the node: {listing(contents_of(node, settings).summary) or 'nothing'}"
    if record is None:
        yield f"no record in the namespace {settings.configmap_namespace}"
    elif record.contents is None:
        yield Unreadable(record=record).reason
    else:
        yield f"the record {record.key} holds {listing(record.contents.summary) or 'nothing'}"


def _unattended_finalizers(cluster: Cluster) -> Iterator[Finding]:
    if held := [node for node in cluster.nodes if FINALIZER in node.finalizers]:
        problem = (
            f"No controller leads, so a deletion would hang on {listing(n.name for n in held)}"
        )
        if stuck := [node.name for node in held if node.deleted]:
            problem += f"; already hanging: {listing(stuck)}"
        fix = "start taint-preserver, or run `taint-preserver cleanup` to remove the finalizers"
        yield Finding(subject=f"finalizer {FINALIZER}", problem=problem, fix=fix)


def _overdue(
    cluster: Cluster, records: dict[str, StoredRecord], settings: Settings
) -> Iterator[Finding]:
    unsaved, held = [], []
    for node in cluster.nodes:
        if node.deleted and FINALIZER in node.finalizers and cluster.now - node.deleted > _GRACE:
            held.append(f"{node.name} ({format_duration(cluster.now - node.deleted)})")
        elif is_recorded(node, settings) and cluster.now - node.created > _GRACE:
            record, contents = records.get(record_name(node.name)), contents_of(node, settings)
            if not (is_current(record, contents) or (record is None and contents.empty)):
                unsaved.append(node.name)
    fix = "fix what the nodes' SaveFailed Events name, such as a quota on ConfigMaps"
    if held:
        problem = f"It holds the deletion of {listing(held)}"
        yield Finding(subject=f"finalizer {FINALIZER}", problem=problem, fix=fix)
    if unsaved:
        problem = f"They are out of date for {listing(unsaved)}"
        yield Finding(
            subject=f"records in {settings.configmap_namespace}", problem=problem, fix=fix
        )


async def _left_behind(
    cluster: Cluster, records: dict[str, StoredRecord], namespace: str
) -> list[Finding]:
    """Find records that a migration left in the namespace that the original controller used."""
    if namespace == _ORIGINAL_NAMESPACE:
        return []
    missed = [
        record.node
        for record in (await _all_records(cluster, _ORIGINAL_NAMESPACE)).values()
        if record.node and record.name not in records
        if record.contents and not record.contents.empty
    ]
    problem = f"Records are read from {namespace}, so these are never restored: {listing(missed)}"
    fix = f"set CONFIGMAP_NAMESPACE={_ORIGINAL_NAMESPACE}, or move them with `nodekeeper records`"
    subject = f"records in {_ORIGINAL_NAMESPACE}"
    return [Finding(subject=subject, problem=problem, fix=fix)] if missed else []


def permissions(settings: Settings) -> Iterator[Permission]:
    records = settings.configmap_namespace
    yield Permission(resources.CONFIG_MAPS, "get list watch create patch delete", records)
    if records != "default":
        yield Permission(resources.EVENTS, "create patch", records)


DIAGNOSIS = Diagnosis(
    name="taint-preserver",
    settings=Settings,
    permissions=permissions,
    checkup=checkup,
    explain=explain,
)
