"""Listing, exporting and importing records: `nodekeeper records` without its terminal."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

import msgspec
import yaml
from msgspec import Struct

from nodekeeper_common import resources
from nodekeeper_common.client import Client
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.errors import ApiError, MissingPermissionError, NodekeeperError
from nodekeeper_common.informer import Informer
from nodekeeper_common.manifests import Manifest, read_manifests
from nodekeeper_common.nodes import NODES
from nodekeeper_common.records import Json
from nodekeeper_common.text import listing, printable
from taint_preserver.archive import Archive
from taint_preserver.decision import expiry, holds, is_recorded
from taint_preserver.record import (
    NODE_NAME,
    RECORDS,
    ConfigMap,
    Contents,
    StoredRecord,
    as_manifest,
    as_patch,
    read_record,
    record_name,
)
from taint_preserver.settings import Settings

_CONFIG_MAP_FIELDS = {"apiVersion", "kind", "metadata", "data", "binaryData", "immutable"}
_NAMELESS = f"it lacks the annotation {NODE_NAME}"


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
    """By node name."""
    skipped: tuple[str, ...]
    """Other ConfigMaps, as `kubectl get configmaps -o yaml` includes them."""


class Imported(Struct, frozen=True, kw_only=True, rename="camel"):
    """Node names, by what became of their records."""

    created: tuple[str, ...]
    replaced: tuple[str, ...]
    unchanged: tuple[str, ...]
    overruled: tuple[str, ...]
    """Written, but the node runs, so the controller will save its present taints over it."""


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


async def export_records(client: Client, settings: Settings, *, as_json: bool = False) -> Export:
    """A List in ASCII, without namespaces, and without dates by which records would expire."""
    resource = resources.CONFIG_MAPS.decoded(ConfigMap, _with_data)
    found = await client.list(resource, namespace=settings.configmap_namespace)
    items, left_out, comments = [], {}, []
    for record, data in sorted(found, key=lambda pair: _by_node(pair[0])):
        if record.node and record.contents:
            items.append(as_manifest(record.node, as_patch(record.node, record.contents)))
        else:
            # As an item it would make an import refuse the file; as a comment it isn't lost.
            left_out[record.name] = problem = record.problem or _NAMELESS
            comments += [f"Left out {record.name} ({record.node}): {problem}", f"  {data}"]
    # Sorted keys put the List's kind last, so a file that was cut short is refused.
    document = {"apiVersion": "v1", "items": items, "kind": "List"}
    if as_json:
        return Export(json.dumps(document, indent=2, sort_keys=True) + "\n", len(items), left_out)
    head = "".join(f"# {printable(line)}\n" for line in comments)
    body = yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), width=2**20)
    return Export(head.encode("ascii", "backslashreplace").decode() + body, len(items), left_out)


def parse_backup(data: bytes, source: str) -> Backup:
    """Raises NodekeeperError naming the line of the first mistake."""
    records, lines, skipped = dict[str, Contents](), dict[str, int](), list[str]()
    for manifest in read_manifests(data, source):
        entry = _parse_record(manifest, source)
        if isinstance(entry, str):
            skipped.append(entry)
            continue
        node, contents = entry
        first = lines.setdefault(node, manifest.line)
        if records.setdefault(node, contents) != contents:
            problem = f"line {first} has a different record for {node}; keep one of them"
            raise NodekeeperError(f"{source}, line {manifest.line}: {problem}")
    if not records:
        raise NodekeeperError(f"{source} holds no records")
    return Backup(records, tuple(skipped))


async def import_records(
    client: Client, settings: Settings, backup: Backup, *, force: bool = False
) -> Imported:
    """Without `force`, writes nothing if any record in the cluster differs from the file's."""
    namespace = settings.configmap_namespace
    cache: Informer[StoredRecord] = Informer(client, RECORDS, namespace=namespace)
    await cache.load()
    archive = Archive(client, cache, namespace)
    due = {
        node: new for node, new in backup.records.items() if not holds(archive.cached(node), new)
    }
    replaced = {node for node in due if archive.cached(node)}
    if replaced and not force:
        raise NodekeeperError(
            f"nothing was imported: {namespace} has different records for "
            f"{listing(sorted(replaced))}; use --force to overwrite them"
        )
    running = set[str]()
    with suppress(MissingPermissionError):  # Only for advice, so no reason to refuse.
        running = {node.name for node in await client.list(NODES) if is_recorded(node, settings)}
    await _write_all(archive, due)
    return Imported(
        created=tuple(sorted(due.keys() - replaced)),
        replaced=tuple(sorted(replaced)),
        unchanged=tuple(sorted(backup.records.keys() - due.keys())),
        overruled=tuple(sorted(due.keys() & running)),
    )


async def _write_all(archive: Archive, due: dict[str, Contents]) -> None:
    written, failures = list[str](), list[str]()

    async def write(node: str) -> None:
        try:
            await archive.write(node, archive.cached(node), as_patch(node, due[node]))
        except ApiError as cause:
            failures.append(f"cannot write the record of {node}: {cause}")
        else:
            written.append(node)

    await for_each(takewhile(lambda _: not failures, due), write)
    if failures:
        raise NodekeeperError(
            f"{failures[0]} ({len(written)} of {len(due)} were written; it is safe to import again)"
        )


def _parse_record(manifest: Manifest, source: str) -> tuple[str, Contents] | str:
    """A node's name and its record, or the name of a ConfigMap that is not meant as one."""

    def mistake(problem: str, keys: Sequence[str]) -> NodekeeperError:
        return NodekeeperError(f"{source}, line {manifest.line_of(*keys)}: {problem}")

    body = manifest.body
    if body["kind"] != "ConfigMap":
        raise mistake(f"records are ConfigMaps, and its kind is {body['kind']!r}", ["kind"])
    # A misspelt `data` would otherwise give a record with nothing in it.
    if unknown := sorted(body.keys() - _CONFIG_MAP_FIELDS):
        raise mistake(
            f"a ConfigMap has no field {unknown[0]!r}; check its indentation", unknown[:1]
        )
    try:
        config_map = _decode(body)
    except ValueError as cause:
        raise mistake(f"not a valid ConfigMap: {cause}", ["metadata"]) from None
    name, node = config_map.metadata.name, config_map.metadata.annotations.get(NODE_NAME)
    if node and name != record_name(node):
        problem = f"the record of {node!r} must be called {record_name(node)}"
        raise mistake(problem, ["metadata", "name"])
    if not (node or name.startswith("node-taints-")):
        return name
    if not (node and (record := read_record(config_map))):
        raise mistake(f"{name} names no node: {_NAMELESS}", ["metadata", "annotations"])
    if record.contents is None:
        raise mistake(f"the record of {node}: {record.problem}", ["data", record.data_key])
    return node, record.contents


def _decode(body: Json) -> ConfigMap:
    metadata = body.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        raise ValueError("it has no metadata.name")
    if strays := sorted(metadata.keys() & {"data", "binaryData"}):
        raise ValueError(f"{strays[0]} is under metadata; check its indentation")
    # The rest belongs to the cluster that the file came from.
    kept = {"name": metadata["name"], "annotations": metadata.get("annotations") or {}}
    return msgspec.json.decode(json.dumps({**body, "metadata": kept}), type=ConfigMap)


def _with_data(config_map: ConfigMap) -> tuple[StoredRecord, str] | None:
    if not (record := read_record(config_map)):
        return None
    entries = {**(config_map.binary_data or {}), **(config_map.data or {})}
    return record, "" if record.node and record.contents else msgspec.json.encode(entries).decode()


def _by_node(record: StoredRecord) -> str:
    return record.node or record.name
