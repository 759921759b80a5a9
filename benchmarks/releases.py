"""ds-taint-manager's CPU time for a burst of releases, beside that of the first version."""

import asyncio
from pathlib import Path
from statistics import median

from benchmarks import measurements as measure
from benchmarks.scenarios import Scenario
from nodekeeper_common.api.objects import Json
from nodekeeper_sandbox.processes import run
from nodekeeper_sandbox.sandbox import IMAGE_ENV, Sandbox

FIRST_VERSION = "041c565"
_SOURCES = ("libs/common", "services/ds-taint-manager")


async def cpu_for_releases(sandbox: Sandbox, scenario: Scenario, size: int, rounds: int) -> Json:
    """It counts the watch, the write, the Event and all else, until the service is at rest."""
    first = dict.fromkeys(IMAGE_ENV, "") | {"PYTHONPATH": await _check_out(sandbox.plane.folder)}
    versions = {"now": {}, FIRST_VERSION: first}
    seconds: dict[str, list[float]] = {name: [] for name in versions}
    for _ in range(rounds):
        for name, env in versions.items():
            replica, _took = await measure.launch(sandbox, "ds-taint-manager", **env)
            await measure.at_rest(replica)
            before = measure.cpu_seconds(replica)
            await measure.timed(scenario, range(size), bare=False)
            await asyncio.gather(measure.quiet(sandbox), measure.at_rest(replica))
            seconds[name].append(measure.cpu_seconds(replica) - before)
            await replica.terminate()
    medians = {name: median(each) for name, each in seconds.items()}
    return medians | {"ratio": medians["now"] / medians[FIRST_VERSION], "size": size}


async def _check_out(folder: Path) -> str:
    archive, repository = folder / "first.tar", Path(__file__).parents[1]
    for command in (
        ("git", "-C", repository, "archive", f"--output={archive}", FIRST_VERSION, *_SOURCES),
        ("tar", "-C", folder, "-xf", archive),
    ):
        if (done := await run(*command)).returncode:
            raise RuntimeError(f"cannot take {FIRST_VERSION} from git's history: {done.stderr}")
    return ":".join(str(folder / each) for each in _SOURCES)
