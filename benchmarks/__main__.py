"""Measure speed and size, write each result as it comes, and print the tables."""

import argparse
import json
import os
import platform
import sys
import traceback
from pathlib import Path

import uvloop

from benchmarks import report
from benchmarks.run import CLUSTERS, STEPS, Run, new_results
from nodekeeper_common import SERVICES, log
from nodekeeper_sandbox.sandbox import open_sandbox


async def measure(flags: argparse.Namespace) -> bool:
    """A step that fails costs no other its result."""
    flags.output.mkdir(parents=True, exist_ok=True)
    results = new_results(flags.nodes)
    results["machine"] = {"cores": os.cpu_count(), "python": platform.python_version()}
    for share, steps in CLUSTERS:
        if not (wanted := [step for step in steps if step in flags.steps]):
            continue
        if steps == ("cycle",):
            os.environ["GOGC"] = "400"  # It is the last, and waits mostly for Go's CPU time.
        async with open_sandbox(controllers=False) as sandbox:
            run = Run(sandbox, flags.nodes // share, flags.services, flags.rounds, results)
            for step in wanted:
                try:
                    await run.take(step)
                except Exception:
                    traceback.print_exc()
                    results["failed"].append(step)
                await sandbox.stop_services()
                (flags.output / "results.json").write_text(json.dumps(results, indent=2))
            await run.close()
    print(report.tables(results))
    return not results["failed"]


parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("--nodes", type=int, default=5000, help="at least 1000 (default 5000)")
parser.add_argument("--services", nargs="+", choices=SERVICES, default=SERVICES)
parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
parser.add_argument("--rounds", type=int, default=3, help="repeats of starts and releases")
parser.add_argument("--output", type=Path, default=Path("build/bench"))
arguments = parser.parse_args()
if arguments.nodes < 1000:
    parser.error("--nodes must be at least 1000, since the small clusters have a tenth of them")
log.configure("warning", "text", sys.stderr)
sys.exit(0 if uvloop.run(measure(arguments)) else 1)
