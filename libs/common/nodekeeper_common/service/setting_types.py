"""The types that settings have, read as people type them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from nodekeeper_common.api import labels
from nodekeeper_common.clock import DURATION_PATTERN, parse_duration

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class SettingType(Generic[T_co]):
    parse: Callable[[str], T_co]
    """It raises ValueError with a message that says how to fix the value."""
    schema: Mapping[str, Any]
    """JSON Schema of the chart value, so that Helm refuses what the service would."""


def text_schema(pattern: str) -> dict[str, Any]:
    """The schema of a string that matches the pattern, or is empty to ask for the default."""
    return {"type": "string", "pattern": f"^({pattern})?$"}


def matching(pattern: str, fix: str) -> SettingType[str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(fix)
        return text

    return SettingType(parse, text_schema(pattern))


def optional(type_: SettingType[T]) -> SettingType[T | None]:
    return SettingType(lambda text: type_.parse(text) if text else None, type_.schema)


def choice(*options: str, **synonyms: str) -> SettingType[str]:
    def parse(text: str) -> str:
        word = synonyms.get(text.lower(), text.lower())
        if word not in options:
            raise ValueError(f"use one of {', '.join(options)}")
        return word

    return SettingType(parse, text_schema("(?i:" + "|".join([*options, *synonyms]) + ")"))


def list_of(type_: SettingType[T]) -> SettingType[tuple[T, ...]]:
    def parse(text: str) -> tuple[T, ...]:
        entries = (entry.strip() for entry in re.split(r"[,\r\n]", text))
        return tuple(type_.parse(entry) for entry in entries if entry)

    entry = type_.schema.get("pattern", "^[^,]*$")[1:-1]
    schema = text_schema(rf"\s*{entry}\s*([,\n]\s*{entry}\s*)*")
    return SettingType(parse, {**schema, "type": ["string", "array"], "items": type_.schema})


def _switch(text: str) -> bool:
    if text.lower() in {"true", "yes", "on", "1"}:
        return True
    if text.lower() in {"false", "no", "off", "0"}:
        return False
    raise ValueError("use true or false")


def _positive_duration(text: str) -> timedelta:
    if not (span := parse_duration(text)):
        raise ValueError("use a duration above zero, such as 60s")
    return span


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"write {text!r} as key=value")
    return labels.check_key(key.strip()), labels.check_value(value.strip())


def _url(text: str) -> str:
    try:
        url = urlsplit(text)
        if re.fullmatch(_URL_PATTERN, text) and url.hostname and url.port != 0:
            return text
    except ValueError:
        pass
    raise ValueError("use a URL such as https://example.com/path, without user or password")


_URL_PATTERN = r"(?i:https?)://[^\s/?#@]+([/?][^\s#]*)?"
_DURATION = {**text_schema(DURATION_PATTERN), "type": ["string", "number"], "minimum": 0}
_DIGITS = matching("[0-9]{1,9}", "use a whole number, 0 or more")
_VALUE = f"({labels.WORD_PATTERN})?"
_PAIRS = list_of(SettingType(_label, text_schema(f"{labels.KEY_PATTERN} *= *{_VALUE}")))
_TERM = (
    rf"\s*(!\s*{labels.KEY_PATTERN}|{labels.KEY_PATTERN}"
    rf"(\s*(==?|!=)\s*{_VALUE}|\s*[<>]\s*[0-9]+|\s+(not)?in\s*\([-A-Za-z0-9_.,\s]*\))?)\s*"
)

TEXT = SettingType(str, {"type": "string"})
PATH = SettingType(Path, {"type": "string"})
URL = SettingType(_url, text_schema(_URL_PATTERN))
SWITCH = SettingType(
    _switch,
    {
        **text_schema("(?i:true|false|yes|no|on|off|1|0)"),
        "type": ["boolean", "string", "integer"],
        "minimum": 0,
        "maximum": 1,
    },
)
COUNT = SettingType(
    lambda text: int(_DIGITS.parse(text)),
    {**_DIGITS.schema, "type": ["integer", "string"], "minimum": 0},
)
DURATION = SettingType(parse_duration, _DURATION)
POSITIVE_DURATION = SettingType(
    _positive_duration,
    {**_DURATION, "exclusiveMinimum": 0, "not": {"type": "string", "pattern": "^[^1-9]+$"}},
)
NAMESPACE = matching(labels.NAME_PATTERN, "use at most 63 lower-case letters, digits and '-'")
OBJECT_NAME = matching(labels.SUBDOMAIN_PATTERN, "use lower-case letters, digits, '-' and '.'")
KEY = SettingType(labels.check_key, text_schema(labels.KEY_PATTERN))
KEY_PREFIX = matching("[-A-Za-z0-9_./]+", "use the start of a key, such as example.com/")
LABELS = SettingType(
    lambda text: dict(_PAIRS.parse(text)),
    {
        **_PAIRS.schema,
        "type": ["string", "array", "object"],
        "propertyNames": KEY.schema,
        "additionalProperties": {**text_schema(_VALUE), "type": ["string", "boolean", "integer"]},
    },
)
SELECTOR = SettingType(labels.Selector.parse, text_schema(f"{_TERM}(,{_TERM})*"))
