"""Maintenance windows, read on the wall clock of their time zone."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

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


class Window(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """`days` are those on which it opens. An end that is not after the start is the next day's."""

    days: tuple[str, ...] = tuple(words[0] for words in _SPELLINGS)
    start: str
    end: str
    time_zone: str = "UTC"
    strict: bool = False
    """Whether an action, too, begins only while it is open."""

    def __post_init__(self) -> None:
        if not self.days:
            raise ValueError("days is empty: name a day, or leave it out for every day")
        for day in self.days:
            if day.lower() not in _WEEKDAYS:
                raise ValueError(f"{day!r} is not a day of the week, such as Sat or Saturday")
        _time(self.start)
        _time(self.end)
        try:
            ZoneInfo(self.time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f"{self.time_zone!r} is not an IANA time zone, such as Europe/Berlin"
            ) from None

    def next_open(self, moment: datetime) -> datetime:
        """`moment` itself if the window is open then, else when it next opens."""
        return max(self.opening(moment), moment)

    def opening(self, moment: datetime) -> datetime:
        """When it opened, if it is open at `moment`, else when it next opens."""
        # A clock change can swallow a short window whole.
        return next(opens for opens, closes in self._spans(moment) if max(opens, moment) < closes)

    def closing(self, moment: datetime) -> datetime:
        """When it closes, if it is open at `moment`, else when it closes after next opening."""
        return next(closes for opens, closes in self._spans(moment) if max(opens, moment) < closes)

    def _spans(self, moment: datetime) -> Iterator[tuple[datetime, datetime]]:
        zone, start, end = ZoneInfo(self.time_zone), _time(self.start), _time(self.end)
        weekdays = {_WEEKDAYS[day.lower()] for day in self.days}
        day = moment.astimezone(zone).date() - _DAY
        while True:
            if day.weekday() in weekdays:
                last_day = day if end > start else day + _DAY
                yield _first_reaching(day, start, zone), _first_reaching(last_day, end, zone)
            day += _DAY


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
