"""What happens to the cluster, and so what must be true of it in the end."""

import asyncio
import copy
import itertools
import random
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from node_refresh.api.maintenance_status import Reason
from node_refresh.api.refresh import REFRESHES
from nodekeeper_common.api import resources
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.errors import ApiError, NotFoundError
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import NeverHappenedError, eventually

STARTUP = f"{marks.STARTUP_TAINT}:NoSchedule"
DEDICATED = [f"dedicated-{number}" for number in range(5)]
MORTAL = ["mortal-0", "mortal-1"]
SICK = "sick-0"
POOL = [f"pool-{number}" for number in range(5)]
CORDONED = POOL[-1]
JOB_NAMESPACE = "nodekeeper-jobs"
TEMPLATES = ["reboot", "reimage", "patch"]
APPS = ["app-0", "app-1", "app-2"]
BUDGET = 2
WEB_PODS, WEB_MINIMUM = 5, 3
SKEWS = [timedelta(minutes=minutes) for minutes in (0, -10, 10, -(10**6), 10**6)]


def custom_taints(node):
    return {str(taint) for taint in node.taints if taint.key.startswith("team")}


async def insist(action):
    """The API server comes and goes, so everything that the world does is repeatable."""
    for _ in range(600):
        with suppress(ApiError):
            return await action()
        await asyncio.sleep(0.2)
    return await action()


class World:
    def __init__(self, sandbox, seed, budget=BUDGET):
        self.sandbox, self.client, self.kubelets = sandbox, sandbox.client, sandbox.kubelets
        self.taints = {name: set() for name in DEDICATED}
        """What each node must have when it is restored."""
        self.held = set()
        """Nodes whose DaemonSet pod has not started in this boot."""
        self.dead = set()
        self.images = {}
        self.lost_evictions = 0
        self.calm = False
        self.waiting = set()
        """What the actors wait for."""
        self._seed, self._budget = seed, budget
        self._extra_start_seconds, self._apps = 0, APPS
        self._switches = defaultdict(asyncio.Lock)
        self._rounds = defaultdict(itertools.count)

    async def build(self):
        dice = random.Random(self._seed)
        for name in [*DEDICATED, *MORTAL, SICK, *POOL]:
            # A long Lease, so that no restart of the API server makes a live node look dead.
            machine = await self.kubelets.add(
                name, labels={"pool": name.partition("-")[0]}, lease_seconds=120
            )
            machine.clock_skew = SKEWS[1] if name == SICK else dice.choice(SKEWS)
            await machine.revive()
        job = {"enabled": True, "templates": {it: objects.pod_template(it) for it in TEMPLATES}}
        await self.sandbox.install({"node-refresh": {"actions": {"job": job}}})
        await self.sandbox.namespace(JOB_NAMESPACE)
        await self._store_a_bad_refresh()
        await self.kubelets.nodes[CORDONED].edit(NodeChange(cordoned=True))
        await self.kubelets.nodes[SICK].set_ready(False, ago=timedelta(hours=1))
        agent = objects.daemon_set(
            "agent", nodeSelector={"pool": "dedicated"}, tolerations=[{"operator": "Exists"}]
        )
        await self.sandbox.apply(agent)
        await self.sandbox.apply(objects.deployment("web", WEB_PODS, nodeSelector={"pool": "pool"}))
        await self.sandbox.apply(objects.disruption_budget("web", minAvailable=WEB_MINIMUM))
        await eventually(
            lambda: sum(pod.ready for pod in self.kubelets.find(app="web")) == WEB_PODS
        )

    async def _store_a_bad_refresh(self):
        """It has a step that only a later release knows, whose CRD allowed it."""
        crd = chart.find(
            self.sandbox.manifests, "CustomResourceDefinition", "noderefreshes.stable.example.com"
        )
        later = copy.deepcopy(crd)
        status = later["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
        status["properties"]["nodes"]["items"]["properties"]["step"]["enum"].append("Pondering")
        await self.sandbox.apply(later)
        await self.sandbox.apply(objects.node_refresh("bad", {"pool": "sick"}, maxUnavailable=1))
        claim = {"name": SICK, "uid": self.kubelets.nodes[SICK].uid, "id": "1", "step": "Pondering"}
        body = {"status": {"nodes": [claim]}}
        await insist(
            lambda: self.client.patch(resources.NODE_REFRESHES, "bad", body, subresource="status")
        )
        await self.sandbox.apply(crd)

    def slow_down(self):
        """Pods take long to start and never end, so a bug shows however slow the machine is."""
        self._extra_start_seconds, self._apps = 10, []  # No bug is planted for the apps.
        self.kubelets.decree(Fate.IGNORED, lambda pod: pod.labels.get("app") == "web")

    async def churn(self, others):
        """Runs until `calm` is set and each actor has finished its round."""
        actors = [
            *((self._recreate, name) for name in DEDICATED),
            *((self._die_and_return, name) for name in MORTAL),
            *((self._edit_app, name) for name in self._apps),
            (self._refresh, "pool"),
            *others,
        ]

        async def act(actor, name):
            dice = random.Random(f"{self._seed}/{name}")
            for round_number in self._rounds[name]:
                await actor(name, dice, round_number)
                if self.calm:
                    return
                await asyncio.sleep(dice.uniform(0.2, 2))

        await asyncio.gather(*itertools.starmap(act, actors))

    async def expire_lost_evictions(self):
        """An eviction that is cut off halfway uses up the budget for two minutes. Skip them."""
        budget = await self.client.get(resources.DISRUPTION_BUDGETS, "web", namespace="default")
        lost = {
            name: None
            for name, since in budget["status"].get("disruptedPods", {}).items()
            if utc_now() - parse_time(since) > timedelta(seconds=10)
        }
        if lost:
            self.lost_evictions += len(lost)
            await self.client.patch(
                resources.DISRUPTION_BUDGETS,
                "web",
                {"status": {"disruptedPods": lost}},
                namespace="default",
                subresource="status",
            )

    async def skip_retry_delays(self, records):
        """A cordon that admission has undone is tried again in a minute. An edit skips that."""
        for it in list(records):
            origin, outcome = it.spec.refresh, it.status.outcome
            progressing = it.status.condition("Progressing")
            if (progressing.reason, progressing.observed_generation) == (
                "DrainUndone",
                it.generation,
            ):
                with suppress(ApiError):
                    await records.patch(it, {"spec": {"reason": f"try {it.generation}"}})
            elif origin and it.finished and outcome.reason is Reason.BLOCKED:
                owner = await self.client.find(REFRESHES, origin.name)
                if owner and (owner.uid, owner.generation) == (origin.uid, origin.generation):
                    edit = {"drain": {"timeoutSeconds": owner.spec.drain.timeout_seconds + 1}}
                    await self.client.patch(REFRESHES, owner.name, {"spec": edit})

    async def wait(self, check, what):
        self.waiting.add(what)
        await eventually(check, what, within=600)
        self.waiting.discard(what)

    async def nap(self, seconds):
        """Cut short by the calm, so that it does not count as the services' time."""
        with suppress(NeverHappenedError):
            await eventually(lambda: self.calm, within=seconds)

    async def delete(self, kind, name, **options):
        with suppress(NotFoundError):
            await self.client.delete(kind, name, **options)

    async def replace(self, machine, **registration):
        """Its Node is deleted, and registers again under the same name."""
        await self.remove(machine)
        await self.register(machine, **registration)

    async def remove(self, machine):
        await insist(lambda: machine.delete(wait=False))
        await self.until_node(machine.name, lambda node: node is None)

    async def register(self, machine, **registration):
        await insist(lambda: self._register(machine, registration))

    async def power(self, name, *, on):
        """Both a mortal machine's own fate and the fence endpoint use this switch."""
        machine = self.kubelets.nodes[name]
        async with self._switches[name]:
            if on == (name in self.dead):
                (self.dead.discard if on else self.dead.add)(name)
                await insist(machine.reboot if on else machine.die)

    async def until_node(self, name, check):
        async def passes():
            return check(await insist(lambda: self.client.find(NODES, name)))

        await self.wait(passes, f"a change to {name}")

    async def _recreate(self, name, dice, _):
        await self.until_node(
            name, lambda node: node.restored and not node.has_taint(marks.STARTUP_TAINT)
        )
        machine = self.kubelets.nodes[name]
        keys = dice.sample(["team-a", "team-b", "team-c"], dice.randint(0, 3))
        wanted = {
            f"{key}=v{dice.randint(0, 9)}:{dice.choice(['NoSchedule', 'NoExecute'])}"
            for key in keys
        }
        everything = ["team-a", "team-b", "team-c"]
        await insist(lambda: machine.taint(*wanted, remove=everything))
        self.taints[name] = wanted
        if dice.random() < 0.3:
            doomed = "ToBeDeletedByClusterAutoscaler"
            await insist(lambda: machine.taint(f"{doomed}:NoSchedule", remove=[doomed]))

        await asyncio.sleep(dice.choice([0, 0, 0.5]))
        self.held.add(name)
        # The old pod goes on showing Ready, as it does on a real node that returns quickly.
        stale = self.kubelets.decree(Fate.IGNORED, lambda pod: pod.node == name)
        await asyncio.sleep(1.1)  # Timestamps have whole seconds.
        for _ in range(dice.choice([1, 1, 2])):
            await self.replace(machine, labels={"pool": "dedicated"}, taints=[STARTUP])
        await asyncio.sleep(dice.uniform(1.1, 2.5) + self._extra_start_seconds)
        self.held.discard(name)
        stale.lift()

    async def _register(self, machine, registration):
        if node := await self.client.find(NODES, machine.name):  # Only the answer was lost.
            machine.uid = node.uid
            await machine.revive()
        else:
            await machine.register(**registration)

    async def _die_and_return(self, name, dice, _):
        await self.power(name, on=name in self.dead)
        await asyncio.sleep(dice.uniform(1, 7))

    async def _edit_app(self, name, dice, round_number):
        if name in self.images and dice.random() < 0.3:
            del self.images[name]
            await insist(lambda: self.sandbox.delete(objects.my_app(name)))
            return

        async def not_ending():
            app = await insist(lambda: self.sandbox.read(objects.my_app(name)))
            return not (app and app["metadata"].get("deletionTimestamp"))

        await eventually(not_ending, f"{name} to go", within=600)
        self.images[name] = f"example.test/app:{round_number}"
        await insist(lambda: self.sandbox.apply(objects.my_app(name, image=self.images[name])))
        if dice.random() < 0.3:
            child = objects.manifest("v1", "Service", f"{name}-service")
            await insist(lambda: self.sandbox.delete(child))

    async def _refresh(self, name, dice, round_number):
        # Once pods never end, the first drains are the only ones, so they are not called off.
        if round_number and dice.random() < 0.2 and not self._extra_start_seconds:
            await insist(lambda: self.delete(resources.NODE_REFRESHES, name))
            await eventually(lambda: insist(lambda: self._no_refresh(name)), within=600)
        refresh = objects.node_refresh(name, {"pool": "pool"}, maxUnavailable=self._budget)
        refresh["metadata"]["annotations"] = {"nodekeeper.io/refresh-now": str(round_number)}
        await insist(lambda: self.sandbox.apply(refresh))
        await asyncio.sleep(dice.uniform(1, 8))

    async def _no_refresh(self, name):
        return not await self.client.find(resources.NODE_REFRESHES, name)
