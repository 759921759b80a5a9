"""Windows, in virtual time."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_refresh.api.window import Window

DAYS = ["Monday", "tue", "WED", "Thursday", "fri", "Sat", "sunday"]


def opens(at, start="22:00", end="04:00", days=("Sat", "Sun")):
    window = Window(days=days, start=start, end=end, time_zone="Europe/Berlin")
    moment = datetime.fromisoformat(at)
    found = window.next_open(moment)
    return "now" if found == moment else found.astimezone(ZoneInfo("Europe/Berlin")).isoformat()


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        ("2026-01-10T02:00+01:00", "2026-01-10T22:00:00+01:00"),  # Friday night is not in it.
        ("2026-01-10T21:59:59+01:00", "2026-01-10T22:00:00+01:00"),
        ("2026-01-10T22:00+01:00", "now"),
        ("2026-01-11T04:00+01:00", "2026-01-11T22:00:00+01:00"),
        ("2026-01-12T03:59+01:00", "now"),  # Monday morning is Sunday's.
        ("2026-01-12T04:00+01:00", "2026-01-17T22:00:00+01:00"),
        ("2026-03-29T03:59+02:00", "now"),  # A night of five hours.
        ("2026-03-29T04:00+02:00", "2026-03-29T22:00:00+02:00"),
        ("2026-10-25T03:59+01:00", "now"),  # A night of seven.
        ("2026-10-25T04:00+01:00", "2026-10-25T22:00:00+01:00"),
    ],
)
def test_a_window_crosses_midnight_and_both_clock_changes(at, expected):
    assert opens(at) == expected


def test_a_time_that_the_clock_skips_comes_with_the_jump():
    assert opens("2026-03-29T01:00+01:00", "02:30", "05:00") == "2026-03-29T03:00:00+02:00"
    assert opens("2026-03-29T03:00+02:00", "01:00", "02:30") == "2026-04-04T01:00:00+02:00"
    assert opens("2026-03-29T01:00+01:00", "02:10", "02:50") == "2026-04-04T02:10:00+02:00"


def test_a_time_that_the_clock_repeats_counts_once():
    assert opens("2026-10-25T01:00+02:00", "02:10", "02:50") == "2026-10-25T02:10:00+02:00"
    assert opens("2026-10-25T02:20+01:00", "02:10", "02:50") == "2026-10-31T02:10:00+01:00"


def test_equal_times_make_a_whole_day():
    assert opens("2026-01-10T23:59+01:00", "00:00", "00:00", ("saturday",)) == "now"
    assert opens("2026-01-11T00:00+01:00", "0:00", "0:00", ("SAT",)) == "2026-01-17T00:00:00+01:00"


@given(
    days=st.sets(st.integers(0, 6), min_size=1),
    start=st.integers(0, 1439),
    end=st.integers(0, 1439),
    zone=st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe", "America/Santiago"]),
    minutes=st.integers(0, 525_600),
)
def test_what_is_called_open_is_inside_the_window_on_the_wall_clock(
    days, start, end, zone, minutes
):
    times = {key: f"{at // 60}:{at % 60:02}" for key, at in (("start", start), ("end", end))}
    window = Window(days=tuple(DAYS[day] for day in days), time_zone=zone, **times)
    moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)

    found = window.next_open(moment)

    assert moment <= found <= moment + timedelta(days=15)
    assert window.next_open(found) == found
    opened = found.astimezone(ZoneInfo(zone)).replace(tzinfo=None) - timedelta(minutes=start)
    assert opened.weekday() in days
    assert opened.hour * 60 + opened.minute < ((end - start) % 1440 or 1440)


def test_a_freeze_cuts_an_overnight_window_at_midnight():
    window = Window(start="22:00", end="04:00", freezes=("2026-01-11",))
    eve = datetime.fromisoformat("2026-01-10T23:00Z")

    assert window.closing(eve) == eve + timedelta(hours=1)
    assert window.next_open(eve + timedelta(hours=1)) == eve + timedelta(hours=25)


@pytest.mark.parametrize(
    ("text", "days", "end", "zone"),
    [
        ("Mon-Fri 09:00-17:00 Europe/Berlin", "mon tue wed thu fri", "17:00", "Europe/Berlin"),
        (" Saturday, sun 9:00 - 24:00 ", "sat sun", "00:00", "UTC"),
        ("Fri-Mon 22:00-06:00 UTC", "fri sat sun mon", "06:00", "UTC"),
    ],
)
def test_hours_are_read_as_people_write_them(text, days, end, zone):
    hours = Window.parse(text)
    assert (" ".join(hours.days), hours.end, hours.time_zone) == (days, end, zone)
