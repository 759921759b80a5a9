"""Reboots and repairs on need, on the sandbox."""

from datetime import timedelta

import pytest

from node_refresh.diagnosis import explain, plan, summaries
from node_refresh_builders import (
    JOB,
    JOBS,
    KARPENTER,
    POOL,
    REBOOT,
    SETTINGS,
    add_nodes,
    apply_refresh,
    cordons,
    look_at,
    refreshed,
    run_on,
    start,
    status_of,
    uncordon,
    until_job_runs,
    until_status,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock

RECONCILES = "controller_runtime_reconcile_total"
SICK = {"conditions": [{"type": "KernelDeadlock", "forSeconds": 300}]}
TEMPLATES = {name: objects.pod_template(name) for name in ("patch", "reimage")}
ACTIONS = {"job": {"enabled": True, "templates": TEMPLATES}, "delete": {"enabled": True}}


@pytest.fixture
async def cluster(sandbox):
    await sandbox.install({"node-refresh": {"actions": ACTIONS}})
    await sandbox.namespace(JOBS)
    return sandbox


def started(*replicas):
    """How many Jobs they have started."""
    writes = (write for each in replicas for write in each.proxy.writes("/jobs/"))
    return sum(it.method == "PATCH" and it.status == 200 for it in writes)


async def verifying(cluster, node):
    """Waits until the action is done, and the node has yet to stop being due."""
    await until_step(cluster, node.name, "Verifying", "StillDue")


async def test_a_patch_costs_one_reboot_of_its_node_whatever_restarts(cluster):
    a, b, _ = await add_nodes(cluster, "a", "b", "c")
    first = await start(cluster)
    manifest = await apply_refresh(cluster, when={"rebootRequired": True}, action=REBOOT)
    await until_status(cluster, "Idle", "NoneDue")

    async def reconciles():
        return sum(it.value for it in await first.samples() if it.name == RECONCILES)

    await a.set_condition("RebootRequired", False)
    await consistently(reconciles)
    before = await reconciles()
    for beat in range(3):
        beating = {"type": "RebootRequired", "lastHeartbeatTime": f"2026-01-0{beat + 1}T00:00:00Z"}
        body = {"status": {"conditions": [beating | {"message": str(beat)}]}}
        await cluster.client.patch(
            resources.NODES, "a", body, subresource="status", how=Patch.STRATEGIC
        )
        await a.set_condition("Chatty", True, ago=timedelta(seconds=beat))

    async def undisturbed():
        return await reconciles() == before

    await consistently(undisturbed, seconds=0.6)

    refusal = first.proxy.inject(
        Fail(500), method="PATCH", path="/nodemaintenances", when=lambda it: b"Acting" in it.body
    )
    await b.set_condition("RebootRequired", True)
    await eventually(lambda: refusal.hits)
    assert not started(first)
    refusal.lift()
    await until_job_runs(cluster, "b")
    await b.reboot()
    await verifying(cluster, b)
    (due,) = (await status_of(cluster))["due"]
    assert (due["cause"], due["message"]) == ("rebootRequired", "b (it has RebootRequired=True)")
    await b.set_condition("RebootRequired", False)
    await b.until(refreshed)
    await until_status(cluster, "Succeeded", progress="1/1")

    first.kill()
    await b.delete()
    (b,) = await add_nodes(cluster, "b")
    await b.set_condition("RebootRequired", True)
    second = await start(cluster)
    assert (await cluster.event("b", "DueAgain"))["type"] == "Warning"
    look = await look_at(cluster)
    (planned,) = (await plan(look, SETTINGS, manifest)).nodes
    assert (planned.due, planned.holds[0].reason) == ("it has RebootRequired=True", "DueAgain")
    assert "RebootRequired" in str((await explain(look, SETTINGS, "b"))[0].sees)
    assert [it.node for it in (await summaries(look, SETTINGS))[0][0].due] == ["b"]
    move_clock(second, hours=23)
    cause = {"name": "workers", "cause": "rebootRequired"}
    assert await second.metric("node_refresh_nodes_due", **cause) == 1
    assert await second.metric("node_refresh_longest_due_seconds", **cause) >= 23 * 3600
    assert cordons(first, second) == ["b"]
    move_clock(second, hours=1)
    await eventually(lambda: started(second))


async def test_a_repair_escalates_and_a_node_with_no_action_left_is_held(cluster):
    (a,) = await add_nodes(cluster, "a", finalizers=[KARPENTER])
    await add_nodes(cluster, "b")
    await run_on(cluster, a, objects.deployment("web"))
    cluster.kubelets.decree(Fate.FAIL, lambda pod: pod.labels.get("app") == "reimage")
    replica = await start(cluster)
    escalation = [{**JOB, "template": "reimage"}, {"type": "Delete"}]
    await apply_refresh(cluster, when=SICK, action=JOB, escalation=escalation)
    await a.set_condition("KernelDeadlock", True)
    await eventually(lambda: _has_next(cluster), "the timer to be set")
    assert not cordons(replica)

    move_clock(replica, seconds=300)
    await verifying(cluster, a)
    move_clock(replica, seconds=600)
    await cluster.event("a", "Escalating", "after Job patch: still due: it has KernelDeadlock")
    await cluster.event("a", "Escalating", "Job reimage is next")
    await a.until(lambda node: node.deleted)
    assert (started(replica), cordons(replica)) == (2, ["a"])
    await a.edit(NodeChange(finalizers=()))
    await a.gone()
    await until_status(cluster, "Succeeded")

    (a,) = await add_nodes(cluster, "a", finalizers=[KARPENTER])
    await a.set_condition("KernelDeadlock", True)
    await cluster.event("a", "DueAgain")
    await until_status(cluster, "Failed", "ActionFailed")
    assert started(replica) == 2
    assert not (await a.get()).deleted


async def _has_next(cluster):
    return (await status_of(cluster)).get("nextRefreshTimestamp")


async def test_like_draino_it_holds_sick_nodes_and_goes_on_up_to_max_failures(cluster):
    a, b, c, _ = await add_nodes(cluster, "a", "b", "c", "d")
    await run_on(cluster, a, objects.deployment("web"))
    await a.set_ready(False)
    await b.set_condition("KernelDeadlock", True)
    replica = await start(cluster)
    when = {"conditions": [{"type": "KernelDeadlock"}, {"type": "Ready", "status": "False"}]}
    await apply_refresh(cluster, when=when, maxFailures=1)
    await cluster.event("workers", "TooManySick", "2 of 4")
    assert not cordons(replica)

    await apply_refresh(cluster, when={**when, "maxSick": "100%"}, maxFailures=1)
    await verifying(cluster, a)
    await eventually(lambda: [it for it in cluster.kubelets.find(app="web") if it.ready])
    move_clock(replica, seconds=600)
    await verifying(cluster, b)
    await until_step(cluster, "a", "Failed")
    assert (await a.get()).cordoned
    await b.set_condition("KernelDeadlock", False)
    await b.until(refreshed)
    await until_status(cluster, "Succeeded", progress="1/2")
    assert await replica.metric("node_refresh_nodes_failed", name="workers") == 1

    await c.set_condition("KernelDeadlock", True)
    await verifying(cluster, c)
    move_clock(replica, seconds=600)
    await until_status(cluster, "Failed", "ActionFailed")
    await a.set_ready(True)
    await uncordon(a)
    await until_status(cluster, "Idle", "NoneDue")


async def test_a_node_that_was_mended_by_hand_waits_for_no_retry_when_it_is_sick_again(cluster):
    a, vetoed, _ = await add_nodes(cluster, "a", "keeps-the-cycle-open", "well")
    await vetoed.edit(NodeChange(annotations={"karpenter.sh/do-not-repair": "true"}))
    for machine in (a, vetoed):
        await machine.set_condition("KernelDeadlock", True)
    replica = await start(cluster)
    await apply_refresh(cluster, when={"conditions": [{"type": "KernelDeadlock"}], "maxSick": 2})
    await verifying(cluster, a)
    move_clock(replica, seconds=600)
    await until_step(cluster, "a", "Failed")
    await a.set_condition("KernelDeadlock", False)
    await uncordon(a)
    await until_status(cluster, "FindingNodes", "DoNotRepair")
    await a.set_condition("KernelDeadlock", True)
    await a.until(lambda node: node.cordoned)
    assert not replica.logs("NodesLeft")


async def test_an_escalation_that_is_called_off_leaves_the_node_cordoned(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    replica = await start(cluster)
    await a.set_condition("KernelDeadlock", True)
    when = {"conditions": [{"type": "KernelDeadlock"}]}
    await apply_refresh(cluster, labels=POOL, when=when, escalation=[JOB])
    await verifying(cluster, a)
    await a.edit(NodeChange(annotations={"karpenter.sh/do-not-repair": "true"}))
    move_clock(replica, seconds=600)
    await cluster.event("a", "ActionFailed")
    assert (await a.get()).cordoned
    assert not started(replica)
