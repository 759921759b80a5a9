"""Each test takes the way out that a command prints, and runs it."""

import pytest

from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    add_nodes,
    apply_refresh,
    hold_drain,
    released,
    run_on,
    start,
    until_job_runs,
    until_status,
    until_step,
)
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from tests.forks import move_clock

pytestmark = pytest.mark.slow  # Whole rollouts, at the pace of the real Job controller.

PROTECTED = "nodekeeper.io/do-not-disrupt"
SCRATCH = {"volumes": [{"name": "data", "emptyDir": {}}]}


async def start_installed(sandbox):
    """Call this once the scene is set, so that the replica's first lists show all of it."""
    await sandbox.install(ALL_SWITCHES)
    await sandbox.declare("node-refresh")
    return await start(sandbox)


async def way_out(nodekeeper, node):
    verdicts = (await nodekeeper.json("explain", node))["controllers"]
    return next(it["wayOut"] for it in verdicts if it["controller"] == "node-refresh")


async def fix(nodekeeper, subject):
    findings = (await nodekeeper.json("doctor", status=1))["findings"]
    (found,) = [it["fix"] for it in findings if it["subject"] == subject]
    return found


async def test_from_nodes_that_cannot_start(sandbox, nodekeeper):
    a, b, c, d = await add_nodes(sandbox, *"abcd")
    await a.edit(NodeChange(cordoned=True))
    await b.edit(NodeChange(annotations={PROTECTED: "true"}))
    await run_on(sandbox, c, objects.deployment("shy"))
    await run_on(sandbox, d, objects.stateful_set("cache", **SCRATCH))
    await sandbox.kubectl("annotate", "pods", "-l", "app=shy", f"{PROTECTED}=true")
    await add_nodes(sandbox, "spare", labels={})
    await nodekeeper("pause", "--reason", "fire")
    await start_installed(sandbox)
    await apply_refresh(sandbox)
    await until_status(sandbox, "Idle", "Paused")

    nodes = (await nodekeeper.json("report", status=1))["nodes"]
    for each, verb in zip(nodes, ("uncordon", *["annotate"] * 3), strict=True):
        await nodekeeper.follow(each["wayOut"], verb)
    # What moves must not block the node that it lands on.
    await sandbox.kubectl("taint", "nodes", "-l", "pool=a", "full:NoSchedule")
    await nodekeeper.follow(await way_out(nodekeeper, "a"), "resume")
    await until_status(sandbox, "Succeeded", progress="4/4")


async def test_from_a_stuck_drain_and_from_workloads_that_do_not_recover(sandbox, nodekeeper):
    a, b = await add_nodes(sandbox, "a", "b")
    await add_nodes(sandbox, "spare", labels={})
    await hold_drain(sandbox, a)
    await run_on(sandbox, b, objects.deployment("web"))
    old = {pod.uid for pod in sandbox.kubelets.pods}
    sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.uid not in old)
    replica = await start_installed(sandbox)
    await apply_refresh(sandbox, workloadReadyTimeoutSeconds=60)

    await until_step(sandbox, "a", "Draining", naming="guarded")
    await nodekeeper.follow(await way_out(nodekeeper, "a"), "skip")
    await a.until(released)

    await until_step(sandbox, "b", "Recovering", "WaitingForWorkloads")
    move_clock(replica, minutes=2)
    await until_status(sandbox, "Failed", "WorkloadsNotReady")
    await nodekeeper.follow(await fix(nodekeeper, "Node b"), "skip")
    await until_status(sandbox, "Succeeded", progress="1/2")


async def test_from_a_job_that_overruns_and_from_a_node_that_vanishes(sandbox, nodekeeper):
    a, b, *_ = await add_nodes(sandbox, "a", "b", "c", "d")
    slow = sandbox.kubelets.decree(Fate.READY, lambda pod: pod.node in {"a", "b"})
    replica = await start_installed(sandbox)
    await apply_refresh(sandbox, action={**JOB, "timeoutSeconds": 600})
    await until_job_runs(sandbox, "a")
    move_clock(replica, minutes=11)
    await until_step(sandbox, "a", "Failed")

    await nodekeeper.follow(await way_out(nodekeeper, "a"), "skip")
    await until_step(sandbox, "a", "Failed", "JobRunning")
    assert (await a.get()).cordoned
    await a.die()
    await nodekeeper.follow(await way_out(nodekeeper, "a"), "delete")
    await until_step(sandbox, "a", "Finished")

    await until_step(sandbox, "b", "Acting", naming="to complete")
    await b.delete()
    await until_step(sandbox, "b", "Acting", "NodeGone")
    move_clock(replica, minutes=11)
    await until_step(sandbox, "b", "Failed")
    slow.lift()
    await nodekeeper.follow(await fix(nodekeeper, "Node b"), "delete")
    await until_status(sandbox, "Succeeded")


async def test_from_an_overdue_hold(sandbox, nodekeeper):
    a, _ = await add_nodes(sandbox, "a", "b")
    await start_installed(sandbox)
    await nodekeeper("hold", "a", "--reason", "swap", "--for", "1s", "--wait")
    await sandbox.event("a", "MaintenanceOverdue")
    await nodekeeper.follow(await fix(nodekeeper, "Node a"), "release")
    await a.until(released)


async def test_from_the_stored_default_that_evicts_every_empty_dir(sandbox, nodekeeper):
    a, _ = await add_nodes(sandbox, "a", "b")
    cache, web = objects.stateful_set("cache", **SCRATCH), objects.deployment("web", **SCRATCH)
    await run_on(sandbox, a, cache, web)
    await sandbox.declare("node-refresh")
    await apply_refresh(sandbox, drain={"evictEmptyDir": True})

    async def notes():
        found = (await nodekeeper.json("doctor", status=1))["notes"]
        return [it for it in found if it["subject"] == "NodeRefresh workers"]

    (note,) = await notes()
    assert ("default/cache-0" in note["problem"], "web" in note["problem"]) == (True, False)
    await nodekeeper.follow(note["fix"], "patch")
    assert await notes() == []
    (plan,) = (await nodekeeper.json("plan", "workers"))["plans"]
    assert {it["name"]: it["state"] for it in plan["nodes"]} == {"a": "blocked", "b": "ready"}
