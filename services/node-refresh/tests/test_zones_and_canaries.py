"""The order of a rollout, on a real API server."""

from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    POOL,
    add_nodes,
    apply_refresh,
    cordons,
    hold_drain,
    refreshed,
    start,
    until_status,
    until_step,
)
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock


async def test_a_zone_is_finished_before_the_next_begins_even_across_a_restart(sandbox):
    nodes = {}
    for name, zone in zip("abcd", ["west", "east"] * 2, strict=True):
        labels = POOL | {"topology.kubernetes.io/zone": zone}
        (nodes[name],) = await add_nodes(sandbox, name, labels=labels)
    budget = await hold_drain(sandbox, nodes["b"])
    first = await start(sandbox)
    await apply_refresh(sandbox, zoneByZone=True, maxUnavailable=4)
    await nodes["d"].until(refreshed)
    await until_step(sandbox, "b", "Draining", naming="budget guarded")
    first.kill()

    # The NodeMaintenance alone now says which zone is short of a node.
    starting = sandbox.kubelets.decree(Fate.UNREADY)
    await nodes["b"].delete()
    await sandbox.delete(budget)
    await sandbox.kubectl("delete", "pods", "--all", "--force")
    replica = await start(sandbox)
    waiting = await until_step(sandbox, "b", "Recovering", "WaitingForWorkloads")
    assert waiting.status.zone == "east"
    await consistently(lambda: cordons(first, replica) == ["b", "d"], seconds=0.3)

    starting.lift()
    await until_status(sandbox, "Succeeded")
    assert cordons(replica) == ["a", "c"]


async def test_no_action_begins_while_a_canary_that_failed_during_the_drain_is_unwell(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    _, b = await add_nodes(sandbox, "a", "b")
    await sandbox.apply(objects.daemon_set("storage"))
    await eventually(lambda: sum(pod.ready for pod in sandbox.kubelets.find()) == 2)
    budget = await hold_drain(sandbox, b)
    replica = await start(sandbox)
    await apply_refresh(sandbox, action=JOB, canary={"soakSeconds": 0})
    await until_step(sandbox, "b", "Draining", naming="budget guarded")

    broken = sandbox.kubelets.decree(Fate.UNREADY, lambda pod: "storage" in pod.name)
    await eventually(lambda: not sandbox.kubelets.find(node="a", app="storage")[0].ready)
    await sandbox.delete(budget)
    move_clock(replica, seconds=10)
    await until_step(sandbox, "b", "Detaching", "CanaryFailed")
    assert not await sandbox.events("b", "ActionStarted")

    broken.lift()
    await eventually(lambda: sandbox.kubelets.find(node="a", app="storage")[0].ready)
    move_clock(replica, seconds=15)
    await b.until(refreshed)
