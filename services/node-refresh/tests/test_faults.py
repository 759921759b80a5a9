"""Crashes, lost answers and caches that are behind, on the sandbox."""

import asyncio
import re
import time

import pytest

from node_refresh.api.mark import mark_of
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    KARPENTER,
    REBOOT,
    add_nodes,
    apply_refresh,
    cordons,
    counting_cordons,
    hold_drain,
    message_of,
    refreshed,
    released,
    run_on,
    start,
    status_of,
    until_status,
    until_step,
    watching,
)
from nodekeeper_common.errors import ConflictError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import kubelets, objects
from nodekeeper_sandbox.proxy import After, Before, Drop, Fail
from nodekeeper_sandbox.waiting import eventually

STEPS = {
    "status": (
        *(
            f'"step":"{it}"'
            for it in ("Finished", "Recovering", "Verifying", "Acting", "Draining", "Admitted")
        ),
        "Succeeded",
    ),
    "nodes": ("last-refreshed", "deadline", "unschedulable"),
    "eviction": (),
    "jobs": (),
    "nodemaintenances$": (),
}


def step_of(write):
    """Tells the steps of a cycle apart, and nothing else: not nodes, times or messages."""
    if not (
        what := next((it for it in STEPS if re.search(it, write.path.partition("?")[0])), None)
    ):
        return None
    body = write.body.replace(b" ", b"")
    step = next((it for it in STEPS[what] if it.encode() in body), "")
    return write.method, what, step, b'"job":' in body and b'"uid":' in body


async def start_doomed(sandbox, survived):
    """A replica that is killed once it has made a step that none before it has made."""

    def is_new(write):
        return (step := step_of(write)) and step not in survived

    async def kill():
        applied = [each for each in proxy.writes() if each.status in {200, 201}]
        if new := set(map(step_of, filter(is_new, applied))):
            survived.update(new)
            replica.kill()

    proxy = await sandbox.proxy()
    proxy.inject(After(kill), method="POST|PATCH|DELETE", when=is_new)
    env = {"LEADER_ELECT": "false"}
    replica = await sandbox.start("node-refresh", env=env, proxy=proxy, wait=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "action",
    [{"type": "Uncordon"}, JOB, REBOOT, {"type": "Delete"}],
    ids=["uncordon", "job", "reboot", "delete"],
)
async def test_kill_9_after_each_step_resumes_and_repeats_no_action(sandbox, action):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    nodes = await add_nodes(sandbox, "a", "b", finalizers=[KARPENTER])
    await run_on(sandbox, nodes[0], objects.deployment("web"))
    survived, runs, rebooted, unexplained, taken = set(), {}, set(), [], []

    def note_runs(pods):
        runs.update({pod.uid: pod.node for pod in pods if pod.owner_kind == "Job"})

    def note_cordon(old, new):
        if old and new and new.cordoned and not old.cordoned:
            taken.append(new.name)

    async def play_the_machines():
        for node in nodes:
            ran = [it for it in sandbox.kubelets.find(node=node.name) if it.phase == "Succeeded"]
            if action == REBOOT and ran and node.name not in rebooted:
                rebooted.add(node.name)
                await node.reboot()
            if node.alive and (await node.get()).deleted:
                await add_nodes(sandbox, f"new-{node.name}")
                await node.halt()
                await node.edit(NodeChange(finalizers=()))

    async def finished():
        await play_the_machines()
        cordoned = [node for node in await sandbox.client.list(NODES) if node.cordoned]
        unexplained.extend(node for node in cordoned if not mark_of(node))
        if (await status_of(sandbox)).get("phase") == "Succeeded":
            return True
        if sandbox.replicas[-1].status is not None:
            await start_doomed(sandbox, survived)
        return False

    async with (
        counting_cordons(sandbox) as counts,
        watching(sandbox, kubelets.PODS, note_runs),
        watching(sandbox, NODES, lambda _: None) as seen,
    ):
        # A kill can cut off the answer to a cordon, so these come from a watch, not the proxy.
        seen.on_change(note_cordon)
        await apply_refresh(sandbox, action=action)
        await start_doomed(sandbox, survived)
        await eventually(finished, "the cycle to end", within=360)

    assert len(survived) >= {"Uncordon": 7, "Job": 11, "Delete": 9}[action["type"]]
    assert not unexplained
    assert max(counts) == 1
    assert taken == ["a", "b"]
    assert (await status_of(sandbox))["progress"] == "2/2"
    assert sorted(runs.values()) == (["a", "b"] if action["type"] == "Job" else [])
    left = await sandbox.client.list(NODES)
    if action["type"] == "Delete":
        assert [node.name for node in left if released(node)] == ["new-a", "new-b"]
    else:
        assert [node.name for node in left if refreshed(node)] == ["a", "b"]


async def test_the_budget_holds_when_answers_are_lost_and_the_caches_are_behind(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    await add_nodes(sandbox, "x", "y", labels={"pool": "other"})
    budget = await hold_drain(sandbox, a)
    await apply_refresh(sandbox, "second", {"pool": "other"}, suspend=True)
    replica = await start(sandbox)
    proxy = replica.proxy

    async def go_blind():
        proxy.silence_watches("/nodes")

    proxy.inject(Drop(applied=True), method="POST", path="/nodemaintenances", times=1)
    proxy.inject(
        Drop(applied=True), path="/status", when=lambda it: b"Admitted" in it.body, times=1
    )
    proxy.inject(After(go_blind), path="/status", when=lambda it: b"Admitted" in it.body, times=1)
    proxy.inject(
        Fail(applied=True), path="/nodes/a", when=lambda it: b":true" in it.body.replace(b" ", b"")
    )

    async with counting_cordons(sandbox) as counts:
        await apply_refresh(sandbox)
        await a.until(lambda node: node.cordoned)
        await apply_refresh(sandbox, "second", {"pool": "other"})
        await until_status(sandbox, "FindingNodes", "BudgetUsed", "second")
        proxy.close_watches()
        await sandbox.delete(budget)
        await until_status(sandbox, "Succeeded", progress="2/2")
        await until_status(sandbox, "Succeeded", progress="2/2", name="second")

    assert max(counts) == 1
    assert sorted(cordons(replica)) == ["a", "b", "x", "y"]


async def test_a_cordon_whose_answer_was_lost_cannot_land_after_the_work_is_given_up(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    replica = await start(sandbox)
    replica.proxy.inject(
        Drop(), method="PATCH", path="/nodes/a", when=lambda it: b"unschedulable" in it.body
    )
    manifest = await apply_refresh(sandbox)
    (lost, *_) = await eventually(lambda: replica.proxy.writes("/nodes/a"))

    await sandbox.delete(manifest)
    await until_step(sandbox, "a", "Finished")

    with pytest.raises(ConflictError):
        await sandbox.client.patch(NODES, "a", lost.json())
    assert released(await a.get())


async def test_a_cordon_that_keeps_failing_is_reported_and_tried_ever_more_slowly(sandbox):
    await add_nodes(sandbox, "a", "b")
    replica, attempts = await start(sandbox), []

    def is_cordon(request):
        if found := b"unschedulable" in request.body:
            attempts.append(time.monotonic())
        return found

    failing = replica.proxy.inject(Fail(), method="PATCH", path="/nodes/", when=is_cordon, times=8)
    await apply_refresh(sandbox)
    await until_status(sandbox, "Succeeded", progress="2/2")

    assert failing.hits == len(attempts) == 8
    assert attempts[-1] - attempts[-2] > 0.9
    await sandbox.event("workers", "RequestFailed", "injected 500")


async def test_a_refused_cordon_or_eviction_is_reported_and_the_others_go_on(sandbox):
    _, b, c = await add_nodes(sandbox, "a", "b", "c")
    await run_on(sandbox, b, objects.deployment("web", 3))
    replica = await start(sandbox)
    replica.proxy.inject(Fail(403), method="PATCH", path="/nodes/a")
    together = asyncio.Barrier(3)
    replica.proxy.inject(Before(together.wait), path="/eviction", times=3)
    replica.proxy.inject(Fail(400), path="/eviction", times=2)

    await apply_refresh(sandbox)
    status = await until_status(sandbox, "Failed", progress="2/3")

    assert "a (the cordon was refused: injected 403)" in message_of(status)
    assert refreshed(await c.get())
    assert await replica.metric("node_refresh_evictions_total", result="error") == 2


async def test_a_pod_that_is_protected_in_mid_drain_ends_the_drain_at_once(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    await hold_drain(sandbox, a)
    await start(sandbox)
    await apply_refresh(sandbox)
    await until_step(sandbox, "a", "Draining", naming="budget guarded")

    await sandbox.kubectl("annotate", "pods", "--all", "nodekeeper.io/do-not-disrupt=true")

    await until_step(sandbox, "a", "Finished", "NodeBlocked", naming="nodekeeper.io/do-not-disrupt")
    assert released(await a.get())
