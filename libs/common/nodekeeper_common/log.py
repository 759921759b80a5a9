"""Logging: constant messages with fields, one line each on standard output."""

import json
import logging
import traceback
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from loguru import logger

from nodekeeper_common.clock import format_micro_time
from nodekeeper_common.log_writer import LogWriter
from nodekeeper_common.text import printable

if TYPE_CHECKING:
    from loguru import Message

_writers: list[LogWriter] = []


# Fields are bound instead of passed as arguments, which loguru would use to format the message.
def debug(message: str, /, **fields: object) -> None:
    logger.bind(**fields).debug(message)


def info(message: str, /, **fields: object) -> None:
    logger.bind(**fields).info(message)


def warning(message: str, /, **fields: object) -> None:
    logger.bind(**fields).warning(message)


def error(message: str, /, **fields: object) -> None:
    logger.bind(**fields).error(message)


def bug(message: str, cause: BaseException, /, **fields: object) -> None:
    """Log an unexpected error with its stack, but without variables, which may hold tokens."""
    stack = "".join(traceback.format_tb(cause.__traceback__))
    error(message, error=f"{type(cause).__name__}: {cause}", stack=stack, **fields)


class Problems:
    """The problems that exist now.

    Each is logged once, however often and for however many keys it recurs.
    """

    def __init__(self) -> None:
        self._by_key: dict[Hashable, str] = {}
        self._holders = Counter[str]()

    def report(self, key: Hashable, message: str, cause: Exception, /, **fields: object) -> None:
        text = str(cause)
        if text not in self._holders:
            warning(message, error=text, **fields)
        self.resolve(key)
        self._by_key[key] = text
        self._holders[text] += 1

    def resolve(self, key: Hashable) -> None:
        if (text := self._by_key.pop(key, None)) is not None:
            self._holders[text] -= 1
            if not self._holders[text]:
                del self._holders[text]

    def first(self) -> str | None:
        return next(iter(self._holders), None)


def configure(level: str, style: str, stream: TextIO | None = None) -> None:
    def write(message: "Message") -> None:
        record = message.record
        head = {
            "time": format_micro_time(record["time"]),
            "level": record["level"].name.lower(),
            "msg": record["message"],
        }
        fields = {key: value for key, value in record["extra"].items() if key not in head}
        line = _as_json(head, fields) if style == "json" else _as_text(head, fields)
        if _writers:
            _writers[-1].write(line + "\n")
            return
        with suppress(BrokenPipeError):
            print(line + "\n", end="", file=stream, flush=True)

    logger.remove()
    logger.add(write, level=level.upper(), format="{message}", backtrace=False, diagnose=False)
    # Libraries stay at warning: their debug lines can hold credentials.
    logging.basicConfig(handlers=[_Forwarder()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


@contextmanager
def never_blocking(descriptor: int = 1) -> Iterator[None]:
    """Write the log from a thread, so that a service keeps working when nobody reads its log."""
    writer = LogWriter(
        descriptor, lambda count: warning("the log was blocked", dropped_lines=count)
    )
    _writers.append(writer)
    try:
        yield
    finally:
        # If the thread is still blocked, the writer stays in place. Otherwise the next line would
        # block the exit.
        if writer.close(seconds=2):
            _writers.remove(writer)


def _as_json(head: dict[str, str], fields: dict[str, object]) -> str:
    flat = {
        key: value if isinstance(value, str | int | float | None) else str(value)
        for key, value in fields.items()
    }
    return json.dumps({**head, **flat})


def _as_text(head: dict[str, str], fields: dict[str, object]) -> str:
    pairs = (f"{key}={json.dumps(str(value), ensure_ascii=False)}" for key, value in fields.items())
    return printable(" ".join([head["time"], head["level"].upper().ljust(7), head["msg"], *pairs]))


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields = {"logger": record.name}
        if record.exc_info and (cause := record.exc_info[1]):
            fields["error"] = f"{type(cause).__name__}: {cause}"
        (error if record.levelno >= logging.ERROR else warning)(record.getMessage(), **fields)
