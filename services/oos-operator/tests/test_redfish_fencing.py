"""Fencing through BMCs, on a real API server."""

import pytest
from aiohttp import web

from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster, Note
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.proxy import After, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator.diagnosis import checkup, explain
from oos_operator.fencing.redfish import Redfish
from oos_operator.resources.bmcs import Bmc
from oos_operator.resources.out_of_service import FENCING_ANNOTATION, POWERED_ON_ANNOTATION
from oos_operator_bmcs import (
    AUTHORIZATION,
    PASSWORD,
    SYSTEMS,
    USER,
    Machine,
    emulator,
    scripted_bmc,
    write_bmcs,
)
from oos_operator_builders import (
    CONTROL_PLANE,
    LONG,
    MARK,
    add,
    add_dead,
    configured,
    is_released,
    is_tainted,
    kill,
    start,
    stay_untainted,
    tainted,
    until_withheld,
    withheld,
)
from oos_operator_fences import scripted_endpoint
from tests.forks import move_clock

NO_OUTAGES = {"MAX_UNHEALTHY": "100%"}


def machines_of(*nodes, **fields):
    return {node.name: Machine(node.system_uuid, **fields) for node in nodes}


def listing(folder, bmc, **more):
    return write_bmcs(
        folder, {name: {"address": bmc.address(name)} for name in bmc.machines}, **more
    )


async def ask(diagnose, sandbox, file, env=NO_OUTAGES, **more):
    cluster = Cluster(sandbox.client, Store(await sandbox.client.list(NODES)), utc_now())
    settings = configured(FENCE_REDFISH_FILE=file, POD_NAMESPACE=chart.NAMESPACE, **env)
    return await diagnose(cluster, settings, **more)


async def test_a_machine_is_powered_off_tainted_and_switched_on_once_it_holds_nothing(
    sandbox, tmp_path
):
    (node,) = await add(sandbox, "dead")
    pod = objects.bare_pod("held", nodeName="dead")
    await sandbox.apply(pod)
    spec = {"attacher": "example.com", "nodeName": "dead", "source": {"persistentVolumeName": "pv"}}
    attachment = objects.manifest("storage.k8s.io/v1", "VolumeAttachment", "csi-1", spec=spec)
    await sandbox.client.create(resources.VOLUME_ATTACHMENTS, attachment)
    machines = machines_of(node, after_force_off="PoweringOff")
    machine, env = machines["dead"], {"FENCE_POWER_ON": "true", "RECOVERY_THRESHOLD": "0"}

    def waits_for(what):
        return any(what in each["reason"] for each in replica.logs("waiting"))

    async with scripted_bmc(machines) as bmc:
        file = listing(tmp_path, bmc)
        replica = await start(sandbox, FENCE_REDFISH_FILE=file, LOG_LEVEL="debug", **env)
        await node.die(ago=LONG)
        await sandbox.event("dead", "FencingStarted", "Its BMC")
        await stay_untainted([node], seconds=0.3)
        machine.power = machine.after_force_off = "Off"
        annotations = (await node.until(is_tainted)).annotations
        assert (annotations[MARK], FENCING_ANNOTATION in annotations) == ("fenced", False)

        try:
            await eventually(lambda: waits_for("default/held"))
            await sandbox.kubectl("delete", "pod", "held", "--force", "--ignore-not-found")
            await eventually(lambda: move_clock(replica, seconds=0) or waits_for("csi-1"))
            assert machine.resets == ["ForceOff"]
        finally:
            await sandbox.client.delete(resources.VOLUME_ATTACHMENTS, "csi-1")
        move_clock(replica, seconds=0)
        await sandbox.event("dead", "PoweredOn")
        assert POWERED_ON_ANNOTATION in (await node.get()).annotations
        await node.reboot()
        await node.until(is_released)

        replica.kill()
        output = replica.output()
        await node.die(ago=LONG)
        replica = await start(sandbox, FENCE_REDFISH_FILE=file, LOG_LEVEL="debug", **env)
        await eventually(lambda: waits_for("stays off until"))
        assert machine.resets == ["ForceOff", "On", "ForceOff"]
    assert PASSWORD[:10] not in output
    assert AUTHORIZATION.split()[1] not in output


async def test_a_wrong_entry_shows_ahead_of_need_fences_nothing_and_is_corrected_without_a_restart(
    sandbox, tmp_path
):
    nodes = await add(sandbox, "right", "swapped", "unlisted", "blank")
    right, swapped, unlisted, _ = nodes
    machines = machines_of(right) | {
        "swapped": Machine(unlisted.system_uuid),
        "blank": Machine(None),
    }

    async def found(**expected):
        findings = await ask(checkup, sandbox, file, running=True)
        problems = {each.subject.removeprefix("node/"): each.problem for each in findings}
        assert problems.keys() == expected.keys(), problems
        assert all(expected[name] in problems[name] for name in expected), problems
        assert await replica.metric("nodehealth_bmc_problems") == len(expected)
        return True

    async with scripted_bmc(machines) as bmc:
        file = listing(tmp_path, bmc, password="stale-s3cret")
        replica = await start(sandbox, FENCE_REDFISH_FILE=file, **NO_OUTAGES)
        await eventually(lambda: found(**dict.fromkeys(machines, "401"), unlisted="does not list"))
        assert (await sandbox.event("right", "BmcCheckFailed", "password"))["type"] == "Warning"

        listing(tmp_path, bmc)
        wrong = {"swapped": "systemUUID", "unlisted": "does not list", "blank": "no UUID"}
        await eventually(lambda: found(**wrong))
        assert await replica.metric("nodehealth_bmc_ok", node="right") == 1
        reads = len(bmc.requests)
        move_clock(replica, minutes=10)
        await eventually(lambda: len(bmc.requests) == reads + 3)
        move_clock(replica, minutes=-10)

        (tmp_path / "redfish.yaml").write_text("nodes: {")
        await eventually(lambda: found(**wrong, **{"oos-operator": "earlier list"}))
        await kill(nodes)
        await right.until(is_tainted)
        assert "systemUUID" in (await withheld(sandbox, swapped, "fencing"))["message"]
        await withheld(sandbox, unlisted, "fencing")
        told = {each.node: each.held_by for each in await ask(explain, sandbox, file)}
        assert "systemUUID" in told["swapped"]
        assert "does not list" in told["unlisted"]
        assert (await tainted(nodes), machines["swapped"].resets) == ({"right"}, [])

        bmc.machines = machines_of(*nodes)
        listing(tmp_path, bmc)
        await unlisted.until(is_tainted)
    assert "s3cret" not in replica.output()


async def test_doctor_gives_no_all_clear_until_every_bmc_has_been_read(sandbox, tmp_path):
    first, last = await add(sandbox, "first", "last")

    async def says(*expected):
        findings = await ask(checkup, sandbox, file, running=True)
        return [each.problem.partition(",")[0] for each in findings] == [*expected]

    async with scripted_bmc(machines_of(first)) as quick, scripted_bmc(machines_of(last)) as slow:
        addresses = {"first": quick.address("first"), "last": slow.address("last")}
        file = write_bmcs(tmp_path, {name: {"address": it} for name, it in addresses.items()})
        [note] = await ask(checkup, sandbox, file, {"DRY_RUN": "true"}, running=True)
        assert isinstance(note, Note)
        assert "BmcCheckFailed" in note.fix

        async with slow.stalled:
            replica = await start(sandbox, FENCE_REDFISH_FILE=file)
            await eventually(lambda: replica.metric("nodehealth_bmc_ok", node="first"))
            await consistently(lambda: says("it has not read all BMCs yet"))
        await eventually(says)


async def test_a_fence_is_stored_before_it_is_sent_and_the_next_leader_finishes_it(
    sandbox, tmp_path
):
    # The second comes first in every list.
    second, first = await add(sandbox, "cp-a", "cp-b", labels=CONTROL_PLANE)
    machines = machines_of(first, second, after_force_off="PoweringOff")
    async with scripted_bmc(machines) as bmc:
        env = {"FENCE_REDFISH_FILE": listing(tmp_path, bmc), **NO_OUTAGES}
        replica = await start(sandbox, **env)
        rule = replica.proxy.inject(Fail(403), method="PATCH", path="/nodes/")
        await first.die(ago=LONG)
        await eventually(lambda: rule.hits > 1)
        assert machines["cp-b"].resets == []
        rule.lift()
        await eventually(lambda: machines["cp-b"].resets)
        replica.kill()

        await second.die(ago=LONG)
        replica = await start(sandbox, **env)
        await withheld(sandbox, second, "control-plane")
        report = (resources.CONFIG_MAPS, "oos-operator-bmcs")
        await eventually(lambda: sandbox.client.find(*report, namespace=chart.NAMESPACE))
        findings = await ask(checkup, sandbox, env["FENCE_REDFISH_FILE"], running=True)
        assert [each.subject for each in findings] == ["node/cp-a", "node/cp-b"]
        machines["cp-b"].power = machines["cp-b"].after_force_off = "Off"
        await first.until(is_tainted)
        await until_withheld(replica, "control-plane", 1)
        assert machines["cp-a"].resets == []


async def test_a_drained_node_is_spared_and_the_endpoint_serves_a_node_without_a_bmc(
    sandbox, tmp_path
):
    async def off(node):
        return 200

    nodes = await add(sandbox, "drained", "half-drained", "virtual", "drained-virtual")
    drained, half, virtual, drained_virtual = nodes
    await sandbox.apply(objects.daemon_set("agent"))
    await sandbox.apply(objects.bare_pod("left", nodeName="half-drained"))
    await eventually(lambda: len(sandbox.kubelets.find(app="agent")) == 4)
    for node in (drained, half, drained_virtual):
        await node.edit(NodeChange(cordoned=True))
    await kill(nodes)
    machines = machines_of(drained, half)
    async with scripted_bmc(machines) as bmc, scripted_endpoint(off) as endpoint:
        file = listing(tmp_path, bmc)
        replica = await start(
            sandbox, FENCE_REDFISH_FILE=file, FENCE_URL=endpoint.url, **NO_OUTAGES
        )
        await half.until(is_tainted)
        await virtual.until(is_tainted)
        (told,) = await ask(explain, sandbox, file, only="drained")
        assert "nothing to fail over" in told.held_by
        assert machines["drained"].resets == []
        assert [body["node"] for _, _, body in endpoint.requests] == ["virtual"]
        assert await replica.metric("nodehealth_bmc_problems") == 0

        await drained.edit(NodeChange(cordoned=False))
        await drained.until(is_tainted)


async def test_a_list_that_lags_does_not_get_a_drained_node_powered_off(sandbox, tmp_path):
    (node,) = await add(sandbox, "drained")
    await sandbox.apply(objects.bare_pod("evicted", nodeName="drained"))
    await node.edit(NodeChange(cordoned=True))
    await node.die(ago=LONG)
    proxy = await sandbox.proxy()
    evict = After(lambda: sandbox.kubectl("delete", "pod", "evicted", "--force"))
    proxy.inject(evict, method="GET", path="/pods", times=1)
    async with scripted_bmc(machines_of(node)) as bmc:
        replica = await start(sandbox, proxy=proxy, FENCE_REDFISH_FILE=listing(tmp_path, bmc))
        await eventually(lambda: "nothing to fail over" in replica.output())
    assert not proxy.writes("/nodes/")


async def test_a_power_on_is_announced_only_once_it_shows(sandbox, tmp_path):
    node = await add_dead(sandbox, "dead")
    async with scripted_bmc(machines_of(node, power="Off")) as bmc:
        reset = "POST", f"{SYSTEMS}/dead/its-own-reset"
        bmc.odd[reset] = lambda: web.Response(status=204)
        await start(sandbox, FENCE_REDFISH_FILE=listing(tmp_path, bmc), FENCE_POWER_ON="true")
        await eventually(lambda: reset in bmc.requests[:-1])
        assert not await sandbox.events("dead", "PoweredOn")
        await node.reboot()
        await sandbox.event("dead", "PoweredOn")


async def test_a_power_on_is_stored_before_it_is_sent_and_the_next_leader_sends_no_second(
    sandbox, tmp_path
):
    def stores_it(request):
        return POWERED_ON_ANNOTATION.encode() in request.body

    node, proxy = await add_dead(sandbox, "dead"), await sandbox.proxy()
    refusal = proxy.inject(Fail(403), method="PATCH", path="/nodes/", when=stores_it)
    async with scripted_bmc(machines_of(node, power="Off")) as bmc:
        machine = bmc.machines["dead"]
        env = {"FENCE_REDFISH_FILE": listing(tmp_path, bmc), "FENCE_POWER_ON": "true"}
        replica = await start(sandbox, proxy=proxy, wait=False, **env)
        await eventually(lambda: refusal.hits > 1)
        assert machine.resets == []
        refusal.lift()
        await eventually(lambda: machine.resets)
        replica.kill()

        machine.power = "Off"  # A technician has switched it off again.
        replica = await start(sandbox, LOG_LEVEL="debug", **env)
        await eventually(lambda: replica.logs("waiting"))
        await consistently(lambda: machine.resets == ["On"], seconds=0.3)


async def test_a_dry_run_reads_the_bmc_and_neither_sends_nor_stores_anything(sandbox, tmp_path):
    node = await add_dead(sandbox, "dead")
    await add(sandbox, "unlisted")
    async with scripted_bmc(machines_of(node)) as bmc:
        replica = await start(sandbox, FENCE_REDFISH_FILE=listing(tmp_path, bmc), DRY_RUN="true")
        await sandbox.event("dead", "DryRun", "Would fence the machine")
        await sandbox.event("unlisted", "BmcCheckFailed")
        await eventually(lambda: bmc.requests)
        await consistently(lambda: not bmc.machines["dead"].resets, seconds=0.3)
    assert replica.proxy.writes() == replica.proxy.writes("/events")


@pytest.mark.slow
async def test_the_emulators_machine_is_powered_off_and_on_again(sandbox, tmp_path):
    node = await add_dead(sandbox, "dead")
    async with emulator(tmp_path, node.system_uuid, "On", "plain") as url:
        client = Redfish(Bmc(address=url, username=USER, password="plain"), 20)

        async def power_is(state):
            return (await client.read(await node.get())).power_state == state

        file = write_bmcs(tmp_path, {"dead": {"address": url}}, "plain")
        replica = await start(sandbox, FENCE_REDFISH_FILE=file)
        await node.until(is_tainted)
        assert await power_is("Off")
        replica.kill()
        await start(sandbox, FENCE_REDFISH_FILE=file, FENCE_POWER_ON="true")
        await eventually(lambda: power_is("On"))
    assert (tmp_path / "emulator.log").read_text().count("POST ") == 2
