"""Stopping everything, and finding out afterwards what happened."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from aiohttp import web

from node_refresh_builders import (
    add_nodes,
    apply_refresh,
    cordons,
    hold_drain,
    message_of,
    refreshed,
    released,
    status_of,
    until_status,
)
from nodekeeper_common.api import resources
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.proxy import Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator_builders import is_tainted, withheld
from oos_operator_fences import scripted_endpoint
from tests import forks

ALONE = {"LEADER_ELECT": "false"}
HOOK = "/hooks/s3cret"


@asynccontextmanager
async def chat_server(*, answers=True):
    posted, listener = [], socket.create_server(("127.0.0.1", 0))

    async def handle(request):
        posted.append(await request.json())
        if not answers:
            await asyncio.Event().wait()
        return web.Response()

    server = web.Server(handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}{HOOK}", posted
    finally:
        await runner.cleanup()


async def test_a_pause_undoes_the_drain_and_the_history_tells_of_it(sandbox, nodekeeper):
    a, b = await add_nodes(sandbox, "a", "b")
    budget = await hold_drain(sandbox, a)
    await sandbox.declare("node-refresh")
    async with chat_server() as (url, posted):
        env = {**ALONE, "NOTIFY_URL": url, "NOTIFY_FORMAT": "json"}
        first = await sandbox.start("node-refresh", env=env)
        await apply_refresh(sandbox, nodeCooldownSeconds=0)
        await a.until(lambda node: node.cordoned)

        pause = (await nodekeeper.json("pause", "--reason", "fire", "--for", "2h"))["pause"]
        await a.until(released)
        await until_status(sandbox, "FindingNodes", "Paused")
        assert pause["by"] in message_of(await status_of(sandbox))
        assert await first.metric("nodekeeper_paused") == 1
        assert await first.terminate() == 0
        await sandbox.delete(budget)
        assert (await nodekeeper.json("status"))["pause"] == pause
        assert "PAUSED" in (await nodekeeper("status")).stdout

        second = await sandbox.start("node-refresh", env=env)
        await consistently(lambda: not second.proxy.writes("/nodes/|eviction"), seconds=0.5)
        assert (await nodekeeper.json("resume"))["resumed"] == pause
        await until_status(sandbox, "Succeeded")
        assert sorted(cordons(second)) == ["a", "b"]
        assert refreshed(await b.get())
        await eventually(lambda: second.logs("CycleSucceeded"))
        assert await second.terminate() == 0
    assert [each["reason"] for each in posted] == ["Paused", "Resumed", "CycleSucceeded"]
    assert HOOK not in first.output() + second.output()

    await a.delete()
    await sandbox.client.request("DELETE", resources.EVENTS.path("default"))
    entries = (await nodekeeper.json("history"))["entries"]
    assert [each for each in entries if each in posted] == posted
    asked = [each["message"] for each in entries if each["controller"] == "nodekeeper"]
    assert asked == [pause["message"], f"resumed by {pause['by']}"]
    about_a = (await nodekeeper.json("history", "a", "--since", "1h"))["entries"]
    reasons = [each["reason"] for each in about_a if each["reason"].startswith("Node")]
    assert reasons == ["NodeCordoned", "NodeReleased", "NodeCordoned", "NodeRefreshed"]
    assert "fire; uncordoned" in (await nodekeeper("history", "a")).stdout


async def test_each_node_is_posted_on_request_and_for_slack_by_default(sandbox):
    await add_nodes(sandbox, "a", "b")
    async with chat_server() as (url, posted):
        replica = await sandbox.start(
            "node-refresh", env={**ALONE, "NOTIFY_URL": url, "NOTIFY_ON": "all"}
        )
        await sandbox.apply(objects.node_maintenance("swap", "a"))
        await eventually(lambda: replica.logs("NodeHeld"))
        assert await replica.terminate() == 0
    assert any("node-refresh: NodeCordoned a" in each["text"] for each in posted)


async def test_a_plain_config_map_stops_fences_and_taints_but_no_recovery(sandbox, nodekeeper):
    dead, back, *_ = await add_nodes(sandbox, "dead", "back", "c", "d", "e", "f", "g")
    create = ("create", "configmap", "nodekeeper-pause", "-n", chart.NAMESPACE)

    async def off(_):
        return 200

    async with scripted_endpoint(off) as fence, chat_server(answers=False) as (url, posted):
        env = {**ALONE, "FENCE_URL": fence.url, "NOTIFY_URL": url, "MAX_UNHEALTHY": "100%"}
        await sandbox.install({"oos-operator": {"config": {"fenceUrl": fence.url}}})
        await sandbox.declare("oos-operator")
        replica = await sandbox.start("oos-operator", env=env)
        # Neither a history that can't be written nor a chat that never answers holds anything up.
        refusal = replica.proxy.inject(Fail(500), path="nodekeeper-history")
        await back.die(ago=timedelta(hours=1))
        await back.until(is_tainted)
        await eventually(lambda: posted and refusal.hits)

        assert (await sandbox.kubectl(*create)).returncode == 0
        await eventually(lambda: replica.logs("Paused"))
        await dead.die(ago=timedelta(hours=1))
        await withheld(sandbox, dead, "Paused")
        await back.reboot()
        await eventually(lambda: [it for it in replica.logs("waiting") if it["node"] == "back"])
        forks.move_clock(replica, minutes=2)
        await back.until(lambda node: not is_tainted(node))
        assert not fence.about("dead")
        (verdict,) = [it for it in (await nodekeeper.json("status"))["nodes"] if it["heldBy"]]
        assert (verdict["node"], verdict["heldBy"]) == ("dead", "Paused: paused")

        await nodekeeper("pause", "--reason", "a while", "--for", "1h")
        await sandbox.event("dead", "OutOfServiceWithheld", "a while")
        forks.move_clock(replica, hours=1)
        await dead.until(is_tainted)
        assert await replica.metric("nodekeeper_paused") == 0
        refusal.lift()
        await replica.terminate()
    entries = (await nodekeeper.json("history", "back"))["entries"]
    assert [each["reason"] for each in entries] == [
        "OutOfServiceTaintAdded",
        "OutOfServiceTaintRemoved",
    ]


async def test_a_pause_that_outlasts_its_deletion_is_not_called_resumed(sandbox, nodekeeper):
    async def keep(*finalizers):
        body = {"metadata": {"finalizers": finalizers}}
        await sandbox.client.patch(resources.CONFIG_MAPS, "nodekeeper-pause", body, namespace=where)

    where = (await nodekeeper.json("pause", "--reason", "fire"))["pause"]["namespace"]
    await keep("example.com/keep")
    try:
        assert "still paused" in (await nodekeeper("resume", status=1)).stderr
    finally:
        await keep()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pause"], "--reason"),
        (["pause", "--reason", "x" * 257], "256 characters"),
        (["pause", "--reason", "x", "--for", "0s"], "from 1s"),
        (["history", "--since", "yesterday"], "use a duration"),
    ],
)
async def test_bad_flags_are_named(arguments, cause):
    done = await forks.run(sys.executable, "-m", "nodekeeper_cli", *arguments)
    assert (done.returncode, cause in done.stderr) == (2, True)
