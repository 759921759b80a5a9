"""What holds the taint back on a real API server, also across restarts and faults."""

import asyncio
import json
from datetime import datetime, timedelta

import pytest

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import connect
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import chart
from nodekeeper_sandbox.proxy import After, Before, Drop, Fail, Rewrite
from nodekeeper_sandbox.waiting import eventually
from oos_operator.control import lease_reader
from oos_operator_builders import (
    CLOUD,
    CONTROL_PLANE,
    KEY,
    LONG,
    MARK,
    TAINT,
    UNGUARDED,
    ZONE,
    a_node,
    add,
    add_dead,
    added_at,
    is_released,
    is_tainted,
    kill,
    lease_reads,
    start_on_timer,
    stay_untainted,
    tainted,
    until_withheld,
    withheld,
)
from tests.forks import move_clock

RECORD = "oos-operator-outages"
UNREACHABLE = "node.kubernetes.io/unreachable:NoSchedule"


async def stored_outages(sandbox):
    record = await sandbox.client.find(resources.CONFIG_MAPS, RECORD, namespace=chart.NAMESPACE)
    return json.loads(record["data"]["outages.json"]) if record else []


async def test_a_dark_zone_withholds_there_alone_unless_the_cloud_proves_a_shutdown(sandbox):
    a, b, _ = [await add(sandbox, *(z + i for i in "123"), labels={ZONE: z}) for z in "abc"]
    await a[0].die(ago=LONG)
    await a[2].die()  # Far from its threshold and not selected, and it counts all the same.
    await a[2].edit(NodeChange(labels={"nodekeeper.io/ignore": "true"}))
    replica = await start_on_timer(sandbox)

    event = await withheld(sandbox, a[0], "mass-outage")
    assert "more than 49% of the nodes in zone a" in event["message"]
    await until_withheld(replica, "mass-outage", 1)
    await b[0].die(ago=LONG)
    await b[0].until(is_tainted)
    await a[1].die(ago=LONG)
    await until_withheld(replica, "mass-outage", 2)
    await stay_untainted(a)

    await a[0].taint(CLOUD)
    await a[0].until(is_tainted)
    assert await tainted(a) == {"a1"}


async def test_eight_of_ten_return_one_by_one_across_restarts_and_only_the_dead_one_is_tainted(
    sandbox,
):
    machines = await add(sandbox, *(f"n{i}" for i in range(10)))
    dead, *returning = machines[:8]
    await kill(machines[:8])
    replica = await start_on_timer(sandbox, STORM_COOLDOWN="1h")
    await until_withheld(replica, "mass-outage", 8)
    await eventually(lambda: stored_outages(sandbox))

    for number, machine in enumerate(returning):
        restarts = number in {3, 5}  # The first spans the outage's end, the second its cooldown.
        if restarts:
            replica.kill()
        await machine.revive()
        if restarts:
            replica = await start_on_timer(sandbox, STORM_COOLDOWN="1h")
        await until_withheld(replica, "mass-outage" if number < 3 else "storm-cooldown", 7 - number)
        assert not await tainted(machines)

    async def end_stored():
        return (await stored_outages(sandbox))[0].get("ended")

    ended = datetime.fromisoformat(await eventually(end_stored))
    replica.kill()
    cooldown = int((utc_now() - ended).total_seconds()) + 5
    await start_on_timer(sandbox, STORM_COOLDOWN=str(cooldown))
    node = await dead.until(is_tainted)
    assert added_at(node) >= ended.replace(microsecond=0) + timedelta(seconds=cooldown)
    assert await tainted(machines) == {dead.name}


async def test_the_cooldown_outlives_a_failover_when_the_outage_ended_by_deletion(sandbox):
    machines = await add(sandbox, *"abcde")
    await kill(machines[:3])
    leader = await start_on_timer(sandbox, LEADER_ELECT="true")
    await until_withheld(leader, "mass-outage", 3)
    await eventually(lambda: stored_outages(sandbox))
    await machines[1].delete()
    await machines[2].delete()
    await until_withheld(leader, "storm-cooldown", 1)

    standby = await start_on_timer(sandbox, LEADER_ELECT="true")
    assert await standby.metric("nodehealth_nodes_withheld") == 0
    await leader.terminate()
    await until_withheld(standby, "storm-cooldown", 1)
    await stay_untainted(machines[:1])


async def test_an_unreadable_record_is_replaced_and_stops_nothing(sandbox):
    body = {"metadata": {"name": RECORD}, "data": {"outages.json": "{nonsense"}}
    await sandbox.client.create(resources.CONFIG_MAPS, body, namespace=chart.NAMESPACE)
    machine = await add_dead(sandbox, "dead")
    proxy = await sandbox.proxy()
    undo = Rewrite(lambda asked: asked | {"data": body["data"]})
    proxy.inject(undo, method="PATCH", path=RECORD, times=1)
    replica = await start_on_timer(sandbox, proxy=proxy)

    await machine.until(is_tainted)
    await eventually(lambda: [each.status for each in proxy.writes(RECORD)] == [200, 200])
    assert await stored_outages(sandbox) == []
    assert f"admission undid our change to ConfigMap {RECORD}" in replica.output()
    assert replica.logs("replacing an unreadable ConfigMap")


async def test_the_rate_limit_holds_among_concurrent_workers_and_across_a_restart(sandbox):
    machines = await add(sandbox, *(f"n{i}" for i in range(8)))
    await kill(machines)
    proxy, gate = await sandbox.proxy(), asyncio.Event()
    proxy.inject(Before(gate.wait), method="PATCH", path="/nodes/")
    replica = await start_on_timer(sandbox, proxy=proxy, MAX_UNHEALTHY="100%")

    await until_withheld(replica, "pace", 5)  # While no write has landed yet.
    gate.set()

    async def exactly(count):
        return len(names := await tainted(machines)) == count and names

    first = await eventually(lambda: exactly(3))
    replica.kill()
    replica = await start_on_timer(sandbox, MAX_UNHEALTHY="100%")
    await until_withheld(replica, "pace", 5)
    assert await tainted(machines) == first

    await sandbox.kubelets.nodes[first.pop()].delete()
    await until_withheld(replica, "pace", 4)
    await eventually(lambda: replica.logs("OutOfServiceTaintAdded"))
    assert len(replica.logs("OutOfServiceTaintAdded")) == 1


async def test_the_rate_limit_lets_the_next_node_through_after_one_threshold(sandbox):
    machines = await add(sandbox, "a", "b")
    await kill(machines)
    await start_on_timer(sandbox, NOT_READY_THRESHOLD="2s", MAX_UNHEALTHY="100%", MAX_UNFENCED="1")

    first, second = sorted([added_at(await each.until(is_tainted)) for each in machines])
    assert second - first > timedelta(seconds=2)


async def test_a_write_without_an_answer_keeps_its_place_while_the_cache_lags(sandbox):
    lost, peer = await add(sandbox, "cp-lost", "cp-peer", labels=CONTROL_PLANE)
    (worker,) = await add(sandbox, "worker")
    await kill([lost, peer, worker])
    proxy, answered = await sandbox.proxy(), asyncio.Event()
    proxy.inject(Before(asyncio.Event().wait), method="WATCH", path="/nodes")
    proxy.inject(Drop(applied=True), method="PATCH", path="/nodes/cp-lost")
    proxy.inject(Before(answered.wait), path="leases/(cp-peer|worker)")
    # The control plane's own taints would turn the write into a mere conflict.
    for machine in (lost, peer, worker):
        await machine.until(lambda node: list(map(str, node.taints)) == [UNREACHABLE])
    replica = await start_on_timer(
        sandbox, proxy=proxy, wait=False, MAX_UNHEALTHY="100%", MAX_UNFENCED="1"
    )

    await lost.until(is_tainted)
    await eventually(lambda: replica.logs("reconcile failed; retrying"))
    answered.set()

    await withheld(sandbox, peer, "control-plane")
    await withheld(sandbox, worker, "pace")
    assert not proxy.writes("/nodes/(cp-peer|worker)")


async def test_a_refused_write_gives_its_place_to_the_next_node(sandbox):
    refused, other = await add(sandbox, "refused", "other")
    replica = await start_on_timer(sandbox, MAX_UNHEALTHY="100%", MAX_UNFENCED="1")
    rule = replica.proxy.inject(Fail(403), method="PATCH", path="/nodes/refused")
    await refused.die(ago=LONG)
    await eventually(lambda: rule.hits)
    await other.die(ago=LONG)

    await other.until(is_tainted)
    await withheld(sandbox, refused, "pace")


async def test_what_admission_undoes_is_not_announced_takes_no_place_and_is_not_stranded(sandbox):
    stripped, other = await add(sandbox, "stripped", "other")
    replica = await start_on_timer(
        sandbox, MAX_UNHEALTHY="100%", MAX_UNFENCED="1", RECOVERY_THRESHOLD="0"
    )

    def keep_the_taints_of(name):
        async def admit():
            request = replica.proxy.writes(f"/nodes/{name}")[-1]
            request.body = json.dumps({"metadata": request.json()["metadata"]}).encode()

        return replica.proxy.inject(Before(admit), method="PATCH", path=f"/nodes/{name}")

    keep_the_taints_of("stripped")
    await stripped.die(ago=LONG)
    assert (await sandbox.event("stripped", "WriteUndone", KEY))["type"] == "Warning"
    await other.die(ago=LONG)
    await other.until(is_tainted)
    await withheld(sandbox, stripped, "pace")
    assert not await sandbox.events("stripped", "OutOfServiceTaintAdded")

    def puts_the_mark_back(request):
        return request.json()["metadata"].get("annotations", {}).get(MARK)

    # As when the node controller takes its own taints off at that moment.
    race = replica.proxy.inject(
        Fail(409), method="PATCH", path="/other", when=puts_the_mark_back, times=1
    )
    rule = keep_the_taints_of("other")
    await other.revive()
    await sandbox.event("other", "WriteUndone", KEY)
    await eventually(lambda: race.hits)
    await other.until(lambda node: MARK in node.annotations)
    assert not await sandbox.events("other", "OutOfServiceTaintRemoved")
    rule.lift()
    await other.until(is_released)


async def test_one_control_plane_node_at_a_time_is_tainted_even_with_proof(sandbox):
    etcd_only = {"node-role.kubernetes.io/etcd": "true"}
    machines = [
        await add_dead(sandbox, "cp-1", labels=CONTROL_PLANE, taints=[CLOUD]),
        await add_dead(sandbox, "cp-2", labels=etcd_only, taints=[CLOUD]),
    ]
    worker = await add_dead(sandbox, "worker")
    replica = await start_on_timer(sandbox, RECOVERY_THRESHOLD="0", **UNGUARDED)

    await worker.until(is_tainted)
    await until_withheld(replica, "control-plane", 1)
    (name,) = await eventually(lambda: tainted(machines))
    first, second = sorted(machines, key=lambda machine: machine.name != name)
    await stay_untainted([second])

    await first.revive()
    await second.until(is_tainted)
    assert await tainted(machines) == {second.name}


@pytest.mark.parametrize("cause", ["watch", "lease"])
async def test_nothing_is_added_while_disconnected_nor_for_forty_seconds_after(sandbox, cause):
    machine = await sandbox.kubelets.add("dead")
    replica = await start_on_timer(sandbox, **UNGUARDED)
    if cause == "watch":
        rule = replica.proxy.inject(Fail(503), method="WATCH", path="/nodes")
        replica.proxy.close_watches("/nodes")
        await eventually(lambda: rule.hits)
    else:
        rule = replica.proxy.inject(Fail(500), path="/kube-node-lease/")
    await machine.die(ago=LONG)
    if cause == "lease":
        await withheld(sandbox, machine, "stale-view")
        assert "cannot read the Leases" in (await replica.get("/readyz"))[1]
        await eventually(lambda: len(lease_reads(replica)) > 1)
        assert len(replica.logs("cannot read a node's Lease; retrying")) == 1
    back = utc_now().replace(microsecond=0)
    rule.lift()

    await sandbox.event("dead", "OutOfServiceWithheld", "kubelets need time to be heard")
    move_clock(replica, seconds=20)
    await stay_untainted([machine], seconds=0.2)
    move_clock(replica, seconds=20)
    assert added_at(await machine.until(is_tainted)) >= back + timedelta(seconds=40)


async def test_a_lease_that_is_slow_to_come_counts_as_disconnected(sandbox, monkeypatch):
    monkeypatch.setattr(lease_reader, "_TIMEOUT_SECONDS", 0.1)
    proxy = await sandbox.proxy()
    proxy.inject(After(asyncio.Event().wait), path="/kube-node-lease/")
    async with connect("test", str(await sandbox.kubeconfig("oos-operator", proxy))) as client:
        reader = lease_reader.LeaseReader(client, utc_now, lambda: None)
        assert await reader.read(a_node()) is None
    assert "did not answer in time" in reader.problem


async def test_a_refused_lease_read_is_not_a_stale_lease_nor_an_absent_api_server(sandbox):
    machine = await add_dead(sandbox, "dead")
    proxy = await sandbox.proxy()
    rule = proxy.inject(Fail(403), path="/kube-node-lease/")
    replica = await start_on_timer(sandbox, proxy=proxy, wait=False)

    await withheld(sandbox, machine, "stale-view")
    await stay_untainted([machine])
    rule.lift()
    await machine.until(is_tainted)
    assert len(replica.logs("OutOfServiceWithheld")) == 1


async def test_a_dry_run_says_what_it_would_do_and_only_frees_a_recovered_node(sandbox):
    await add_dead(sandbox, "due", taints=[CLOUD])
    await add_dead(sandbox, "original", taints=[TAINT])
    in_the_storm = await add_dead(sandbox, "in-the-storm")
    (back,) = await add(sandbox, "back", taints=[TAINT], annotations={MARK: "unfenced"})
    await back.set_ready(True, ago=LONG)
    replica = await start_on_timer(sandbox, DRY_RUN="true")

    await sandbox.event("due", "DryRun", "Would add the out-of-service taint")
    await sandbox.event("original", "DryRun", "Would adopt")
    await back.until(lambda node: not is_tainted(node))
    await withheld(sandbox, in_the_storm, "mass-outage")
    assert replica.proxy.writes() == replica.proxy.writes("/events|/nodes/back")
