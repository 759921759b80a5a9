"""One seed: start everything, churn under faults, and wait for the work to be done."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nodekeeper_common import SERVICES
from nodekeeper_sandbox.waiting import NeverHappenedError, eventually
from tests.chaos import repairs
from tests.chaos.checker import Checker
from tests.chaos.exposure import ExposingHolds, ExposingPatches, ExposingPauses
from tests.chaos.faults import Faults
from tests.chaos.fences import Fences
from tests.chaos.holds import Holds
from tests.chaos.patches import Patches
from tests.chaos.pauses import Pauses
from tests.chaos.promises import Promises
from tests.chaos.timeline import Timeline
from tests.chaos.world import BUDGET, World, insist

# The patched pool's last round alone has five failures or so, one of them a 40 s timeout.
SETTLE_SECONDS = 180
ENV = {service: {} for service in SERVICES} | {
    "oos-operator": {
        "NOT_READY_THRESHOLD": "2s",
        "RECOVERY_THRESHOLD": "1s",
    },
    # A replica of its own serves the webhooks: the sandbox has no Service to spread requests.
    "myapp-operator": {"WEBHOOK_ENABLED": "false"},
}
# What `--bugs` puts in, and the words with which the checker must answer each.
_PLANT = {"PYTHONPATH": str(Path(__file__).with_name("planted"))}
_OF_POOLS = "deaf looping meddling boastful privileged"
_OF_STEPS = "impatient credulous careless hasty complacent"
PLANTED = {
    "taint-preserver": _PLANT | {"PLANTED_BUG": "forgetful"},
    "ds-taint-manager": {"INHERITED_POD_GRACE": "0s"},
    "oos-operator": _PLANT | {"PLANTED_BUG": "deaf blind trusting", "REQUIRE_STALE_LEASE": "false"},
    "node-refresh": _PLANT | {"PLANTED_BUG": f"{_OF_POOLS} {_OF_STEPS}"},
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
    "a live or held machine was fenced",
    "out of service before it was fenced",
    "success without evidence",
    "UpToDate beside a failure",
    "work ended under its Job",
    "a node was left open under its Job",
    "Drained turned true too soon",
    "Drained stayed true under a pod",
    "a node was uncordoned between an action and a hold",
    "a pool's one budget was overdrawn",
    "a node was taken past a failure",
)


@dataclass
class Outcome:
    violations: list
    settled_after: float
    counts: dict


async def run_seed(sandbox, seed, seconds, *, bugs=False):
    run = Run(sandbox, seed, bugs)
    await run.build()
    async with run.fences.serving() as settings:
        run.faults.env["oos-operator"] |= settings
        watching = asyncio.gather(run.checker.nodes.run(), run.checker.records.run())
        try:
            await run.start_services()
            return await (run.until_caught() if bugs else run.under_faults(seconds))
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)


def missed(violations):
    return [words for words in CAUGHT if not any(words in each for each in violations)]


class Run:
    def __init__(self, sandbox, seed, bugs):
        env = {name: ENV[name] | (PLANTED.get(name, {}) if bugs else {}) for name in SERVICES}
        self.sandbox, self._seed, self._bugs = sandbox, seed, bugs
        self.world = world = World(sandbox, seed, budget=BUDGET + bugs)
        self.checker = checker = Checker(world)
        self.faults, self.fences = Faults(sandbox, seed, env), Fences(world, checker, seed)
        self.repairs = repairs.Repairs(world, checker)
        self.holds = (ExposingHolds if bugs else Holds)(world, checker)
        self.patches = (ExposingPatches if bugs else Patches)(world, checker, seed)
        self.pauses = (ExposingPauses if bugs else Pauses)(world, checker, self.faults)

    async def build(self):
        await self.world.build()
        if self._bugs:
            self.world.slow_down()
        await self.repairs.build(self._seed, budget=repairs.BUDGET + 3 * self._bugs)
        await self.holds.build()
        await self.patches.build()

    async def start_services(self):
        await self.checker.nodes.synced.wait()
        await self.checker.records.synced.wait()
        services = list(PLANTED) if self._bugs else [*SERVICES, *SERVICES]
        if "myapp-operator" in services:
            await self.sandbox.start("myapp-operator", "webhook")
        for replica in await asyncio.gather(*map(self.faults.start, services)):
            await replica.ready()

    async def until_caught(self):
        async with self._churning() as (_, timeline):

            async def caught():
                await asyncio.sleep(5)
                self._note(Promises(timeline, lag=3))
                return not missed(self.checker.violations)

            # Sooner than the test's timeout, so that a failure names what was not caught.
            with suppress(NeverHappenedError):
                await eventually(caught, within=330)
        return Outcome(self.checker.violations, 0, {})

    async def under_faults(self, seconds):
        world, checker = self.world, self.checker
        async with self._churning() as (churn, timeline):
            await self.faults.run(seconds)
            world.calm, calm_since = True, time.monotonic()
            await self._settle(churn, timeline)
            settled_after = time.monotonic() - calm_since
        if not checker.violations:
            await self.faults.restore_etcd()
            await eventually(lambda: checker.nodes.get("lost") is None, "the checker to catch up")
            async with self._churning() as (churn, timeline):  # One more round, in the calm.
                await self._settle(churn, timeline)
        crashes = [
            f"{replica.pod_name} crashed: {replica.output()[-1500:]}"
            for replica in self.sandbox.replicas
            if '"stack": ' in replica.output()
            or (replica.status is not None and not hasattr(replica, "doomed"))
        ]
        self.pauses.count_disruptions()
        counts = {**checker.seen, **self.faults.counts, "lost evictions": world.lost_evictions}
        return Outcome(checker.violations + crashes, settled_after, counts)

    @asynccontextmanager
    async def _churning(self):
        parts = (self.repairs, self.holds, self.patches, self.pauses)
        async with Timeline(self.world.client).recording() as timeline:
            actors = [actor for part in parts for actor in part.actors]
            churn = asyncio.create_task(self.world.churn(actors))
            try:
                yield churn, timeline
                if churn.done():
                    churn.result()
            finally:
                churn.cancel()

    async def _settle(self, churn, timeline):
        world, checker = self.world, self.checker

        async def undone():
            return [*await insist(checker.undone), *await insist(self.patches.undone)]

        async def done():
            await insist(world.expire_lost_evictions)
            await insist(lambda: world.skip_retry_delays(checker.records))
            return churn.done() and (churn.exception() or not await undone())

        try:
            await eventually(done, within=SETTLE_SECONDS)
        except NeverHappenedError:
            left = [*await undone(), f"the world waits for {sorted(world.waiting)}"]
            checker.violations += [f"undone after {SETTLE_SECONDS} s: {each}" for each in left]
        self._note(Promises(timeline))

    def _note(self, promises):
        self.checker.seen.update(promises.seen)
        for violation in promises.violations:
            self.checker.require(False, violation)
