"""Maintenance windows, freezes and pods' protected hours, on the wall clock of their time zone."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice, takewhile
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, Struct, field

_SPELLINGS = (
    ("mon", "monday"),
    ("tue", "tues", "tuesday"),
    ("wed", "wednesday"),
    ("thu", "thur", "thurs", "thursday"),
    ("fri", "friday"),
    ("sat", "saturday"),
    ("sun", "sunday"),
)
_WEEKDAYS = {word: number for number, words in enumerate(_SPELLINGS) for word in words}
_DAY = timedelta(days=1)
_FOREVER = datetime(8999, 1, 1, tzinfo=UTC)
_HOURS = re.compile(
    r"(?:(?P<days>[A-Za-z, -]+?) +)?(?P<start>[0-9:]+) *- *(?P<end>[0-9:]+)(?: +(?P<zone>\S+))?"
)

Span = tuple[datetime, datetime]


class Window(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """`days` are those on which it opens. An end that is not after the start is the next day's."""

    days: tuple[str, ...] = tuple(words[0] for words in _SPELLINGS)
    start: str | None = None
    end: str | None = None
    time_zone: str = "UTC"
    strict: bool = False
    """Whether an action, too, begins only while it is open."""
    freezes: Annotated[tuple[str, ...], Meta(max_length=64)] = field(default=(), name="except")

    def __post_init__(self) -> None:
        if not self.days:
            raise ValueError("days is empty: name a day, or leave it out for every day")
        for day in self.days:
            _weekday(day)
        if (self.start is None) != (self.end is None) or not (self.start or self.freezes):
            raise ValueError("a window needs both start and end, or except, or all three")
        for given in (it for it in (self.start, self.end) if it is not None):
            _time(given)
        for each in self.freezes:
            _dates(each)
        try:
            ZoneInfo(self.time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f"{self.time_zone!r} is not an IANA time zone, such as Europe/Berlin"
            ) from None

    @classmethod
    def parse(cls, text: str) -> "Window":
        """Read hours such as `Mon-Fri 09:00-17:00 Europe/Berlin`, or raise ValueError."""
        if not (parts := _HOURS.fullmatch(text.strip().replace("\N{EN DASH}", "-"))):
            raise ValueError("use hours such as Mon-Fri 09:00-17:00 Europe/Berlin")
        days = []
        for entry in (parts["days"] or "Mon-Sun").split(","):
            first, last = (_weekday(it.strip()) for it in (entry.split("-", 1) * 2)[:2])
            days += [_SPELLINGS[(first + n) % 7][0] for n in range((last - first) % 7 + 1)]
        end = "00:00" if parts["end"] == "24:00" else parts["end"]
        return cls(
            days=tuple(days), start=parts["start"], end=end, time_zone=parts["zone"] or "UTC"
        )

    def next_open(self, moment: datetime) -> datetime:
        """`moment` itself if the window is open then, else when it next opens."""
        return max(self.opening(moment), moment)

    def opening(self, moment: datetime) -> datetime:
        """When it opened, if it is open at `moment`, else when it next opens."""
        return next(self.spans(moment))[0]

    def closing(self, moment: datetime) -> datetime:
        """When it next closes. For a window that stays open for weeks, this is only a next look."""
        spans = self.spans(moment)
        closes = next(spans)[1]
        for opens, later in islice(spans, 14):
            if opens > closes:
                break
            closes = later
        return closes

    def is_frozen(self, moment: datetime) -> bool:
        return self._thaw(moment.astimezone(ZoneInfo(self.time_zone)).date()) is not None

    def spans(self, moment: datetime) -> Iterator[Span]:
        """The times in which it is open, in order, from the first that ends after `moment`."""
        zone = ZoneInfo(self.time_zone)
        start, end = _time(self.start or "0:00"), _time(self.end or "0:00")
        weekdays = set(map(_weekday, self.days))
        day = moment.astimezone(zone).date() - _DAY
        while day < _FOREVER.date():
            if day.weekday() in weekdays:
                last_day = day if end > start else day + _DAY
                opens = _first_reaching(day, start, zone)
                closes = _first_reaching(last_day, end, zone)
                # A freeze takes whole days, so it can cut an overnight window at midnight.
                if self._thaw(day):
                    opens = _first_reaching(day + _DAY, time(), zone)
                if self._thaw(last_day):
                    closes = _first_reaching(last_day, time(), zone)
                # A clock change can swallow a short window whole.
                if max(opens, moment) < closes:
                    yield opens, closes
            day = max(day + _DAY, (self._thaw(day) or day) - _DAY)
        yield _FOREVER, _FOREVER

    def _thaw(self, day: date) -> date | None:
        """The day after the freeze that includes this day, if one does."""
        ends = (last + _DAY for first, last in map(_dates, self.freezes) if first <= day <= last)
        return max(ends, default=None)


def leave_no_gap(window: Window | None, hours: Sequence[Window], now: datetime) -> bool:
    """Whether `hours` together cover all of the window's next four weeks of openings."""
    window = window or Window(start="0:00", end="0:00")
    horizon = window.next_open(now) + 28 * _DAY
    for opens, closes in takewhile(lambda span: span[0] < horizon, window.spans(now)):
        moment = max(opens, now)
        while moment < closes:
            covering = [it.closing(moment) for it in hours if it.opening(moment) <= moment]
            if not covering:
                return False
            moment = max(covering)
    return True


def _weekday(word: str) -> int:
    if word.lower() not in _WEEKDAYS:
        raise ValueError(f"{word!r} is not a day of the week, such as Sat or Saturday")
    return _WEEKDAYS[word.lower()]


@lru_cache(maxsize=256)
def _dates(text: str) -> tuple[date, date]:
    """The first and the last day of an entry of `except`."""
    with suppress(ValueError):
        if re.fullmatch(r"[12]\d{3}-\d\d-\d\d(/[12]\d{3}-\d\d-\d\d)?", text):
            first, last = map(date.fromisoformat, (text[:10], text[-10:]))
            if first <= last:
                return first, last
    raise ValueError(
        f"{text!r} is not a date such as 2027-04-02, or a range such as 2026-12-20/2027-01-04"
    )


def _time(text: str) -> time:
    if not (parts := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text)):
        raise ValueError(f'{text!r} is not a time from "00:00" to "23:59"')
    return time(int(parts[1]), int(parts[2]))


def _first_reaching(day: date, wall: time, zone: ZoneInfo) -> datetime:
    """The first moment at which the clock reads this time or, if it is skipped, jumps past it."""
    wanted = datetime.combine(day, wall)
    moment = min(wanted.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    while moment.astimezone(zone).replace(tzinfo=None) < wanted:
        moment += timedelta(minutes=1)
    return moment
