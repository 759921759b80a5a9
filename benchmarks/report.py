"""A run's results as Markdown tables."""

import json
from collections.abc import Callable, Mapping

from nodekeeper_common.api.objects import Json

_Columns = Mapping[str, Callable[[Json], str]]


def _beside_bare(row: Json, unit: str) -> str:
    ours, bare = (row[key] * (1000 if unit == "ms" else 1) for key in ("seconds", "bare"))
    return f"{row['ratio']:.2f} ({ours:.1f} / {bare:.1f} {unit})"


def _start_ratio(start: Json) -> str:
    return f"{start['synced'] / max(start['imports'], start['fetch']):.2f}"


def _peak(row: Json, *, but: tuple[str, ...]) -> str:
    return f"{max(mib for step, mib in row['memory'].items() if step not in but):.0f}"


_MEMORY: _Columns = {
    "Peak MiB": lambda row: _peak(row, but=("everything_returns", "many_pods", "large_nodes")),
    "All nodes return": lambda row: f"{row['memory']['everything_returns']:.0f}",
    "Nodes of 32 kB": lambda row: f"{row['memory']['large_nodes']:.0f}",
    "30 pods a node": lambda row: f"{row['memory']['many_pods']:.0f}",
    "Go": lambda row: f"{row['go']['memory']:.0f}",
    "Go, Nodes of 32 kB": lambda row: f"{row['go_large_nodes']['memory']:.0f}",
}
_START: _Columns = {
    "Synced, s": lambda row: f"{row['start']['synced']:.2f}",
    "Imports": lambda row: f"{row['start']['imports']:.2f}",
    "Bare fetch": lambda row: f"{row['start']['fetch']:.2f}",
    "Synced / the longer": lambda row: _start_ratio(row["start"]),
    "Ready": lambda row: f"{row['start']['ready']:.2f}",
    "Synced, in pages": lambda row: f"{row['start']['idle']:.2f}",
    "Go": lambda row: f"{row['go']['start']:.2f}",
}
_ACTIONS: _Columns = {
    "One / bare": lambda row: _beside_bare(row["single"], "ms"),
    "At once / bare": lambda row: _beside_bare(row["burst"], "s"),
    "After SIGTERM": lambda row: f"{row['SIGTERM']:.1f} s",
    "After kill -9": lambda row: f"{row['SIGKILL']:.1f} s",
}


def _table(rows: Json, columns: _Columns) -> str:
    def cell(show: Callable[[Json], str], row: Json) -> str:
        try:
            return show(row)
        except (KeyError, ValueError):  # The step was left out.
            return "-"

    lines = [
        ["", *columns],
        ["---"] * (len(columns) + 1),
        *([name, *(cell(show, row) for show in columns.values())] for name, row in rows.items()),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def tables(results: Json) -> str:
    others = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 4))
    rows = others.pop("services")
    parts = [_table(rows, columns) for columns in (_MEMORY, _START, _ACTIONS)]
    return "\n".join([*parts, *(f"{key}: {value}" for key, value in others.items())])
