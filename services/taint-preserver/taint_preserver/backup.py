"""Lists, exports and imports records for `nodekeeper records`."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

import msgspec
import yaml
from msgspec import Struct

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.errors import ApiError, MissingPermissionError, NodekeeperError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.text import listing, printable
from taint_preserver.policy.decision import expiry, is_current, is_recorded
from taint_preserver.resources.record import (
    NODE_NAME,
    RECORDS,
    ConfigMap,
    Contents,
    StoredRecord,
    as_manifest,
    as_patch,
    read_record,
)
from taint_preserver.resources.record_store import RecordStore
from taint_preserver.settings import Settings

NAMELESS = f"it lacks the annotation {NODE_NAME}"


class Listed(Struct, frozen=True, kw_only=True, rename="camel"):
    """One record, for a table or for JSON."""

    node: str | None
    name: str
    taints: tuple[str, ...]
    labels: dict[str, str]
    gone_since: datetime | None
    expires: datetime | None
    problem: str | None
    """Why it is unreadable, if it is."""


@dataclass(frozen=True)
class Export:
    text: str
    count: int
    left_out: dict[str, str]
    """The problem of each record that could not be read back, by its name."""


@dataclass(frozen=True)
class Backup:
    """A file that has passed every check."""

    records: dict[str, Contents]
    """The contents of each record, by node name."""
    skipped: tuple[str, ...]
    """The names of other ConfigMaps in the file, which `kubectl get configmaps -o yaml` includes.
    """


class Imported(Struct, frozen=True, kw_only=True, rename="camel"):
    """Node names, by what became of their records."""

    created: tuple[str, ...]
    replaced: tuple[str, ...]
    unchanged: tuple[str, ...]
    overruled: tuple[str, ...]
    """These were written, but their nodes exist, so the controller will overwrite the records."""


async def list_records(client: Client, settings: Settings) -> list[Listed]:
    records = await client.list(RECORDS, namespace=settings.configmap_namespace)
    return [
        Listed(
            node=record.node,
            name=record.name,
            taints=tuple(map(str, record.contents.taints)) if record.contents else (),
            labels=dict(record.contents.labels) if record.contents else {},
            gone_since=record.gone_since,
            expires=expiry(record, settings),
            problem=record.problem or None,
        )
        for record in sorted(records, key=_by_node)
    ]


async def namespaces_with_records(client: Client) -> list[str]:
    """Records have no label, so this reads every ConfigMap of the cluster."""
    return sorted({record.namespace for record in await client.list(RECORDS)})


async def export_records(client: Client, settings: Settings, *, as_json: bool = False) -> Export:
    """Export a List in ASCII.

    It has no namespaces and no dates, so imported records don't expire early.
    """
    resource = resources.CONFIG_MAPS.decoded(ConfigMap, _with_data)
    found = await client.list(resource, namespace=settings.configmap_namespace)
    items, left_out, comments = [], {}, []
    for record, data in sorted(found, key=lambda pair: _by_node(pair[0])):
        if record.node and record.contents:
            items.append(as_manifest(record.node, as_patch(record.node, record.contents)))
        else:
            # An unreadable record would make an import refuse the whole file, so it is kept as a
            # comment.
            left_out[record.name] = problem = record.problem or NAMELESS
            comments += [f"Left out {record.name} ({record.node}): {problem}", f"  {data}"]
    # Sorted keys put the List's kind last, so a file that was cut short is refused.
    document = {"apiVersion": "v1", "items": items, "kind": "List"}
    if as_json:
        return Export(json.dumps(document, indent=2, sort_keys=True) + "\n", len(items), left_out)
    head = "".join(f"# {printable(line)}\n" for line in comments)
    body = yaml.dump(document, Dumper=yaml.CSafeDumper, width=2**20)
    return Export(head.encode("ascii", "backslashreplace").decode() + body, len(items), left_out)


async def import_records(
    client: Client, settings: Settings, backup: Backup, *, force: bool = False
) -> Imported:
    """Without `force`, writes nothing if any record in the cluster differs from the file's."""
    namespace = settings.configmap_namespace
    cache: Informer[StoredRecord] = Informer(client, RECORDS, namespace=namespace)
    await cache.load()
    record_store = RecordStore(client, cache, namespace)
    due = {
        node: new
        for node, new in backup.records.items()
        if not is_current(record_store.cached(node), new)
    }
    replaced = {node for node in due if record_store.cached(node)}
    if replaced and not force:
        raise NodekeeperError(
            f"nothing was imported: {namespace} has different records for "
            f"{listing(sorted(replaced))}; use --force to overwrite them"
        )
    running = set[str]()
    # The list of Nodes is needed only for a warning, so the import goes on without it.
    with suppress(MissingPermissionError):
        running = {node.name for node in await client.list(NODES) if is_recorded(node, settings)}
    await _write_all(record_store, due)
    return Imported(
        created=tuple(sorted(due.keys() - replaced)),
        replaced=tuple(sorted(replaced)),
        unchanged=tuple(sorted(backup.records.keys() - due.keys())),
        overruled=tuple(sorted(due.keys() & running)),
    )


async def _write_all(record_store: RecordStore, due: dict[str, Contents]) -> None:
    written, failures = list[str](), list[str]()

    async def write(node: str) -> None:
        try:
            await record_store.write(node, record_store.cached(node), as_patch(node, due[node]))
        except ApiError as cause:
            failures.append(f"cannot write the record of {node}: {cause}")
        else:
            written.append(node)

    await for_each(takewhile(lambda _: not failures, due), write)
    if failures:
        raise NodekeeperError(
            f"{failures[0]} ({len(written)} of {len(due)} were written; it is safe to import again)"
        )


def _with_data(config_map: ConfigMap) -> tuple[StoredRecord, str] | None:
    if not (record := read_record(config_map)):
        return None
    entries = {**(config_map.binary_data or {}), **(config_map.data or {})}
    return record, "" if record.node and record.contents else msgspec.json.encode(entries).decode()


def _by_node(record: StoredRecord) -> str:
    return record.node or record.name
