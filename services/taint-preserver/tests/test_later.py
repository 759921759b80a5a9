"""What takes an hour: the reconciler on the real API server, with a clock that a test moves."""

import asyncio
from datetime import timedelta

import pytest

from nodekeeper_common.api.client import connect
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import ApiError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Store
from nodekeeper_sandbox.proxy import Fail
from taint_preserver.control.deleted_nodes import DeletedNodes
from taint_preserver.control.reconciler import Reconciler
from taint_preserver.resources.record import RECORDS
from taint_preserver.resources.record_store import RecordStore
from taint_preserver_builders import (
    GPU,
    NAMESPACE,
    RESTORED,
    config_map,
    custom,
    running_node,
    saved,
    settings,
    store,
)


class Bench:
    def __init__(self, client, proxy):
        self.proxy, self.ahead = proxy, timedelta()
        self.nodes = Informer(client, NODES)
        self.deleted_nodes = DeletedNodes(self.nodes, self.clock)
        self.nodes.on_change(self.deleted_nodes.note)
        self.events = Events(client, "taint-preserver", "test", self.clock)
        record_store = RecordStore(
            client, Informer(client, RECORDS, namespace=NAMESPACE), NAMESPACE
        )
        parts = (self.nodes, record_store, self.deleted_nodes, self.events, self.clock)
        self.reconciler = Reconciler(*parts, settings(CONFIGMAP_NAMESPACE=NAMESPACE))

    def clock(self):
        return utc_now() + self.ahead

    async def reconcile(self):
        await self.nodes.load()
        await self.reconciler.reconcile("worker")


@pytest.fixture
async def bench(sandbox):
    proxy = await sandbox.proxy()
    async with connect("test", str(await sandbox.kubeconfig("taint-preserver", proxy))) as client:
        bench = Bench(client, proxy)
        tasks = [asyncio.create_task(bench.events.run())]
        yield bench
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def test_an_old_node_is_told_what_the_originals_record_held_and_starts_its_own(
    sandbox, bench
):
    await store(sandbox, config_map("worker", GPU))
    machine = await sandbox.kubelets.add("worker", taints=["own:NoSchedule"])
    # After this the control plane leaves the Node alone, so no write of ours meets a conflict.
    await machine.until(lambda node: len(node.taints) == 1)
    bench.ahead = timedelta(hours=1)

    await bench.reconcile()
    await bench.reconcile()

    assert (await sandbox.event("worker", "RestoreSkipped", GPU))["type"] == "Warning"
    assert custom(await machine.get()) == {"own:NoSchedule"}
    await saved(sandbox, machine, "own:NoSchedule")


async def test_a_departed_node_whose_save_fails_for_an_hour_is_forgotten(sandbox, bench):
    machine = await sandbox.kubelets.add("worker", taints=[GPU], annotations={RESTORED: "1"})
    await bench.nodes.load()
    await machine.delete()
    bench.proxy.inject(Fail(), method="POST", path="configmaps")

    with pytest.raises(ApiError, match="injected"):
        await bench.reconcile()
    assert bench.deleted_nodes.get("worker").node.uid == machine.uid

    bench.ahead = timedelta(hours=1)
    await bench.reconcile()
    assert bench.deleted_nodes.get("worker") is None


def test_a_standby_remembers_no_departed_node():
    nodes = Store([running_node(GPU)])
    deleted_nodes = DeletedNodes(nodes, utc_now)
    nodes.put("worker", None)
    assert deleted_nodes.get("worker") is None
