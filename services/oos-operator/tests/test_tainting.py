"""The taint's life on a real API server: added, adopted, removed, and left alone."""

from datetime import timedelta

import pytest

from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.proxy import Before, Drop
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator_builders import (
    BOOT,
    CLOUD,
    EXCLUDED,
    KEY,
    LONG,
    MARK,
    TAINT,
    UNGUARDED,
    add,
    add_dead,
    added_at,
    is_released,
    is_tainted,
    lease_reads,
    start_on_timer,
    stay_untainted,
    taint_of,
    withheld,
)


@pytest.mark.slow  # Kubernetes collects the pods of such a node every 20 s.
async def test_a_dead_node_gives_up_its_stateful_pod_and_is_released_when_it_is_back(sandbox):
    (victim,) = await add(sandbox, "victim")
    await sandbox.apply(objects.stateful_set("db"))
    await eventually(lambda: any(pod.ready for pod in sandbox.kubelets.find(node="victim")))
    await add(sandbox, "spare-1", "spare-2")
    replica = await start_on_timer(sandbox, RECOVERY_THRESHOLD="2s")

    await victim.die(ago=LONG)
    node = await victim.until(is_tainted)
    assert (str(taint_of(node)), node.annotations[MARK]) == (TAINT, "unfenced")
    assert node.created <= added_at(node) <= utc_now()
    # The taint can be seen before the proxy has the answer.
    await eventually(lambda: replica.logs("OutOfServiceTaintAdded"))
    landed = [write.json() for write in replica.proxy.writes("/nodes/") if write.status == 200]
    assert [patch["metadata"]["annotations"] for patch in landed] == [
        {MARK: "unfenced", BOOT: victim.boot_id}
    ]
    assert (await sandbox.event("victim", "OutOfServiceTaintAdded", "5m"))["type"] == "Normal"
    await eventually(
        lambda: any(pod.node[:5] == "spare" for pod in sandbox.kubelets.find(app="db"))
    )

    await victim.revive()
    node = await victim.until(is_released)
    assert utc_now() >= node.status_since + timedelta(seconds=2)
    await sandbox.event("victim", "OutOfServiceTaintRemoved")


async def test_a_restart_just_before_the_threshold_does_not_move_the_deadline(sandbox):
    first = await start_on_timer(sandbox)
    machine = await add_dead(sandbox, "dead", ago=timedelta(seconds=296))
    await eventually(lambda: first.logs("waiting") or first.logs("OutOfServiceTaintAdded"))
    first.kill()
    await start_on_timer(sandbox)

    # Counted from the restart it would take five minutes, and this would give up.
    node = await machine.until(is_tainted)
    assert added_at(node) >= node.status_since + timedelta(seconds=300)


async def test_a_rival_write_between_our_read_and_our_write_is_kept(sandbox):
    (machine,) = await add(sandbox, "dead", taints=["y:NoSchedule"])
    replica = await start_on_timer(sandbox)
    rival = Before(lambda: machine.taint("x:NoSchedule", remove=["y"]))
    replica.proxy.inject(rival, method="PATCH", path="/nodes/dead", times=1)
    await machine.die(ago=LONG)

    node = await machine.until(is_tainted)
    assert node.has_taint("x")
    assert not node.has_taint("y")


async def test_a_node_that_returns_while_the_write_is_on_its_way_is_not_tainted(sandbox):
    (machine,) = await add(sandbox, "back")
    replica = await start_on_timer(sandbox)
    replica.proxy.inject(Before(machine.revive), method="PATCH", path="/nodes/back", times=1)
    await machine.die(ago=LONG)

    await eventually(lambda: [w for w in replica.proxy.writes("/nodes/") if w.status == 409])
    await stay_untainted([machine])
    assert not await sandbox.events("back", "OutOfServiceTaintAdded")


async def test_a_write_whose_answer_is_lost_still_gets_its_one_event(sandbox):
    (machine,) = await add(sandbox, "dead")
    replica = await start_on_timer(sandbox, RECOVERY_THRESHOLD="0")
    replica.proxy.inject(Drop(applied=True), method="PATCH", path="/nodes/")
    await machine.die(ago=LONG)
    await sandbox.event("dead", "OutOfServiceTaintAdded")
    await machine.revive()
    await sandbox.event("dead", "OutOfServiceTaintRemoved")

    assert is_released(await machine.get())
    assert len(replica.logs("OutOfServiceTaintAdded")) == 1


async def test_the_originals_taint_is_adopted_and_other_peoples_are_left_alone(sandbox):
    original = await add_dead(sandbox, "original")
    as_written = {"key": KEY, "value": "shutdown", "effect": "NoExecute"}
    await sandbox.client.patch(resources.NODES, "original", {"spec": {"taints": [as_written]}})
    foreign = await add_dead(sandbox, "foreign", taints=[f"{KEY}=nodeshutdown:NoExecute"])
    (by_hand,) = await add(sandbox, "by-hand", taints=[TAINT])
    (bare,) = await add(sandbox, "bare-mark", annotations={MARK: "unfenced"})
    replaced = await add_dead(
        sandbox, "replaced", taints=[f"{KEY}=nodeshutdown:NoExecute"], annotations={MARK: "fenced"}
    )
    replica = await start_on_timer(sandbox, RECOVERY_THRESHOLD="0", **UNGUARDED)

    await original.until(lambda node: node.annotations.get(MARK) == "adopted")
    await bare.until(is_released)
    await replaced.until(lambda node: MARK not in node.annotations)
    for machine in (foreign, by_hand, replaced, original):
        await machine.revive()
    await original.until(is_released)

    assert taint_of(await replaced.get()).value == "nodeshutdown"
    assert not replica.proxy.writes("/nodes/(foreign|by-hand)")


async def test_excluded_nodes_are_left_alone_but_a_taint_of_ours_is_never_stranded(sandbox):
    pool = {"pool": "db"}
    exclusions = [{"pool": "web"}, pool | EXCLUDED, pool | {"nodekeeper.io/ignore": "true"}]
    left = [await add_dead(sandbox, f"left-{i}", labels=each) for i, each in enumerate(exclusions)]
    ours = [await add_dead(sandbox, f"ours-{i}", labels=pool) for i in range(3)]
    replica = await start_on_timer(
        sandbox, NODE_SELECTOR="pool=db", RECOVERY_THRESHOLD="0", **UNGUARDED
    )

    for machine, labels in zip(ours, exclusions, strict=True):
        await machine.until(is_tainted)
        await machine.edit(NodeChange(labels=labels))
        await machine.revive()
        await machine.until(is_released)
    await stay_untainted(left)
    assert not lease_reads(replica, "left")


async def test_each_kind_of_node_has_its_own_threshold(sandbox):
    ten_minutes, refreshing = timedelta(minutes=10), {"nodekeeper.io/refreshing": "pool"}
    kured = {"weave.works/kured-reboot-in-progress": "2030-01-01T00:00:00Z"}
    patient = [
        await add_dead(sandbox, "recent", ago=timedelta(minutes=1)),
        await add_dead(sandbox, "refreshing", ago=ten_minutes, annotations=refreshing),
        await add_dead(sandbox, "kured", ago=ten_minutes, annotations=kured),
    ]
    overdue = await add_dead(sandbox, "overdue", ago=timedelta(minutes=16), annotations=kured)
    replica = await start_on_timer(sandbox, SHUTDOWN_THRESHOLD="2s", **UNGUARDED)
    off = await add_dead(sandbox, "off", ago=timedelta(), taints=[CLOUD])

    await overdue.until(is_tainted)
    node = await off.until(is_tainted)
    assert node.annotations[MARK] == "cloud-shutdown"
    assert added_at(node) >= node.status_since + timedelta(seconds=2)
    await stay_untainted(patient)
    assert not any(lease_reads(replica, machine.name) for machine in patient)


async def test_a_node_without_a_ready_condition_or_a_lease_counts_from_its_creation(sandbox):
    await start_on_timer(sandbox, NOT_READY_THRESHOLD="2s")
    await sandbox.client.create(resources.NODES, {"metadata": {"name": "ghost"}})

    event = await sandbox.event("ghost", "OutOfServiceTaintAdded")
    ghost = await sandbox.client.get(resources.NODES, "ghost")
    assert event["involvedObject"]["uid"] == ghost["metadata"]["uid"]
    assert event["firstTimestamp"] > ghost["metadata"]["creationTimestamp"]


async def test_a_live_lease_withholds_the_taint_until_it_runs_out(sandbox):
    machine = await sandbox.kubelets.add("sick", lease_seconds=6, taints=[CLOUD])
    await machine.set_ready(False, ago=LONG)
    replica = await start_on_timer(sandbox, SHUTDOWN_THRESHOLD="1s")

    assert (await withheld(sandbox, machine, "live-lease"))["type"] == "Warning"
    assert await replica.metric("nodehealth_nodes_withheld", reason="live-lease") == 1
    await machine.halt()  # The Node doesn't change, so only a timer can bring the next look.
    node = await machine.until(is_tainted)

    lease = await sandbox.client.get(resources.LEASES, "sick", namespace="kube-node-lease")
    expired = added_at(node) - timedelta(seconds=5)
    assert expired.strftime("%Y-%m-%dT%H:%M:%S") >= lease["spec"]["renewTime"][:19]
    assert len(replica.logs("OutOfServiceWithheld")) == 1
    assert {request.method for request in lease_reads(replica)} == {"GET"}
    assert await replica.metric("nodehealth_nodes_withheld") == 0


async def test_without_the_lease_guard_only_ready_counts(sandbox):
    (machine,) = await add(sandbox, "sick", lease_seconds=4)
    await machine.set_ready(False, ago=LONG)
    replica = await start_on_timer(sandbox, REQUIRE_STALE_LEASE="false", RECOVERY_THRESHOLD="0")
    await machine.until(is_tainted)

    await machine.die()
    await machine.revive(ready=False, ago=LONG)

    async def still_tainted():
        return is_tainted(await machine.get())

    await consistently(still_tainted)
    await machine.set_ready(True)
    await machine.until(is_released)
    assert not lease_reads(replica)


async def test_a_node_that_cannot_turn_ready_is_released_once_its_kubelet_keeps_renewing(sandbox):
    stuck = await add_dead(sandbox, "stuck", lease_seconds=6)
    blip = await add_dead(sandbox, "blip")
    await start_on_timer(sandbox, RECOVERY_THRESHOLD="2s", **UNGUARDED)
    await stuck.until(is_tainted)
    await blip.until(is_tainted)

    await blip.revive(ready=False)
    await blip.halt()  # One renewal, good for 40 s, and then no more.
    back = utc_now()
    await stuck.revive(ready=False)

    assert not (await stuck.until(is_released)).ready
    assert utc_now() - back >= timedelta(seconds=2)
    await sandbox.event("stuck", "OutOfServiceTaintRemoved", "renewed its Lease")
    assert is_tainted(await blip.get())


async def test_metrics_follow_each_node_and_an_idle_cluster_costs_no_writes(sandbox):
    await add(sandbox, "well")
    machine = await add_dead(sandbox, "dead")
    replica = await start_on_timer(sandbox, RECOVERY_THRESHOLD="0")
    await sandbox.event("dead", "OutOfServiceTaintAdded")
    writes = len(replica.proxy.writes())

    async def about(name):
        series = ("not_ready_seconds_total", "currently_not_ready", "tainted")
        return [await replica.metric(f"nodehealth_node_{each}", node=name) for each in series]

    earlier, later = await about("dead"), await about("dead")
    assert LONG.total_seconds() <= earlier[0] < later[0]
    assert later[1:] == [1, 1]
    assert await about("well") == [0, 0, 0]
    await consistently(lambda: len(replica.proxy.writes()) == writes)

    await machine.revive()
    await sandbox.event("dead", "OutOfServiceTaintRemoved")
    recovered = await about("dead")
    assert recovered[0] >= later[0]
    assert await about("dead") == [recovered[0], 0, 0]

    await machine.delete()

    async def forgotten():
        return await about("dead") == [None] * 3

    await eventually(forgotten)


async def test_cleanup_lists_our_taints_and_leaves_them(sandbox):
    ours = await add_dead(sandbox, "ours", taints=[TAINT], annotations={MARK: "fenced"})
    await add_dead(sandbox, "foreign", taints=[f"{KEY}=nodeshutdown:NoExecute"])

    done = await sandbox.run("oos-operator", "cleanup")

    assert done.returncode == 0
    assert '"node": "ours"' in done.stdout
    assert "foreign" not in done.stdout
    assert is_tainted(await ours.get())
