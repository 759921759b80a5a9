"""All five services, across a real `etcdctl snapshot restore`."""

import asyncio

import pytest

from nodekeeper_common import SERVICES
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.waiting import eventually

ENV = {
    "oos-operator": {"REQUIRE_PROOF": "false", "NOT_READY_THRESHOLD": "1s", "MAX_UNFENCED": "0"},
    "myapp-operator": {"WEBHOOK_ENABLED": "false"},
}


@pytest.mark.slow
async def test_every_service_catches_up_by_itself():
    # A sandbox of its own: the others' simulated kubelets must not go back in time.
    async with open_sandbox() as sandbox:
        replicas = await asyncio.gather(*(sandbox.start(s, env=ENV.get(s)) for s in SERVICES))
        *_, mortal = [await sandbox.kubelets.add(name) for name in ("a", "b", "c", "mortal")]
        snapshot = await sandbox.plane.snapshot()
        # The services must see versions that the restored server won't reach.
        for number in range(1500):
            await sandbox.apply(
                objects.manifest("v1", "ConfigMap", "busy", data={"n": f"{number}"})
            )
        lost = await sandbox.kubelets.add("lost")
        await lost.until(lambda node: node.restored)
        await lost.halt()

        await sandbox.plane.restore(snapshot)
        gate = f"{marks.STARTUP_TAINT}:NoSchedule"
        new = await sandbox.kubelets.add("new", labels={"pool": "new"}, taints=[gate])
        await sandbox.apply(objects.my_app("app", image="example.test/app:1"))
        await new.until(lambda node: node.restored and not node.has_taint(marks.STARTUP_TAINT))
        await eventually(lambda: sandbox.read(objects.deployment("app-deployment")))
        await sandbox.apply(objects.node_refresh("new", {"pool": "new"}))

        async def noticed():
            return (await sandbox.read(objects.node_refresh("new", {}))).get("status")

        await eventually(noticed)
        for replica in replicas:
            await replica.ready()
            assert '"stack": ' not in replica.output()
        await mortal.die()
        await mortal.until(lambda node: node.has_taint(marks.OUT_OF_SERVICE_TAINT), within=120)
