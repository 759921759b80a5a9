"""Writes what follows from the code: the chart's schemas and version, and the docs' tables.

Usage: generate.py [--check] [SERVICE ...]
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from nodekeeper_common import SERVICES, __version__
from nodekeeper_common.service.settings import NodeSettings, Setting

ROOT = Path(__file__).parents[1]
CHART = ROOT / "helm/nodekeeper"
TABLE = re.compile(r"(<!-- settings -->\n).*?(<!-- /settings -->)", re.DOTALL)


def closed(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def schema(*parts: str, **more: Any) -> str:
    """One property to a line: short enough to review, though nobody edits it."""
    properties = dict(more)
    for part in parts:
        properties |= yaml.safe_load((ROOT / f"helm/schema/{part}.yaml").read_text())
    lines = ",\n".join(f"    {json.dumps(k)}: {json.dumps(v)}" for k, v in properties.items())
    return (
        '{\n  "$schema": "http://json-schema.org/draft-07/schema#",\n'
        '  "$comment": "Written by `make generate` from helm/schema and the settings classes.",\n'
        '  "type": "object",\n  "additionalProperties": false,\n'
        f'  "properties": {{\n{lines}\n  }}\n}}\n'
    )


def with_table(page: Path, settings: Iterable[Setting]) -> str:
    rows = ["| Setting | Chart value | Default | Meaning |", "| --- | --- | --- | --- |"]
    for each in settings:
        default = f"`{each.default}`".replace(",", "`, `") if each.default else ""
        rows.append(f"| `{each.name}` | `{each.chart_value}` | {default} | {each.meaning} |")
    text, found = TABLE.subn(lambda at: at[1] + "\n".join(rows) + "\n" + at[2], page.read_text())
    if not found:
        sys.exit(f"{page.relative_to(ROOT)} needs <!-- settings --> and <!-- /settings --> lines")
    return text


def generated(services: list[str]) -> Iterator[tuple[Path, str]]:
    shared = NodeSettings.describe()
    if not services:
        yield CHART / "values.schema.json", schema("nodekeeper")
        chart = CHART / "Chart.yaml"
        yield (
            chart,
            re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {__version__}", chart.read_text()),
        )
        page = ROOT / "docs/operations.md"
        yield page, with_table(page, shared)
    for name in services or SERVICES:
        settings = import_module(f"{name.replace('-', '_')}.settings").Settings.describe()
        config = closed({each.chart_value: each.type.schema for each in settings})
        yield CHART / f"charts/{name}/values.schema.json", schema("service", name, config=config)
        page = ROOT / f"docs/{name}.md"
        yield page, with_table(page, (each for each in settings if each not in shared))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a file is out of date")
    parser.add_argument("services", nargs="*", metavar="SERVICE")
    flags = parser.parse_args()
    for path, text in generated(flags.services):
        if path.exists() and path.read_text() == text:
            continue
        if flags.check:
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run `make generate`")
        path.write_text(text)


if __name__ == "__main__":
    main()
