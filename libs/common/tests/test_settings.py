import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_common.api.labels import Selector
from nodekeeper_common.clock import format_duration, parse_duration, parse_time
from nodekeeper_common.errors import UsageError
from nodekeeper_common.service import setting_types
from nodekeeper_common.service.settings import NodeSettings, setting

GOOD = [
    (setting_types.DURATION, "300s", timedelta(seconds=300)),
    (setting_types.DURATION, "1h30m", timedelta(minutes=90)),
    (setting_types.DURATION, "1.5s", timedelta(seconds=1.5)),
    (setting_types.DURATION, "500ms", timedelta(seconds=0.5)),
    (setting_types.DURATION, "30d", timedelta(days=30)),
    (setting_types.DURATION, "45", timedelta(seconds=45)),
    (setting_types.DURATION, "0", timedelta()),
    (setting_types.SWITCH, "TRUE", True),
    (setting_types.SWITCH, "Yes", True),
    (setting_types.SWITCH, "0", False),
    (setting_types.SWITCH, "no", False),
    (setting_types.COUNT, "3", 3),
    (setting_types.list_of(setting_types.KEY_PREFIX), " a/ ,,b.io/\r\nc\n", ("a/", "b.io/", "c")),
    (setting_types.LABELS, "a.io/b=c, empty=", {"a.io/b": "c", "empty": ""}),
]
BAD = [
    (setting_types.DURATION, "5 minutes"),
    (setting_types.DURATION, "-5s"),
    (setting_types.DURATION, "1h30"),
    (setting_types.DURATION, "nan"),
    (setting_types.SWITCH, "maybe"),
    (setting_types.COUNT, "-1"),
    (setting_types.LABELS, "novalue"),
    (setting_types.LABELS, "a=b c"),
    (setting_types.KEY, "a/b/c"),
    (setting_types.NAMESPACE, "Default"),
    (setting_types.SELECTOR, "a in b"),
    (setting_types.SELECTOR, "a=b c"),
    (setting_types.SELECTOR, "a>b"),
    (setting_types.SELECTOR, "a=b,,c"),
]


@pytest.mark.parametrize(("form", "text", "value"), GOOD)
def test_a_value_is_read_as_people_type_it_and_the_chart_agrees(form, text, value):
    assert form.parse(text) == value
    assert re.search(form.schema["pattern"].replace("^(", "^(?:", 1), text)


@pytest.mark.parametrize(("form", "text"), BAD)
def test_a_bad_value_is_refused_by_the_service_and_the_chart(form, text):
    with pytest.raises(ValueError, match=r"use |write |needs "):
        form.parse(text)
    assert not re.search(form.schema["pattern"], text)


def test_an_error_names_the_setting_the_value_and_the_fix():
    with pytest.raises(UsageError, match="bad setting DRY_RUN='maybe': use true or false"):
        NodeSettings.from_env({"DRY_RUN": "maybe"})


def test_an_error_leaves_out_a_secret_and_names_the_alias_that_was_used():
    @dataclass(frozen=True, kw_only=True)
    class Settings(NodeSettings):
        pin: int = setting(setting_types.COUNT, "0", "", aliases=("CODE",), secret=True)

    assert Settings.from_env({"CODE": "7"}).pin == 7
    with pytest.raises(UsageError, match=r"^bad setting CODE: use"):
        Settings.from_env({"CODE": "hunter2"})


def test_an_empty_value_means_the_default():
    assert NodeSettings.from_env({"LEADER_ELECT": " ", "TAINT_KEY": ""}) == NodeSettings()


@pytest.mark.parametrize(
    ("env", "level"),
    [
        ({"RUST_LOG": "debug,kube=warn"}, "debug"),
        ({"RUST_LOG": "kube=debug"}, "info"),
        ({"RUST_LOG": "debug", "LOG_LEVEL": "WARN"}, "warning"),
    ],
)
def test_rust_log_counts_when_the_level_is_unset(env, level):
    assert NodeSettings.from_env(env).log_level == level


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("", True),
        ("pool=gpu", True),
        ("pool == gpu, size>3", True),
        ("size<4", False),
        ("pool!=gpu", False),
        ("zone!=a", True),
        ("pool in (cpu, gpu),!spot", True),
        ("pool notin (gpu)", False),
        ("example.com/empty=", True),
        ("spot", False),
    ],
)
def test_a_selector_means_what_it_does_for_kubectl(selector, matches):
    labels = {"pool": "gpu", "size": "4", "example.com/empty": ""}
    assert Selector.parse(selector).matches(labels) is matches
    assert re.search(setting_types.SELECTOR.schema["pattern"], selector)


@given(st.text("0123456789.dhmsµn -=!,()<>ai/", max_size=20))
def test_no_text_raises_anything_but_a_value_error(text):
    for form in (
        setting_types.DURATION,
        setting_types.SELECTOR,
        setting_types.LABELS,
        setting_types.COUNT,
    ):
        try:
            outcome = form.parse(text)
        except ValueError as error:
            outcome = str(error)
        assert outcome is not None


@given(st.integers(0, 3599))
def test_a_duration_under_an_hour_survives_being_shown(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds


def test_timestamps_are_read_in_any_offset_and_nonsense_is_none():
    moment = datetime(2025, 5, 13, 18, 35, 46, tzinfo=UTC)
    assert parse_time("2025-05-13T20:35:46+02:00") == parse_time("2025-05-13t18:35:46z") == moment
    assert parse_time("yesterday") is parse_time("9999-12-31T23:59:59Z") is parse_time(None) is None
