"""What goes wrong for the services, in an order that the seed decides."""

import asyncio
import random
import signal
from collections import Counter
from contextlib import suppress

from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.mutation import mutating
from nodekeeper_sandbox.proxy import Before, Drop, Fail
from nodekeeper_sandbox.waiting import NeverHappenedError, eventually
from tests.chaos.world import insist

# Past the Lease's 15 s, so that the thawed leader has a successor.
FREEZE_SECONDS = 19


class Faults:
    def __init__(self, sandbox, seed, env):
        self.sandbox, self.env = sandbox, env
        self.counts = Counter()
        self.delays = Counter()
        """By service, how many faults are putting off its requests just now."""
        self._dice = random.Random(seed)
        self._undoing = 0

    async def start(self, service):
        return await insist(lambda: self.sandbox.start(service, env=self.env[service], wait=False))

    async def run(self, seconds):
        """Returns once every fault has ended, and every service has two replicas again."""
        dice, loop = self._dice, asyncio.get_running_loop()
        end, restart_at = loop.time() + seconds, loop.time() + dice.uniform(0.2, 0.6) * seconds
        # Each kind comes up before any comes up twice.
        kinds = [self.kill, self.freeze, self.stop, self.compact, self.silence, self.expire]
        kinds += [self.drop, self.stall, self.throttle, self.fail, self.slow, self.undo]
        async with mutating(self.sandbox, "nodes", self._admit), asyncio.TaskGroup() as group:
            group.create_task(self.restart_api_server(restart_at - loop.time()))
            while loop.time() < end:
                for fault in dice.sample(kinds, len(kinds)):
                    self.counts[fault.__name__] += 1
                    group.create_task(fault(dice.choice(SERVICES), random.Random(dice.random())))
                    await asyncio.sleep(dice.uniform(0.3, 1.5))

    async def restart_api_server(self, delay):
        await asyncio.sleep(delay)
        self.counts["restart"] += 1
        await self.sandbox.plane.restart_api_server()

    async def compact(self, _service, _dice):
        await self.sandbox.plane.compact()

    async def kill(self, service, _dice, how=signal.SIGKILL):
        if (leader := await self._leader(service)) and not hasattr(leader, "doomed"):
            leader.doomed = True
            leader.signal(how)
            await self.start(service)

    async def stop(self, service, dice):
        await self.kill(service, dice, signal.SIGTERM)

    async def freeze(self, service, _dice):
        if leader := await self._leader(service):
            leader.signal(signal.SIGSTOP)
            await asyncio.sleep(FREEZE_SECONDS)
            leader.signal(signal.SIGCONT)

    async def silence(self, service, dice):
        path = dice.choice(["", "nodes", "pods|configmaps|deployments"])
        proxies = self._proxies(service)
        for proxy in proxies:
            proxy.silence_watches(path)
        await asyncio.sleep(dice.uniform(3, 10))
        for proxy in proxies:
            proxy.close_watches(path)

    async def expire(self, service, _dice):
        for proxy in self._proxies(service):
            proxy.close_watches(expired=True)

    async def drop(self, service, dice):
        await self._sometimes(service, dice, Drop(), Drop(applied=True))

    async def fail(self, service, dice):
        await self._sometimes(service, dice, Fail(500), Fail(504, applied=True))

    async def throttle(self, service, dice):
        await self._delay(service, self._sometimes(service, dice, Fail(429, retry_after=1)))

    async def stall(self, service, dice):
        stall = Before(lambda: self._delay(service, asyncio.sleep(dice.uniform(0.5, 5))))
        await self._sometimes(service, dice, stall)

    async def slow(self, service, dice):
        delay = dice.uniform(1.5, 4.5)
        slow = Before(lambda: self._delay(service, asyncio.sleep(delay)))
        rules = [proxy.inject(slow) for proxy in self._proxies(service)]
        await asyncio.sleep(dice.uniform(8, 15))
        for rule in rules:
            rule.lift()

    async def undo(self, _service, dice):
        """By count: a spell of time often meets no write, with leaders dead or frozen."""
        self._undoing += dice.randint(3, 6)
        with suppress(NeverHappenedError):
            await eventually(lambda: not self._undoing, within=30)

    def _admit(self, old, new):
        if self._undoing:
            self._undoing -= 1
            self.counts["undone writes"] += 1
            new.update(metadata=old["metadata"], spec=old["spec"])

    async def restore_etcd(self):
        """For a cluster at rest, so that what the checker expects is not taken back too."""
        self.counts["etcd restore"] += 1
        snapshot = await self.sandbox.plane.snapshot()
        for number in range(500):
            await self.sandbox.apply(
                objects.manifest("v1", "ConfigMap", "busy", data={"n": str(number)})
            )
        # A change that the services see, and the restore takes back.
        lost = await self.sandbox.kubelets.add("lost")
        await lost.until(lambda node: node.restored)
        await lost.halt()
        await self.sandbox.plane.restore(snapshot)

    async def _sometimes(self, service, dice, *faults):
        rules = [
            proxy.inject_randomly(fault, 0.3, dice)
            for proxy in self._proxies(service)
            for fault in faults
        ]
        await asyncio.sleep(dice.uniform(4, 10))
        for rule in rules:
            rule.lift()

    async def _delay(self, service, spell):
        self.delays[service] += 1
        await spell
        self.delays[service] -= 1

    def _replicas(self, service):
        return [r for r in self.sandbox.replicas if r.service == service and r.status is None]

    def _proxies(self, service):
        return [replica.proxy for replica in self._replicas(service)]

    async def _leader(self, service):
        client = self.sandbox.client
        lease = await insist(
            lambda: client.find(resources.LEASES, service, namespace=chart.NAMESPACE)
        )
        holder = (lease or {}).get("spec", {}).get("holderIdentity", "").partition("_")[0]
        return next((each for each in self._replicas(service) if each.pod_name == holder), None)
