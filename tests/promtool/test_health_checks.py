"""node-refresh on the sandbox, held by the real Alertmanager and Prometheus."""

from node_refresh.diagnosis import explain, refreshes
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    SETTINGS,
    add_nodes,
    apply_refresh,
    cordons,
    hold_drain,
    look_at,
    refreshed,
    released,
    start,
    until_status,
)
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_sandbox.waiting import eventually
from tests.forks import move_clock

PAGES = {"name": "pages", "alerts": ['severity="critical"']}


async def test_an_alert_holds_the_cordon_and_the_action_and_a_silence_frees_them(
    sandbox, prometheus, alertmanager
):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    a, _ = await add_nodes(sandbox, "a", "b")
    budget = await hold_drain(sandbox, a)
    await a.set_condition("RebootRequired", True)
    await alertmanager.fire(alertname="First", severity="critical")
    replica = await start(sandbox, ALERTMANAGER_URL=alertmanager.url, PROMETHEUS_URL=prometheus.url)
    checks = [PAGES, {"name": "storage", "promql": "ceph_health_status > 0"}]
    await apply_refresh(sandbox, when={"rebootRequired": True}, action=JOB, healthChecks=checks)

    await sandbox.event("workers", "HealthCheckFailed", "pages finds the alert First")
    assert "First" in (await refreshes(await look_at(sandbox), SETTINGS))[0].blocked_by
    assert not cordons(replica)
    await alertmanager.silence(alertname="First")
    move_clock(replica, seconds=15)
    await a.until(lambda node: node.cordoned)

    await alertmanager.fire(alertname="Second", severity="critical")
    await sandbox.delete(budget)
    await until_status(sandbox, "ProcessingNode", "Second")
    assert "Second" in (await explain(await look_at(sandbox), SETTINGS, "a"))[0].held_by
    move_clock(replica, seconds=900)
    await sandbox.event("a", "DrainTimedOut", "Second")
    await a.until(released)
    assert not replica.proxy.writes("/jobs")

    await until_status(sandbox, "Failed", "Second")
    await alertmanager.silence(alertname="Second")
    prometheus.process.kill()
    move_clock(replica, seconds=60)
    await until_status(sandbox, "FindingNodes", "storage has no answer")
    await apply_refresh(sandbox, when={"rebootRequired": True}, action=JOB, healthChecks=[PAGES])
    await sandbox.event("a", "ActionStarted")


async def test_an_alert_that_comes_and_goes_restarts_the_soak(sandbox, alertmanager):
    _, b = await add_nodes(sandbox, "a", "b")
    replica = await start(sandbox, ALERTMANAGER_URL=alertmanager.url)
    await apply_refresh(sandbox, canary={"soakSeconds": 600}, healthChecks=[PAGES])
    await until_status(sandbox, "WaitingCooldown", "watching the canaries (a)")

    await alertmanager.fire(alertname="Broken", severity="critical")
    move_clock(replica, seconds=500)
    await sandbox.event("workers", "HealthCheckFailed", "Broken")
    await alertmanager.silence(alertname="Broken")
    move_clock(replica, seconds=200)
    status = await until_status(sandbox, "WaitingCooldown", "watching the canaries (a)")
    assert (parse_time(status["nextRefreshTimestamp"]) - utc_now()).total_seconds() > 1000
    assert cordons(replica) == ["a"]
    move_clock(replica, seconds=600)
    await eventually(lambda: cordons(replica) == ["a", "b"])
    await b.until(refreshed)
