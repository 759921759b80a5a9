"""Installs, upgrades and uninstalls with the real Helm and kubectl, from an empty cluster."""

import asyncio
import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from nodekeeper_common.api import resources
from nodekeeper_sandbox import binaries, chart, objects, processes
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.waiting import eventually

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LEFTOVERS = [
    objects.manifest("coordination.k8s.io/v1", "Lease", "oos-operator"),
    objects.manifest("coordination.k8s.io/v1", "Lease", "myapp-operator"),
    objects.manifest("v1", "Secret", "myapp-webhook-certs"),
    objects.manifest("v1", "ConfigMap", "nodekeeper-pause"),
]


class User:
    def __init__(self, sandbox, programs):
        self.sandbox, self.folder = sandbox, sandbox.plane.folder
        self.env = {
            "PATH": f"{programs}:{sandbox.plane.binaries}:{os.environ['PATH']}",
            "KUBECONFIG": str(sandbox.plane.kubeconfig),
            "HOME": str(self.folder),
        }
        self.hook_output = ""
        (self.folder / "helm").symlink_to(ROOT / "helm")

    async def runs(self, script, *, fails=False):
        script = f"cd '{self.folder}'\n{script}"
        done = await processes.run("bash", "-euo", "pipefail", "-c", script, env=self.env)
        assert bool(done.returncode) == fails, done.stdout + done.stderr + self.hook_output
        return done.stdout

    async def upgrades(self, values="", *, fails=False):
        command = "helm upgrade --install nodekeeper helm/nodekeeper -n nodekeeper --wait"
        flags = f"--timeout=2m --reset-then-reuse-values --set '{values}'"
        return await self.runs(f"{command} {flags}", fails=fails)

    async def sees(self, what):
        return (await self.runs(f"kubectl get {what} --ignore-not-found -oname")).split()

    async def leftovers(self):
        names = await self.sees("leases,secrets,configmaps -n nodekeeper")
        return {it.partition("/")[2] for it in names} & {it["metadata"]["name"] for it in LEFTOVERS}

    async def run_hooks(self):
        """The simulated kubelets run nothing, so run each Job's command under its account."""
        kubelets, started = self.sandbox.kubelets, set()
        while True:
            for pod in [it for it in kubelets.pods if it.owner_kind == "Job" and it.ready]:
                if pod.uid not in started and pod.namespace == chart.NAMESPACE:
                    started.add(pod.uid)
                    fate = Fate.FAIL if await self._run_hook(pod) else Fate.SUCCEED
                    kubelets.decree(fate, lambda other, uid=pod.uid: other.uid == uid)
            await asyncio.sleep(0.1)

    async def _run_hook(self, pod):
        spec = (await self.sandbox.client.get(resources.PODS, pod.name, namespace=pod.namespace))[
            "spec"
        ]
        (container,) = spec["containers"]
        _, *program = container.get("command") or ("", "-m", container["name"].replace("-", "_"))
        arguments = [each.replace("$$", "$") for each in container["args"]]
        env = {each["name"]: each["value"] for each in container.get("env", ()) if "value" in each}
        env["KUBECONFIG"] = str(await self.sandbox.kubeconfig(spec["serviceAccountName"]))
        done = await processes.run(sys.executable, *program, *arguments, env=env)
        self.hook_output += done.stdout + done.stderr
        return done.returncode


@asynccontextmanager
async def empty_cluster(programs):
    async with open_sandbox({"crds": {"enabled": False}}) as sandbox:
        await asyncio.gather(*map(sandbox.delete, sandbox.manifests))
        sandbox.kubelets.decree(Fate.READY, lambda pod: pod.owner_kind == "Job")
        user = User(sandbox, programs)
        hooks = asyncio.create_task(user.run_hooks())
        try:
            yield user
        finally:
            hooks.cancel()


@pytest.mark.parametrize("helm", ["3", "4"])
async def test_helm_from_the_first_install_to_the_uninstall(helm):
    programs = await (
        binaries.install("helm-3", "kubernetes-helm=3") if helm == "3" else binaries.kubernetes()
    )
    async with empty_cluster(programs) as user:
        sandbox = user.sandbox
        await sandbox.kubelets.add("a")
        await (await sandbox.kubelets.add("down", taints=["gpu:NoSchedule"])).die()
        sandbox.kubelets.decree(Fate.IGNORED, lambda pod: pod.node == "down")

        notes = await user.upgrades("reboots.enabled=true")
        assert "/var/run/reboot-required" in notes
        assert "at any hour" in notes
        await eventually(lambda: sandbox.kubelets.find(node="down"))
        assert await user.sees("pdb -A") == ["poddisruptionbudget.policy/node-refresh"]
        await user.runs("kubectl drain a --ignore-daemonsets --timeout=90s; kubectl uncordon a")

        await sandbox.kubelets.add("b")
        status = {
            "conditions": [{"type": "Ready", "status": "False"}],
            "cycle": {"id": "one", "began": "2026-01-01T00:00:00Z"},
        }
        before = await sandbox.client.patch(
            resources.NODE_REFRESHES, "reboots", {"status": status}, subresource="status"
        )
        for each in LEFTOVERS:
            await sandbox.apply(each, chart.NAMESPACE)
        window = "reboots.spec.window.start=02:00,reboots.spec.window.end=04:00"
        assert "02:00 to 04:00" in await user.upgrades(f"{window},myapp-operator.enabled=false")
        after = await sandbox.read(before)
        assert (after["metadata"]["uid"], after["status"]) == (before["metadata"]["uid"], status)
        assert after["spec"]["window"]["end"] == "04:00"
        assert len(await user.sees("pdb -A")) == 4
        assert await user.leftovers() == {"oos-operator", "nodekeeper-pause"}

        await user.upgrades("reboots.enabled=false")
        assert await user.sees("noderefreshes,podtemplates -A") == []

        async def no_reporter():
            return not await user.sees("namespace/nodekeeper-reporter")

        await eventually(no_reporter)
        await user.upgrades("reboots.enabled=true")
        await user.runs("kubectl cordon a b")
        await user.runs("helm uninstall nodekeeper -n nodekeeper --wait --timeout=2m")
        assert await user.leftovers() == set()
        assert await user.sees("daemonsets,deployments,jobs -A") == []
        assert len(await user.sees("noderefresh/reboots namespace/nodekeeper-jobs")) == 2


async def test_the_manuals_kubectl_steps_spare_a_running_patch():
    page = (ROOT / "docs/install.md").read_text()
    section = page.partition("## With kubectl")[2].partition("\n## ")[0]
    install, *uninstall = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    async with empty_cluster(await binaries.kubernetes()) as user:
        await user.sandbox.kubelets.add("a")
        (user.folder / "values.yaml").write_text("reboots: {enabled: true}")
        await user.runs(install)
        await user.runs("kubectl create job patch -n nodekeeper-jobs --image=patch:1")
        for each in LEFTOVERS:
            await user.sandbox.apply(each, chart.NAMESPACE)

        await user.runs("\n".join(uninstall))

        assert await user.leftovers() == set()
        assert await user.sees("daemonsets,deployments,jobs -A") == ["job.batch/patch"]
        assert len(await user.sees("crds")) == 3
        assert await user.sees("noderefresh/reboots")
