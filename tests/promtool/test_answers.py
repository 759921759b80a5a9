"""What a health check makes of the real servers' answers."""

from datetime import timedelta

import pytest
from aiohttp import web

from node_refresh.api.spec import HealthCheck
from node_refresh.cluster.monitoring import WARM_UP, Monitoring
from node_refresh.settings import Settings
from nodekeeper_common.clock import MovableClock, utc_now
from nodekeeper_common.errors import UsageError
from nodekeeper_sandbox import processes
from nodekeeper_sandbox.waiting import eventually
from tests.promtool.servers import in_front_of, open_prometheus

OSD = 'label_replace(vector(2), "osd", "a\\nb", "", "")'


async def problem(settings, at=None, **kind):
    """By default it asks at a time when the servers have warmed up."""
    monitoring = Monitoring(settings, lambda: at or utc_now() + WARM_UP)
    (reading,) = await monitoring.read([HealthCheck("it", **kind)])
    return reading.problem


async def test_a_query_holds_on_any_series_any_error_and_no_answer(prometheus):
    settings = Settings(prometheus_url=prometheus.url)
    assert await problem(settings, promql="vector(0) > 0") is None
    assert await problem(settings, promql='up{a="&query=vector(1)#"}') is None
    assert await problem(settings, promql=f"{OSD} > 0") == 'health check it finds {osd="a\\nb"}'
    assert "finds {}" in await problem(settings, promql="vector(0)")
    assert "finds {}" in await problem(settings, promql="vector(0)[1m:10s]")
    assert "plain value" in await problem(settings, promql="0")
    assert "parse error" in await problem(settings, promql="up >")
    assert "PROMETHEUS_URL is not set" in await problem(Settings(), promql="up")
    swapped = Settings(alertmanager_url=prometheus.url)
    assert "404: check the path in ALERTMANAGER_URL" in await problem(swapped, alerts=("a=b",))
    prometheus.process.kill()
    assert "no answer: Prometheus refused the connection" in await problem(settings, promql="up")


async def test_an_alert_holds_unless_it_is_silenced_inhibited_or_over(alertmanager):
    async def found(*matchers):
        return await problem(Settings(alertmanager_url=alertmanager.url), alerts=matchers)

    critical = 'severity="critical"'
    await alertmanager.fire(alertname="Slow", severity="warning")
    await alertmanager.fire(alertname="Over", severity="critical", seconds=-1)
    assert await found(critical) is None
    await alertmanager.fire(alertname="Down", severity="critical", muted="yes")
    assert 'finds the alert Down{muted="yes",severity="critical"}' in await found(critical)
    assert await found(critical, 'alertname!~"Do.*"') is None
    assert "refused by Alertmanager" in await found('alertname=~"("')

    await alertmanager.fire(alertname="Cause", mutes="yes")
    await eventually(lambda: is_clear(found(critical)))
    assert "Slow" in await found("severity=warning")
    await alertmanager.silence(alertname="Slow")
    assert await found("severity=warning") is None


async def is_clear(asking):
    return await asking is None


async def test_a_failure_is_kept_for_15_seconds_and_an_all_clear_never(alertmanager):
    clock, checks = MovableClock(), [HealthCheck("it", alerts=("a=b",))]
    clock.move(WARM_UP)
    monitoring = Monitoring(Settings(alertmanager_url=alertmanager.url), clock)
    assert not (await monitoring.read(checks))[0].problem
    await alertmanager.fire(a="b")
    assert not (await monitoring.read(checks, fresh=False))[0].problem
    assert (await monitoring.read(checks))[0].problem
    await alertmanager.silence(a="b")
    assert (await monitoring.read(checks))[0].problem
    clock.move(timedelta(seconds=15))
    assert not (await monitoring.read(checks))[0].problem


async def test_a_restarted_server_is_not_believed_until_it_has_warmed_up(prometheus, alertmanager):
    settings = Settings(prometheus_url=prometheus.url, alertmanager_url=alertmanager.url)
    checks = [{"promql": "up == 0"}, {"alerts": ("a=b",)}]
    warm = utc_now() + WARM_UP
    assert [await problem(settings, warm, **it) for it in checks] == [None, None]
    await alertmanager.fire(a="b")
    assert "finds the alert" in await problem(settings, utc_now(), alerts=("a=b",))

    await alertmanager.restart()
    await prometheus.restart()
    assert (await alertmanager.ask("GET", "/api/v2/alerts")).strip() == b"[]"
    for check in checks:
        assert "has no answer yet" in await problem(settings, warm, **check)
        assert await problem(settings, **check) is None


async def test_the_alerts_and_the_start_time_come_over_one_connection(alertmanager):
    peers = {}

    def note(request):
        peers[request.path] = request.transport.get_extra_info("peername")

    async with in_front_of(alertmanager, note) as url:
        assert await problem(Settings(alertmanager_url=url), alerts=("a=b",)) is None
    assert peers["/api/v2/alerts"] == peers["/api/v2/status"]


@pytest.mark.parametrize(("status", "uptime"), [(403, "2020-01-01T00:00:00Z"), (200, None)])
async def test_an_alertmanager_that_hides_its_start_is_not_believed(alertmanager, status, uptime):
    def hide(request):
        hidden = request.path.endswith("/status")
        return web.json_response({"uptime": uptime}, status=status) if hidden else None

    async with in_front_of(alertmanager, hide) as url:
        assert "/api/v2/status" in await problem(Settings(alertmanager_url=url), alerts=("a=b",))


async def test_a_store_that_prometheus_cannot_reach_holds(tmp_path):
    store = {"url": f"http://127.0.0.1:{processes.free_port()}/?key=secret", "read_recent": True}
    async with open_prometheus(tmp_path, remote_read=[store]) as prometheus:
        plain = await prometheus.ask("GET", "/api/v1/query", query=[("query", "up == 0")])
        assert b'"status":"success"' in plain
        found = await problem(Settings(prometheus_url=prometheus.url), promql="up == 0")
    assert "partial answer" in found
    assert "secret" not in found


async def test_promqls_own_annotations_do_not_hold_and_all_else_that_is_partial_does(prometheus):
    """Debian's Prometheus is older than the annotations. `isPartial` is VictoriaMetrics's."""
    own = ["PromQL info: metric might not be a counter", "PromQL warning: invalid quantile"]
    empty = {"status": "success", "data": {"resultType": "vector", "result": []}}
    for marks, holds in [
        ({"warnings": own, "infos": ["anything"]}, False),
        ({"warnings": None, "isPartial": False}, False),
        ({"warnings": [*own, "No StoreAPIs matched for this query"]}, True),
        ({"isPartial": True}, True),
    ]:

        def mark(request, marks=marks):
            return web.json_response(empty | marks) if request.path.endswith("/query") else None

        async with in_front_of(prometheus, mark) as url:
            assert bool(await problem(Settings(prometheus_url=url), promql="up")) == holds, marks


@pytest.mark.parametrize("server", ["prometheus", "alertmanager"])
async def test_mimir_gets_its_tenant(prometheus, alertmanager, server):
    def like_mimir(request):
        if request.headers.get("X-Scope-OrgID") != "team-a|team-b":
            return web.Response(status=401, text="no org id\n")
        return web.Response(status=404) if request.path.endswith("/runtimeinfo") else None

    running, check = {
        "prometheus": (prometheus, {"promql": "up"}),
        "alertmanager": (alertmanager, {"alerts": ("a=b",)}),
    }[server]
    tenant = f"{server.upper()}_TENANT"
    async with in_front_of(running, like_mimir) as url:
        env = {f"{server.upper()}_URL": url}
        assert f"set {tenant}" in await problem(Settings.from_env(env), **check)
        assert await problem(Settings.from_env(env | {tenant: "team-a|team-b"}), **check) is None
    with pytest.raises(UsageError, match=tenant):
        Settings.from_env({tenant: "team a"})
