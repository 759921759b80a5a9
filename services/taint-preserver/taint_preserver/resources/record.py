"""The stored format: one ConfigMap for each node."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from nodekeeper_common.api import labels, resources
from nodekeeper_common.api.objects import ApiObject, Json, Metadata, Wire
from nodekeeper_common.clock import format_time, parse_time
from nodekeeper_common.nodes.taints import EFFECTS, Taint

T = TypeVar("T")

NODE_NAME = "nodetaintpreserver.example.com/node-name"
NODE_UID = "nodekeeper.io/node-uid"
NODE_VERSION = "nodekeeper.io/node-version"
GONE_SINCE = "nodekeeper.io/node-gone-since"
TAINTS = "preserved_taints_json"
LABELS = "preserved_labels_json"
IDENTITY = "identity_labels_json"

_RECORD_NAME = re.compile("node-taints-[0-9a-f]{64}")
_TAINT_FIELDS = {"key", "value", "effect", "timeAdded"}
_LONGEST_PROBLEM = 400


class Contents(Struct, frozen=True, kw_only=True, gc=False):
    """What a record says about its node."""

    node_uid: str | None = None
    """The UID of the saved Node. The original controller's records have none."""
    taints: tuple[Taint, ...] = ()
    labels: Mapping[str, str] = {}
    identity: Mapping[str, str | None] = {}
    """The identity labels when the record was saved, with None for those that the node lacked."""

    @property
    def empty(self) -> bool:
        return not (self.taints or self.labels)

    @property
    def summary(self) -> list[str]:
        pairs = (f"label {key}={value}" for key, value in self.labels.items())
        return [*map(str, self.taints), *pairs]


class StoredRecord(ApiObject, frozen=True, kw_only=True):
    """A ConfigMap that has a record's name."""

    node: str | None = None
    """The node's name, or None unless the annotation agrees with the ConfigMap's name."""
    contents: Contents | None = None
    """None if it is unreadable."""
    problem: str = ""
    data_key: str = ""
    """The entry that has the problem, if one does."""
    node_version: int = 0
    """The resourceVersion of the Node from which it was saved."""
    gone_since: datetime | None = None


def record_name(node: str) -> str:
    return f"node-taints-{hashlib.sha256(node.encode()).hexdigest()}"


def in_order(taints: Iterable[Taint]) -> tuple[Taint, ...]:
    """Sort the taints and drop their times, so that only a real change makes a record differ."""
    bare = {Taint(key=each.key, value=each.value, effect=each.effect) for each in taints}
    return tuple(sorted(bare, key=lambda taint: (taint.key, taint.effect)))


def as_patch(
    node: str, contents: Contents, *, node_version: str = "", gone_since: datetime | None = None
) -> Json:
    """A merge patch that writes this record, and leaves other people's entries alone."""
    taints = [{"key": t.key, "value": t.value, "effect": t.effect} for t in contents.taints]
    annotations = {
        NODE_NAME: node,
        NODE_UID: contents.node_uid,
        NODE_VERSION: node_version or None,
        GONE_SINCE: gone_since and format_time(gone_since),
    }
    data = {
        TAINTS: _compact(taints),
        LABELS: _compact(contents.labels) if contents.labels else None,
        IDENTITY: _compact(contents.identity) if contents.identity else None,
    }
    # A key can't be in both, and kubectl puts a file that is not UTF-8 in binaryData.
    binary = dict.fromkeys(data)
    return {"metadata": {"annotations": annotations}, "data": data, "binaryData": binary}


def as_manifest(node: str, patch: Json) -> Json:
    """The ConfigMap that `patch` describes, without a namespace."""
    annotations, data = (
        {key: value for key, value in entries.items() if value is not None}
        for entries in (patch["metadata"]["annotations"], patch["data"])
    )
    metadata = {"name": record_name(node), "annotations": annotations}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _compact(value: object) -> str:
    return msgspec.json.encode(value).decode()


class ConfigMap(Wire):
    metadata: Metadata
    # The data stays undecoded here, because most ConfigMaps are not records, and some are large.
    data: dict[str, msgspec.Raw] | None = None
    binary_data: dict[str, msgspec.Raw] | None = None


class _UnreadableError(Exception):
    def __init__(self, problem: str, data_key: str = "") -> None:
        super().__init__(problem)
        self.data_key = data_key


def read_record(config_map: ConfigMap) -> StoredRecord | None:
    """Read a record, or return None for any other ConfigMap.

    An invalid record has `problem` set.
    """
    metadata, annotations = config_map.metadata, config_map.metadata.annotations
    if not _RECORD_NAME.fullmatch(metadata.name):
        return None
    claimed, version = annotations.get(NODE_NAME), annotations.get(NODE_VERSION, "")
    node = claimed if claimed and record_name(claimed) == metadata.name else None
    contents, problem, data_key = None, "", ""
    try:
        if claimed and not node:
            raise _UnreadableError(
                f"its annotation names the node {claimed[:253]!r}, "
                f"whose record is called {record_name(claimed)}"
            )
        contents = _contents(config_map)
    except _UnreadableError as cause:
        problem, data_key = str(cause)[:_LONGEST_PROBLEM], cause.data_key
    return StoredRecord(
        **metadata.identity(),
        node=node,
        contents=contents,
        problem=problem,
        data_key=data_key,
        node_version=int(version) if re.fullmatch("[0-9]{1,20}", version) else 0,
        gone_since=parse_time(annotations.get(GONE_SINCE)),
    )


RECORDS = resources.CONFIG_MAPS.decoded(ConfigMap, read_record)


def _contents(config_map: ConfigMap) -> Contents:
    data, binary = config_map.data or {}, config_map.binary_data or {}
    # Either mistake would otherwise look like an empty record, which we would then overwrite.
    if misplaced := sorted(binary.keys() & {TAINTS, LABELS, IDENTITY}):
        raise _UnreadableError(f"{misplaced[0]} is in binaryData; store it in data, as UTF-8")
    if TAINTS not in data and (others := sorted({*data, *binary} - {LABELS, IDENTITY})):
        raise _UnreadableError(f"it has {others[0]!r}, but no {TAINTS}")

    def entry(key: str, read: Callable[[Any], T]) -> T:
        try:
            return _read_entry(bytes(data.get(key, b"null")), read)  # type: ignore[no-any-return]
        except ValueError as cause:
            raise _UnreadableError(f"{key}: {cause}", key) from None

    return Contents(
        node_uid=config_map.metadata.annotations.get(NODE_UID) or None,
        taints=entry(TAINTS, _taints),
        labels=entry(LABELS, _labels),
        identity=entry(IDENTITY, _identity),
    )


# The nodes of a pool have the same entries, so their records share one copy.
@lru_cache(maxsize=256)
def _read_entry(raw: bytes, read: Callable[[Any], object]) -> Any:
    text = msgspec.json.decode(raw)
    if not isinstance(text, str | None):
        raise ValueError("it must be text that holds JSON; put it in quotes")
    try:
        return read(json.loads((text or "").lstrip("\ufeff").strip() or "null"))
    except json.JSONDecodeError as cause:
        where = f"its line {cause.lineno}, column {cause.colno}"
        raise ValueError(f"not valid JSON at {where} ({cause.msg})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _taints(entries: Any) -> tuple[Taint, ...]:
    if not isinstance(entries, list | None):
        raise ValueError('use a list such as [{"key": "gpu", "effect": "NoSchedule"}]')
    taints: dict[tuple[str, str], Taint] = {}
    for number, entry in enumerate(entries or (), start=1):
        try:
            taint = _taint(entry)
        except ValueError as cause:
            raise ValueError(f"taint {number}: {cause}") from None
        if (twin := taints.setdefault((taint.key, taint.effect), taint)) != taint:
            raise ValueError(f"a node can't have both {twin} and {taint}")
    return in_order(taints.values())


def _taint(entry: Any) -> Taint:
    """Read one taint. Refuse what the API server would, since that would fail the whole restore."""
    if not isinstance(entry, dict):
        raise ValueError("use an object with key, value and effect")
    if unknown := sorted(entry.keys() - _TAINT_FIELDS):
        raise ValueError(f"{unknown[0]!r} is not one of key, value and effect")
    key, value, effect = (_text(entry, field) for field in ("key", "value", "effect"))
    if effect not in EFFECTS:
        raise ValueError(f"{effect!r} is not a valid effect: use one of {', '.join(EFFECTS)}")
    return Taint(key=labels.check_key(key), value=labels.check_value(value), effect=effect)


def _labels(entries: Any) -> dict[str, str]:
    if not isinstance(entries, dict | None):
        raise ValueError('use an object such as {"example.com/tier": "gold"}')
    return {labels.check_key(key): labels.check_value(_text(entries, key)) for key in entries or ()}


def _identity(entries: Any) -> dict[str, str | None]:
    return {key: None if entries[key] is None else value for key, value in _labels(entries).items()}


def _text(entries: Any, field: str) -> str:
    value = entries.get(field)
    if not isinstance(value, str | None):
        raise ValueError(f"put what follows {field!r} in double quotes")
    return value or ""
