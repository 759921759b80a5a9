"""Wall-clock time, and the forms in which Kubernetes and people write it."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], datetime]

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = f"({_NUMBER}) *({'|'.join(_SECONDS)}) *"
DURATION_PATTERN = f"(?:{_NUMBER}|(?:{_PART})+)"
# Keeps `now + duration` far inside what a datetime can hold.
_LONGEST = timedelta(days=36500)


def utc_now() -> datetime:
    return datetime.now(UTC)


def earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def format_time(moment: datetime) -> str:
    """RFC 3339 in UTC with whole seconds, as in the API's own timestamps."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_micro_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_time(text: str | None) -> datetime | None:
    """Read a timestamp that anyone may have edited. Nonsense is None; no offset means UTC."""
    try:
        moment = datetime.fromisoformat((text or "").strip().upper())
    except ValueError:
        return None
    if not 1970 <= moment.year < 9000:
        return None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_duration(text: str) -> timedelta:
    """Read Go's durations, `30d`, or a bare number of seconds."""
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError("use a duration such as 300s, 5m, 1h30m or 30d")
    parts = re.findall(_PART, text) or [(text, "s")]
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST.total_seconds():
        raise ValueError("use a duration of at most 100 years")
    return timedelta(seconds=seconds)


def format_duration(span: timedelta) -> str:
    """The two largest units, such as `1h30m`."""
    seconds = max(span.total_seconds(), 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds else "0s"
    rest, parts = int(seconds), list[str]()
    for unit in "dhms":
        count, rest = divmod(rest, int(_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
