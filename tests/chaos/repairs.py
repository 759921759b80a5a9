"""A pool whose nodes fall sick or need a reboot, again and again, and what that must never cost."""

import random
from collections import defaultdict

from node_refresh.resources import runs
from node_refresh.resources.progress import progress_of
from node_refresh.resources.refresh import REFRESHES

from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.kubelets import Fate
from tests.chaos.world import insist

FICKLE = [f"need-{number}" for number in range(4)]
WELL, VETOED, LENT = "need-well", "need-vetoed", "need-lent"
POOL = [*FICKLE, WELL, VETOED, LENT]
BUDGET = 2
SICKNESS, PATCH = "KernelDeadlock", "RebootRequired"
ACTIONS = ["reboot", "reimage"]


def step_of(node):
    return progress.step if node and (progress := progress_of(node)) else None


class Repairs:
    def __init__(self, world, checker):
        self.world, self.checker = world, checker
        self.actors = [(self._fall_due, name) for name in FICKLE]
        self._jobs = defaultdict(set)
        checker.nodes.on_change(self._node_changed)
        world.kubelets.pods.on_change(self._pod_changed)

    async def build(self, seed, budget):
        sandbox, kubelets = self.world.sandbox, self.world.kubelets
        templates = {name: objects.pod_template(name) for name in ACTIONS}
        job = {"enabled": True, "templates": templates}
        await sandbox.install({"node-refresh": {"actions": {"job": job}}})
        await sandbox.namespace("nodekeeper-jobs")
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

    async def retry_refused_cordons(self):
        """A cordon that admission has undone is tried again in a minute. An edit skips that."""
        client = self.world.client
        refresh = await client.get(REFRESHES, "need")
        said = refresh.status.condition("Progressing")
        seen = refresh.generation == refresh.status.observed_generation
        if seen and said.reason == "NodesLeft" and "admission undid" in said.message:
            self.checker.seen["refused cordons"] += 1
            edit = {"drain": {"timeoutSeconds": refresh.spec.drain.timeout_seconds + 1}}
            await client.patch(REFRESHES, "need", {"spec": edit})

    async def _fall_due(self, name, dice, _):
        """The interval is a day, so from its second round on a node tempts the loop guard."""
        world, nodes, machine = self.world, self.checker.nodes, self.world.kubelets.nodes[name]
        cause = dice.choice([SICKNESS, PATCH])
        waits = cause == PATCH and await insist(lambda: self._has_run(name))
        await insist(lambda: machine.set_condition(cause, True))
        if waits:
            self.checker.seen["due again"] += 1
        else:
            await world.wait(
                lambda: step_of(nodes.get(name)) in {"Acting", "Failed"}, f"an action on {name}"
            )
        await world.nap(dice.uniform(0, 6))  # The cure comes after either action, or too late.
        await insist(lambda: machine.set_condition(cause, False))

        async def over():
            node = await insist(machine.get)
            if step_of(node) == "Failed":
                await insist(lambda: machine.edit(NodeChange(cordoned=False)))
            return not step_of(node)

        await world.wait(over, f"the turn of {name} to end")
        if not world.calm and dice.random() < 0.3:
            await world.replace(machine, labels={"pool": "need"})

    async def _has_run(self, name):
        stored = await self.world.client.find(runs.RUNS, runs.NAME, namespace=chart.NAMESPACE)
        return bool(stored and stored.on(name))

    def _pod_changed(self, old, new):
        if new and not old and new.owner_kind == "Job":
            jobs = self._jobs[new.node, action := new.labels["app"]]
            jobs.add(new.labels["job-name"])
            self.checker.seen[f"{action} Jobs"] += 1
            self.checker.require(len(jobs) == 1, f"an action ran twice: {action} on {new.node}")

    def _node_changed(self, old, new):
        nodes, require = self.checker.nodes, self.checker.require
        if not (new and new.name in POOL and new.cordoned):
            return
        require(new.name not in {WELL, VETOED}, f"a well or vetoed node was taken: {new.name}")
        self.checker.seen["failed repairs"] += step_of(new) == "Failed" != step_of(old)
        if nodes.problem:
            return
        out = [it for it in nodes if it.name in POOL and it.cordoned]
        turns = {it.name: progress_of(it) for it in out if step_of(it) != "Failed"}
        routine = [name for name, it in turns.items() if not (it and SICKNESS in it.need)]
        require(len(turns) <= BUDGET, f"too many repairs at once: {sorted(turns)}")
        require(len(routine) < BUDGET, f"a sick node's share was used: {sorted(routine)}")
