"""Wall-clock time, and the forms in which Kubernetes and people write it."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import durationpy

Clock = Callable[[], datetime]

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = f"({_NUMBER}) *(ns|us|µs|ms|s|m|h|d) *"
# The chart's schema uses this pattern too. It is stricter than durationpy, which also accepts
# signs, weeks, months and years.
DURATION_PATTERN = f"(?:{_NUMBER}|(?:{_PART})+)"
# This limit keeps `now + duration` well within what a datetime can hold.
_LONGEST = timedelta(days=36500)


def utc_now() -> datetime:
    return datetime.now(UTC)


class MovableClock:
    """The clock that a service decides by. Tests move it forward instead of waiting."""

    def __init__(self) -> None:
        self._ahead = timedelta()
        self._handlers: list[Callable[[], object]] = []

    def __call__(self) -> datetime:
        return utc_now() + self._ahead

    def on_move(self, handler: Callable[[], object]) -> None:
        self._handlers.append(handler)

    def move(self, by: timedelta) -> None:
        self._ahead += by
        for handler in self._handlers:
            handler()


CLOCK = MovableClock()


def earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def end_of_wait(start: datetime, wait: timedelta, now: datetime) -> datetime:
    """When a wait ends whose start was stamped by another machine's clock.

    If the start lies further in the future than the wait is long, that clock is wrong, and the wait
    ends now.
    """
    return start + wait if start <= now + wait else now


def format_time(moment: datetime) -> str:
    """RFC 3339 in UTC with whole seconds, as in the API's own timestamps."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_micro_time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_time(text: str | None) -> datetime | None:
    """Read a timestamp that anyone may have edited.

    Returns None if it is invalid. A time without an offset is UTC.
    """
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
    spelt = text.replace(" ", "") + ("s" if re.fullmatch(_NUMBER, text) else "")
    with suppress(durationpy.DurationError):
        if (span := durationpy.from_str(spelt)) <= _LONGEST:
            return span
    raise ValueError("use a duration of at most 100 years")


def format_duration(span: timedelta) -> str:
    """The two largest units, such as `1h30m`."""
    seconds = max(span.total_seconds(), 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms" if seconds else "0s"
    rest, parts = int(seconds), list[str]()
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, length)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
