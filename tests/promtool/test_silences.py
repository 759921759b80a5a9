"""Silences, against the real Alertmanager."""

from datetime import timedelta

from node_refresh_builders import ALL_SWITCHES, JOB, add_nodes, apply_refresh, start, until_step
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually
from tests import forks

SILENCE = {"nodeLabel": "node"}


async def until_active(alertmanager, *nodes, check=lambda _: True):
    async def active():
        found = [it for it in await alertmanager.silences() if it["status"]["state"] == "active"]
        assert sorted(each["matchers"][0]["value"] for each in found) == sorted(nodes)
        assert all(map(check, found))
        return [found]

    return (await eventually(active, f"silences for {nodes}"))[0]


async def test_a_held_node_has_one_silence_until_it_is_released(sandbox, alertmanager):
    await add_nodes(sandbox, "a", "b")
    await alertmanager.silence(node="b")
    first = await start(sandbox, ALERTMANAGER_URL=alertmanager.url)
    hold = await sandbox.apply(objects.node_maintenance("swap", "a", silence=SILENCE))
    found = await until_active(alertmanager, "a", "b")
    (ours,) = [each for each in found if each["createdBy"] == "nodekeeper"]
    assert parse_time(ours["endsAt"]) <= utc_now() + timedelta(minutes=10)
    await alertmanager.fire(alertname="Down", node="a")
    assert ours["id"].encode() in await alertmanager.ask("GET", "/api/v2/alerts")

    def newer_than(earlier):
        return lambda it: it["id"] != earlier["id"] or it["updatedAt"] > earlier["updatedAt"]

    first.kill()
    second = await start(sandbox, ALERTMANAGER_URL=alertmanager.url)
    for _ in range(2):  # The new leader takes it over, and then renews it.
        found = await until_active(alertmanager, "a", "b", check=newer_than(ours))
        (ours,) = [each for each in found if each["id"] == ours["id"]]
        forks.move_clock(second, minutes=4)
    await sandbox.delete(hold)
    await until_active(alertmanager, "b")


async def test_a_failed_action_ends_the_silence(sandbox, alertmanager):
    await sandbox.install(ALL_SWITCHES)
    await add_nodes(sandbox, "a", "b")
    sandbox.kubelets.decree(Fate.IGNORED)
    replica = await start(sandbox, ALERTMANAGER_URL=alertmanager.url)
    await apply_refresh(sandbox, action={**JOB, "timeoutSeconds": 60}, silence=SILENCE)
    await eventually(lambda: sandbox.kubelets.find(node="a"), "the Job's pod")
    await until_active(alertmanager, "a")
    forks.move_clock(replica, seconds=61)
    await until_step(sandbox, "a", "Failed")
    await until_active(alertmanager)
