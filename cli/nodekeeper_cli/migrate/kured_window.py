"""kured's schedule as a NodeRefresh's window, which is never open when kured's is closed."""

import re
from zoneinfo import available_timezones

from nodekeeper_cli.migrate.kured_flags import Flags, invalid
from nodekeeper_cli.migrate.notes import Kind, NotCarriedError, Note
from nodekeeper_common.api.objects import Json

# In kured's order, which takes 0 for Sunday.
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_SPELLINGS = {
    word: number
    for number, day in enumerate(_DAYS)
    for word in (str(number), day[:2], day[:3], day)
}
_DAY_MINUTES = 24 * 60


def window_of(flags: Flags, notes: list[Note], *, has_hosts_zone: bool) -> Json | None:
    """None if kured may reboot at any time."""
    days = _days(flags)
    first, last = _seconds(flags, "start-time", "0:00"), _seconds(flags, "end-time", "23:59:59")
    # A window has whole minutes, so both ends move inwards. kured's last second is inside it.
    start, end = -(-first // 60), (last + 1) // 60
    if first > last:
        days, start, end = _overnight(days, start, end, notes)
    if not days or (first <= last and start >= end):
        raise NotCarriedError(
            "--reboot-days, --start-time, --end-time",
            "They leave kured no time to reboot in. Set reboots.spec.window.",
        )
    if len(days) == 7 and end - start == _DAY_MINUTES:
        return None
    names = [_DAYS[day % 7][:3].title() for day in range(1, 8) if day % 7 in days]
    window = {"days": names} if len(days) < 7 else {}
    zone = _zone(flags, notes, has_hosts_zone=has_hosts_zone)
    return {**window, "start": _clock(start), "end": _clock(end), "timeZone": zone}


def _overnight(
    days: set[int], start: int, end: int, notes: list[Note]
) -> tuple[set[int], int, int]:
    """kured allows the morning and the evening of each day. A window runs on into the next day."""
    evening = _DAY_MINUTES - start
    nights = {day for day in days if (day + 1) % 7 in days}
    choices = [
        (len(days) * evening, days, start, _DAY_MINUTES),
        (len(days) * end, days, 0, end),
        (len(nights) * (evening + end), nights, start, end),
    ]
    allowed = len(days) * (evening + end)
    minutes, days, start, end = max(choices, key=lambda choice: choice[0])
    if minutes < allowed:
        message = (
            "kured's window crosses midnight, and is open on the morning and the evening of each "
            "day that it names. Here a window has one start, so this is the longest one that fits "
            f"inside kured's: {minutes / 60:g} of its {allowed / 60:g} hours a week."
        )
        notes.append(Note(Kind.DIFFERS, "--reboot-days", message))
    return days if minutes else set(), start, end


def _days(flags: Flags) -> set[int]:
    words = flags.items("reboot-days")
    try:
        return {_SPELLINGS[word.lower()] for word in (_DAYS if words is None else words)}
    except KeyError:
        raise invalid("reboot-days", "days such as sa, sat, saturday or 6, with commas") from None


def _seconds(flags: Flags, name: str, default: str) -> int:
    pattern = r"([01]?[0-9]|2[0-3])(?::([0-5][0-9])(?::([0-5][0-9]))?)?(am|pm)?"
    parts = re.fullmatch(pattern, flags.text(name, default).lower())
    if not parts or (parts[4] and int(parts[1]) > 12):
        raise invalid(name, "a time such as 2am, 02:30pm, 14 or 14:30")
    hour = int(parts[1]) % 12 + 12 * (parts[4] == "pm") if parts[4] else int(parts[1])
    return hour * 3600 + int(parts[2] or 0) * 60 + int(parts[3] or 0)


def _zone(flags: Flags, notes: list[Note], *, has_hosts_zone: bool) -> str:
    zone = flags.text("time-zone") or "UTC"
    if zone == "Local":
        zone = flags.env.values.get("TZ", "").removeprefix(":")
        if not zone and (has_hosts_zone or "TZ" in flags.env.unread):
            raise NotCarriedError(
                "--time-zone",
                "Local is a zone that only the node knows. Write its name, such as Europe/Berlin, "
                "into a copy of the DaemonSet, and run this command on that file.",
            )
        if not zone:
            message = "Local is the container's zone, which is UTC, and not the node's."
            notes.append(Note(Kind.DIFFERS, "--time-zone", message))
            return "UTC"
    if zone not in available_timezones():
        raise invalid("time-zone", "an IANA time zone, such as Europe/Berlin")
    return zone


def _clock(minutes: int) -> str:
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}"
