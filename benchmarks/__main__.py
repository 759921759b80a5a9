"""Measure each target beside its baseline, save the details, and print the table."""

import argparse
import json
import os
import sys
import traceback
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path

import uvloop

from benchmarks import cycles, memory, report, room
from nodekeeper_common import log
from nodekeeper_common.api.objects import Json

_Step = tuple[Callable[[], Coroutine[None, None, Json]], Callable[[Json], Iterator[str]]]


async def _one_node() -> Json:
    return {"small": await cycles.one_node(500), "large": await cycles.one_node(5000)}


STEPS: dict[str, _Step] = {
    "cycle-60": (lambda: cycles.beside_kubectl(cycles.SMALL), report.cycle),
    "cycle-500": (lambda: cycles.beside_kubectl(cycles.LARGE), report.cycle),
    "one-node": (_one_node, report.one_node),
    "memory": (lambda: memory.peaks(5000), report.memory),
    "room": (lambda: room.agreement(range(1000, 1500), busiest=False), report.room),
    "room-busiest": (lambda: room.agreement(range(2000, 2300), busiest=True), report.room),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    flags = parser.parse_args()
    flags.output.mkdir(parents=True, exist_ok=True)
    log.configure("warning", "text", sys.stderr)
    print(report.HEADER, flush=True)
    failed = False
    for name in flags.steps:
        measure, rows = STEPS[name]
        # A cycle waits mostly for the control plane's CPU, so there Go collects garbage less often.
        os.environ["GOGC"] = "400" if name.startswith("cycle") else "100"
        try:
            found = uvloop.run(measure())
        except Exception:  # A step that fails costs no other its result.
            traceback.print_exc()
            failed = True
            continue
        found["load"] = os.getloadavg()
        (flags.output / f"{name}.json").write_text(json.dumps(found, indent=2))
        print(*rows(found), sep="\n", flush=True)
    return int(failed)


sys.exit(main())
