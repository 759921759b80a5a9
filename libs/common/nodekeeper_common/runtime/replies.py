"""What the reply to a write lacks. Admission can change a write that succeeds, and not say so."""

from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

K = TypeVar("K")


def differences(asked: object, stored: object, path: str = "") -> Iterator[str]:
    """The fields of a merge patch that `stored` doesn't show. What it has besides is no matter."""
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
    """The entries that we changed, and that are missing or as before.

    A third value is an adjustment: asking again would only be adjusted again.
    """
    return [
        key
        for key in {**before, **asked}
        if asked.get(key) != before.get(key)
        and stored.get(key) != asked.get(key)
        and (key not in asked or stored.get(key) in {None, before.get(key)})
    ]


def undone_members(before: Collection[K], asked: Collection[K], stored: Collection[K]) -> list[K]:
    """The members that we added and are missing, or removed and are there."""
    return undone_entries(*(dict.fromkeys(each, "") for each in (before, asked, stored)))
