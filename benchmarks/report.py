"""A run's results as a Markdown table and a plot."""

import json
from collections.abc import Callable
from pathlib import Path

from nodekeeper_common.api.objects import Json


def _ratio(row: Json, unit: str) -> str:
    scale, digits = (1000, 1) if unit == "ms" else (1, 1)
    ours, bare = (f"{row[key] * scale:.{digits}f}" for key in ("seconds", "bare"))
    return f"{row['ratio']:.2f} ({ours} / {bare} {unit})"


def table(run: Json) -> str:
    rows = {**run["services"], **{name: run[name] for name in ("go", "kopf") if name in run}}
    go_start = run.get("go", {}).get("start")
    columns: dict[str, Callable[[str, Json], str]] = {
        "Peak MiB": lambda _, row: f"{row['memory']:.0f}",
        f"At {run['nodes'] * 30:,} pods": lambda name, _: f"{run['many_pods'][name]:.0f}",
        "Start / Go": lambda _, row: f"{row['start'] / (go_start or 1):.2f} ({row['start']:.1f} s)",
        "One / bare": lambda _, row: _ratio(row["single"], "ms"),
        f"{run['nodes'] // 5:,} at once / bare": lambda _, row: _ratio(row["burst"], "s"),
        "After SIGTERM": lambda _, row: f"{row['SIGTERM']:.1f} s",
        "After kill -9": lambda _, row: f"{row['SIGKILL']:.1f} s",
    }

    def cell(show: Callable[[str, Json], str], name: str) -> str:
        try:
            return show(name, rows[name])
        except KeyError:
            return "-"

    lines = [
        [f"{run['nodes']:,} nodes", *columns],
        ["---"] * (len(columns) + 1),
        *([name, *(cell(show, name) for show in columns.values())] for name in rows),
    ]
    keys = ("bytes", "start_floor", "idle_writes", "status", "return", "webhooks")
    others = {key: run.get(key) for key in keys}
    for row in run["services"].values():
        others |= {key: row[key] for key in ("late", "apps", "create") if key in row}
    rounded = json.loads(json.dumps(others), parse_float=lambda text: round(float(text), 4))
    return "\n".join(
        [
            *(f"| {' | '.join(line)} |" for line in lines),
            "",
            *(f"{key}: {value}" for key, value in rounded.items() if value is not None),
            "",
        ]
    )


def plot(run: Json, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = {**run["services"], "Go (client-go)": run["go"], "kopf (Nodes only)": run["kopf"]}
    panels: list[tuple[str, Callable[[Json], float | None], float]] = [
        ("Peak memory (MiB)", lambda row: row["memory"], 128),
        ("Start to synced (s)", lambda row: row["start"], run["go"]["start"]),
        ("One object / bare writes", lambda row: row.get("single", {}).get("ratio"), 1.25),
        ("Burst / bare writes", lambda row: row.get("burst", {}).get("ratio"), 1.25),
    ]
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    colours = ["#2f6f9f" if name in run["services"] else "#9a9a9a" for name in rows]
    for axes, (title, value_of, target) in zip(
        figure.subplots(1, 4, sharey=True), panels, strict=True
    ):
        values = [value_of(row) for row in rows.values()]
        bars = axes.barh(list(rows), [value or 0 for value in values], color=colours)
        labels = [f"{value:.3g}" if value else "" for value in values]
        axes.bar_label(bars, labels, padding=3, bbox={"color": "white", "pad": 0})
        axes.axvline(target, color="#c0392b", linestyle="--", linewidth=1)
        axes.set_title(title, fontsize=10)
        axes.margins(x=0.2)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    figure.suptitle(f"{run['nodes']:,} nodes, {run['nodes'] * 6:,} pods. Dashed: the target.")
    figure.savefig(path, dpi=110)
