import pytest

from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually
from tests.e2e.cluster import JOBS, PATIENCE, WEB_IMAGE, failures, sh

TEMPLATES = {
    name: {"spec": {"containers": [{"name": "job", "image": WEB_IMAGE, "command": command}]}}
    for name, command in {"patch": ["echo", "patched"], "reboot": ["echo", "rebooting"]}.items()
}
VALUES = {
    "node-refresh": {
        "actions": {"job": {"enabled": True, "templates": TEMPLATES}},
        "surge": {"enabled": True},
    }
}


@pytest.fixture
async def pool(cluster):
    await cluster.install(VALUES)
    for name in cluster.workers:
        await cluster.open(name)
    await sh("kubectl", "label", "nodes", *cluster.workers, "pool=e2e", "--overwrite")
    return {"pool": "e2e"}


async def succeeds(cluster, refresh):
    def ended(status):
        return status.get("lastRefreshTimestamp") or status.get("phase") == "Failed"

    status = await cluster.status(refresh, ended)
    assert status["phase"] != "Failed", status


async def test_every_node_is_refreshed_under_a_budget_with_no_outage(cluster, pool):
    before = await cluster.serve("shop", 2)
    await cluster.apply(objects.disruption_budget("shop", minAvailable=1))

    async with cluster.polling("shop", on=cluster.workers[0]) as outcomes:
        await succeeds(cluster, await cluster.apply(objects.node_refresh("drain", pool)))

    print(f"two replicas under a budget: {failures(outcomes)} of {len(outcomes)} requests failed")
    assert failures(outcomes) == 0
    assert not {pod.uid for pod in before} & {
        pod.uid for pod in await cluster.ready_pods("shop", 2)
    }
    for name in cluster.workers:
        assert "nodekeeper.io/last-refreshed" in (await cluster.open(name)).annotations


@pytest.mark.parametrize("surge", [True, False])
async def test_a_job_runs_on_each_node_and_surge_keeps_a_single_replica_up(cluster, pool, surge):
    await cluster.serve("single", 1)
    action = {"type": "Job", "template": "patch"}
    refresh = objects.node_refresh("patch", pool, action=action, drain={"surge": surge})

    async with cluster.polling("single", on=cluster.workers[0]) as outcomes:
        await succeeds(cluster, await cluster.apply(refresh))

    print(f"one replica, surge {surge}: {failures(outcomes)} of {len(outcomes)} requests failed")
    assert (failures(outcomes) == 0) is surge
    pods = await cluster.client.list(resources.PODS, namespace=JOBS)
    ran = [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Succeeded"]
    assert sorted(ran) == cluster.workers


async def test_a_cycle_waits_for_a_real_reboot(cluster, pool):
    kept, *rebooted = cluster.workers
    await sh("kubectl", "label", "node", kept, "pool-")
    await cluster.serve("single", 1, nodeSelector=pool)
    action = {"type": "Job", "template": "reboot", "expectReboot": True}
    refresh = objects.node_refresh("reboot", pool, action=action, drain={"surge": True})

    async def next_completed_job():
        pods = await cluster.client.list(resources.PODS, namespace=JOBS)
        done = {pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Succeeded"}
        return next(iter(done & set(rebooted)), None)

    async with cluster.polling("single", on=kept) as outcomes:
        refresh = await cluster.apply(refresh)
        while rebooted:
            rebooted.remove(name := await eventually(next_completed_job, within=PATIENCE))
            await cluster.status(refresh, lambda status: "reboot" in str(status["conditions"]))
            before = await cluster.node(name)
            assert before.cordoned
            await cluster.power(name, "reboot")
            assert (await cluster.open(name)).boot_id != before.boot_id
        await succeeds(cluster, refresh)

    print(f"one replica through reboots: {failures(outcomes)} of {len(outcomes)} requests failed")
    assert failures(outcomes) == 0
