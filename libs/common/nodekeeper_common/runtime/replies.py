"""Compares a write with its reply, because admission can silently change a successful write."""

from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

K = TypeVar("K")


def differences(asked: object, stored: object, path: str = "") -> Iterator[str]:
    """The fields of a merge patch that `stored` does not show. Extra fields in it are ignored."""
    if isinstance(asked, dict) and isinstance(stored, dict | None):
        for key, value in asked.items():
            yield from differences(value, (stored or {}).get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(asked, list | tuple) and isinstance(stored, list) and len(asked) == len(stored):
        if any(any(differences(*pair, path)) for pair in zip(asked, stored, strict=True)):
            yield path
    elif asked != stored and (asked or stored):  # The server leaves out empty values.
        yield path


def undone_entries(
    before: Mapping[K, str], asked: Mapping[K, str], stored: Mapping[K, str]
) -> list[K]:
    """The entries that we changed, and that are stored as missing or with their old value.

    If admission chose a third value, we accept it, because asking again would give the same result.
    """
    return [
        key
        for key in {**before, **asked}
        if asked.get(key) != before.get(key)
        and stored.get(key) != asked.get(key)
        and (key not in asked or stored.get(key) in {None, before.get(key)})
    ]


def undone_members(before: Collection[K], asked: Collection[K], stored: Collection[K]) -> list[K]:
    """The members that we added but are missing, and those that we removed but are still there."""
    return undone_entries(*(dict.fromkeys(each, "") for each in (before, asked, stored)))
