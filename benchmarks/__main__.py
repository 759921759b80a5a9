"""python -m benchmarks: measure, print the table, and write the results and the plot."""

import argparse
import json
import os
import platform
from pathlib import Path

import uvloop

from benchmarks import report
from benchmarks.run import STEPS, open_run
from nodekeeper_common import SERVICES
from nodekeeper_common.api.objects import Json


async def measure(flags: argparse.Namespace) -> None:
    flags.output.mkdir(parents=True, exist_ok=True)
    runs: list[Json] = []
    machine = {"cores": os.cpu_count(), "python": platform.python_version()}
    for nodes in flags.nodes:
        async with open_run(nodes, flags.services, flags.rounds) as run:
            runs.append(run.results)
            for step in flags.steps:
                await getattr(run, step)()
                results = json.dumps({"machine": machine, "runs": runs}, indent=2)
                (flags.output / "results.json").write_text(results)
        print(report.table(run.results), flush=True)
    if tuple(flags.steps) == STEPS:
        report.plot(runs[-1], flags.output / "performance.png")


parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
parser.add_argument("--services", nargs="+", choices=SERVICES, default=SERVICES)
parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
parser.add_argument("--rounds", type=int, default=3, help="repeats of each burst and start")
parser.add_argument("--output", type=Path, default=Path("build/bench"))
uvloop.run(measure(parser.parse_args()))
