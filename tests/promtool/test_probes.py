"""What a health check makes of the real servers' answers."""

from datetime import timedelta

from node_refresh.checks.probes import Probes
from node_refresh.resources.spec import HealthCheck

from node_refresh.settings import Settings
from nodekeeper_common.clock import MovableClock, utc_now
from nodekeeper_sandbox.waiting import eventually

OSD = 'label_replace(vector(2), "osd", "a\\nb", "", "")'


async def problem(settings, **kind):
    (reading,) = await Probes(settings, utc_now).read([HealthCheck("it", **kind)])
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
    probes = Probes(Settings(alertmanager_url=alertmanager.url), clock)
    assert not (await probes.read(checks))[0].problem
    await alertmanager.fire(a="b")
    assert not (await probes.read(checks, fresh=False))[0].problem
    assert (await probes.read(checks))[0].problem
    await alertmanager.silence(a="b")
    assert (await probes.read(checks))[0].problem
    clock.move(timedelta(seconds=15))
    assert not (await probes.read(checks))[0].problem
