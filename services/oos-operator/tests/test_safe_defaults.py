"""Proof, the new boot and NodeMaintenances, with default settings on a real API server."""

import asyncio
import shlex
from datetime import timedelta

import pytest
from msgspec.structs import replace

from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.marks import RELEASED_ANNOTATION
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster, Note
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator.diagnosis import checkup, explain
from oos_operator_bmcs import Machine, scripted_bmc, write_bmcs
from oos_operator_builders import (
    BOOT,
    CLOUD,
    LONG,
    TAINT,
    TIMER,
    a_node,
    add,
    add_dead,
    configured,
    is_released,
    is_tainted,
    kill,
    start,
    stay_untainted,
    withheld,
)
from oos_operator_fences import scripted_endpoint
from tests.forks import move_clock

NO_OUTAGES = {"MAX_UNHEALTHY": "100%"}


async def look(sandbox):
    return Cluster(sandbox.client, Store(await sandbox.client.list(NODES)), utc_now())


async def explained(sandbox, **env):
    settings = configured(**NO_OUTAGES, **env)
    return {each.node: each for each in await explain(await look(sandbox), settings)}


async def blocked(replica, node, reason):
    return await replica.metric("nodehealth_node_blocked", node=node, reason=reason)


def has_looked_at(replica, *names):
    return {each["node"] for each in replica.logs("waiting")} >= set(names)


async def test_a_person_is_called_with_a_command_that_works_and_only_a_reboot_ends_the_taint(
    sandbox,
):
    async def accept(_):
        return 200

    busy, empty = await add(sandbox, "busy", "empty")
    await sandbox.apply(objects.bare_pod("db", nodeName="busy"))
    await kill([busy, empty])
    async with scripted_endpoint(accept) as chat:
        replica = await start(
            sandbox, RECOVERY_THRESHOLD="0", NOTIFY_URL=chat.url, NOTIFY_FORMAT="json", **NO_OUTAGES
        )
        [(_, _, posted)] = await eventually(lambda: chat.requests)
    assert (posted["node"], posted["reason"]) == ("busy", "OutOfServiceWithheld")
    assert await blocked(replica, "busy", "no-proof") == 1
    assert await replica.metric("nodehealth_nodes_withheld") == 1
    await stay_untainted([busy, empty], seconds=0.1)

    await sandbox.kubectl(*shlex.split(posted["message"].partition("kubectl ")[2]))
    await busy.until(lambda node: node.annotations.get(BOOT) == busy.boot_id)
    await busy.revive(ago=LONG)
    assert (await sandbox.event("busy", "OutOfServiceTaintKept"))["type"] == "Warning"
    assert await blocked(replica, "busy", "old-boot") == 1
    assert not await blocked(replica, "busy", "no-proof")
    assert is_tainted(await busy.get())
    assert (await explained(sandbox))["busy"].state == "needs-reboot"
    findings = await checkup(await look(sandbox), configured(), running=True)
    assert [each.subject for each in findings if not isinstance(each, Note)] == ["node/busy"]

    await busy.reboot()
    await busy.until(is_released)
    assert not await blocked(replica, "busy", "old-boot")


async def test_explain_promises_a_taint_only_where_no_guard_will_withhold_it(sandbox):
    minute = timedelta(minutes=1)
    for name in ("busy", "empty", "held"):
        await add_dead(sandbox, name, ago=minute)
    await (await sandbox.kubelets.add("running")).set_ready(False, ago=minute)
    await sandbox.apply(objects.bare_pod("db", nodeName="busy"))
    await sandbox.apply(objects.node_maintenance("repair", "held"))

    async def promised(**env):
        told = await explained(sandbox, **env)
        assert {each.state for each in told.values()} == {"not-ready"}
        assert all(bool(each.at) == each.will.startswith("add") for each in told.values())
        return {name for name, each in told.items() if each.at}

    assert await promised() == set()
    assert await promised(**TIMER) == {"busy", "empty"}
    assert await promised(FENCE_URL="http://127.0.0.1/") == {"busy", "empty"}
    busy = (await explained(sandbox))["busy"]
    assert "no-proof" in busy.will
    assert f"kubectl taint node busy {TAINT}" in busy.way_out


async def test_doctor_says_beforehand_for_which_nodes_nothing_can_give_proof(sandbox):
    async def notes(*nodes, **env):
        cluster = Cluster(sandbox.client, Store(nodes), utc_now())
        findings = await checkup(cluster, configured(**env), running=True)
        return [each.problem for each in findings if isinstance(each, Note)]

    aws = a_node("on-aws", status="True", provider_id="aws:///eu-west-1a/i-1")
    other = replace(aws, name="elsewhere", provider_id="gce://project/zone/vm")
    assert await notes(aws) == []
    assert len(await notes(other)) == len(await notes(replace(aws, provider_id=""))) == 1
    (mixed,) = await notes(aws, other)
    assert ("elsewhere" in mixed, "on-aws" in mixed) == (True, False)
    assert await notes(other, FENCE_URL="http://127.0.0.1/") == []
    assert await notes(other, a_node(taints=[CLOUD], provider_id="gce://project/zone/2")) == []


async def test_a_hold_cancels_no_failover_and_a_machine_in_maintenance_is_never_switched(
    sandbox, tmp_path
):
    names = ("draining", "held", "flashing")
    draining, held, flashing = nodes = await add(sandbox, *names)
    await sandbox.apply(objects.bare_pod("db", nodeName="draining"))
    job = objects.bare_pod("firmware", nodeName="flashing")
    job["metadata"]["labels"]["nodekeeper.io/node"] = "flashing"
    await sandbox.apply(job)
    await kill(nodes)
    holds = {name: objects.node_maintenance(name, name) for name in names}
    for hold in holds.values():
        await sandbox.apply(hold)
    failed = {"status": {"phase": "Failed"}}
    await sandbox.client.patch(
        resources.NODE_MAINTENANCES, "flashing", failed, subresource="status"
    )
    await draining.edit(NodeChange(cordoned=True))
    machines = {node.name: Machine(node.system_uuid) for node in nodes}

    async def resets_stay(**expected):
        def sent():
            return {name: each.resets for name, each in machines.items() if each.resets} == expected

        await eventually(sent)
        await consistently(sent, seconds=0.3)

    def counts_from_the_release(entry):
        return entry["node"] == "held" and "left maintenance" in entry["reason"]

    async with scripted_bmc(machines) as bmc:
        file = write_bmcs(tmp_path, {name: {"address": bmc.address(name)} for name in names})
        replica = await start(sandbox, FENCE_REDFISH_FILE=file, FENCE_POWER_ON="true", **NO_OUTAGES)
        await draining.until(is_tainted)
        await withheld(sandbox, flashing, "maintenance")
        assert await blocked(replica, "flashing", "maintenance") == 1
        await sandbox.kubectl("delete", "pod", "db", "--force", "--ignore-not-found")
        move_clock(replica, seconds=0)
        await resets_stay(draining=["ForceOff"])

        # Nothing dates these releases on the Nodes, since node-refresh is not running.
        await sandbox.delete(holds["draining"])
        await sandbox.delete(holds["held"])
        await resets_stay(draining=["ForceOff", "On"])
        await eventually(lambda: any(map(counts_from_the_release, replica.logs("waiting"))))
        move_clock(replica, minutes=15)
        await held.until(is_tainted)
        assert (machines["held"].resets[0], machines["flashing"].resets) == ("ForceOff", [])


async def test_a_watch_that_lags_does_not_hide_a_hold(sandbox):
    async def off(_):
        return 200

    (machine,), proxy = await add(sandbox, "held"), await sandbox.proxy()
    proxy.inject(Before(asyncio.Event().wait), method="WATCH", path="/nodemaintenances")
    async with scripted_endpoint(off) as endpoint:
        replica = await start(sandbox, proxy=proxy, FENCE_URL=endpoint.url)
        await sandbox.apply(objects.node_maintenance("repair", "held"))
        await machine.die(ago=LONG)
        await eventually(lambda: has_looked_at(replica, "held"))
        await consistently(lambda: not endpoint.requests, seconds=0.3)
    assert not proxy.writes("/nodes/")


async def test_nodes_fail_over_where_the_node_maintenance_crd_is_absent(sandbox):
    async def off(_):
        return 200

    machine, proxy = await add_dead(sandbox, "dead"), await sandbox.proxy()
    proxy.inject(Fail(404), path="/nodemaintenances")
    async with scripted_endpoint(off) as endpoint:
        await start(sandbox, proxy=proxy, FENCE_URL=endpoint.url)
        await machine.until(is_tainted)


@pytest.mark.slow
async def test_with_node_refresh_a_drain_fails_over_and_pods_that_a_hold_left_do_not(sandbox):
    async def off(_):
        return 200

    (dying,) = await add(sandbox, "dying")
    await sandbox.apply(objects.stateful_set("db"))
    await eventually(lambda: any(pod.ready for pod in sandbox.kubelets.find(app="db")))
    kept, _ = await add(sandbox, "kept", "spare")
    await sandbox.apply(objects.deployment("pinned", nodeName="kept"))
    await eventually(lambda: any(pod.ready for pod in sandbox.kubelets.find(app="pinned")))
    await sandbox.start("node-refresh", env={"LEADER_ELECT": "false"})
    keep = objects.node_maintenance("keep", "kept", urgent=True)
    await sandbox.apply(keep)

    async def left_a_pod():
        return (await sandbox.read(keep)).get("status", {}).get("podsLeft")

    await eventually(left_a_pod)
    await dying.halt()
    await sandbox.apply(objects.node_maintenance("drain", "dying", urgent=True))
    await eventually(lambda: any(pod.terminating for pod in sandbox.kubelets.find(app="db")))
    await kill([dying, kept])

    async with scripted_endpoint(off) as endpoint:
        replica = await start(sandbox, FENCE_URL=endpoint.url, **NO_OUTAGES)
        await eventually(lambda: sandbox.kubelets.find(app="db", node="spare"))
        await withheld(sandbox, kept, "maintenance")

        # With no operator to see the hold end, only the Node's annotation dates the release.
        replica.kill()
        await sandbox.client.delete(resources.NODE_MAINTENANCES, "keep")
        await kept.until(lambda node: RELEASED_ANNOTATION in node.annotations)
        replica = await start(sandbox, FENCE_URL=endpoint.url, **NO_OUTAGES)
        await eventually(lambda: blocked(replica, "kept", "maintenance"))
        assert not endpoint.about("kept")
        move_clock(replica, minutes=15)
        await kept.until(is_tainted)
