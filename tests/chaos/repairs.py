"""A pool whose nodes fall sick or need a reboot, again and again, and what that must never cost."""

import random
from collections import defaultdict

from node_refresh.api.maintenance_status import Result, Step
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from tests.chaos.world import insist

FICKLE = [f"need-{number}" for number in range(4)]
WELL, VETOED, LENT = "need-well", "need-vetoed", "need-lent"
POOL = [*FICKLE, WELL, VETOED, LENT]
BUDGET = 2
SICKNESS, PATCH = "KernelDeadlock", "RebootRequired"
ACTIONS = ["reboot", "reimage"]


class Repairs:
    def __init__(self, world, checker):
        self.world, self.checker = world, checker
        self.actors = [(self._fall_due, name) for name in FICKLE]
        self._jobs = defaultdict(set)
        checker.nodes.on_change(self._node_changed)
        world.kubelets.pods.on_change(self._pod_changed)

    async def build(self, seed, budget):
        sandbox, kubelets = self.world.sandbox, self.world.kubelets
        for name in POOL:
            await kubelets.add(name, labels={"pool": "need"}, lease_seconds=120)
        # Sick for good, so that one share of the budget is never free for routine work.
        veto = NodeChange(annotations={"karpenter.sh/do-not-repair": "true"})
        await kubelets.nodes[VETOED].edit(veto)
        await kubelets.nodes[VETOED].set_condition(SICKNESS, True)
        unlucky = random.Random(seed).choice(FICKLE)
        kubelets.decree(Fate.FAIL, lambda pod: (pod.node, pod.owner_kind) == (unlucky, "Job"))
        first, *rest = ({"type": "Job", "template": name} for name in ACTIONS)
        refresh = objects.node_refresh(
            "need",
            {"pool": "need"},
            when={"rebootRequired": True, "conditions": [{"type": SICKNESS}], "maxSick": "100%"},
            action=first,
            escalation=rest,
            maxUnavailable=budget,
            maxFailures=1,
            workloadReadyTimeoutSeconds=2,
        )
        await sandbox.apply(refresh)

    async def _fall_due(self, name, dice, _):
        """The interval is a day, so from its second round on a node tempts the loop guard."""
        world, machine = self.world, self.world.kubelets.nodes[name]
        cause, earlier = dice.choice([SICKNESS, PATCH]), self.checker.records_on(name)
        known = {it.uid for it in earlier}

        def acted():
            """A cure that came before the Job's start would call the Job off."""
            records = [it for it in self.checker.records_on(name) if it.uid not in known]
            ended = any(run.exit_code is not None for it in records for run in it.status.runs)
            return ended or any(it.result is Result.FAILED for it in records)

        await insist(lambda: machine.set_condition(cause, True))
        if cause == PATCH and any(it.status.runs for it in earlier):
            self.checker.seen["due again"] += 1
        else:
            await world.wait(acted, f"an action on {name}")
        await world.nap(dice.uniform(0, 6))  # The cure comes after either action, or too late.
        await insist(lambda: machine.set_condition(cause, False))

        async def over():
            records = self.checker.records_on(name)
            if any(it.step is Step.FAILED for it in records):
                await insist(lambda: machine.edit(NodeChange(cordoned=False)))
            return all(it.finished for it in records)

        await world.wait(over, f"the work on {name} to end")
        if not world.calm and dice.random() < 0.3:
            await world.replace(machine, labels={"pool": "need"})

    def _pod_changed(self, _old, new):
        """A Job that is cancelled before its pod starts has not run."""
        ran = new and new.phase != "Pending" and not new.terminating
        if ran and new.owner_kind == "Job" and new.node in POOL:
            jobs = self._jobs[new.node, action := new.labels["app"]]
            self.checker.seen[f"{action} Jobs"] += new.labels["job-name"] not in jobs
            jobs.add(new.labels["job-name"])
            self.checker.require(len(jobs) == 1, f"an action ran twice: {action} on {new.node}")

    def _node_changed(self, _old, new):
        if new and new.name in {WELL, VETOED}:
            self.checker.require(not new.cordoned, f"a well or vetoed node was taken: {new.name}")
