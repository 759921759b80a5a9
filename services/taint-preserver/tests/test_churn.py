"""A stateful property test, against the real controller and the real API server."""

import asyncio

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox.proxy import Drop, Fail
from taint_preserver_builders import WRITES, custom, restored, saved, start

LASTING = ["gpu:NoSchedule", "gpu:NoExecute", "team=a:NoSchedule", "spot:PreferNoSchedule"]
TEMPORARY = ["ToBeDeletedByClusterAutoscaler=1:NoSchedule", "x.io/agent-not-ready:NoExecute"]
NAMES = st.sampled_from(["a", "b"])
TAINT_SETS = st.sets(st.sampled_from(LASTING + TEMPORARY), min_size=1)
FAULTS = st.sampled_from([Fail(), Fail(applied=True), Drop(), Drop(applied=True)])


class Fleet:
    """Does what an administrator would, and knows what each node should have."""

    def __init__(self, sandbox, finalizer):
        self.sandbox, self.finalizer = sandbox, finalizer
        self.replica = None
        self.expected = {}
        self.state = {}  # "new" until its restore was checked, then "running", then "deleted".
        self.returns = 0

    async def up(self):
        if not self.replica:
            self.replica = await start(self.sandbox, USE_FINALIZER=str(self.finalizer))

    async def kill(self):
        if not self.replica:
            return
        if not self.finalizer:  # Without it, only saved taints survive an outage.
            for name in self.state:
                await saved(self.sandbox, await self.running(name), *self.expected[name])
        self.replica.kill()
        self.replica = None

    async def register(self, name):
        if self.state.get(name) in {"new", "running"}:
            return
        if machine := self.sandbox.kubelets.nodes.get(name):
            if await self.sandbox.client.find(NODES, name):  # The finalizer holds it.
                await self.up()
            await machine.gone()
        await self.sandbox.kubelets.add(name)
        self.expected.setdefault(name, set())
        self.state[name] = "new"

    async def running(self, name):
        await self.register(name)
        machine = self.sandbox.kubelets.nodes[name]
        if self.state[name] == "new":
            await self.up()
            assert custom(await restored(machine)) == self.expected[name]
            self.returns += bool(self.expected[name])
            self.state[name] = "running"
        return machine

    async def toggle(self, name, taints):
        machine = await self.running(name)
        if not self.finalizer:
            await self.up()
        toggled = set(map(Taint.parse, taints))
        await machine.edit(lambda node: NodeChange(taints=tuple({*node.taints} ^ toggled)))
        self.expected[name] ^= taints - {*TEMPORARY}

    async def delete(self, name):
        if self.state.get(name) in {"new", "running"}:
            await self.sandbox.kubelets.nodes[name].delete(wait=False)
            self.state[name] = "deleted"

    async def disturb(self, fault, path):
        if self.replica:
            self.replica.proxy.inject(fault, method=WRITES, path=path, times=2)

    async def check_everything(self):
        for name in self.state:
            await self.running(name)
            await self.delete(name)
            await self.running(name)


# Hypothesis draws in a thread, and blames a strategy if the event loop uses `random` meanwhile.
@pytest.mark.filterwarnings("ignore:Do not use the `random` module inside strategies")
@pytest.mark.slow
@pytest.mark.parametrize("finalizer", [True, False])
async def test_no_taint_is_lost_or_back_from_the_dead_and_no_temporary_one_returns(
    sandbox, finalizer
):
    loop, fleet = asyncio.get_running_loop(), Fleet(sandbox, finalizer)

    def do(step):
        asyncio.run_coroutine_threadsafe(step, loop).result()

    # Each run goes on from the cluster that the last one left, so there is nothing to shrink.
    class Churn(RuleBasedStateMachine):
        @rule(name=NAMES, taints=TAINT_SETS)
        def edit(self, name, taints):
            do(fleet.toggle(name, taints))

        @rule(name=NAMES, taints=TAINT_SETS, crash=st.booleans())
        def edit_and_delete_at_once(self, name, taints, crash):
            do(fleet.toggle(name, taints))
            do(fleet.delete(name))
            if crash and finalizer:
                do(fleet.kill())

        @rule(name=NAMES, times=st.integers(1, 2))
        def re_create(self, name, times):
            for _ in range(times):
                do(fleet.delete(name))
                do(fleet.register(name))

        @rule(fault=FAULTS, path=st.sampled_from(["configmaps", "/nodes/"]))
        def fail_writes(self, fault, path):
            do(fleet.disturb(fault, path))

        @rule()
        def kill(self):
            do(fleet.kill())

    plan = hypothesis.settings(
        hypothesis.settings.get_profile("seeded"),
        max_examples=4,
        stateful_step_count=15,
        phases=[hypothesis.Phase.generate],
    )
    await asyncio.to_thread(run_state_machine_as_test, Churn, settings=plan)
    await fleet.check_everything()

    assert fleet.returns >= 5
    assert len(sandbox.replicas) >= 3
