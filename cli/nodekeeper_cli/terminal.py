"""Prints the command's output.

All text passes through `plain`, so text from the cluster is never read as markup or as an escape
sequence.
"""

import json
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta

import msgspec
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from nodekeeper_common.clock import format_duration, format_time
from nodekeeper_common.text import printable

Cell = str | Text | None

_GAP = 2
# A sentence in fewer columns than this is hard to read.
_NARROWEST = 40

# Output to a pipe is not wrapped, so that grep finds whole lines.
console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def plain(text: Cell, style: str = "") -> Text:
    return text if isinstance(text, Text) else Text(printable(text or "-"), style)


def say(text: Cell, style: str = "") -> None:
    console.print(plain(text, style))


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> RenderableType:
    """Lay out columns as kubectl does.

    The last one wraps, and moves below its row if space is short.
    """
    lines = [[plain(cell) for cell in row] for row in rows]
    if any(headers):
        lines.insert(0, [plain(header, "bold") for header in headers])
    *widths, longest = (max(cell.cell_len for cell in each) for each in zip(*lines, strict=True))
    return Segments(_laid_out(lines, widths, longest))


def _laid_out(lines: list[list[Text]], widths: list[int], longest: int) -> Iterator[Segment]:
    """We avoid Rich's Table, which cuts off what doesn't fit and takes seconds for 5,000 rows."""
    start = sum(widths) + len(widths) * _GAP
    below = console.width - start < min(longest, _NARROWEST)
    indent = _GAP if below else start
    lined_up = start - _GAP <= console.width
    for *cells, last in lines:
        at = 0
        for cell, width in zip(cells, widths, strict=True):
            if at and at + cell.cell_len > console.width:
                at = _GAP
                yield Segment("\n" + " " * at)
            yield Segment(cell.plain, console.get_style(cell.style))
            padding = _GAP + (width - cell.cell_len if lined_up else 0)
            yield Segment(" " * padding)
            at += cell.cell_len + padding
        if not (below and last.plain == "-"):
            # Rich crops lines by cells, and a wide character takes two.
            room = (console.width - indent) // (1 if last.cell_len == len(last) else 2)
            parts = textwrap.wrap(last.plain, max(room, 1), break_on_hyphens=False)
            for number, part in enumerate(parts):
                if number or below:
                    yield Segment("\n" + " " * indent)
                yield Segment(part, console.get_style(last.style))
        yield Segment("\n")


def facts(rows: Iterable[tuple[str, Cell]]) -> None:
    """Indented lines of a label and a text. Those without a text are left out."""
    if lines := [(plain(f"  {label}", "dim"), text) for label, text in rows if text]:
        console.print(table(["", ""], lines))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    # The JSON is pure ASCII, so that no control character reaches a terminal.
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
    if moment and abs(moment - now) < timedelta(seconds=1):
        return "now"
    return f"{format_time(moment)} ({relative(moment, now)})" if moment else None
