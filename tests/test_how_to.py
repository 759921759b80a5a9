"""Runs every command of the manual's task pages, on a release that Helm has installed.

The release's pods are simulated, so the services run beside it, with its settings. With
UPDATE_MANUAL=1, what each command prints replaces the `text` block that follows it in the manual.
"""

import asyncio
import base64
import json
import os
import re
import sys
from contextlib import asynccontextmanager
from datetime import timedelta
from operator import itemgetter
from pathlib import Path

import pytest
import yaml

from node_refresh.api.maintenance_status import Step
from node_refresh.cluster.pods import PODS
from node_refresh_builders import JOBS, run_on, until_status, until_step
from nodekeeper_common.api import resources
from nodekeeper_sandbox import binaries, chart, objects, policies, processes
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually
from oos_operator_bmcs import Machine, scripted_bmc, write_bmcs
from oos_operator_builders import is_tainted
from tests.test_install import empty_cluster

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```sh\n(?P<script>.*?)```\n(?:\n```text\n(?P<output>.*?)```)?", re.DOTALL)
# The commands wrap their lines only on a terminal.
ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
VALUES = {
    "taint-preserver": {"enabled": False},
    "ds-taint-manager": {"enabled": False},
    "oos-operator": {"replicas": 0},
    "node-refresh": {"replicas": 0},
    # The sandbox has no Service network.
    "myapp-operator": {"replicas": 0, "config": {"webhookEnabled": False}},
}


def path_of(page):
    return ROOT / ("README.md" if page == "README" else f"docs/{page}.md")


class Reader:
    """Someone who follows the pages in a checkout."""

    def __init__(self, user, pages):
        self.user, self.sandbox, self.replicas = user, user.sandbox, {}
        self.unread = {
            (page, block["script"])
            for page in pages
            for block in BLOCK.finditer(path_of(page).read_text())
        }
        user.env["PATH"] = f"{Path(sys.executable).parent}:{user.env['PATH']}"
        (user.folder / "examples").symlink_to(ROOT / "examples")

    async def runs(self, page, words, status=0):
        """The one block of the page that contains these words."""
        text = path_of(page).read_text()
        (block,) = (it for it in BLOCK.finditer(text) if words in it["script"])
        self.unread.discard((page, block["script"]))
        script = f"cd '{self.user.folder}'\n{block['script']}"
        env = {**self.user.env, "TERM": "dumb", "COLUMNS": "100", "LINES": "50"}
        shell = ("bash", "-euo", "pipefail", "-c", script)
        done = await processes.run(sys.executable, "-c", ON_A_TERMINAL, *shell, env=env)
        assert done.returncode == status, done.stdout + self.user.hook_output
        if block["output"] is not None and os.environ.get("UPDATE_MANUAL"):
            shown = "".join(f"{line.rstrip()}\n" for line in done.stdout.strip().splitlines())
            start, end = block.span("output")
            path_of(page).write_text(text[:start] + shown + text[end:])
        return done.stdout

    async def asks(self, command):
        return json.loads(await self.user.runs(f"nodekeeper {command} -o json || true"))

    async def until_report(self, name, *states):
        async def reported():
            report = await self.asks(f"report {name}")
            assert (
                tuple(it["state"] for it in sorted(report["nodes"], key=itemgetter("name")))
                == states
            )
            return True

        await eventually(reported, within=120)

    async def roll(self, service, **env):
        """As its Deployment would after an upgrade."""
        rendered = await self.user.runs("helm get manifest nodekeeper -n nodekeeper")
        self.sandbox.manifests = list(filter(None, yaml.safe_load_all(rendered)))
        if old := self.replicas.get(service):
            await old.terminate()
        self.replicas[service] = await self.sandbox.start(service, env=env)
        await eventually(self.replicas[service].leads)

    async def installs(self, services):
        (self.user.folder / "values.yaml").write_text(yaml.safe_dump(VALUES))
        await self.user.runs("helm install nodekeeper helm/nodekeeper -n nodekeeper -f values.yaml")
        await asyncio.gather(*map(self.roll, services))

    async def shortens_waits(self, refresh, **spec):
        body = {"spec": {"nodeCooldownSeconds": 0, **spec}}
        await self.sandbox.client.patch(resources.NODE_REFRESHES, refresh, body)

    async def forgets(self, refresh):
        await self.sandbox.client.delete(resources.NODE_REFRESHES, refresh)


async def reboot(sandbox, node, clearing=None):
    """What the Job does to a real machine."""
    await until_step(sandbox, node.name, Step.ACTING, naming="exited with 0")
    if clearing:
        await node.set_condition(clearing, False)
    await node.reboot()
    await node.until(lambda it: not it.cordoned)


async def is_on_call(reader, node):
    await reader.runs("on-call", "pause")
    assert (await reader.asks("status"))["pause"]["reason"] == "network incident"
    await reader.runs("on-call", "resume")
    assert not (await reader.asks("status"))["pause"]

    await reader.runs("on-call", "nodekeeper hold")
    assert not reader.sandbox.kubelets.find(node=node.name)
    await reader.runs("on-call", "release")
    await node.until(lambda it: not it.cordoned)

    async def recorded():
        return "NodeReleased" in {it["reason"] for it in (await reader.asks("history"))["entries"]}

    await eventually(recorded)
    assert "disk swap" in await reader.runs("on-call", "history")
    await reader.runs("on-call", "kubectl create")
    assert not (await node.get()).cordoned
    await reader.runs("on-call", "doctor")


async def reboots(reader, nodes):
    sandbox = reader.sandbox
    await reader.runs("reboots", "reboots.enabled")
    for node in nodes[:2]:
        await node.set_condition("RebootRequired", True)
    await reboot(sandbox, nodes[0], clearing="RebootRequired")
    await reader.shortens_waits("reboots")
    await until_step(sandbox, nodes[1].name, Step.ACTING, naming="exited with 0")
    assert "Succeeded" in await reader.runs("reboots", "kubectl get")
    await reboot(sandbox, nodes[1], clearing="RebootRequired")
    await reader.until_report("reboots", "Done", "Done", "Done")
    await reader.runs("README", "nodekeeper report")
    await asyncio.gather(reader.runs("reboots", "refresh node-3"), reboot(sandbox, nodes[2]))


async def sets_a_window(reader, node):
    await reader.runs("reboots", "reboots.yaml")
    stored = await reader.sandbox.client.get(resources.NODE_REFRESHES, "reboots")
    assert len(stored["spec"]["window"]["except"]) == 2
    await run_on(reader.sandbox, node, objects.deployment("api"))
    await node.set_condition("RebootRequired", True)
    assert node.name in await reader.runs("reboots", "plan")


async def rolls_out(reader, nodes):
    sandbox = reader.sandbox
    await reader.runs("rollouts", "patch-values.yaml")
    assert nodes[2].name in await reader.runs("rollouts", "plan -f")
    broken = sandbox.kubelets.decree(
        Fate.FAIL, lambda pod: (pod.namespace, pod.node) == (JOBS, "node-2")
    )
    batch = objects.deployment("batch")
    batch["spec"]["template"]["metadata"]["annotations"] = {"nodekeeper.io/do-not-disrupt": "true"}
    await run_on(sandbox, nodes[2], batch)
    await reader.runs("rollouts", "kubectl apply")
    await until_status(sandbox, "WaitingCooldown", name="openssl")
    await reader.shortens_waits("openssl", canary={"soakSeconds": 0})
    await until_status(sandbox, "WaitingCooldown", "AwaitingApproval", name="openssl")
    await reader.runs("rollouts", "approve")

    await reader.until_report("openssl", "Done", "Failed", "Due")
    await reader.runs("trouble", "report", status=1)
    broken.lift()
    await reader.runs("trouble", "retry")
    await reader.until_report("openssl", "Done", "Done", "Due")
    assert "batch" in await reader.runs("trouble", "explain")
    await eventually(lambda: reader.user.sees("events --field-selector reason=BlocksMaintenance"))
    assert "batch" in await reader.runs("applications", "BlocksMaintenance")
    await reader.runs("trouble", "skip")
    await reader.until_report("openssl", "Done", "Done", "Skipped")
    await sandbox.delete(batch)
    await reader.user.runs("nodekeeper retry node-3 --wait")
    await reader.until_report("openssl", "Done", "Done", "Done")
    await reader.runs("rollouts", "report")

    await reader.runs("trouble", "abort")
    await until_status(sandbox, "Idle", "Aborted", name="openssl")
    await reader.runs("trouble", "refresh-now")
    await until_status(sandbox, "WaitingCooldown", "AwaitingApproval", name="openssl")
    await reader.forgets("openssl")


async def repairs(reader, node):
    await node.set_condition("KernelDeadlock", True)
    await reader.runs("repairs", "kubectl apply")
    # The sandbox's nodes are too young to have had a condition for minutes.
    when = {"conditions": [{"type": "KernelDeadlock"}], "minIntervalSeconds": 1}
    await reader.shortens_waits("repair", when=when)
    await reboot(reader.sandbox, node, clearing="KernelDeadlock")
    await reader.until_report("repair", "Done", "Done", "Done")
    await reader.runs("repairs", "report")
    await reader.forgets("repair")


async def fences(reader, nodes):
    sandbox, folder, dead = reader.sandbox, reader.user.folder, nodes[0]
    async with scripted_bmc({each.name: Machine(each.system_uuid) for each in nodes}) as bmc:
        write_bmcs(folder, {name: {"address": bmc.address(name)} for name in bmc.machines})
        (folder / "ca.crt").touch()
        await reader.runs("failover", "create secret")
        secret = await sandbox.client.get(resources.SECRETS, "bmcs", namespace=chart.NAMESPACE)
        mounted = folder / "mounted.yaml"
        mounted.write_bytes(base64.b64decode(secret["data"]["redfish.yaml"]))
        await reader.roll("oos-operator", FENCE_REDFISH_FILE=str(mounted))
        report = (resources.CONFIG_MAPS, "oos-operator-bmcs")
        await eventually(lambda: sandbox.client.find(*report, namespace=chart.NAMESPACE))
        assert "BMC" not in await reader.runs("failover", "doctor")
        await run_on(sandbox, dead, objects.stateful_set("db"))
        await dead.die(ago=timedelta(minutes=3))
        await dead.until(is_tainted)
        await eventually(lambda: bmc.machines[dead.name].resets == ["ForceOff", "On"])

        async def recorded():
            return "PoweredOn" in await reader.runs("failover", "history")

        await eventually(recorded)


async def runs_applications(reader):
    await reader.runs("applications", "patch deployment")

    async def protected():
        pods = await reader.sandbox.client.list(PODS, namespace="default")
        return any(it.hours for pod in pods for it in pod.protections)

    await eventually(protected)
    await reader.runs("applications", "MyApp")
    assert await reader.user.sees("service/shop-service")


@asynccontextmanager
async def reading(*pages, services):
    """Three nodes, with an application on the second. Every command of the pages must be run."""
    async with empty_cluster(await binaries.kubernetes()) as user:
        sandbox = user.sandbox
        sandbox.kubelets.decree(Fate.SUCCEED, lambda pod: pod.namespace == JOBS)
        nodes = [await sandbox.kubelets.add(f"node-{number}") for number in (1, 2, 3)]
        await run_on(sandbox, nodes[1], objects.deployment("web", replicas=2))
        reader = Reader(user, pages)
        await reader.installs(services)
        yield reader, nodes
        assert not reader.unread


async def test_the_pages_for_the_person_on_call():
    services = ("node-refresh", "oos-operator", "myapp-operator")
    async with reading("on-call", "failover", services=services) as (reader, nodes):
        await is_on_call(reader, nodes[1])
        await fences(reader, nodes)


async def test_the_pages_on_reboots_and_repairs():
    async with reading("reboots", "repairs", services=["node-refresh"]) as (reader, nodes):
        if not await policies.are_served(reader.sandbox):
            pytest.skip("the reporter needs admission policies")
        await reboots(reader, nodes)
        await repairs(reader, nodes[1])
        await sets_a_window(reader, nodes[2])


async def test_the_pages_on_rollouts_and_applications():
    pages, services = ("rollouts", "trouble", "applications"), ("node-refresh", "myapp-operator")
    async with reading(*pages, services=services) as (reader, nodes):
        await rolls_out(reader, nodes)
        await runs_applications(reader)
