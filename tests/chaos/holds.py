"""Nodes that a person holds, and that must stay theirs."""

from datetime import timedelta

from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects
from tests.chaos.repairs import LENT, step_of
from tests.chaos.world import insist

OPENED = "opened-0"
"""In no pool. It is switched off and replaced while it is held."""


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
        await insist(lambda: sandbox.apply(first))
        await world.wait(lambda: self._is_drained(first), f"{name} to be drained")
        await world.wait(lambda: step_of(nodes.get(name)) == "Parked", f"{name} to be parked")
        self._held.add(name)
        self.checker.seen["holds"] += 1
        if name == OPENED:
            await self._work_on(world.kubelets.nodes[name], dice)
        # The second request may well be news to the controller when the first goes.
        await insist(lambda: sandbox.apply(second))
        await insist(lambda: sandbox.delete(first))
        await world.nap(dice.uniform(0.5, 3))
        self._held.discard(name)
        await insist(lambda: sandbox.delete(second))
        await world.wait(lambda: not step_of(nodes.get(name)), f"{name} to be given back")

    async def _is_drained(self, request):
        stored = await insist(lambda: self.world.sandbox.read(request))
        return stored.get("status", {}).get("phase") == "Held"

    async def _work_on(self, machine, dice):
        world, nodes = self.world, self.checker.nodes
        # Past the grace of a planned reboot, so that nothing but the hold keeps oos-operator away.
        await insist(lambda: machine.die(ago=timedelta(hours=1)))
        await world.nap(dice.uniform(3, 6))
        await insist(machine.revive)
        if world.calm or dice.random() < 0.5:
            return
        await world.replace(machine)

        def parked_again():
            node = nodes.get(machine.name)
            return node and node.uid == machine.uid and step_of(node) == "Parked"

        await world.wait(parked_again, f"the new Node of {machine.name} to be held")
        self.checker.seen["held Nodes replaced"] += 1

    def _node_changed(self, old, new):
        if new and new.name in self._held:
            opened = old and old.uid == new.uid and old.cordoned and not new.cordoned
            self.checker.require(not opened, f"a held node was uncordoned: {new.name}")
            tainted = new.has_taint(marks.OUT_OF_SERVICE_TAINT)
            self.checker.require(not tainted, f"a held node was marked out of service: {new.name}")
