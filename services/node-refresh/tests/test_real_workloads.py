"""Drains beside the real Job, Deployment and disruption controllers, under the chart's RBAC."""

from node_refresh_builders import (
    add_nodes,
    apply_refresh,
    cordons,
    refreshed,
    run_on,
    start,
    until_status,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually


async def test_a_job_on_its_last_try_finishes_and_its_team_is_told_once(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    await sandbox.namespace("team")
    running = sandbox.kubelets.decree(Fate.READY)
    template = objects.pod_template("batch", restartPolicy="Never", nodeName="a")
    job = objects.manifest(
        "batch/v1", "Job", "batch", spec={"template": template, "backoffLimit": 0}
    )
    job = await sandbox.apply(job, "team")
    await run_on(sandbox, a, objects.deployment("web"))
    await eventually(lambda: any(it.ready for it in sandbox.kubelets.find(app="batch")))
    replica = await start(sandbox)
    await apply_refresh(sandbox)

    async def told(namespace, reason):
        events = await sandbox.client.list(resources.EVENTS, namespace=namespace)
        return [it["involvedObject"]["kind"] for it in events if it["reason"] == reason]

    await until_status(sandbox, "FindingNodes", "JobOnLastTry")
    await eventually(lambda: told("team", "BlocksMaintenance"))
    assert cordons(replica) == ["b"]

    running.lift()
    await a.until(refreshed)
    await eventually(lambda: told("default", "EvictedForMaintenance"))
    assert not (await sandbox.read(job))["status"].get("failed")
    assert len(replica.proxy.writes("/namespaces/team/events")) == 1


async def test_a_deployment_with_a_node_name_is_evicted_twice_and_then_stays(sandbox):
    await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, sandbox.kubelets.nodes["a"], objects.deployment("pinned", nodeName="a"))
    replica = await start(sandbox)
    await sandbox.apply(objects.node_maintenance("hold", "a", drain={"requireRoom": "None"}))

    async def settled():
        held = await until_step(sandbox, "a", "Held")
        pods = tuple(pod.key for pod in sandbox.kubelets.find(app="pinned"))
        return pods and held.status.pods_left == pods

    await eventually(settled)
    assert len(replica.proxy.writes("/eviction")) == 2
