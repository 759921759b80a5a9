"""Follows docs/migration.md: from kured, and from what the five originals stored."""

import asyncio
import hashlib
import json
import os
import re
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from nodekeeper_cli.migrate.kured_notes import URL_FORMS
from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import binaries, objects, processes
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.waiting import eventually

ROOT = Path(__file__).parents[1]
OUT_OF_SERVICE = f"{marks.OUT_OF_SERVICE_TAINT}=shutdown:NoExecute"


def loose_crd(resource):
    group, _, version = resource.api_version.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    spec = {
        "group": group,
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [served | {"subresources": {"status": {}}}],
    }
    name = f"{resource.plural}.{group}"
    return objects.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


async def original_resources(sandbox, last_refresh):
    for resource in (resources.MY_APPS, resources.NODE_REFRESHES):
        await sandbox.apply(loose_crd(resource))
    await sandbox.kubectl("wait", "--for=condition=Established", "crd", "--all")

    refresh = objects.node_refresh("workers", {"pool": "old"}, refreshScheduleDays=3)
    refresh["metadata"]["finalizers"] = ["kopf.zalando.org/KopfFinalizerMarker"]
    refresh = await sandbox.apply(refresh)
    repeated = [{"type": "Ready", "status": "True", "lastTransitionTime": last_refresh}] * 2
    status = {"phase": "Succeeded", "lastRefreshTimestamp": last_refresh, "conditions": repeated}
    await sandbox.client.replace(
        resources.NODE_REFRESHES, refresh | {"status": status}, subresource="status"
    )

    app = await sandbox.apply(objects.my_app("shop", envVars=None, resources=None))
    owner = {key: app[key] for key in ("apiVersion", "kind")} | {"name": "shop", "controller": True}
    labels = {"app": "shop", "managed-by": "myapp-controller"}
    deployment = objects.deployment("shop-deployment")
    deployment["spec"]["selector"]["matchLabels"] = labels
    deployment["spec"]["template"]["metadata"]["labels"] = labels
    ports = [{"port": 80, "targetPort": 80}]
    service = objects.manifest(
        "v1", "Service", "shop-service", spec={"selector": {"app": "shop"}, "ports": ports}
    )
    for child in (deployment, service):
        child["metadata"]["ownerReferences"] = [owner | {"uid": app["metadata"]["uid"]}]
    return [refresh, app, await sandbox.apply(deployment), await sandbox.apply(service)]


async def original_record(sandbox, node):
    name = f"node-taints-{hashlib.sha256(node.encode()).hexdigest()}"
    data = {"preserved_taints_json": '[{"key":"gpu","effect":"NoSchedule"}]'}
    record = objects.manifest("v1", "ConfigMap", name, data=data)
    record["metadata"]["annotations"] = {"nodetaintpreserver.example.com/node-name": node}
    return await sandbox.apply(record)


@pytest.mark.parametrize("helm", ["helm-3", "helm-4"])
@pytest.mark.slow
async def test_the_guide_loses_no_object_and_no_record(helm):
    # The sandbox applies the chart's policies itself. They name the records' namespace, and would
    # conflict with Helm's if they named another than the guide does.
    records = {"config": {"configmapNamespace": "default"}}
    async with open_sandbox({"crds": {"enabled": False}, "taint-preserver": records}) as sandbox:
        last_refresh = (utc_now() - timedelta(days=1)).isoformat()
        stored = await original_resources(sandbox, last_refresh)
        stored.append(await original_record(sandbox, "away"))
        workers = [await sandbox.kubelets.add(name, labels={"pool": "old"}) for name in "abc"]
        await workers[0].die()
        await workers[0].taint(OUT_OF_SERVICE)
        await workers[1].taint(f"{marks.STARTUP_TAINT}:NoSchedule")
        await workers[1].edit(NodeChange(annotations={marks.RESTORED_ANNOTATION: "1"}))

        programs = [sandbox.plane.binaries, os.environ["PATH"]]
        if helm == "helm-3":
            programs.insert(0, await binaries.install(helm, "kubernetes-helm=3"))
        guide = (ROOT / "docs/migration.md").read_text().split("## From the five original")[1]
        steps = re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
        env = {
            "PATH": ":".join(map(str, programs)),
            "KUBECONFIG": str(sandbox.plane.kubeconfig),
            "HOME": str(sandbox.plane.folder),
        }
        script = "\n".join([f"cd '{ROOT}'", *steps])
        done = await processes.run("bash", "-euo", "pipefail", "-c", script, env=env)
        assert done.returncode == 0, done.stderr

        # The sandbox has no Service network, so it aims the webhooks itself.
        await sandbox.kubectl(
            "delete", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "--all"
        )
        env = {"CONFIGMAP_NAMESPACE": "default", "RECOVERY_THRESHOLD": "1s"}
        await asyncio.gather(*(sandbox.start(name, env=env) for name in SERVICES))
        returned = await sandbox.kubelets.add("away")
        await returned.until(lambda node: node.has_taint("gpu"))
        await workers[1].until(lambda node: not node.has_taint(marks.STARTUP_TAINT))
        await workers[0].until(lambda node: "nodekeeper.io/out-of-service" in node.annotations)
        await workers[0].reboot()
        await workers[0].until(lambda node: not node.has_taint(marks.OUT_OF_SERVICE_TAINT))

        async def taken_over():
            refresh, app, _, service, _ = now = [await sandbox.read(each) for each in stored]
            assert [each["metadata"]["uid"] for each in now] == [
                each["metadata"]["uid"] for each in stored
            ]
            assert not refresh["metadata"].get("finalizers")
            assert refresh["status"]["phase"] == "Idle"
            assert refresh["status"]["lastRefreshTimestamp"][:19] == last_refresh[:19]
            assert app.get("status", {}).get("state") == "Running"
            return "managed-by" in service["spec"]["selector"]

        await eventually(taken_over)


async def test_the_guide_shows_what_migrate_kured_prints(tmp_path):
    guide = (ROOT / "docs/migration.md").read_text()
    args = [
        "--reboot-days=sa,su",
        "--start-time=2am",
        "--end-time=5am",
        "--time-zone=Europe/Berlin",
    ]
    kured = objects.daemon_set("kured", containers=[{"name": "kured", "image": "x", "args": args}])
    kured["spec"]["template"]["spec"].pop("tolerations", None)
    # As a file that Windows saved, with a byte order mark.
    (file := tmp_path / "kured.json").write_text(json.dumps(kured), encoding="utf-16")
    done = await processes.run(
        sys.executable, "-m", "nodekeeper_cli", "migrate", "kured", "-f", str(file), env={}
    )
    assert done.returncode == 0, done.stderr
    assert f"```yaml\n{done.stdout}```" in guide
    assert all(f"`{ours}`" in guide for _, ours in URL_FORMS.values())
