"""A rollout in trouble, taken to its end with the commands, and the record that this leaves."""

import asyncio
import json

import pytest

from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    add_nodes,
    apply_refresh,
    hold_drain,
    records_of,
    released,
    start,
    uncordon,
    until_status,
    until_step,
    watching,
)
from nodekeeper_cli import rollout
from nodekeeper_cli.main import _parser
from nodekeeper_common.api import resources
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock

pytestmark = pytest.mark.slow  # Whole rollouts, at the pace of the real Job controller.

UNPATCHED = {"unpatched": "true"}


async def start_installed(sandbox):
    """Call this once the scene is set, so that the replica's first lists show all of it."""
    await sandbox.install(ALL_SWITCHES)
    await sandbox.declare("node-refresh")
    return await start(sandbox)


async def report(nodekeeper, *name, status=1):
    answer = await nodekeeper.json("report", *name, status=status)
    assert answer["upToDate"] is (status == 0)
    return {each["name"]: each for each in answer["nodes"]}


def states(nodes):
    return {name: each["state"] for name, each in nodes.items()}


async def taken(sandbox):
    """The nodes that were cordoned, in order."""
    records = [it for it in await records_of(sandbox) if it.status.cordon_time]
    return [it.node_name for it in sorted(records, key=lambda it: it.status.cordon_time)]


async def entry(nodekeeper, reason, *node):
    async def written():
        entries = (await nodekeeper.json("history", *node))["entries"]
        return next((it for it in reversed(entries) if it["reason"] == reason), None)

    return await eventually(written, f"the entry {reason}")


async def test_a_retry_runs_the_current_template_in_place_and_the_report_proves_it(
    sandbox, nodekeeper
):
    await add_nodes(sandbox, "a", "b")
    broken = sandbox.kubelets.decree(Fate.FAIL, lambda pod: objects.IMAGE in pod.images.values())
    await start_installed(sandbox)
    manifest = await apply_refresh(sandbox, action=JOB)
    await until_status(sandbox, "Failed", "ActionFailed")

    nodes = await report(nodekeeper)
    assert states(nodes) == {"a": "Failed", "b": "Due"}
    assert "kubectl logs" in nodes["a"]["why"]
    assert nodes["b"]["wayOut"] == nodes["a"]["wayOut"]
    assert all(each["blockedBy"] and each["since"] for each in nodes.values())
    assert "no action has failed on b" in (await nodekeeper("retry", "b", status=1)).stderr

    mended = {
        "template": {"spec": {"containers": [{"name": "app", "image": "example.test/app:2"}]}}
    }
    await sandbox.client.patch(resources.POD_TEMPLATES, "patch", mended, namespace=JOBS)
    done = (await nodekeeper.json("retry", "a", "--wait"))["maintenance"]
    assert (done["name"], done["result"]) == (nodes["a"]["maintenance"], "Succeeded")
    await until_status(sandbox, "Succeeded", progress="2/2")
    assert await taken(sandbox) == ["a", "b"]
    broken.lift()

    nodes = await report(nodekeeper, "workers", status=0)
    assert [(it["state"], it["by"]) for it in nodes.values()] == [
        ("Done", done["by"]),
        ("Done", "NodeRefresh workers"),
    ]
    assert "there is no NodeRefresh" in (await nodekeeper("report", "typo", status=1)).stderr

    await apply_refresh(sandbox, action=JOB, maxUnavailable=2)
    await sandbox.event("workers", "RefreshChanged")
    await sandbox.delete(manifest)
    await entry(nodekeeper, "RefreshDeleted")
    entries = {
        (it["reason"], it["node"]): it for it in (await nodekeeper.json("history"))["entries"]
    }
    assert {("RefreshCreated", None), ("RefreshChanged", None)} <= entries.keys()
    for key, by, result in (
        (("ActionFailed", "a"), "NodeRefresh workers", "Failed"),
        (("RetryRequested", "a"), done["by"], None),
        (("NodeRefreshed", "a"), done["by"], "Succeeded"),
    ):
        fields = [entries[key].get(name) for name in ("by", "cause", "action", "result")]
        assert fields == [by, done["cause"], nodes["a"]["action"], result]


async def test_a_skipped_node_is_given_back_and_stays_visibly_skipped(sandbox, nodekeeper):
    a, *_ = await add_nodes(sandbox, "a", "b", "c")
    broken = sandbox.kubelets.decree(Fate.FAIL, lambda pod: pod.node == "a")
    await start_installed(sandbox)
    await apply_refresh(sandbox, action=JOB)
    await until_step(sandbox, "a", "Failed")

    for name in "ca":
        (skipped,) = (await nodekeeper.json("skip", name, "--reason", "bad disk"))["skipped"]
        assert skipped["node"] == name
    await a.until(released)
    await until_status(sandbox, "Succeeded", progress="1/3")
    assert await taken(sandbox) == ["a", "b"]

    nodes = await report(nodekeeper)
    assert states(nodes) == {"a": "Skipped", "b": "Done", "c": "Skipped"}
    for name in "ac":
        assert ("bad disk" in nodes[name]["why"], nodes[name]["by"]) == (True, skipped["by"])
    assert "nothing to skip" in (await nodekeeper("skip", "b", "--reason", "x", status=1)).stderr
    shown = (await nodekeeper.json("status"))["nodes"]
    assert [(it["node"], it["state"]) for it in shown] == [("a", "skipped"), ("c", "skipped")]
    asked = await entry(nodekeeper, "SkipRequested", "a")
    assert (asked["by"], asked["result"]) == (skipped["by"], "Skipped")

    broken.lift()
    for name in "ac":
        await nodekeeper.follow(nodes[name]["wayOut"], "retry", "--wait")
    await report(nodekeeper, status=0)


async def test_a_skip_reaches_every_pool_and_no_command_doubles_or_disturbs_other_work(
    sandbox, nodekeeper
):
    a, _ = await add_nodes(sandbox, "a", "b", labels={"pool": "a", **UNPATCHED})
    await sandbox.kubectl("label", "node", "b", "unpatched-")
    await hold_drain(sandbox, a)
    await start_installed(sandbox)
    for name in ("first", "second"):
        await apply_refresh(sandbox, name, action=JOB, when={"labels": UNPATCHED})
    draining = await until_step(sandbox, "a", "Draining")
    same = (await nodekeeper.json("refresh", "a", "--like", "second"))["maintenance"]
    assert same["name"] == draining.name

    await nodekeeper("skip", "a", "--reason", "later")
    await a.until(released)
    for name in ("first", "second"):
        await until_status(sandbox, "Idle", "NoneDue", name=name)
        assert states(await report(nodekeeper, name)) == {"a": "Skipped", "b": "Done"}
    assert await taken(sandbox) == ["a"]

    await nodekeeper("hold", "a", "--reason", "disk")
    await nodekeeper("retry", "a", status=1)
    assert not any(it.retry_requested for it in await records_of(sandbox))


async def test_an_abort_names_a_drain_that_is_undone_before_the_command_looks(
    sandbox, monkeypatch, capsys
):
    node, _ = await add_nodes(sandbox, "a", "b")
    await hold_drain(sandbox, node)
    await start_installed(sandbox)
    await apply_refresh(sandbox, action=JOB, maxUnavailable=2)
    await until_step(sandbox, "a", "Draining")
    store = rollout._store_abort

    async def store_and_dawdle(*arguments):
        abort = await store(*arguments)
        await node.until(released)
        return abort

    monkeypatch.setattr(rollout, "_store_abort", store_and_dawdle)
    monkeypatch.setenv("KUBECONFIG", str(sandbox.plane.kubeconfig))
    await rollout.run_abort(_parser().parse_args(["abort", "workers", "--reason=x", "-o", "json"]))

    assert "a" in json.loads(capsys.readouterr().out)["undone"]


async def test_an_abort_undoes_drains_sees_actions_through_and_resumes_with_the_rest(
    sandbox, nodekeeper
):
    _, b, _, _ = await add_nodes(sandbox, "a", "b", "c", "d")
    budget = await hold_drain(sandbox, b)
    slow = sandbox.kubelets.decree(Fate.READY)
    replica = await start_installed(sandbox)
    await apply_refresh(sandbox, action=JOB, maxUnavailable=2)
    await until_step(sandbox, "a", "Acting", naming="to complete")
    await until_step(sandbox, "b", "Draining")
    await nodekeeper("skip", "a", "--reason", "x", status=1)

    answer = await nodekeeper.json("abort", "workers", "--reason", "wrong patch")
    assert (answer["undone"], answer["running"], answer["failed"]) == (["b"], ["a"], [])
    await b.until(released)
    await sandbox.delete(budget)
    slow.lift()
    await until_status(sandbox, "Idle", "Aborted")
    move_clock(replica, hours=2)

    async def no_other_starts():
        return await taken(sandbox) == ["a", "b"]

    await consistently(no_other_starts, seconds=0.5)

    nodes = await report(nodekeeper)
    assert states(nodes) == {"a": "Done", "b": "Due", "c": "Due", "d": "Due"}
    assert "wrong patch" in nodes["c"]["blockedBy"]
    assert (await entry(nodekeeper, "AbortRequested"))["by"] == answer["by"]
    await nodekeeper("abort", "typo", "--reason", "x", status=1)

    await nodekeeper.follow(nodes["c"]["wayOut"], "annotate")
    await until_status(sandbox, "Succeeded")
    assert sorted((await taken(sandbox))[2:5]) == ["b", "c", "d"]


async def test_an_abort_calls_off_a_retry_that_still_waits(sandbox, nodekeeper):
    a, _ = await add_nodes(sandbox, "a", "b")
    await sandbox.kubectl("annotate", "node", "a", "nodekeeper.io/do-not-disrupt=true")
    await start_installed(sandbox)
    await apply_refresh(sandbox, action=JOB)
    await until_step(sandbox, "b", "Finished")
    await nodekeeper("skip", "a", "--reason", "busy")
    await until_step(sandbox, "a", "Finished")
    await nodekeeper("retry", "a")
    await until_step(sandbox, "a", "Pending", "DoNotDisrupt")
    waiting = (await report(nodekeeper))["a"]
    assert "way out" not in waiting["blockedBy"]

    assert (await nodekeeper.json("abort", "workers", "--reason", "wrong"))["undone"] == ["a"]
    await nodekeeper.follow(waiting["wayOut"], "annotate")
    assert not (await until_step(sandbox, "a", "Finished")).status.runs
    assert released(await a.get())


async def test_a_node_that_was_uncordoned_after_a_failure_counts_until_its_action_succeeds(
    sandbox, nodekeeper
):
    a, _ = await add_nodes(sandbox, "a", "b")
    broken = sandbox.kubelets.decree(Fate.FAIL, lambda pod: pod.node == "a")
    await start_installed(sandbox)
    await apply_refresh(sandbox, action=JOB)

    async def views():
        status, explained, doctor = await asyncio.gather(
            nodekeeper("status"),
            nodekeeper.json("explain", "a"),
            nodekeeper.json("doctor", status=1),
        )
        verdict = next(it for it in explained["controllers"] if it["controller"] == "node-refresh")
        fixes = [it["fix"] for it in doctor["findings"] if it["subject"] == "Node a"]
        return "need no attention" in status.stdout, verdict["state"], fixes

    await until_step(sandbox, "a", "Failed")
    calm, state, fixes = await views()
    assert (calm, state, len(fixes)) == (False, "action-failed", 1)

    await uncordon(a)
    status = await until_status(sandbox, "Succeeded", progress="1/2")
    assert status["conditions"][0]["status"] == "False"
    calm, state, fixes = await views()
    assert (calm, state, len(fixes)) == (False, "action-failed", 1)
    assert states(await report(nodekeeper)) == {"a": "Failed", "b": "Done"}

    broken.lift()
    await nodekeeper.follow(fixes[0], "retry", "--wait")
    assert await views() == (True, "ok", [])


async def test_a_retry_passes_the_loop_guard_and_never_opens_the_node(sandbox, nodekeeper):
    (a,) = await add_nodes(sandbox, "a", labels={"pool": "a", **UNPATCHED})
    await add_nodes(sandbox, "b")
    broken = sandbox.kubelets.decree(Fate.FAIL)
    await start_installed(sandbox)
    await apply_refresh(sandbox, action=JOB, when={"labels": UNPATCHED})
    await until_step(sandbox, "a", "Failed")
    broken.lift()

    seen = []
    async with watching(sandbox, NODES, lambda nodes: seen.append(nodes.get("a").cordoned)):
        await nodekeeper("retry", "a")
        assert len((await until_step(sandbox, "a", "Verifying", "StillDue")).status.runs) == 2
        assert all(seen)
    await sandbox.kubectl("label", "node", "a", "unpatched-")
    await a.until(released)
    await until_status(sandbox, "Succeeded")


async def test_a_since_that_reaches_past_what_is_kept_says_so(nodekeeper):
    assert "past what is kept" not in (await nodekeeper("history")).stderr
    assert "past what is kept" in (await nodekeeper("history", "--since", "90d")).stderr
    since = (await nodekeeper.json("history", "--since", "90d"))["completeSince"]
    assert round((utc_now() - parse_time(since)).total_seconds() / 86400) == 30
