"""Nodes that a person holds, and that must stay theirs."""

from datetime import timedelta

from node_refresh.api.maintenance_status import Step
from node_refresh.api.mark import mark_of
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from tests.chaos.repairs import LENT
from tests.chaos.world import insist

OPENED = "opened-0"
"""In no pool. While it is held it gets a pod, is switched off, and is replaced."""
_UNCORDONED, _TAINTED = "a held node was uncordoned", "a held node was marked out of service"


def _is_drained(record):
    return record.status.condition("Drained").status == "True"


class Holds:
    def __init__(self, world, checker):
        self.world, self.checker = world, checker
        self.actors = [(self._hold, LENT), (self._hold, OPENED)]
        self._held = set()
        checker.nodes.on_change(self._node_changed)

    async def build(self):
        await self.world.kubelets.add(OPENED, lease_seconds=120)

    async def _hold(self, name, dice, round_number):
        world, sandbox, nodes = self.world, self.world.sandbox, self.checker.nodes
        first, second = (
            objects.node_maintenance(f"{name}-{round_number}-{each}", name) for each in "ab"
        )
        await self._drain(first, dice)
        await world.wait(lambda: nodes.get(name).cordoned, f"{name} to be cordoned")
        self._held.add(name)
        self.checker.seen["holds"] += 1
        if name == OPENED:
            await self._land_a_pod(first)
            await self._work_on(world.kubelets.nodes[name], dice)
        # The second request may well be news to the controller when the first goes.
        await insist(lambda: sandbox.apply(second))
        await insist(lambda: sandbox.delete(first))
        await self._tempt(dice.uniform(0.5, 3), _UNCORDONED)
        self._held.discard(name)
        await insist(lambda: sandbox.delete(second))
        await world.wait(
            lambda: not self.checker.records_on(name) and not mark_of(nodes.get(name)),
            f"{name} to be given back",
        )

    async def _drain(self, hold, dice):
        """A volume stays attached for a while after the pods have gone."""
        sandbox, name = self.world.sandbox, hold["spec"]["nodeName"]
        source = {"persistentVolumeName": f"disk-of-{name}"}
        spec = {"attacher": "disks.example.test", "nodeName": name, "source": source}
        kind = resources.VOLUME_ATTACHMENTS
        attachment = objects.manifest(kind.api_version, kind.kind, name, spec=spec)
        await insist(lambda: sandbox.client.patch(kind, name, attachment, how=Patch.APPLY))
        await insist(lambda: sandbox.apply(hold))
        await self._until(hold, "drained", lambda it: it.step in {Step.DETACHING, Step.HELD})
        await self.world.nap(dice.uniform(0, 2))
        await insist(lambda: self.world.delete(kind, name))
        await self._until(hold, "held", _is_drained)

    async def _land_a_pod(self, hold):
        """It stays until it is evicted, and `Drained` has turned false."""
        world, kubelets = self.world, self.world.kubelets

        async def scale(replicas):
            ledger = objects.stateful_set("ledger", replicas, nodeName=OPENED)
            await insist(lambda: world.sandbox.apply(ledger))

        slow = kubelets.decree(Fate.IGNORED, lambda pod: pod.node == OPENED and pod.terminating)
        await scale(1)
        await self._until(hold, "no longer drained", lambda it: not _is_drained(it))
        await scale(0)
        await world.wait(
            lambda: all(pod.terminating for pod in kubelets.find(app="ledger")), "ledger to end"
        )
        slow.lift()
        await self._until(hold, "drained again", _is_drained)

    async def _until(self, hold, what, check):
        name, records = hold["metadata"]["name"], self.checker.records
        await self.world.wait(
            lambda: (it := records.get(name)) and check(it), f"{name} to be {what}"
        )

    async def _tempt(self, seconds, _violation):
        """Gives the services time for this violation."""
        await self.world.nap(seconds)

    async def _work_on(self, machine, dice):
        world, nodes = self.world, self.checker.nodes
        # Past the grace of a planned reboot, so that nothing but the hold keeps oos-operator away.
        await insist(lambda: machine.die(ago=timedelta(hours=1)))
        await self._tempt(dice.uniform(3, 6), _TAINTED)
        await insist(machine.revive)
        if world.calm or dice.random() < 0.5:
            return
        await world.replace(machine)

        def held_again():
            node = nodes.get(machine.name)
            return node and node.uid == machine.uid and node.cordoned and mark_of(node)

        await world.wait(held_again, f"the new Node of {machine.name} to be held")
        self.checker.seen["held Nodes replaced"] += 1

    def _node_changed(self, old, new):
        if new and new.name in self._held:
            opened = old and old.uid == new.uid and old.cordoned and not new.cordoned
            self.checker.require(not opened, f"{_UNCORDONED}: {new.name}")
            tainted = new.has_taint(marks.OUT_OF_SERVICE_TAINT)
            self.checker.require(not tainted, f"{_TAINTED}: {new.name}")
