"""The running service, when nodes are re-created or reboot, and when it or its API fails."""

import asyncio
import json
from datetime import timedelta

import pytest

from ds_taint_manager.policy.needs import Need, WaitReason
from ds_taint_manager_builders import (
    GATE,
    MEMO,
    agent,
    is_closed,
    is_open,
    metric_becomes,
    pod_ready,
    start,
    stays_closed,
)
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.clock import format_time, parse_time, utc_now
from nodekeeper_common.nodes.marks import IGNORE_LABEL
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Before, Drop, Fail
from nodekeeper_sandbox.waiting import eventually
from tests import forks

INHERITED = str(Need("default/cni", WaitReason.INHERITED))


async def freeze_pods(sandbox, *machines):
    """Leave the pods showing Ready, as a real kubelet does for a while after its restart."""
    pods = [await pod_ready(sandbox, machine, "cni") for machine in machines]
    decree = sandbox.kubelets.decree(Fate.IGNORED, lambda pod: pod.uid in {p.uid for p in pods})
    # Timestamps have whole seconds, and what follows must fall in a later one.
    await asyncio.sleep(1.05 - utc_now().microsecond / 1e6)
    return decree


async def restart_containers(sandbox, machine):
    """Only the containers' start time changes: the Ready condition keeps its old stamp."""
    pod = await pod_ready(sandbox, machine, "cni")
    state = {"running": {"startedAt": format_time(utc_now())}}
    change = [{"op": "replace", "path": "/status/containerStatuses/0/state", "value": state}]
    await sandbox.client.patch(
        resources.PODS, pod.name, change, namespace="default", subresource="status", how=Patch.JSON
    )


async def test_a_re_created_node_stays_closed_until_its_inherited_pod_starts_again(sandbox):
    await sandbox.apply(agent("cni", tolerations=[{"operator": "Exists"}]))
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    replica = await start(sandbox, INHERITED_POD_GRACE="1h")
    saved = await machine.until(is_open)
    await freeze_pods(sandbox, machine)

    await machine.delete()
    await machine.register(taints=[GATE], annotations=saved.annotations)

    await stays_closed(sandbox, machine, INHERITED)
    await restart_containers(sandbox, machine)
    await machine.until(is_open)
    await metric_becomes(replica, "time_to_ready_count", 2)


async def test_timers_end_the_grace_of_an_inherited_pod_and_the_minimum_of_a_new_one(sandbox):
    await sandbox.apply(agent("cni", tolerations=[{"operator": "Exists"}]))
    old = await sandbox.kubelets.add("old")
    await freeze_pods(sandbox, old)
    replica = await start(sandbox, INHERITED_POD_GRACE="4s", MIN_READY_DURATION="3s")

    await old.delete()
    await old.register(taints=[GATE])
    new = await sandbox.kubelets.add("new", taints=[GATE])

    await eventually(lambda: len(replica.logs("StartupTaintRemoved")) == 2)
    opened = {e["node"]: parse_time(e["time"]) for e in replica.logs("StartupTaintRemoved")}
    assert opened["old"] >= (await old.get()).created + timedelta(seconds=4)
    assert opened["new"] >= (await new.get()).created + timedelta(seconds=3)


async def test_a_reboot_closes_a_released_node_until_its_pods_start_again(sandbox):
    await sandbox.apply(agent("cni"))
    machine = await sandbox.kubelets.add("worker", taints=[GATE, "soft:PreferNoSchedule"])
    opted_out = await sandbox.kubelets.add("opted-out", labels={IGNORE_LABEL: "true"})
    replica = await start(sandbox, REARM_ON_REBOOT="true", INHERITED_POD_GRACE="1h")
    await machine.until(is_open)

    held = sandbox.kubelets.decree(Fate.UNREADY)
    first = await pod_ready(sandbox, machine, "cni", ready=False)
    await sandbox.apply(agent("cni", hostname="rolled"))
    held.lift()
    await eventually(
        lambda: {p.uid for p in sandbox.kubelets.find(node="worker") if p.ready} - {first.uid}
    )
    await freeze_pods(sandbox, machine)
    assert not replica.logs("StartupTaintRearmed")

    await opted_out.reboot()
    await machine.reboot()

    await sandbox.event("worker", "StartupTaintRearmed")
    await stays_closed(sandbox, machine, INHERITED)
    assert {GATE, "soft:PreferNoSchedule"} <= {*map(str, (await machine.get()).taints)}
    await restart_containers(sandbox, machine)
    node = await machine.until(is_open)
    mark = {"uid": machine.uid, "released": True, "bootID": machine.boot_id}
    assert json.loads(node.annotations[MEMO]) == mark
    assert not replica.proxy.writes("/nodes/opted-out")
    await metric_becomes(replica, "nodes_untainted", 2)
    assert await replica.metric("node_taint_manager_time_to_ready_count") == 1


async def test_a_reboot_while_the_controller_is_down_is_noticed_and_outlasts_a_kill(sandbox):
    env = {"REARM_ON_REBOOT": "true", "INHERITED_POD_GRACE": "1h"}
    await sandbox.apply(agent("cni"))
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    first = await start(sandbox, **env)
    await machine.until(is_open)
    await freeze_pods(sandbox, machine)
    first.kill()

    await machine.reboot()
    second = await start(sandbox, **env)
    closed = await machine.until(is_closed)
    second.kill()
    third = await start(sandbox, **env)

    [waiting, *_] = await eventually(lambda: third.logs("WaitingForDaemonSets"))
    assert INHERITED in waiting["detail"]
    assert (await machine.get()).annotations == closed.annotations
    await restart_containers(sandbox, machine)
    await machine.until(is_open)


async def test_a_taint_that_comes_later_starts_its_own_wait_and_is_forgotten_with_it(sandbox):
    await sandbox.apply(agent("cni", serviceAccountName="absent"))
    machine = await sandbox.kubelets.add("worker")
    await start(sandbox)
    before = utc_now().replace(microsecond=0)

    await machine.taint(GATE)

    node = await machine.until(lambda node: MEMO in node.annotations)
    assert parse_time(json.loads(node.annotations[MEMO])["closedAt"]) >= before
    await machine.edit(NodeChange(taints=()))
    await machine.until(lambda node: MEMO not in node.annotations)


async def test_a_rival_edit_between_our_read_and_our_write_is_kept(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=[GATE, "y:NoSchedule"])
    proxy = await sandbox.proxy()
    rival = Before(lambda: machine.taint("x:NoSchedule", remove=["y"]))
    proxy.inject(rival, method="PATCH", path="/nodes/", times=1)
    await start(sandbox, proxy=proxy)

    node = await machine.until(is_open)

    assert (node.has_taint("x"), node.has_taint("y")) == (True, False)
    assert proxy.writes("/nodes/")[0].status == 409


async def test_failed_writes_are_retried_and_each_release_is_reported_once(sandbox):
    faults = {
        "refused": Fail(500),
        "throttled": Fail(429, retry_after=1),
        "failed-late": Fail(500, applied=True),
        "unanswered": Drop(applied=True),
    }
    proxy = await sandbox.proxy()
    for name, fault in faults.items():
        machine = await sandbox.kubelets.add(name, taints=[GATE])
        await machine.until(lambda node: len(node.taints) == 1)
        proxy.inject(fault, method="PATCH", path=f"/nodes/{name}", times=1)
    replica = await start(sandbox, proxy=proxy)

    for name in faults:
        assert (await sandbox.event(name, "StartupTaintRemoved"))["count"] == 1
    assert await replica.metric("node_taint_manager_nodes_untainted") == len(faults)


async def test_no_gate_opens_while_the_watch_on_daemon_sets_or_pods_is_down(sandbox):
    await sandbox.apply(agent("cni", tolerations=[{"operator": "Exists"}]))
    running = await sandbox.kubelets.add("running")
    await pod_ready(sandbox, running, "cni")
    replica = await start(sandbox)

    async def break_watch(plural, *, expired):
        rule = replica.proxy.inject(Drop(), path=f"/{plural}")
        replica.proxy.close_watches(f"/{plural}", expired=expired)

        async def noticed():
            return f"cannot watch {plural}" in (await replica.get("/readyz"))[1]

        await eventually(noticed)
        return rule

    outage = await break_watch("pods", expired=True)
    held = sandbox.kubelets.decree(Fate.UNREADY)
    await pod_ready(sandbox, running, "cni", ready=False)
    await running.taint(GATE)
    await stays_closed(sandbox, running, "to recover")
    outage.lift()
    await stays_closed(sandbox, running, str(Need("default/cni", WaitReason.NOT_READY)))
    held.lift()
    await running.until(is_open)

    outage = await break_watch("daemonsets", expired=False)
    late = {"nodeSelector": {"late": "yes"}, "serviceAccountName": "absent"}
    await sandbox.apply(agent("late", **late))
    needy = await sandbox.kubelets.add("needy", taints=[GATE], labels={"late": "yes"})
    modest = await sandbox.kubelets.add("modest", taints=[GATE])
    await stays_closed(sandbox, needy, "to recover")
    await stays_closed(sandbox, modest, "to recover")
    outage.lift()
    await modest.until(is_open)
    await stays_closed(sandbox, needy, str(Need("default/late", WaitReason.NO_POD)))


@pytest.mark.slow
async def test_only_the_leader_acts_and_reports_waits(sandbox):
    await sandbox.apply(agent("cni"))
    held = sandbox.kubelets.decree(Fate.UNREADY)
    leader = await start(sandbox, LEADER_ELECT="true")
    await eventually(leader.leads)
    standby = await start(sandbox, LEADER_ELECT="true")
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    await metric_becomes(leader, "nodes_waiting", 1)
    assert await standby.metric("node_taint_manager_nodes_waiting") is None
    assert not standby.proxy.writes()

    leader.proxy.inject(Drop(), path="/leases")

    await metric_becomes(leader, "nodes_waiting", None)
    await metric_becomes(standby, "nodes_waiting", 1)
    held.lift()
    await machine.until(is_open)


async def test_absurd_dates_neither_crash_nor_stall_the_gate(sandbox):
    await sandbox.apply(agent("cni"))
    sandbox.kubelets.decree(Fate.IGNORED)
    replica = await start(sandbox, MIN_READY_DURATION="1h")
    years = {"ancient": "0000", "ahead": "2999", "absurd": "9999"}
    for name, year in years.items():
        await sandbox.kubelets.add(name, taints=[GATE])
        (pod,) = await eventually(lambda name=name: sandbox.kubelets.find(node=name))
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"{year}-12-31T23:59:59Z"}
        status = {"status": {"conditions": [ready]}}
        place = {"namespace": pod.namespace, "subresource": "status"}
        await sandbox.client.patch(resources.PODS, pod.name, status, **place)
        await stays_closed(sandbox, sandbox.kubelets.nodes[name], WaitReason.SETTLING.value)
    forks.move_clock(replica, hours=1)
    for name in years:
        await sandbox.kubelets.nodes[name].until(is_open)


async def test_rearming_covers_a_fleet_that_was_open_before_the_controller_came(sandbox):
    await sandbox.apply(agent("cni"))
    machine = await sandbox.kubelets.add("worker")
    await pod_ready(sandbox, machine, "cni")
    await start(sandbox, REARM_ON_REBOOT="true")
    assert is_open(await machine.until(lambda node: MEMO in node.annotations))

    broken = sandbox.kubelets.decree(Fate.UNREADY)
    await pod_ready(sandbox, machine, "cni", ready=False)
    await machine.reboot()
    await stays_closed(sandbox, machine, str(Need("default/cni", WaitReason.NOT_READY)))
    sandbox.kubelets.lift(broken)
    await machine.until(is_open)
