"""The actors of a run with planted bugs.

They keep a situation up until its bug has shown, so that a slow machine can't hide one.
"""

import asyncio
import itertools
from contextlib import suppress

from nodekeeper_sandbox.waiting import NeverHappenedError, eventually
from tests.chaos.holds import Holds
from tests.chaos.patches import PATCHED, Patches
from tests.chaos.pauses import Pauses

_USUAL, _ASKED_FOR = PATCHED[:-2], PATCHED[-2:]


class ExposingHolds(Holds):
    async def _tempt(self, _seconds, violation):
        violations = self.checker.violations
        with suppress(NeverHappenedError):  # The next round tries again.
            await eventually(lambda: any(violation in each for each in violations), within=30)


class ExposingPauses(Pauses):
    # Long enough for a mortal machine to die several times.
    _TICKS_JUDGED = (150, 150)


class ExposingPatches(Patches):
    def __init__(self, world, checker, seed):
        super().__init__(world, checker, seed)
        self.actors = [(self._patch, name) for name in _USUAL] + [(self._jump_queue, "by hand")]
        # Only the mishaps that the bugs need, and no timeout, however slow the machine is.
        needed = [self._fail_and_reboot, self._hold_behind, self._uncordon_late, self._delete_job]
        self._mishaps = itertools.cycle(needed)
        self._action = self._action | {"timeoutSeconds": 3600}
        self._jumped = asyncio.Event()

    async def _jump_queue(self, _name, dice, round_number):
        """Both nodes must wait for the failure, and the second also for the budget."""
        records = self.checker.records
        await self.world.wait(
            lambda: any(it.failure and it.has_node for it in records if it.node_name in _USUAL),
            "a failure",
        )
        earlier = {it.uid for it in records}
        for name in _ASKED_FOR:
            await self._until(await self._ask(name, round_number), lambda it: it.status.runs)
        self._jumped.set()
        await asyncio.gather(*(self._see_through(name, dice, earlier) for name in _ASKED_FOR))

    async def _deal_with(self, record, machine, dice):
        """The first failure stands until those two nodes have been taken."""
        await self._jumped.wait()
        await super()._deal_with(record, machine, dice)
