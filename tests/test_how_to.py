"""Runs every command of docs/how-to.md, in order, on a release that Helm has installed.

The release's pods are simulated, so the services run beside it, with its settings.
"""

import asyncio
import base64
import os
import re
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from node_refresh_builders import JOBS, refreshed, run_on, until_status
from nodekeeper_common.api import resources
from nodekeeper_sandbox import chart, objects, policies, processes
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.waiting import eventually
from oos_operator_bmcs import Machine, scripted_bmc, write_bmcs
from oos_operator_builders import is_tainted
from tests.forks import move_clock

ROOT = Path(__file__).parents[1]
RUNNING = ("node-refresh", "oos-operator", "myapp-operator")
VALUES = {
    "taint-preserver": {"enabled": False},
    "ds-taint-manager": {"enabled": False},
    "oos-operator": {"replicas": 0},
    "node-refresh": {"replicas": 0},
    # The sandbox has no Service network.
    "myapp-operator": {"replicas": 0, "config": {"webhookEnabled": False}},
}


class Reader:
    """Someone who follows the page in a checkout."""

    def __init__(self, sandbox, folder):
        self.sandbox, self.folder, self.replicas = sandbox, folder, {}
        page = (ROOT / "docs/how-to.md").read_text()
        self.blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
        for name in ("helm", "examples"):
            (folder / name).symlink_to(ROOT / name)

    async def shell(self, script):
        plane = self.sandbox.plane
        programs = (plane.binaries, Path(sys.executable).parent, os.environ["PATH"])
        env = {
            "PATH": ":".join(map(str, programs)),
            "KUBECONFIG": str(plane.kubeconfig),
            "HOME": str(plane.folder),
        }
        script = f"cd '{self.folder}'\n{script}"
        return await processes.run("bash", "-euo", "pipefail", "-c", script, env=env)

    async def runs(self, words, status=0):
        """The page's next block, which must contain these words."""
        block = self.blocks.pop(0)
        assert words in block
        done = await self.shell(block)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    async def roll(self, service, **env):
        """As its Deployment would after an upgrade."""
        rendered = await self.shell("helm get manifest nodekeeper -n nodekeeper")
        self.sandbox.manifests = list(filter(None, yaml.safe_load_all(rendered.stdout)))
        if old := self.replicas.get(service):
            await old.terminate()
        self.replicas[service] = await self.sandbox.start(service, env=env)
        await eventually(self.replicas[service].leads)

    async def installs(self):
        # Helm is to own every object, as on a user's cluster.
        for each in self.sandbox.manifests:
            await self.sandbox.delete(each)
        (self.folder / "values.yaml").write_text(yaml.safe_dump(VALUES))
        done = await self.shell(
            "helm install nodekeeper helm/nodekeeper -n nodekeeper -f values.yaml"
        )
        assert done.returncode == 0, done.stderr
        await asyncio.gather(*map(self.roll, RUNNING))

    async def forgets(self, refresh):
        await self.sandbox.client.delete(resources.NODE_REFRESHES, refresh)


async def reboot(sandbox, node, clearing=None):
    """What the Job does to a real machine."""
    await eventually(
        lambda: any(it.namespace == JOBS for it in sandbox.kubelets.find(node=node.name))
    )
    if clearing:
        await node.set_condition(clearing, False)
    await node.reboot()
    return await node.until(lambda it: not it.cordoned and refreshed(it))


async def is_on_call(reader, worker):
    await reader.runs("pause")
    assert "network incident" in (await reader.shell("nodekeeper status")).stdout
    assert "resumed" in await reader.runs("resume")

    await run_on(reader.sandbox, worker, objects.deployment("web"))
    await reader.runs("hold")
    assert not reader.sandbox.kubelets.find(node=worker.name)
    await reader.runs("release")
    await worker.until(lambda it: not it.cordoned)
    assert "disk swap" in await reader.runs("history")


async def reboots_and_repairs(reader, worker, patched, sick):
    await reader.runs("helm upgrade")
    await reader.sandbox.namespace(JOBS)
    await reader.roll("node-refresh")
    await patched.set_condition("RebootRequired", True)
    assert f"1. {patched.name}" in await reader.runs("reboot-required.yaml")
    await reboot(reader.sandbox, patched, clearing="RebootRequired")
    assert not refreshed(await worker.get())
    await asyncio.gather(reader.runs("refresh worker-7"), reboot(reader.sandbox, worker))
    await reader.forgets("reboots")

    await sick.set_condition("KernelDeadlock", True)
    await reader.runs("repair")
    move_clock(reader.replicas["node-refresh"], seconds=300)
    await reboot(reader.sandbox, sick, clearing="KernelDeadlock")
    await reader.forgets("repair")


async def rolls_out(reader, canary, others):
    sandbox, controller = reader.sandbox, reader.replicas["node-refresh"]
    await reader.runs("canary.yaml")
    await reboot(sandbox, canary)
    await until_status(sandbox, "WaitingCooldown", name="rollout")
    move_clock(controller, seconds=1830)
    await sandbox.event("rollout", "AwaitingApproval")
    assert not any([(await each.get()).cordoned for each in others])
    await reader.runs("approve")
    await until_status(sandbox, "ProcessingNode", name="rollout")


async def fences(reader, nodes, dead):
    sandbox = reader.sandbox
    async with scripted_bmc({each.name: Machine(each.system_uuid) for each in nodes}) as bmc:
        write_bmcs(reader.folder, {name: {"address": bmc.address(name)} for name in bmc.machines})
        (reader.folder / "ca.crt").touch()
        await reader.runs("create secret")
        secret = await sandbox.client.get(resources.SECRETS, "bmcs", namespace=chart.NAMESPACE)
        mounted = reader.folder / "mounted.yaml"
        mounted.write_bytes(base64.b64decode(secret["data"]["redfish.yaml"]))
        await reader.roll("oos-operator", FENCE_REDFISH_FILE=str(mounted))
        report = (resources.CONFIG_MAPS, "oos-operator-bmcs")
        await eventually(lambda: sandbox.client.find(*report, namespace=chart.NAMESPACE))
        assert "BMC" not in await reader.runs("doctor")
        await dead.die(ago=timedelta(minutes=3))
        await dead.until(is_tainted)
        await eventually(lambda: bmc.machines[dead.name].resets == ["ForceOff", "On"])


@pytest.mark.slow
async def test_every_command_does_what_the_page_says(tmp_path):
    async with open_sandbox({"crds": {"enabled": False}}) as sandbox:
        if not await policies.are_served(sandbox):
            pytest.skip("the reporter needs admission policies")
        nodes = [await sandbox.kubelets.add(f"worker-{number}") for number in (6, 7, 8, 9)]
        canary, worker, patched, sick = nodes
        reader = Reader(sandbox, tmp_path)
        await reader.installs()

        await is_on_call(reader, worker)
        await reboots_and_repairs(reader, worker, patched, sick)
        await rolls_out(reader, canary, nodes[1:])
        await fences(reader, nodes, dead=canary)
        await reader.runs("MyApp")
        assert await sandbox.client.find(resources.SERVICES, "shop-service", namespace="default")
        assert not reader.blocks
