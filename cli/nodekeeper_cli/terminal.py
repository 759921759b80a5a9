"""Output. Everything passes through `plain`, so cluster text is never markup or an escape."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta

import msgspec
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from nodekeeper_common.clock import format_duration, format_time
from nodekeeper_common.text import printable

Cell = str | Text | None

# Rich needs seconds to lay out thousands of rows, so a longer table is only padded.
_LONG_TABLE = 200

# Into a pipe, nothing is wrapped, so that grep finds whole lines.
console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def plain(text: Cell, style: str = "") -> Text:
    return text if isinstance(text, Text) else Text(printable(text or "-"), style)


def say(text: Cell, style: str = "") -> None:
    console.print(plain(text, style))


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> RenderableType:
    """Columns as kubectl lays them out. Only the last one wraps."""
    if len(rows := list(rows)) > _LONG_TABLE:
        return _padded([headers, *rows])
    result = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for number, header in enumerate(headers, start=1):
        result.add_column(header, no_wrap=number < len(headers), overflow="fold")
    for row in rows:
        result.add_row(*map(plain, row))
    return result


def _padded(rows: Sequence[Sequence[Cell]]) -> Segments:
    lines = [[plain(cell).plain for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return Segments(Segment(f"{line}\n") for line in padded)


def facts(rows: Iterable[tuple[str, Cell]]) -> None:
    """Indented lines of a label and a text. Those without a text are left out."""
    if lines := [(plain(label, "dim"), text) for label, text in rows if text]:
        console.print(Padding.indent(table(["", ""], lines), 2))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    # ASCII only, so that no control character reaches a terminal.
    print(json.dumps(msgspec.to_builtins(value), indent=2), flush=True)


def progress(doing: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(plain(doing)) if sys.stderr.isatty() else nullcontext()


def age(moment: datetime | None, now: datetime) -> str | None:
    if moment is None:
        return None
    return format_duration(timedelta(seconds=round((now - moment).total_seconds())))


def relative(moment: datetime | None, now: datetime) -> str | None:
    if moment is None:
        return None
    return f"in {age(now, moment)}" if moment > now else f"{age(moment, now)} ago"


def when(moment: datetime | None, now: datetime) -> str | None:
    return f"{format_time(moment)} ({relative(moment, now)})" if moment else None
