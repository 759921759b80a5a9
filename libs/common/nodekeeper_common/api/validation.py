"""Finds the mistakes in a manifest that the API server refuses in an object of any kind."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from nodekeeper_common.api.labels import check_key, check_value
from nodekeeper_common.api.objects import Json, Owner, Wire

FieldPath = tuple[str | int, ...]


class _OwnerReference(Owner):
    block_owner_deletion: bool = False


class _ManagedFields(Wire):
    manager: str = ""
    operation: str = ""
    api_version: str = ""
    time: str = ""
    fields_type: str = ""
    fields_v1: Json = {}
    subresource: str = ""


class ObjectMeta(Wire):
    """Every field that an object's metadata may have."""

    name: str
    generate_name: str = ""
    namespace: str = ""
    self_link: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[_OwnerReference, ...] = ()
    managed_fields: tuple[_ManagedFields, ...] = ()

    def __post_init__(self) -> None:
        for key, value in self.labels.items():
            check_key(key), check_value(value)
        for key in self.annotations:
            check_key(key.lower())


def unknown_fields(
    value: object, schema: inspect.Type, path: FieldPath = ()
) -> Iterator[FieldPath]:
    """The path of each field that the schema lacks. `msgspec.inspect.type_info` gives a schema."""
    if isinstance(schema, inspect.UnionType):
        for each in schema.types:
            yield from unknown_fields(value, each, path)
    elif isinstance(schema, inspect.CollectionType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_fields(item, schema.item_type, (*path, index))
    elif isinstance(schema, inspect.StructType) and isinstance(value, dict):
        known = {field.encode_name: field.type for field in schema.fields}
        for key, item in value.items():
            if key in known:
                yield from unknown_fields(item, known[key], (*path, key))
            else:
                yield (*path, key)


def describe_unknown(path: FieldPath) -> str:
    *parents, key = path
    parent = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parents)
    place = f"in {parent[1:]}" if parents else "at the top level"
    return f"unknown field `{key}` {place}; check its spelling and its indentation"


def without_nulls(value: Any) -> Any:
    """The API server treats a field that is null as one that is absent."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def read_metadata(manifest: Json) -> ObjectMeta:
    """Raises ValueError, with a message that names the field."""
    try:
        return msgspec.convert(without_nulls(manifest.get("metadata") or {}), ObjectMeta)
    except msgspec.ValidationError as cause:
        raise ValueError("metadata: " + str(cause).replace("`$", "`metadata")) from None
