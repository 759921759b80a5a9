"""Where a child differs from what its MyApp asks for, field by field."""

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

import msgspec

from myapp_operator.resources.apps import Adjustment
from myapp_operator.resources.children import Kind
from nodekeeper_common.api.objects import Json


class Gap(NamedTuple):
    kind: Kind
    field: str
    stored: object
    wanted: object

    def accepted(self) -> Adjustment:
        """It stops matching as soon as either the MyApp or the child changes this field."""
        values = msgspec.json.encode((self.stored, self.wanted), order="sorted")
        return Adjustment(self.kind.value, self.field, sha256(values).hexdigest()[:12])


def gaps_between(kind: Kind, stored: Json, wanted: Json) -> tuple[Gap, ...]:
    have, want = dict(_fields(stored, "")), dict(_fields(wanted, ""))
    return tuple(
        Gap(kind, field.removeprefix("."), have.get(field), want.get(field))
        for field in want | have
        if have.get(field) != want.get(field)
    )


def difference(old: Json, new: Json) -> Json:
    """The merge patch from one to the other. An absent map is the same as an empty one."""
    patch: Json = {key: None for key in old if key not in new}
    for key, value in new.items():
        if isinstance(value, dict):
            if inner := difference(old.get(key) or {}, value):
                patch[key] = inner
        elif value != old.get(key):
            patch[key] = value
    return patch


def _fields(value: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, f"{path}.{key}")
    elif isinstance(value, list) and (named := _by_name(value)):
        # By name, so that an entry that admission adds doesn't hide what became of ours.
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
