"""One seed: start everything, churn under faults, and wait for the work to be done."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nodekeeper_common import SERVICES
from nodekeeper_sandbox.waiting import NeverHappenedError, eventually
from tests.chaos import repairs
from tests.chaos.checker import Checker
from tests.chaos.faults import Faults
from tests.chaos.holds import Holds
from tests.chaos.pauses import Pauses
from tests.chaos.world import BUDGET, World, insist

SETTLE_SECONDS = 60
ENV = {service: {} for service in SERVICES} | {
    "oos-operator": {
        "REQUIRE_PROOF": "false",
        "NOT_READY_THRESHOLD": "2s",
        "RECOVERY_THRESHOLD": "1s",
        "MAX_UNFENCED": "0",
    },
    # A replica of its own serves the webhooks: the sandbox has no Service to spread requests.
    "myapp-operator": {"WEBHOOK_ENABLED": "false"},
}
# What `--bugs` puts in, and the words with which the checker must answer each.
_PLANT = {"PYTHONPATH": str(Path(__file__).with_name("planted"))}
PLANTED = {
    "taint-preserver": _PLANT | {"PLANTED_BUG": "forgetful"},
    "ds-taint-manager": {"INHERITED_POD_GRACE": "0s"},
    "oos-operator": _PLANT | {"PLANTED_BUG": "deaf blind", "REQUIRE_STALE_LEASE": "false"},
    "node-refresh": _PLANT | {"PLANTED_BUG": "deaf looping meddling impatient"},
}
CAUGHT = (
    "lost taint",
    "gate opened early",
    "live node marked out of service",
    "budget exceeded",
    "too many repairs at once",
    "a sick node's share was used",
    "a well or vetoed node was taken",
    "an action ran twice",
    "node-refresh ignored a pause",
    "oos-operator ignored a pause",
    "a held node was uncordoned",
    "a held node was marked out of service",
)


@dataclass
class Outcome:
    violations: list
    settled_after: float
    counts: dict


async def run_seed(sandbox, seed, seconds, *, bugs=False):
    env = {name: ENV[name] | (PLANTED.get(name, {}) if bugs else {}) for name in SERVICES}
    world = World(sandbox, seed, budget=BUDGET + bugs)
    await world.build()
    if bugs:
        world.slow_down()
    checker, faults = Checker(world), Faults(sandbox, seed, env)
    mending, holds = repairs.Repairs(world, checker), Holds(world, checker)
    await mending.build(seed, budget=repairs.BUDGET + 3 * bugs)
    await holds.build()
    pauses = Pauses(world, checker, faults)
    actors = [*mending.actors, *holds.actors, *pauses.actors]
    watching = asyncio.create_task(checker.nodes.run())
    await checker.nodes.synced.wait()
    await sandbox.start("myapp-operator", "webhook")
    for replica in await asyncio.gather(*map(faults.start, [*SERVICES, *SERVICES])):
        await replica.ready()

    churning = asyncio.create_task(world.churn(actors))
    try:
        if bugs:
            with suppress(NeverHappenedError):
                await eventually(lambda: not missed(checker.violations), within=180)
            return Outcome(checker.violations, 0, {})
        await faults.run(seconds)
        world.calm, calm_since = True, time.monotonic()
        await _settle(churning, checker, mending)
        settled_after = time.monotonic() - calm_since
        if not checker.violations:
            await faults.restore_etcd()
            await eventually(lambda: checker.nodes.get("lost") is None, "the checker to catch up")
            churning = asyncio.create_task(world.churn(actors))  # One more round, in the calm.
            await _settle(churning, checker, mending)
    finally:
        churning.cancel()
        watching.cancel()
    crashes = [
        f"{replica.pod_name} crashed: {replica.output()[-1500:]}"
        for replica in sandbox.replicas
        if '"stack": ' in replica.output()
        or (replica.status is not None and not hasattr(replica, "doomed"))
    ]
    pauses.count_disruptions()
    counts = {**checker.seen, **faults.counts, "lost evictions": world.lost_evictions}
    return Outcome(checker.violations + crashes, settled_after, counts)


def missed(violations):
    return [words for words in CAUGHT if not any(words in each for each in violations)]


async def _settle(churning, checker, mending):
    async def done():
        await insist(checker.world.expire_lost_evictions)
        await insist(mending.retry_refused_cordons)
        return churning.done() and not await insist(checker.undone)

    try:
        await eventually(done, within=SETTLE_SECONDS)
        churning.result()
    except NeverHappenedError:
        undone = [*await checker.undone(), f"the world waits for {sorted(checker.world.waiting)}"]
        checker.violations += [f"undone after {SETTLE_SECONDS} s: {each}" for each in undone]
