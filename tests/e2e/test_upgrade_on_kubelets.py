"""From the first release's own chart and images to today's, in the middle of a cycle."""

import json

from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually
from tests.e2e.cluster import (
    APPS,
    JOBS,
    NAMESPACE,
    PATIENCE,
    REGISTRY,
    TAG,
    WEB_IMAGE,
    failures,
    sh,
)
from tests.e2e.test_chart_on_kubelets import node_with_a_record
from tests.e2e.test_refresh_on_kubelets import VALUES, succeeds

RELEASE = "041c565"
CRDS = (
    "myapps.example.com",
    "noderefreshes.stable.example.com",
    "nodemaintenances.nodekeeper.io",
)


async def install_the_release(cluster, folder):
    await sh("git", "archive", f"--output={folder}/release.tar", RELEASE)
    await sh("tar", "-xf", f"{folder}/release.tar", "-C", folder)
    await sh("make", "-C", folder, "push", f"REGISTRY={REGISTRY}", f"TAG=v-{RELEASE}")
    await cluster.uninstall()
    await sh("kubectl", "delete", "crd", *CRDS, "--ignore-not-found", "--timeout=120s")
    values = {
        name: {"image": {"pullPolicy": "Always"}, **VALUES.get(name, {})} for name in SERVICES
    }
    values["global"] = {"imageRegistry": REGISTRY, "imageTag": f"v-{RELEASE}"}
    command = ("helm", "install", "nodekeeper", f"{folder}/helm/nodekeeper", "-n", NAMESPACE)
    await sh(*command, "--wait", "--timeout=10m", "--values=-", stdin=json.dumps(values))


async def upgrade():
    command = ("helm", "upgrade", "nodekeeper", "helm/nodekeeper", "-n", NAMESPACE, "--wait")
    await sh(*command, "--reset-then-reuse-values", f"--set-string=global.imageTag={TAG}")


async def test_an_upgrade_in_mid_cycle_repeats_no_job_and_rolls_no_application(cluster, tmp_path):
    await install_the_release(cluster, tmp_path)
    kept, *pool = cluster.workers
    for name in cluster.workers:
        await cluster.open(name)
    await sh("kubectl", "label", "node", kept, "pool-")
    await sh("kubectl", "label", "nodes", *pool, "pool=e2e", "--overwrite")
    await node_with_a_record(cluster, "ghost-3")
    await sh("kubectl", "delete", "node", "ghost-3")
    app = await cluster.apply(objects.my_app("kept", image=WEB_IMAGE, port=8080))
    await cluster.status(app, lambda status: status.get("state") == "Running")
    await cluster.serve("shop", 2)
    await cluster.apply(objects.disruption_budget("shop", minAvailable=1))
    action = {"type": "Job", "template": "reboot", "expectReboot": True}
    jobs = {}

    async def next_to_reboot():
        for pod in await cluster.client.list(resources.PODS, namespace=JOBS):
            if pod["status"]["phase"] == "Succeeded" and pod["metadata"]["uid"] not in jobs:
                return jobs.setdefault(pod["metadata"]["uid"], pod["spec"]["nodeName"])
        return None

    async def reboot(name):
        before = await cluster.node(name)
        assert before.cordoned
        await cluster.power(name, "reboot")
        assert (await cluster.open(name)).boot_id != before.boot_id

    async with cluster.polling("shop", on=kept) as outcomes:
        refresh = await cluster.apply(
            objects.node_refresh("reboot", {"pool": "e2e"}, action=action)
        )
        first = await eventually(next_to_reboot, within=PATIENCE)
        await upgrade()
        await reboot(first)
        await reboot(await eventually(next_to_reboot, within=PATIENCE))
        await succeeds(cluster, refresh)

    print(f"through the upgrade: {failures(outcomes)} of {len(outcomes)} requests failed")
    assert failures(outcomes) == 0
    assert not await next_to_reboot()
    assert sorted(jobs.values()) == pool
    images = await sh("kubectl", "get", "deployments", "-n", NAMESPACE, "-owide")
    assert RELEASE not in images
    deployment = await cluster.client.get(resources.DEPLOYMENTS, "kept-deployment", namespace=APPS)
    assert deployment["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "1"
    await cluster.client.create(resources.NODES, {"metadata": {"name": "ghost-3"}})
    await cluster.node("ghost-3", lambda node: node.has_taint("dedicated"))
    await sh("kubectl", "delete", "node", "ghost-3")
