"""Reads a backup of records, and checks all of it before any is written."""

import json
from collections.abc import Sequence

import msgspec

from nodekeeper_cli.manifests import Manifest, read_manifests
from nodekeeper_common.api import validation
from nodekeeper_common.api.objects import Json, Wire
from nodekeeper_common.errors import NodekeeperError
from taint_preserver.backup import NAMELESS, Backup
from taint_preserver.resources.record import (
    NODE_NAME,
    ConfigMap,
    Contents,
    read_record,
    record_name,
)


class _ConfigMapFields(Wire):
    api_version: str
    kind: str
    metadata: validation.ObjectMeta
    data: Json
    binary_data: Json
    immutable: bool


_SCHEMA = msgspec.inspect.type_info(_ConfigMapFields)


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


def _parse_record(manifest: Manifest, source: str) -> tuple[str, Contents] | str:
    """A node's name and its record, or the name of a ConfigMap that is not meant as one."""

    def mistake(problem: str, keys: Sequence[str | int]) -> NodekeeperError:
        return NodekeeperError(f"{source}, line {manifest.line_of(*keys)}: {problem}")

    body = manifest.body
    if body["kind"] != "ConfigMap":
        raise mistake(f"records are ConfigMaps, and its kind is {body['kind']!r}", ["kind"])
    # A misspelt `data` would otherwise give a record with nothing in it.
    if unknown := next(validation.unknown_fields(body, _SCHEMA), None):
        raise mistake(validation.describe_unknown(unknown), unknown)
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
        raise mistake(f"{name} names no node: {NAMELESS}", ["metadata", "annotations"])
    if record.contents is None:
        raise mistake(f"the record of {node}: {record.problem}", ["data", record.data_key])
    return node, record.contents


def _decode(body: Json) -> ConfigMap:
    metadata = body.get("metadata")
    if not isinstance(metadata, dict) or not metadata.get("name"):
        raise ValueError("it has no metadata.name")
    # The rest of the metadata belongs to the cluster that the file came from.
    kept = {"name": metadata["name"], "annotations": metadata.get("annotations") or {}}
    return msgspec.json.decode(json.dumps({**body, "metadata": kept}), type=ConfigMap)
