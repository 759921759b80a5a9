"""Where a child differs from what its MyApp asks for, field by field."""

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

import msgspec

from myapp_operator.resources.apps import Adjustment
from myapp_operator.resources.children import Kind
from nodekeeper_common.api.objects import Json


class FieldDiff(NamedTuple):
    kind: Kind
    field: str
    stored: object
    wanted: object

    def accepted(self) -> Adjustment:
        """Record this difference as accepted.

        The record stops matching when the field changes in either the MyApp or the child.
        """
        values = msgspec.json.encode((self.stored, self.wanted), order="sorted")
        return Adjustment(self.kind.value, self.field, sha256(values).hexdigest()[:12])


def diffs_between(kind: Kind, stored: Json, wanted: Json) -> tuple[FieldDiff, ...]:
    have, want = dict(_fields(stored, "")), dict(_fields(wanted, ""))
    return tuple(
        FieldDiff(kind, field.removeprefix("."), have.get(field), want.get(field))
        for field in want | have
        if have.get(field) != want.get(field)
    )


def merge_patch(old: Json, new: Json) -> Json:
    """The merge patch that turns `old` into `new`. An absent map is the same as an empty one."""
    patch: Json = {key: None for key in old if key not in new}
    for key, value in new.items():
        if isinstance(value, dict):
            if inner := merge_patch(old.get(key) or {}, value):
                patch[key] = inner
        elif value != old.get(key):
            patch[key] = value
    return patch


def _fields(value: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, f"{path}.{key}")
    elif isinstance(value, list) and (named := _by_name(value)):
        # Entries are compared by name, so that one that admission adds doesn't shift ours.
        yield path, list(named)
        for name, entry in named.items():
            yield from _fields(entry, f"{path}[{name}]")
    else:
        yield path, value


def _by_name(entries: list[object]) -> dict[str, Json] | None:
    named = {
        each["name"]: {key: value for key, value in each.items() if key != "name"}
        for each in entries
        if isinstance(each, dict) and "name" in each
    }
    return named if len(named) == len(entries) else None
