"""Formats text from the cluster for people to read."""

from collections.abc import Iterable, Mapping


def printable(text: str) -> str:
    """Spell out control characters, so that text can neither forge a line nor drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(items: Iterable[str], *, limit: int = 5) -> str:
    """Join the items with commas. A long list is cut short, and ends with its count."""
    names = list(items)
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown}, ... ({len(names)} in all)"


def with_reasons(reasons: Mapping[str, str]) -> str:
    """List each name with its reason, as in `a (why), b (why)`."""
    return listing(f"{name} ({reasons[name]})" for name in sorted(reasons))
