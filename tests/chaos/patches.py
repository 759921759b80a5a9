"""A pool that is patched again and again, where something goes wrong under each first Job.

An operator deals with each failure, so every round still ends with a patched node.
"""

import itertools
import random
import secrets
from contextlib import suppress

from node_refresh.api.maintenance import MAINTENANCES, RETRY_ANNOTATION, SKIP_ANNOTATION
from node_refresh.api.maintenance_status import Reason, Result, Step
from node_refresh.api.refresh import REFRESHES
from nodekeeper_common.api import resources
from nodekeeper_common.errors import ApiError
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from tests.chaos.world import insist

NAME = TEMPLATE = "patch"
PATCHED = [f"patch-{number}" for number in range(5)]
LEAVING = "patch-leaving"
"""An autoscaler has tainted it for removal, so it always uses one share of the budget."""
POOL = [*PATCHED, LEAVING]
BUDGET = 3

_LABELS, _DUE = {"pool": NAME}, "RebootRequired"
_ACTION = {"type": "Job", "template": TEMPLATE, "expectReboot": True, "timeoutSeconds": 40}


class Patches:
    def __init__(self, world, checker, seed):
        self.world, self.checker = world, checker
        self.actors = [(self._patch, name) for name in PATCHED]
        mishaps = [self._fail, self._fail_and_reboot, self._delete_job, self._hold_behind]
        mishaps += [self._uncordon_early, self._uncordon_late, self._reimage, self._vanish]
        # Each mishap comes up before any comes up twice.
        dice = random.Random(f"{seed}/mishaps")
        self._mishaps = itertools.chain.from_iterable(
            dice.sample(mishaps, len(mishaps)) for _ in itertools.count()
        )
        self._met, self._due = set(), set()
        self._action = _ACTION

    async def build(self):
        kubelets = self.world.kubelets
        for name in PATCHED:
            await kubelets.add(name, labels=_LABELS, lease_seconds=120)
        doomed = ["ToBeDeletedByClusterAutoscaler:NoSchedule"]
        await kubelets.add(LEAVING, labels=_LABELS, taints=doomed, lease_seconds=120)
        # A Job's pod waits for its image until a mishap, or the lack of one, starts it.
        kubelets.decree(Fate.PULL_ERROR, lambda pod: pod.labels.get("app") == TEMPLATE)
        when = {"rebootRequired": True, "minIntervalSeconds": 1}
        await self.world.sandbox.apply(
            objects.node_refresh(
                NAME, _LABELS, when=when, action=self._action, maxUnavailable=BUDGET
            )
        )

    async def undone(self):
        said = (await self.world.client.get(REFRESHES, NAME)).status.condition("UpToDate")
        return [] if said.status == "True" else [f"{NAME} is not up to date: {said.message}"]

    async def _patch(self, name, dice, round_number):
        earlier = {it.uid for it in self.checker.records_on(name)}
        if (PATCHED.index(name) + round_number) % 2:
            await self._ask(name, round_number)
        else:
            await self._set_due(self.world.kubelets.nodes[name], True)
        await self._see_through(name, dice, earlier)

    async def _ask(self, name, round_number):
        """Returns the name of the new NodeMaintenance."""
        request = objects.node_maintenance(f"{name}-{round_number}", name, action=self._action)
        await insist(lambda: self.world.sandbox.apply(request))
        return request["metadata"]["name"]

    async def _see_through(self, name, dice, earlier):
        """`earlier` has the UIDs of the NodeMaintenances of past rounds."""
        world, machine, mishap = self.world, self.world.kubelets.nodes[name], None

        async def patched():
            nonlocal mishap
            for pod in world.kubelets.find(node=name, app=TEMPLATE):
                if pod.uid not in self._met and pod.phase == "Pending" and not pod.terminating:
                    self._met.add(pod.uid)
                    plot = self._succeed if mishap else (mishap := next(self._mishaps))
                    await plot(machine, pod, dice)
                    self.checker.seen[f"patch: {plot.__name__.strip('_')}"] += 1
            records = [it for it in self.checker.records_on(name) if it.uid not in earlier]
            if not (work := [it for it in records if not it.is_hold]):
                return False
            going_on = [it for it in records if not it.finished or it.retry_requested]
            for it in going_on:
                if it.step is Step.FAILED and not it.retry_requested and it.skip is None:
                    await self._deal_with(it, machine, dice)
            if going_on:
                return False
            last = max(work, key=lambda it: it.order)
            if last.result is Result.SUCCEEDED:
                return name not in self._due
            if not (last.status.outcome.reason is Reason.INTERRUPTED and name in self._due):
                await world.nap(dice.uniform(0, 3))
                await self._retry(last)
            return False

        await world.wait(patched, f"{name} to be patched")

    async def _deal_with(self, record, machine, dice):
        await self.world.nap(dice.uniform(0.5, 3))
        way_out = dice.choice(["retry", "skip", "uncordon"])
        self.checker.seen[f"{way_out} after a failure"] += 1
        if way_out == "retry":
            await self._retry(record)
        elif way_out == "skip":
            await self._annotate(record, {SKIP_ANNOTATION: "next week"})
        else:
            await self._uncordon(machine)
            await self._until(record.name, lambda it: it.step is not Step.FAILED, machine)

    async def _retry(self, record):
        await self._annotate(
            record, {RETRY_ANNOTATION: secrets.token_hex(4), SKIP_ANNOTATION: None}
        )

    async def _annotate(self, record, annotations):
        """If this fails, or the record has changed, the operator looks at it again."""
        with suppress(ApiError):
            await self.checker.records.patch(record, {"metadata": {"annotations": annotations}})

    async def _until(self, name, check, machine=None):
        """With `machine`, a new cordon on it also ends the wait."""

        async def passes():
            record = await insist(lambda: self.checker.records.refresh(name))
            return not record or check(record) or (machine and (await insist(machine.get)).cordoned)

        await self.world.wait(passes, f"a change to the NodeMaintenance {name}")

    async def _set_due(self, machine, due):
        (self._due.add if due else self._due.discard)(machine.name)
        await insist(lambda: machine.set_condition(_DUE, due))

    async def _uncordon(self, machine):
        await insist(lambda: machine.edit(NodeChange(cordoned=False)))

    async def _reboot(self, machine):
        await insist(machine.reboot)
        await self._set_due(machine, False)

    async def _report(self, pod, fate):
        """Returns False if the pod was deleted first, as when a pause cancels its Job."""
        pods = self.world.kubelets.pods
        self.world.kubelets.decree(fate, lambda each: each.uid == pod.uid)
        await self.world.wait(
            lambda: not (it := pods.get(pod.key)) or it.phase in {fate.value, "Failed"},
            f"{pod.name} to be {fate.value}",
        )
        return bool((it := pods.get(pod.key)) and it.phase == fate.value and not it.terminating)

    async def _until_gone(self, pod):
        pods = self.world.kubelets.pods
        await self.world.wait(lambda: not pods.get(pod.key), f"{pod.name} to go")

    def _ended(self, pod):
        """Whether the work that this pod belongs to has finished."""
        runs = (
            run for it in self.checker.records_on(pod.node) if it.finished for run in it.status.runs
        )
        return any(run.job and run.job.name == pod.labels["job-name"] for run in runs)

    async def _succeed(self, machine, pod, dice):
        """The Job may exit before the reboot, or be cut off by it."""
        if await self._report(pod, dice.choice([Fate.READY, Fate.SUCCEED])):
            await self._reboot(machine)

    async def _fail(self, _machine, pod, _dice):
        await self._report(pod, Fate.FAIL)

    async def _fail_and_reboot(self, machine, pod, _dice):
        if await self._report(pod, Fate.FAIL):
            await self._reboot(machine)

    async def _delete_job(self, machine, pod, _dice):
        if await self._report(pod, Fate.READY):
            job, how = (
                pod.labels["job-name"],
                {"namespace": pod.namespace, "propagation": "Background"},
            )
            await insist(lambda: self.world.delete(resources.JOBS, job, **how))
            await self._until_gone(pod)
            await self._reboot(machine)

    async def _uncordon_early(self, machine, pod, _dice):
        await self._uncordon(machine)
        await self._until_gone(pod)

    async def _uncordon_late(self, machine, pod, dice):
        if not await self._report(pod, Fate.READY):
            return
        # The pod runs on, even past its deadline, so a new cordon must come. A planted bug ends
        # the work instead, and this node must then go on to the mishaps that other bugs need.
        running = self.world.kubelets.decree(Fate.IGNORED, lambda each: each.uid == pod.uid)
        await self._uncordon(machine)
        await self.world.until_node(machine.name, lambda node: node.cordoned or self._ended(pod))
        running.lift()
        await self._succeed(machine, pod, dice)

    async def _hold_behind(self, machine, pod, dice):
        if not await self._report(pod, Fate.READY):
            return
        sandbox, name = self.world.sandbox, f"behind-{pod.labels['job-name']}"
        hold = objects.node_maintenance(name, machine.name)
        await insist(lambda: sandbox.apply(hold))
        await self._until(name, lambda it: it.status.phase)
        await self._succeed(machine, pod, dice)
        await self._until(name, lambda it: it.step is Step.HELD)
        await insist(lambda: sandbox.delete(hold))

    async def _reimage(self, machine, pod, _dice):
        if await self._report(pod, Fate.READY):
            await self.world.replace(machine, labels=_LABELS)
            self._due.discard(machine.name)

    async def _vanish(self, machine, pod, _dice):
        """The Node stays away until the work has failed, and someone has deleted its record."""
        if not await self._report(pod, Fate.READY):
            return
        world = self.world
        await world.remove(machine)
        for name in [it.name for it in self.checker.records_on(machine.name) if it.has_node]:
            await self._until(name, lambda it: it.step is Step.FAILED or not it.has_node)
            await insist(lambda name=name: world.delete(MAINTENANCES, name))
            await self._until(name, lambda _: False)
        await world.register(machine, labels=_LABELS)
        await self._set_due(machine, True)
