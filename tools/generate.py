"""Writes what follows from the code: the chart's schemas and version, and the docs' tables.

Usage: python -m tools.generate [--check]
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from nodekeeper_common import SERVICES, __version__
from tools import reference

ROOT = Path(__file__).parents[1]
CHART = ROOT / "helm/nodekeeper"
TABLE = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- /generated -->)", re.DOTALL)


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


def generated() -> Iterator[tuple[Path, str]]:
    yield CHART / "values.schema.json", schema("nodekeeper")
    chart = CHART / "Chart.yaml"
    yield chart, re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {__version__}", chart.read_text())
    for name in SERVICES:
        config = closed({it.chart_value: it.type.schema for it in reference.settings_of(name)})
        yield CHART / f"charts/{name}/values.schema.json", schema("service", name, config=config)
    tables = dict(reference.tables(CHART))
    for page in sorted(ROOT.glob("docs/reference/*.md")):
        yield page, TABLE.sub(lambda at: at[1] + tables.pop(at[2]) + at[3], page.read_text())
    if tables:
        sys.exit(f"no page in docs/reference has <!-- generated: {next(iter(tables))} -->")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a file is out of date")
    flags = parser.parse_args()
    for path, text in generated():
        if path.exists() and path.read_text() == text:
            continue
        if flags.check:
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run `make generate`")
        path.write_text(text)


if __name__ == "__main__":
    main()
