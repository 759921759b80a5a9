"""python -m tests.chaos: run seeds, each on a sandbox of its own."""

import argparse
import asyncio
import sys

from nodekeeper_common import log
from nodekeeper_sandbox.sandbox import open_sandbox
from tests.chaos.evidence import keep_evidence
from tests.chaos.run import missed, run_seed


async def main(flags):
    failed = []
    for seed in flags.seeds:
        async with open_sandbox(node_grace_seconds=600) as sandbox:
            outcome = await run_seed(sandbox, seed, flags.seconds, bugs=flags.bugs)
            verdict = "FAILED" if outcome.violations else "ok"
            print(f"seed {seed}: {verdict}, done {outcome.settled_after:.0f} s after the faults")
            print(f"  {outcome.counts}", *outcome.violations, sep="\n  ", flush=True)
            if flags.bugs:
                print(f"  not caught: {missed(outcome.violations) or 'nothing'}")
            if outcome.violations:
                failed.append(seed)
                await keep_evidence(sandbox, seed)
    print(f"{len(flags.seeds) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 21))
parser.add_argument("--seconds", type=float, default=30, help="how long new faults keep starting")
parser.add_argument("--bugs", action="store_true", help="plant bugs, to see the checker fail")
log.configure("error", "text")
sys.exit(asyncio.run(main(parser.parse_args())))
