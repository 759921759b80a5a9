"""node-refresh on the sandbox, held by the real Alertmanager and Prometheus."""

from node_refresh.api.maintenance_status import Reason
from node_refresh.cluster.monitoring import WARM_UP
from node_refresh.diagnosis import explain, summaries
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    SETTINGS,
    add_nodes,
    apply_refresh,
    close_budget,
    cordons,
    hold_drain,
    look_at,
    records_of,
    refreshed,
    released,
    run_on,
    start,
    status_of,
    until_status,
    until_step,
)
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually
from tests.forks import move_clock

PAGES = {"name": "pages", "alerts": ['severity="critical"']}


async def start_later(sandbox, **env):
    """By this replica's clock, the servers have warmed up."""
    replica = await start(sandbox, **env)
    move_clock(replica, seconds=WARM_UP.seconds)
    return replica


async def until_said(sandbox, text):
    async def said():
        status = await status_of(sandbox)
        assert any(text in it.get("message", "") for it in status.get("conditions", ())), status
        return status

    return await eventually(said, text)


async def test_an_alert_holds_the_cordon_and_the_action_and_a_silence_frees_them(
    sandbox, prometheus, alertmanager
):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    a, _ = await add_nodes(sandbox, "a", "b")
    budget = await hold_drain(sandbox, a)
    await a.set_condition("RebootRequired", True)
    await alertmanager.fire(alertname="First", severity="critical")
    replica = await start_later(
        sandbox, ALERTMANAGER_URL=alertmanager.url, PROMETHEUS_URL=prometheus.url
    )
    checks = [PAGES, {"name": "storage", "promql": "ceph_health_status > 0"}]
    await apply_refresh(sandbox, when={"rebootRequired": True}, action=JOB, healthChecks=checks)

    await sandbox.event("workers", "HealthCheckFailed", "pages finds the alert First")
    assert "First" in (await summaries(await look_at(sandbox), SETTINGS))[0][0].blocked_by
    assert not cordons(replica)
    await alertmanager.silence(alertname="First")
    move_clock(replica, seconds=15)
    await a.until(lambda node: node.cordoned)

    await alertmanager.fire(alertname="Second", severity="critical")
    await sandbox.delete(budget)
    await until_said(sandbox, "Second")
    assert "Second" in (await explain(await look_at(sandbox), SETTINGS, "a"))[0].held_by
    move_clock(replica, seconds=900)
    await sandbox.event("a", "DrainTimedOut", "Second")
    await a.until(released)
    assert not replica.proxy.writes("/jobs")

    await until_status(sandbox, "Failed")
    await alertmanager.silence(alertname="Second")
    prometheus.process.kill()
    move_clock(replica, seconds=60)
    await until_said(sandbox, "storage has no answer")
    await apply_refresh(sandbox, when={"rebootRequired": True}, action=JOB, healthChecks=[PAGES])
    await sandbox.event("a", "ActionStarted")


async def test_an_alert_that_comes_and_goes_restarts_the_soak(sandbox, alertmanager):
    _, b = await add_nodes(sandbox, "a", "b")
    replica = await start_later(sandbox, ALERTMANAGER_URL=alertmanager.url)
    await apply_refresh(sandbox, canary={"soakSeconds": 600}, healthChecks=[PAGES])
    await until_said(sandbox, "watching the canaries (a)")

    await alertmanager.fire(alertname="Broken", severity="critical")
    move_clock(replica, seconds=500)
    await sandbox.event("workers", "HealthCheckFailed", "Broken")
    await alertmanager.silence(alertname="Broken")
    move_clock(replica, seconds=200)
    status = await until_said(sandbox, "watching the canaries (a)")
    assert (
        parse_time(status["nextRefreshTimestamp"]) - utc_now()
    ).total_seconds() > 1000 + WARM_UP.seconds
    assert cordons(replica) == ["a"]
    move_clock(replica, seconds=600)
    await eventually(lambda: cordons(replica) == ["a", "b"])
    await b.until(refreshed)


async def test_an_alertmanager_that_restarts_in_mid_alert_frees_no_node(sandbox, alertmanager):
    await add_nodes(sandbox, "a", "b")
    await alertmanager.fire(alertname="Broken", severity="critical")
    replica = await start(sandbox, ALERTMANAGER_URL=alertmanager.url)
    await apply_refresh(sandbox, healthChecks=[PAGES])
    await until_status(sandbox, "FindingNodes", "HealthCheckFailed")

    await alertmanager.restart()
    move_clock(replica, seconds=15)
    await until_said(sandbox, "Alertmanager started at")
    assert not cordons(replica)
    move_clock(replica, seconds=WARM_UP.seconds)
    await eventually(lambda: cordons(replica))


async def test_only_before_drain_lets_the_action_pass_what_the_drain_caused(
    sandbox, prometheus, alertmanager
):
    await sandbox.install(ALL_SWITCHES)
    a, _ = await add_nodes(sandbox, "a", "b")
    budget = await hold_drain(sandbox, a)
    urls = {"ALERTMANAGER_URL": alertmanager.url, "PROMETHEUS_URL": prometheus.url}
    replica = await start_later(sandbox, **urls)
    checks = [it | {"onlyBeforeDrain": True} for it in (PAGES, {"name": "up", "promql": "up == 0"})]
    await apply_refresh(sandbox, action=JOB, healthChecks=checks, nodeCooldownSeconds=0)
    await a.until(lambda node: node.cordoned)

    await alertmanager.fire(alertname="OurOwn", severity="critical")
    prometheus.process.kill()
    await sandbox.delete(budget)
    await a.until(refreshed)
    await until_said(sandbox, "OurOwn")
    assert set(cordons(replica)) == {"a"}


async def test_a_node_is_given_back_within_a_minute_if_its_pods_have_no_place(
    sandbox, alertmanager
):
    await sandbox.install(ALL_SWITCHES)
    a, _ = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("db", nodeSelector={"kubernetes.io/hostname": "a"}))
    budget = await close_budget(sandbox, "db")
    replica = await start_later(sandbox, ALERTMANAGER_URL=alertmanager.url)
    await apply_refresh(sandbox, action=JOB, healthChecks=[PAGES])
    await a.until(lambda node: node.cordoned)

    await alertmanager.fire(alertname="KubePodNotReady", severity="critical")
    await sandbox.delete(budget)
    await until_step(sandbox, "a", "Detaching", "HealthCheckFailed")
    move_clock(replica, seconds=45)
    await a.until(released, within=15)
    await eventually(lambda: any(it.ready for it in sandbox.kubelets.find(node="a", app="db")))
    (record,) = await records_of(sandbox, "a")
    assert record.status.outcome.reason is Reason.BLOCKED
    assert not replica.proxy.writes("/jobs")
