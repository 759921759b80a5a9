"""Tracks which optional fields of a child we have set.

When a field is dropped from the MyApp, we remove it from the child only if we were the ones who set
it.
"""

from nodekeeper_common.api.objects import Json

# A child of the original controller has no list of our fields. On such a child, these count as
# ours.
_FIRST_FIELDS = (
    "envFrom",
    "limits.memory",
    "livenessProbe",
    "nodeSelector.",
    "priorityClassName",
    "readinessProbe",
    "requests.",
    "schedulerName",
    "startupProbe",
)


class OwnFields:
    def __init__(self, stored: str | None) -> None:
        self._before = None if stored is None else set(stored.split(","))
        self._now: list[str] = []

    def held(self, field: str) -> bool:
        return field.startswith(_FIRST_FIELDS) if self._before is None else field in self._before

    def put(self, parent: Json, path: tuple[str, ...] | str, value: object) -> None:
        """Set a field. None removes it if we set it, and leaves it if someone else did."""
        keys = (path,) if isinstance(path, str) else path
        field = ".".join(keys)
        if value is not None:
            self._now.append(field)
        if value is not None or self.held(field):
            _set(parent, keys, value)

    def offer(self, parent: Json, path: tuple[str, ...], value: object) -> None:
        """Like `put`, but a value that someone else has set stays."""
        if self.held(".".join(path)) or not value_at(parent, path):
            self.put(parent, path, value)

    def __str__(self) -> str:
        return ",".join(sorted(self._now))


def value_at(parent: Json, path: tuple[str, ...]) -> object:
    key, *rest = path
    return value_at(parent.get(key, {}), tuple(rest)) if rest else parent.get(key)


def set_unless_empty(parent: Json, key: str, value: object) -> None:
    """The API server stores no empty list or map, so we must expect none."""
    if value in (None, [], {}):
        parent.pop(key, None)
    else:
        parent[key] = value


def entry(entries: list[Json], key: str, value: object) -> Json:
    """The entry with this key, added if there is none."""
    for each in entries:
        if each.get(key) == value:
            return each
    entries.append({key: value})
    return entries[-1]


def _set(parent: Json, keys: tuple[str, ...], value: object) -> None:
    if len(keys) > 1:
        inner = parent.get(keys[0], {})
        _set(inner, keys[1:], value)
        value = inner
    set_unless_empty(parent, keys[0], value)
