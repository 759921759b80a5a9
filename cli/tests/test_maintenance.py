"""Taking one node out by hand."""

import asyncio
from datetime import timedelta

import pytest

from node_refresh.api.mark import has_traces, mark_of
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    add_nodes,
    apply_refresh,
    cordons,
    counting_cordons,
    hold_drain,
    message_of,
    records_of,
    refreshed,
    released,
    run_on,
    start,
    uncordon,
    until_status,
    until_step,
    watching,
)
from nodekeeper_common.api import resources
from nodekeeper_common.errors import InvalidError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import After, Before, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator_builders import is_tainted
from tests import forks


def is_ours(node):
    return node.cordoned and mark_of(node)


async def until(sandbox, name, phase, reason=None, saying=""):
    async def reached():
        status = (await sandbox.client.get(resources.NODE_MAINTENANCES, name)).get("status", {})
        assert status.get("phase") == phase, status
        first = status["conditions"][0]
        assert (reason or first["reason"], saying in first["message"]) == (first["reason"], True)
        return status

    return await eventually(reached, f"{name} to be {phase}")


async def ask(sandbox, name, node, **spec):
    return await sandbox.apply(objects.node_maintenance(name, node, **spec))


async def test_a_node_is_held_through_everything_until_the_last_request_goes(sandbox, nodekeeper):
    a, b, *_ = await add_nodes(sandbox, "a", "b", "c", "d")
    await run_on(sandbox, a, objects.deployment("web"))
    (pod,) = sandbox.kubelets.find(app="web")
    await sandbox.declare("node-refresh")
    replica = await start(sandbox)
    on_timer = {"LEADER_ELECT": "false", "MAX_UNHEALTHY": "100%", "REQUIRE_PROOF": "false"}
    await sandbox.start("oos-operator", env=on_timer)
    done = await nodekeeper("hold", "a", "--reason", "disk swap", "--for", "2h", "--wait")
    assert "a is drained and held" in done.stdout
    assert not sandbox.kubelets.find(node="a")
    await ask(sandbox, "script", "a", silence={"nodeLabel": "node"})
    waited = await sandbox.kubectl("wait", "--for=condition=Drained", "nodemaintenance/script")
    assert waited.returncode == 0, waited.stderr
    await sandbox.event("a", "SilenceFailed", "ALERTMANAGER_URL is not set")

    async def name_is_free():
        return not await sandbox.client.find(resources.NODE_MAINTENANCES, "a")

    seen = []
    async with watching(sandbox, NODES, lambda nodes: seen.append(nodes.get("a"))):
        await sandbox.client.delete(resources.NODE_MAINTENANCES, "a")
        await a.until(lambda node: "nodemaintenance/script" in node.annotations.values())
        await eventually(name_is_free)
        await nodekeeper("hold", "a", "--reason", "disk swap", "--for", "2h", "--wait")
        await nodekeeper("pause", "--reason", "fire")
        forks.move_clock(replica, hours=3)
        await sandbox.event("a", "MaintenanceOverdue", "disk swap")
        assert await replica.metric("nodekeeper_maintenances_overdue") == 1
        await nodekeeper("resume")
        for machine in (a, b):
            await machine.die(ago=timedelta(hours=1))
        await b.until(is_tainted)
        assert "held node" in (await sandbox.run("node-refresh", "cleanup")).stdout
        status = await nodekeeper.json("status")
    assert all(node.cordoned and not is_tainted(node) for node in seen if node)
    assert [(it["name"], it["phase"]) for it in status["maintenances"]] == [
        ("a", "Held"),
        ("script", "Held"),
    ]
    assert ("a", "held") in [(each["node"], each["state"]) for each in status["nodes"]]

    await nodekeeper("pause", "--reason", "fire")
    await a.delete()
    await until(sandbox, "a", "Pending", "NodeNotFound")
    await a.register()
    await a.until(is_ours)
    await uncordon(a)
    await sandbox.event("a", "NodeCordoned", "still held")
    await a.until(is_ours)

    gone = (await nodekeeper.json("release", "a"))["released"]
    assert [each["name"] for each in gone] == ["a", "script"]
    node = await a.until(released)
    left = [key for key in node.annotations if "nodekeeper.io/" in key or "karpenter" in key]
    assert left == ["nodekeeper.io/released"]
    await replica.terminate()
    told = (await nodekeeper("history", "a")).stdout
    for words in ("HoldRequested", f"moved default/{pod.name}", "NodeHeld", "released by"):
        assert words in told


async def test_a_hold_waits_for_the_budget_and_then_goes_first(sandbox):
    a, *_ = await add_nodes(sandbox, "a", "b", "c", "d")
    (outside,) = await add_nodes(sandbox, "outside", labels={})
    await outside.edit(NodeChange(cordoned=True))
    budget = await hold_drain(sandbox, a)
    replica = await start(sandbox)
    theirs = await ask(sandbox, "theirs", "outside")
    await until(sandbox, "theirs", "Held")
    async with counting_cordons(sandbox) as counts:
        await apply_refresh(sandbox, nodeCooldownSeconds=0)
        await a.until(lambda node: node.cordoned)
        hold = await ask(sandbox, "swap", "d")
        await until(sandbox, "swap", "Pending", "BudgetUsed", "workers")
        forks.move_clock(replica, seconds=1)
        await sandbox.delete(budget)
        await until(sandbox, "swap", "Held")
        status = await until_status(sandbox, "FindingNodes", "BudgetUsed")
        assert "swap" in message_of(status)
        forks.move_clock(replica, minutes=61)
        await sandbox.event("workers", "Stalled", "nodemaintenance/swap")
        await sandbox.delete(hold)
        await until_status(sandbox, "Succeeded")
    assert [name for name in cordons(replica) if name != "outside"] == ["a", "d", "b", "c", "d"]
    assert max(counts) == 2
    await sandbox.delete(theirs)
    assert (await outside.until(lambda node: not has_traces(node))).cordoned


async def test_urgent_passes_the_pause_and_the_budget_but_no_disruption_budget(sandbox, nodekeeper):
    a, b, _ = await add_nodes(sandbox, "a", "b", "c")
    budget = await hold_drain(sandbox, a)
    shut = {"start": "00:00", "end": "00:01", "days": ["Mon"]}
    failing = [{"name": "storage", "promql": "up"}]
    await apply_refresh(sandbox, suspend=True, window=shut, healthChecks=failing)
    await sandbox.declare("node-refresh")
    replica = await start(sandbox)
    await ask(sandbox, "b", "b")
    await until(sandbox, "b", "Pending", "HealthCheckFailed", "storage")
    await nodekeeper("pause", "--reason", "fire")
    await until(sandbox, "b", "Pending", "Paused", "fire")
    await ask(sandbox, "b", "b", urgent=True)
    await until(sandbox, "b", "Held")

    await ask(sandbox, "a", "a", urgent=True)
    await until(sandbox, "a", "Draining", saying="disruption budget")
    forks.move_clock(replica, minutes=16)
    await sandbox.event("a", "DrainTimedOut")
    assert is_ours(await a.get())
    await sandbox.delete(budget)
    forks.move_clock(replica, minutes=1)
    await until(sandbox, "a", "Held")
    assert (await b.get()).cordoned


async def test_refresh_runs_the_pools_action_once(sandbox, nodekeeper):
    await sandbox.install(ALL_SWITCHES)
    a, b = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("web"))
    assert "--like" in (await nodekeeper("refresh", "a", status=1)).stderr
    await apply_refresh(sandbox, suspend=True, action=JOB)
    replica = await start(sandbox)
    done = (await nodekeeper.json("refresh", "a", "--wait"))["maintenance"]
    assert (done["name"], done["action"], done["phase"]) == ("refresh-a", "Job", "Complete")
    waited = await sandbox.kubectl("wait", "--for=condition=Complete", "nodemaintenance/refresh-a")
    assert waited.returncode == 0
    assert refreshed(await a.get())

    sandbox.kubelets.decree(Fate.FAIL, lambda pod: pod.namespace != "default")
    failed = await nodekeeper("refresh", "b", "--like", "workers", "--wait", status=1)
    assert "nodekeeper retry b" in failed.stderr
    await uncordon(b)
    await until_step(sandbox, "b", "Finished", "ActionFailed")
    forks.move_clock(replica, hours=1)
    written = len(replica.proxy.writes("/nodes/"))
    await consistently(lambda: len(replica.proxy.writes("/nodes/")) == written, seconds=0.5)
    assert released(await b.get())
    await nodekeeper("refresh", "b")
    assert len(await records_of(sandbox, "b")) == 2


async def test_the_crd_refuses_nonsense_and_the_commands_work_alone(sandbox, nodekeeper):
    _, b = await add_nodes(sandbox, "a", "b")
    await b.edit(NodeChange(cordoned=True))
    for same in ({"action": None, "drain": {}}, {}, {"action": None}):
        await ask(sandbox, "x", "a", **same)
    for node, spec, words in (
        ("b", {}, "nodeName can't be changed"),
        ("a", {"action": {"type": "Delete"}}, "can't be added or removed"),
        ("a", {"durationSeconds": 0}, "durationSeconds"),
        ("a", {"silence": {"nodeLabel": "a-b"}}, "name of an alert's label"),
    ):
        with pytest.raises(InvalidError, match=words):
            await ask(sandbox, "x", node, **spec)
    missing, held = await asyncio.gather(
        nodekeeper("hold", "nowhere", "--reason", "x", status=1),
        nodekeeper("hold", "a", "--reason", "\x1b[2Jx"),
    )
    assert "there is no Node nowhere" in missing.stderr
    assert "node-refresh is not running" in held.stderr
    assert (await nodekeeper.json("status"))["cordoned"] == ["b"]
    assert "has not looked at it yet" in (await nodekeeper("explain", "a")).stdout


@pytest.mark.slow
async def test_the_commands_name_the_missing_crd(sandbox, nodekeeper):
    await add_nodes(sandbox, "a", "b")
    crd = chart.find(
        sandbox.manifests, "CustomResourceDefinition", "nodemaintenances.nodekeeper.io"
    )
    await sandbox.delete(crd)
    try:

        async def gone():
            return not await sandbox.read(crd)

        await eventually(gone)
        assert (await nodekeeper.json("status"))["maintenances"] == []
        assert "crds.enabled" in (await nodekeeper("hold", "a", "--reason", "x", status=1)).stderr
    finally:
        await sandbox.apply(crd)
    await sandbox.kubectl("wait", "--for=condition=Established", "crd", crd["metadata"]["name"])


async def test_a_sick_node_is_no_room_and_urgent_needs_none(sandbox):
    a, b = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("web"))
    await b.set_condition("KernelDeadlock", True)
    when = {"conditions": [{"type": "KernelDeadlock"}]}
    await apply_refresh(sandbox, suspend=True, when=when, maxUnavailable=2)
    await start(sandbox)
    await ask(sandbox, "a", "a")
    await until(sandbox, "a", "Pending", "NoRoom", "unhealthy")
    await ask(sandbox, "a", "a", urgent=True)
    await until(sandbox, "a", "Held")


async def test_only_an_urgent_request_takes_a_node_from_a_routine_drain(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    await hold_drain(sandbox, a)
    await start(sandbox)
    await apply_refresh(sandbox)
    await until_step(sandbox, "a", "Draining")
    await ask(sandbox, "a", "a")
    await until(sandbox, "a", "Pending", "NodeBusy", "workers")
    await ask(sandbox, "a", "a", urgent=True)
    await sandbox.event("a", "NodeReleased", "wants it urgently")
    await until(sandbox, "a", "Draining")


async def test_a_cordon_that_a_slow_api_refused_is_tried_again_in_a_minute(sandbox):
    await add_nodes(sandbox, "a", "b")
    replica = await start(sandbox)

    async def a_minute():
        forks.move_clock(replica, minutes=1)

    replica.proxy.inject(Before(a_minute), method="GET", path="nodekeeper-pause", times=1)
    replica.proxy.inject(Fail(403), method="PATCH", path="/nodes/a", times=1)
    await ask(sandbox, "a", "a")
    await until(sandbox, "a", "Pending", saying="the cordon was refused")
    await a_minute()
    await until(sandbox, "a", "Held")


async def test_holds_that_all_go_while_one_is_being_taken_up_release_the_node(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    replica = await start(sandbox)
    await ask(sandbox, "first", "a")
    await until(sandbox, "first", "Held")

    async def delete_both():
        for name in ("second", "first"):
            await sandbox.client.delete(resources.NODE_MAINTENANCES, name)

    replica.proxy.inject(After(delete_both), path="/second/status", times=1)
    await ask(sandbox, "second", "a")

    await a.until(released)
    assert not replica.logs("reconcile crashed; retrying")
