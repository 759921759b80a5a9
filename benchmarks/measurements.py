"""The rows of the table, each taken in the same way for a service and for its baseline."""

import asyncio
import json
import math
import re
import signal
import sys
import time
from datetime import timedelta
from functools import partial
from statistics import median

from benchmarks.scenarios import Failover, Scenario
from nodekeeper_common.api.objects import Json
from nodekeeper_common.concurrency import for_each
from nodekeeper_sandbox.processes import Process
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.sandbox import Sandbox
from nodekeeper_sandbox.waiting import eventually

# Guards that would stop a burst on purpose, and waits that aren't work.
ENV = {
    "ds-taint-manager": {"WAIT_FOR_RESTORE": "false", "INHERITED_POD_GRACE": "0s"},
    "oos-operator": {"REQUIRE_PROOF": "false", "MAX_UNFENCED": "0", "RECOVERY_THRESHOLD": "0s"},
    "myapp-operator": {"WEBHOOK_ENABLED": "false"},
}


async def launch(sandbox: Sandbox, service: str, **env: str) -> tuple[Replica, float]:
    """Returns the replica, and the seconds from its exec until its caches had synced."""
    replica = await sandbox.start(service, env=ENV.get(service, {}) | env, direct=True, wait=False)
    return replica, await until_logged(replica, "caches synced")


async def until_logged(process: Process, text: str, times: int = 1, pause: float = 0.01) -> float:
    started = time.monotonic()
    while process.output().count(text) < times:
        if process.status is not None or time.monotonic() - started > 1200:
            raise RuntimeError(f"never saw {text!r}: {process.output()[-2000:]}")
        await asyncio.sleep(pause)
    return time.monotonic() - started


def cpu_seconds(process: Process) -> float:
    """Of all its threads, in user and system mode."""
    return time.clock_gettime(~process.pid << 3 | 2)  # As clock_getcpuclockid(3) names it.


async def at_rest(replica: Replica) -> None:
    """Wait until it has all but stopped using the CPU."""
    await replica.ready()
    before = -1.0
    while (used := cpu_seconds(replica)) - before > 0.05:
        before = used
        await asyncio.sleep(0.5)


async def api_requests(sandbox: Sandbox, verbs: str) -> list[tuple[str, float]]:
    """The API server's counts of requests with these verbs, each with its labels."""
    text = (await sandbox.client.request("GET", "/metrics")).decode()
    line = rf'^apiserver_request_total\{{(.*verb="(?:{verbs})".*)\}} (.+)$'
    return [(labels, float(count)) for labels, count in re.findall(line, text, re.MULTILINE)]


async def api_writes(sandbox: Sandbox) -> float:
    """All writes that the API server has taken, but for Leases and the kubelets' heartbeats."""
    return sum(
        count
        for labels, count in await api_requests(sandbox, "POST|PUT|PATCH|APPLY|DELETE")
        if 'resource="leases"' not in labels
        and not ('resource="nodes"' in labels and 'subresource="status"' in labels)
    )


async def quiet(sandbox: Sandbox) -> None:
    """Wait until the backlog and the Events of the last round are written."""
    before = -1.0
    while before != (before := await api_writes(sandbox)):
        await asyncio.sleep(0.5)


async def timed(scenario: Scenario, numbers: range, *, bare: bool) -> float:
    effects = [scenario.effect(number, bare=bare) for number in numbers]
    started = time.time()
    await for_each(numbers, scenario.bare if bare else scenario.cause)
    return max(await asyncio.wait_for(asyncio.gather(*effects), 120)) - started


def _compared(times: dict[bool, list[float]]) -> Json:
    ours, bare = median(times[False]), median(times[True])
    return {"seconds": ours, "bare": bare, "ratio": ours / bare}


async def one_at_a_time(scenario: Scenario, rounds: int) -> Json:
    times: dict[bool, list[float]] = {True: [], False: []}
    for number in range(rounds):
        for bare in (True, False):
            times[bare].append(await timed(scenario, range(number, number + 1), bare=bare))
            await asyncio.sleep(0.03)  # What follows the effect, such as an Event, is not timed.
            await scenario.reset(number, bare=bare)
            await asyncio.sleep(0.03)
    return _compared(times)


async def burst(sandbox: Sandbox, scenario: Scenario, size: int) -> Json:
    times: dict[bool, list[float]] = {}
    for bare in (True, False):
        await quiet(sandbox)
        times[bare] = [await timed(scenario, range(size), bare=bare)]
        await for_each(range(size), partial(scenario.reset, bare=bare))
    return _compared(times) | {"size": size}


async def lateness(scenario: Failover, rounds: int) -> float:
    """Seconds from the end of the not-ready threshold to the taint, at worst."""
    late = []
    for number in range(rounds):
        tainted = scenario.effect(number, bare=False)
        await asyncio.sleep(1.1 - time.time() % 1)  # Timestamps have whole seconds.
        due = math.floor(time.time()) + 1
        await scenario.report(number, "Ready", "Unknown", timedelta(seconds=299))
        late.append(await tainted - due)
        await scenario.reset(number, bare=False)
    return max(late)


async def takeover(
    sandbox: Sandbox, service: str, scenario: Scenario, number: int, how: signal.Signals
) -> float:
    """Seconds from the signal to the standby's first action. Both replicas must be running."""
    replicas = [
        each for each in sandbox.replicas if each.service == service and each.status is None
    ]
    leader = await eventually(
        lambda: next((r for r in replicas if r.logs("became the leader")), None)
    )
    acted, started = scenario.effect(number, bare=False), time.time()
    leader.signal(how)
    await eventually(lambda: leader.status is not None or leader.logs("stopped"))
    await scenario.cause(number)
    seconds = await acted - started
    await scenario.reset(number, bare=False)
    return seconds


async def command_seconds(sandbox: Sandbox, *arguments: str) -> float:
    log = sandbox.plane.folder / "command.json"
    log.unlink(missing_ok=True)
    started, env = time.monotonic(), {"KUBECONFIG": str(sandbox.plane.kubeconfig)}
    command = Process([sys.executable, "-m", "nodekeeper_cli", *arguments, "-o", "json"], log, env)
    await command.wait(300)
    json.loads(command.output())
    return time.monotonic() - started
