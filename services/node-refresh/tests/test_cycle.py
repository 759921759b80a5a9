"""Whole cycles on the sandbox."""

from datetime import timedelta

from node_refresh_builders import (
    LAST_REFRESHED,
    POOL,
    add_nodes,
    apply_refresh,
    close_budget,
    conditions_of,
    cordons,
    counting_cordons,
    hold_drain,
    message_of,
    records_of,
    refreshed,
    released,
    run_on,
    start,
    status_of,
    uncordon,
    until_status,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock


def evicted(replica):
    return [each.path.split("/")[-2] for each in replica.proxy.writes("/eviction")]


async def annotate(sandbox, name, value):
    body = {"metadata": {"annotations": {"nodekeeper.io/refresh-now": value}}}
    await sandbox.client.patch(resources.NODE_REFRESHES, name, body)


async def test_a_cycle_refreshes_each_node_once_and_then_writes_nothing(sandbox):
    a, b, c, admins = await add_nodes(sandbox, "a", "b", "c", "admins")
    await add_nodes(sandbox, "ignored", labels={**POOL, "nodekeeper.io/ignore": "true"})
    await add_nodes(sandbox, "outside", labels={})
    await c.edit(NodeChange(annotations={LAST_REFRESHED: "2020-01-01T00:00:00Z"}))
    await admins.edit(NodeChange(cordoned=True))
    await run_on(sandbox, a, objects.deployment("web", 2))
    replica = await start(sandbox)

    async with counting_cordons(sandbox) as counts:
        manifest = await apply_refresh(sandbox)
        status = await until_status(sandbox, "Succeeded")

    assert cordons(replica) == ["c", "a", "b"]
    assert max(counts) == 2
    assert (await admins.get()).cordoned
    assert all([refreshed(await node.get()) for node in (a, b, c)])
    assert status["progress"] == "3/4"
    assert "admins (cordoned by someone else)" in message_of(status)
    assert conditions_of(status) == {
        "UpToDate": "False",
        "Ready": "True",
        "Progressing": "False",
        "Degraded": "False",
    }
    assert status["observedGeneration"] == 1
    assert "currentNode" not in status
    last = parse_time(status["lastRefreshTimestamp"])
    assert parse_time(status["nextRefreshTimestamp"]) == last + timedelta(days=3)

    cordon, release = (it.json() for it in replica.proxy.writes("/nodes/c") if it.status == 200)
    assert cordon["spec"] == {"unschedulable": True}
    assert cordon["metadata"]["annotations"]["nodekeeper.io/refreshing"] == "workers"
    assert release["spec"] == {"unschedulable": False}
    assert release["metadata"]["annotations"]["nodekeeper.io/refreshing"] is None
    assert parse_time(release["metadata"]["annotations"][LAST_REFRESHED]) <= last

    for reason in ("NodeCordoned", "NodeRefreshed"):
        await sandbox.event("a", reason)
        await sandbox.event("workers", reason, "b:")
    await sandbox.event("admins", "NodePassedOver")
    await sandbox.event("workers", "CycleStarted")
    await sandbox.event("workers", "CycleSucceeded", "3 of 4")
    writes = len(replica.proxy.writes())
    await consistently(lambda: len(replica.proxy.writes()) == writes)

    async def metric(name, **labels):
        return await replica.metric(f"node_refresh_{name}", name="workers", **labels)

    assert await metric("phase", phase="Succeeded") == await metric("phase") == 1
    assert await metric("nodes_total", result="success") == 3
    assert await metric("evictions_total", result="evicted") >= 2
    assert await metric("drain_duration_seconds_count") == 3
    assert await metric("last_success_timestamp_seconds") == last.timestamp()
    assert await metric("next_due_timestamp_seconds") == last.timestamp() + 3 * 86400
    table = (await sandbox.kubectl("get", "nr")).stdout.split()
    assert table[:6] == ["NAME", "PHASE", "NODE", "PROGRESS", "LAST", "NEXT"]
    assert table[6:9] == ["workers", "Succeeded", "3/4"]
    shown = await sandbox.kubectl("get", "nodemaintenances", "-l", "nodekeeper.io/refresh=workers")
    header, first, *_ = map(str.split, shown.stdout.splitlines())
    assert header == ["NAME", "NODE", "PHASE", "CAUSE", "RESULT", "AGE"]
    assert first[1:5] == ["a", "Complete", "schedule", "Succeeded"]

    await annotate(sandbox, "workers", "again")
    await eventually(lambda: len(cordons(replica)) == 6)
    await until_status(sandbox, "Succeeded")

    async def no_series():
        return not [each for each in await replica.samples() if "node_refresh_" in each.name]

    await sandbox.delete(manifest)
    await eventually(no_series)
    assert (await admins.get()).cordoned


async def test_a_drain_leaves_daemons_mirrors_finished_pods_and_the_controller(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    mirror = objects.bare_pod("mirror", nodeName="a")
    mirror["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "x"}
    sandbox.kubelets.decree(Fate.SUCCEED, lambda pod: pod.name == "finished")
    await sandbox.apply(objects.bare_pod("finished", nodeName="a"))
    await sandbox.apply(objects.bare_pod("me", nodeName="a"), "nodekeeper")
    await sandbox.apply(objects.daemon_set("agent"))
    await run_on(sandbox, a, mirror, objects.bare_pod("bare"), objects.stateful_set("db"))
    await eventually(lambda: len(sandbox.kubelets.find(app="agent")) == 2)
    (first,) = sandbox.kubelets.find(app="db")
    replica = await start(sandbox, POD_NAME="me")

    async def moved_meanwhile():
        await sandbox.client.delete(resources.PODS, "db-0", namespace="default")
        await eventually(lambda: sandbox.kubelets.find(node="b", app="db"))

    replica.proxy.inject(Before(moved_meanwhile), path="db-0/eviction", times=1)
    await apply_refresh(sandbox, nodeCooldownSeconds=600, drain={"evictBarePods": True})
    await until_status(sandbox, "WaitingCooldown", "CoolingDown")

    assert set(evicted(replica)) == {"bare", "db-0"}
    for attempt in replica.proxy.writes("db-0/eviction"):
        assert attempt.json()["deleteOptions"] == {"preconditions": {"uid": first.uid}}
        assert attempt.status == 409
    assert [pod.terminating for pod in sandbox.kubelets.find(node="b", app="db")] == [False]
    assert not [each for each in replica.proxy.requests if each.method == "DELETE"]
    assert cordons(replica) == ["a"]


async def test_a_drain_that_times_out_is_undone_and_the_others_go_on(sandbox):
    a, b, admins = await add_nodes(sandbox, "a", "b", "z")
    await admins.edit(NodeChange(cordoned=True))
    budget = await hold_drain(sandbox, a)
    (pod,) = sandbox.kubelets.find(app="guarded")
    replica = await start(sandbox)

    await apply_refresh(sandbox)
    await until_step(sandbox, "a", "Draining", naming="budget guarded")
    move_clock(replica, minutes=15)
    status = await until_status(sandbox, "Failed")

    assert pod.key in message_of(status)
    assert "budget guarded" in message_of(status)
    assert conditions_of(status) == {
        "UpToDate": "False",
        "Ready": "False",
        "Progressing": "False",
        "Degraded": "True",
    }
    assert "lastRefreshTimestamp" not in status
    assert parse_time(status["nextRefreshTimestamp"]) <= utc_now() + timedelta(minutes=15 + 1)
    await a.until(lambda node: released(node) and not refreshed(node))
    assert refreshed(await b.get())
    assert (await admins.get()).cordoned
    assert [each.uid for each in sandbox.kubelets.find(app="guarded")] == [pod.uid]
    await sandbox.event("a", "BudgetClosed", "default/guarded")
    await sandbox.event("a", "DrainTimedOut", pod.name)
    await replica.until_metric("node_refresh_nodes_total", 1, result="timeout")

    await sandbox.delete(budget)
    move_clock(replica, seconds=60)
    await until_status(sandbox, "Succeeded", progress="2/3")
    outcomes = [it.status.outcome.reason for it in await records_of(sandbox, "a")]
    assert outcomes == ["DrainTimedOut", "Verified"]
    assert cordons(replica) == ["a", "b", "a"]


async def test_pods_that_must_not_move_keep_their_nodes_from_being_cordoned(sandbox):
    names = ["bare", "scratch", "twice", "ours", "karpenter"]
    await add_nodes(sandbox, *names, "zz")
    volumes = [{"name": "tmp", "emptyDir": {}}]
    await sandbox.apply(objects.bare_pod("bare", nodeName="bare"))
    await sandbox.apply(objects.deployment("scratch", nodeName="scratch", volumes=volumes))
    await sandbox.apply(objects.deployment("twice", nodeName="twice"))
    await sandbox.apply(objects.deployment("bystander", nodeName="twice"))
    for name in ("one", "two"):
        await sandbox.apply(objects.disruption_budget(name, "twice", maxUnavailable=1))
    for name, domain in (("ours", "nodekeeper.io"), ("karpenter", "karpenter.sh")):
        app = objects.deployment(name, nodeName=name)
        app["spec"]["template"]["metadata"]["annotations"] = {f"{domain}/do-not-disrupt": "true"}
        await sandbox.apply(app)
    await eventually(lambda: sum(pod.ready for pod in sandbox.kubelets.find()) == 6)
    replica = await start(sandbox)

    await apply_refresh(sandbox, drain={"evictEmptyDir": False})
    message = message_of(await until_status(sandbox, "Failed", "NodesLeft", progress="1/6"))

    assert cordons(replica) == ["zz"]
    assert not evicted(replica)
    for name in names:
        assert sandbox.kubelets.find(app=name)[0].key in message
        await sandbox.event(name, "NodeBlocked")
    assert "one and two" in message


async def test_a_node_is_not_cordoned_if_the_only_other_was_lost_while_it_was_looked_at(sandbox):
    _, b = await add_nodes(sandbox, "a", "b")
    replica = await start(sandbox)

    async def cordon_the_other():
        await b.edit(NodeChange(cordoned=True))

    replica.proxy.inject(Before(cordon_the_other), path="/nodemaintenances", times=1)
    await apply_refresh(sandbox)

    await until_status(sandbox, "FindingNodes", "NodesUnavailable")
    assert not cordons(replica)
    await uncordon(b)
    await until_status(sandbox, "Succeeded", progress="2/2")


async def test_an_error_is_not_taken_for_an_empty_node(sandbox):
    a, b = await add_nodes(sandbox, "a", "b")
    replica = await start(sandbox)
    replica.proxy.inject(Fail(), path="nodeName%3Da", when=lambda _: bool(cordons(replica)))

    await apply_refresh(sandbox)
    await until_step(sandbox, "a", "Detaching", naming="injected 500")
    move_clock(replica, minutes=15)
    assert "injected 500" in message_of(await until_status(sandbox, "Failed", "NodesLeft"))

    await a.until(lambda node: released(node) and not refreshed(node))
    assert refreshed(await b.get())


async def test_a_node_that_is_taken_from_us_in_mid_drain_is_let_go(sandbox):
    nodes = await add_nodes(sandbox, "a", "b", "c", "d", "e", "y", "z")
    uncordoned, dead, vanished, replaced, scrubbed, *_ = nodes
    for node in nodes[:5]:
        await sandbox.apply(objects.bare_pod(f"on-{node.name}", nodeName=node.name))
    sandbox.kubelets.decree(Fate.IGNORED)
    replica = await start(sandbox)
    await apply_refresh(sandbox, drain={"evictBarePods": True})

    await until_step(sandbox, "a", "Draining", "Draining")
    # A Node's creation is dated in whole seconds.
    began = parse_time((await status_of(sandbox))["cycle"]["began"])
    await eventually(lambda: utc_now().replace(microsecond=0) > began)
    await add_nodes(sandbox, "latecomer")
    await uncordon(uncordoned)
    await until_step(sandbox, "b", "Draining", "Draining")
    await dead.die()
    await until_step(sandbox, "c", "Draining", "Draining")
    await vanished.delete()
    await until_step(sandbox, "d", "Draining", "Draining")
    await replaced.delete()
    await replaced.register(labels=POOL)
    await until_step(sandbox, "e", "Draining", "Draining")
    marks = dict.fromkeys((await scrubbed.get()).annotations)
    await scrubbed.edit(NodeChange(cordoned=False, annotations=marks))
    status = await until_status(sandbox, "Succeeded")

    assert cordons(replica) == ["a", "b", "c", "d", "e", "y", "z"]
    assert status["progress"] == "2/5"
    for node in (uncordoned, dead, replaced, scrubbed):
        await node.until(lambda node: released(node) and not refreshed(node))
    await replica.until_metric("node_refresh_nodes_total", 2, result="success")
    await replica.until_metric("node_refresh_nodes_total", 2, result="gone")


async def test_deleting_the_refresh_removes_its_cordon_even_if_no_controller_saw_it(sandbox):
    a, _, admins = await add_nodes(sandbox, "a", "b", "z")
    await admins.edit(NodeChange(cordoned=True))
    await hold_drain(sandbox, a)
    replica = await start(sandbox)

    manifest = await apply_refresh(sandbox)
    await a.until(lambda node: node.cordoned)
    await sandbox.delete(manifest)
    assert (await a.until(released)).annotations.keys() == {"nodekeeper.io/released"}

    await apply_refresh(sandbox)
    await a.until(lambda node: node.cordoned)
    replica.kill()
    await sandbox.delete(manifest)
    await apply_refresh(sandbox, suspend=True)
    await start(sandbox)
    await a.until(lambda node: released(node) and not refreshed(node))
    assert (await admins.get()).cordoned


async def test_the_next_node_waits_until_the_applications_are_ready_again(sandbox):
    a, b = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("web", 2), objects.stateful_set("db"))
    old = {pod.uid for pod in sandbox.kubelets.pods}
    stuck = sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.uid not in old)
    replica = await start(sandbox)

    await apply_refresh(sandbox)
    await until_step(sandbox, "a", "Recovering", "WaitingForWorkloads")
    move_clock(replica, minutes=10)
    message = message_of(await until_status(sandbox, "Failed", "WorkloadsNotReady"))
    assert "default/web" in message
    assert "default/db" in message
    assert refreshed(await a.get())

    await sandbox.apply(objects.deployment("web", 0))
    replica.kill()
    successor = await start(sandbox)
    move_clock(successor, minutes=10)
    await until_step(sandbox, "a", "Recovering", "WorkloadsNotReady", naming="a: StatefulSet")
    assert not cordons(successor)
    stuck.lift()
    await until_status(sandbox, "Succeeded")
    assert refreshed(await b.get())


async def test_a_budget_lets_several_nodes_go_at_once_and_holds_across_objects(sandbox):
    a, b, *_ = await add_nodes(sandbox, "a", "b", "c", "d")
    await add_nodes(sandbox, "x", "y", labels={"pool": "other"})
    budgets = [await hold_drain(sandbox, node, f"on-{node.name}") for node in (a, b)]
    await start(sandbox)

    async def both_are_shown():
        return [each["name"] for each in (await status_of(sandbox)).get("nodes", ())] == ["a", "b"]

    async with counting_cordons(sandbox) as counts:
        await apply_refresh(sandbox, maxUnavailable="50%")
        await eventually(both_are_shown)
        await apply_refresh(sandbox, "overlapping", maxUnavailable=2)
        await apply_refresh(sandbox, "alone", {"pool": "other"})
        await until_status(sandbox, "FindingNodes", "BudgetUsed", "overlapping")
        await until_status(sandbox, "FindingNodes", "BudgetUsed", "alone")
        for budget in budgets:
            await sandbox.delete(budget)
        for name, progress in (("workers", "4/4"), ("overlapping", "4/4"), ("alone", "2/2")):
            await until_status(sandbox, "Succeeded", name=name, progress=progress)

    assert max(counts) == 2


async def test_nothing_starts_while_suspended_outside_the_window_alone_or_unselected(sandbox):
    await add_nodes(sandbox, "a", "b")
    await add_nodes(sandbox, "up", labels={"pool": "pair"})
    await add_nodes(sandbox, "down", labels={"pool": "pair"}, ready=False)
    replica = await start(sandbox)
    opens = (utc_now() + timedelta(hours=2)).replace(second=0, microsecond=0)
    window = {"start": f"{opens:%H:%M}", "end": f"{opens + timedelta(hours=1):%H:%M}"}

    await apply_refresh(sandbox, "suspended", suspend=True)
    await apply_refresh(sandbox, "empty", {})
    await apply_refresh(sandbox, "typo", {"pool": "b"})
    await apply_refresh(sandbox, "single", {"pool": "pair"})
    await apply_refresh(sandbox, "zone", window={**window, "timeZone": "Local"})
    await apply_refresh(sandbox, window=window)

    await until_status(sandbox, "Idle", "Suspended", "suspended")
    await until_status(sandbox, "Idle", "NoMatchingNodes", "empty")
    await until_status(sandbox, "Idle", "NoMatchingNodes", "typo")
    await until_status(sandbox, "FindingNodes", "NodesUnavailable", "single")
    await until_status(sandbox, "Failed", "InvalidSpec", "zone")
    status = await until_status(sandbox, "Idle", "OutsideWindow")
    assert parse_time(status["nextRefreshTimestamp"]) == opens
    due = "node_refresh_next_due_timestamp_seconds"
    await replica.until_metric(due, opens.timestamp(), name="workers")
    assert await replica.metric(due, name="suspended") is None
    assert not replica.proxy.writes("/nodes/")

    days = [f"{utc_now() + timedelta(days=shift):%A}".upper() for shift in (-1, 0)]
    await apply_refresh(
        sandbox, window={"days": days, "start": window["end"], "end": window["start"]}
    )
    await until_status(sandbox, "Succeeded")


async def test_a_dry_run_says_what_it_would_do_and_changes_nothing(sandbox):
    await add_nodes(sandbox, "a", "b")
    await sandbox.apply(objects.bare_pod("precious", nodeName="b"))
    await sandbox.apply(objects.deployment("web", nodeName="a"))
    await eventually(lambda: sandbox.kubelets.find(app="web"))
    await close_budget(sandbox, "web")
    replica = await start(sandbox, DRY_RUN="true")

    await apply_refresh(sandbox)

    await sandbox.event("a", "DryRun", "would be cordoned, drained of default/web-")
    await sandbox.event("workers", "DryRun", "default/precious has no controller")
    assert replica.proxy.writes() == replica.proxy.writes("/events")
    assert await status_of(sandbox) == {}
