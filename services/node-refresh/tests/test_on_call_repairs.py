"""Where repairs meet the pause and NodeMaintenances."""

from datetime import timedelta

import pytest
from msgspec.structs import replace
from node_refresh.resources import runs
from node_refresh.resources.maintenance import Maintenance
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import (
    Outcome,
    Progress,
    Result,
    cordon,
    progress_of,
    with_outcome,
)
from node_refresh.resources.refresh import Claim, Cycle, Status, Step
from node_refresh.resources.request import Request, request_behind
from node_refresh.scheduling.decision import decide
from node_refresh.scheduling.survey import survey

from node_refresh.checks import maintenance_checks
from node_refresh.checks.check import first_hold
from node_refresh.checks.view import View
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    NOW,
    SETTINGS,
    a_node,
    a_refresh,
    add_nodes,
    apply_refresh,
    at_step,
    conditions,
    ran,
    refreshed,
    start,
    uncordon,
    until_status,
    view_of,
    watching,
)
from nodekeeper_common.api import resources
from nodekeeper_common.nodes.action_deadline import is_parked
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.on_call import pause
from nodekeeper_common.runtime.store import Store
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.proxy import After, Before, Fail
from nodekeeper_sandbox.waiting import eventually
from tests.forks import move_clock

CYCLE = Cycle("cycle", NOW - timedelta(hours=1))
WHEN = {
    "rebootRequired": True,
    "conditions": [{"type": "KernelDeadlock"}, {"type": "Ready", "status": "False"}],
    "maxSick": 3,
}
WELL = [a_node(name) for name in "xyz"]
SICK = {"conditions": conditions("KernelDeadlock")}
DOWN = {"ready_status": "False", "conditions": conditions("Ready", status="False")}
PAUSE = objects.manifest("v1", "ConfigMap", pause.NAME)
PAUSE["metadata"]["namespace"] = chart.NAMESPACE


def running(**spec):
    return a_refresh(status=Status(cycle=CYCLE), when=WHEN, **spec)


def asking(node, claims=(), **spec):
    """A NodeMaintenance that is next in line."""
    like, status = a_refresh(targetNodeLabels={}, **spec), Status(nodes=claims)
    return Maintenance(
        name="it", uid="it", spec=like.spec, status=status, node_name=node, parks=not spec
    )


def view_with(maintenance, refresh, *nodes):
    stores = Store([*nodes, *WELL]), Store([refresh]), None, Store([maintenance])
    return View(Pools(*stores), NOW, SETTINGS)


def hold_of(maintenance, view):
    request = Request.of(maintenance, view.pools.nodes.get(maintenance.node_name))
    hold = first_hold(maintenance_checks(urgent=False)[1], request, view)
    return hold and hold.reason


def starts(refresh, view):
    return getattr(decide(refresh, survey(refresh, CYCLE, view), view), "candidates", ())


@pytest.mark.parametrize("budget", [1, 2])
def test_a_hold_goes_ahead_of_routine_work_but_not_of_the_repair_that_it_waits_for(budget):
    refresh, hold = running(maxUnavailable=budget), asking("x")
    patched = a_node("b", conditions=conditions("RebootRequired"))
    view = view_with(hold, refresh, a_node("a", **SICK), patched)
    assert hold_of(hold, view) == ("BudgetUsed" if budget == 1 else None)
    assert [it.node.name for it in starts(refresh, view)] == ["a"]
    assert not starts(refresh, view_with(hold, refresh, patched))


@pytest.mark.parametrize("spec", [{}, {"action": JOB}])
def test_a_sick_node_that_is_asked_for_is_taken_as_for_a_repair(spec):
    it, other = asking("a", **spec), a_node("b", **SICK)
    assert not hold_of(it, view_with(it, running(), a_node("a", **DOWN), other))
    silent = a_node("b", ready_status="Unknown")
    assert hold_of(it, view_with(it, running(), a_node("a", **DOWN), silent)) == "BudgetUsed"


@pytest.mark.parametrize("urgent", [False, True])
def test_a_maintenances_action_waits_for_its_pools_health_checks_unless_it_is_urgent(urgent):
    it = asking("a", (Claim("a", "uid-a", "claim", Step.DRAINING),), action=JOB)
    progress = Progress(Step.DRAINING, NOW, "uid-a", claim="claim", action="Job")
    node = cordon(it.by, progress).applied_to(a_node("a"))
    refresh = running(healthChecks=[{"name": "storage", "promql": "up"}])
    pools = view_with(replace(it, urgent=urgent), refresh, node).pools
    request = request_behind(node, progress, pools, SETTINGS)
    assert request.health_checks == (() if urgent else refresh.spec.health_checks)


@pytest.mark.parametrize(
    ("claim", "result", "action"),
    [
        ("earlier", Result.INTERRUPTED, "Job patch"),
        ("earlier", Result.ABANDONED, "Job reimage"),
        ("earlier", Result.SUCCESS, "Job reimage"),
        ("another", Result.INTERRUPTED, "Job reimage"),
    ],
)
def test_an_action_that_was_stored_and_then_called_off_has_not_run(claim, result, action):
    refresh, node = running(action=JOB, escalation=[{**JOB, "template": "reimage"}]), a_node("a")
    change = with_outcome(node, "workers", Outcome("old", claim, result), {"workers"})
    node = replace(change.applied_to(node), **SICK)
    (request,) = starts(refresh, view_of([node, *WELL], refresh, runs=ran(a=["Job patch"])))
    assert str(request.action) == action


@pytest.fixture
async def cluster(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    return sandbox


def job_starts(replica):
    return [it for it in replica.proxy.writes("/jobs/") if (it.method, it.status) == ("PATCH", 200)]


async def test_a_pause_at_the_last_moment_does_not_cost_a_node_its_reboot(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    replica = await start(cluster)
    replica.proxy.inject(
        After(lambda: cluster.apply(PAUSE)), method="PATCH", path=runs.NAME, times=1
    )
    await a.set_condition("RebootRequired", True)
    await apply_refresh(cluster, when=WHEN, action=JOB)
    await cluster.event("a", "NodeReleased", "paused")
    assert not job_starts(replica)
    await cluster.delete(PAUSE)
    await eventually(lambda: job_starts(replica), "the action")


async def test_a_pause_puts_off_the_next_action_and_stops_its_clock(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    replica = await start(cluster)
    await a.set_condition("KernelDeadlock", True)
    await apply_refresh(cluster, when=WHEN, escalation=[JOB])
    await a.until(at_step("Acting"))

    # It comes once the Job is stored as begun, and no watch tells of it.
    replica.proxy.silence_watches(pause.NAME)
    replica.proxy.inject(
        Before(lambda: cluster.apply(PAUSE)), method="GET", path="/jobs/refresh-", times=1
    )
    move_clock(replica, seconds=600)
    await until_status(cluster, "ProcessingNode", "paused")
    assert at_step("Draining")(await a.get())
    assert not job_starts(replica)

    # Past the drain's timeout, the first hitch would be the last.
    move_clock(replica, hours=2)
    hitch = replica.proxy.inject(Fail(500), method="POST", path="/jobs", times=1)
    await cluster.delete(PAUSE)
    replica.proxy.close_watches(pause.NAME, expired=True)
    await eventually(lambda: job_starts(replica), "the next action")
    assert hitch.hits
    await a.set_condition("KernelDeadlock", False)
    await a.until(refreshed)


@pytest.mark.parametrize("max_failures", [0, 1])
async def test_a_failed_node_is_held_as_it_is_and_stays_failed(cluster, max_failures):
    a, _ = await add_nodes(cluster, "a", "b")
    replica = await start(cluster)
    await a.set_condition("KernelDeadlock", True)
    await apply_refresh(cluster, when=WHEN, maxFailures=max_failures)
    await a.until(at_step("Acting"))
    move_clock(replica, seconds=600)
    failed = progress_of(await a.until(at_step("Failed")))

    async def is_held():
        status = (await cluster.client.get(resources.NODE_MAINTENANCES, "swap")).get("status", {})
        return status.get("phase") == "Held"

    seen = []
    async with watching(cluster, NODES, lambda nodes: seen.append(nodes.get("a"))):
        hold = await cluster.apply(objects.node_maintenance("swap", "a"))
        await eventually(is_held, "the hold")
        assert is_parked(await a.get())
        await cluster.delete(hold)
        await a.until(lambda node: progress_of(node) == failed)
    assert all(node.cordoned and at_step("Failed")(node) for node in seen if node)

    # An uncordon ends the failure, but not a hold.
    await cluster.apply(objects.node_maintenance("swap", "a"))
    await eventually(is_held, "the hold")
    await uncordon(a)
    await a.until(lambda node: is_parked(node) and at_step("Parked")(node))
