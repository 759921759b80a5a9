"""Asks Prometheus and Alertmanager what a health check wants to know."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from node_refresh.api.spec import HealthCheck
from node_refresh.settings import Settings
from nodekeeper_common.api.objects import Wire
from nodekeeper_common.clock import Clock, format_time, parse_time
from nodekeeper_common.outbound.server import OutboundError, Server
from nodekeeper_common.text import listing, printable

AGAIN = timedelta(seconds=15)
WARM_UP = timedelta(minutes=3)
"""How long a server that has just started may not know of a problem.

Alertmanager keeps alerts only in memory, and Prometheus can take two minutes to send them again.
Prometheus itself may have started with an empty disk.
"""
_LONGEST_QUOTE = 200
# These speak of the query. Any other warning may mean that some of the data could not be read.
_ANNOTATIONS = ("PromQL warning", "PromQL info")


@dataclass(frozen=True)
class Reading:
    problem: str | None
    until: datetime
    """When it is asked again."""


class Monitoring:
    """However often the reconcilers wake, a check that fails is asked only every 15 s."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        self._readings: dict[HealthCheck, Reading] = {}

    async def read(self, checks: Sequence[HealthCheck], *, fresh: bool = True) -> list[Reading]:
        """Unless `fresh`, an all-clear is kept for 15 s too. No node may start on a kept one."""
        now = self._clock()
        self._readings = {check: it for check, it in self._readings.items() if now < it.until}
        return await asyncio.gather(*(self._read(check, fresh) for check in checks))

    async def _read(self, check: HealthCheck, fresh: bool) -> Reading:
        if (known := self._readings.get(check)) and (known.problem or not fresh):
            return known
        try:
            found = await self._ask(check)
        except OutboundError as cause:
            found = f"has no answer: {cause}"
        problem = found and printable(f"health check {check.name} {found}")
        reading = self._readings[check] = Reading(problem, self._clock() + AGAIN)
        return reading

    async def _ask(self, check: HealthCheck) -> str | None:
        """The start time is asked last, so that a restart between the two requests shows in it."""
        settings, now = self._settings, self._clock()
        if check.promql:
            async with _given(settings.prometheus, "PROMETHEUS").connected() as server:
                found = await _query(server, check.promql)
                return found or _why_too_new(server, await _prometheus_start(server), now)
        async with _given(settings.alertmanager, "ALERTMANAGER").connected() as server:
            found = await _alerts(server, check.alerts or ())
            return found or _why_too_new(server, await _alertmanager_start(server), now)


def _why_too_new(server: Server, started: datetime | None, now: datetime) -> str | None:
    if started and now - started < WARM_UP:
        return (
            f"has no answer yet: {server.name} started at {format_time(started)}, and may not "
            f"know of a problem in its first {WARM_UP.seconds // 60} minutes"
        )
    return None


def _given(server: Server | None, prefix: str) -> Server:
    if not server:
        raise OutboundError(f"{prefix}_URL is not set")
    return server


class _Series(Wire):
    metric: dict[str, str] = {}


class _Data(Wire):
    result_type: str
    result: msgspec.Raw


class _Reply(Wire):
    status: str
    data: _Data | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class _RuntimeInfo(Wire):
    start_time: str | None = None


class _RuntimeReply(Wire):
    data: _RuntimeInfo = _RuntimeInfo()


class _Status(Wire):
    uptime: str | None = None
    """Despite its name, this is when Alertmanager started."""


class _Alert(Wire):
    labels: dict[str, str]


async def _query(server: Server, promql: str) -> str | None:
    # Thanos would otherwise answer without the stores that it can't reach.
    query = [("query", promql), ("partial_response", "false")]
    answer = await server.request("GET", "/api/v1/query", query=query)
    reply = answer.decode(_Reply)
    if reply.error_type in {"bad_data", "execution"}:  # These speak only of the query.
        return f"was refused by {server.name}: {reply.error[:_LONGEST_QUOTE]}"
    answer.expect_success()
    if reply.status != "success" or not reply.data:
        raise OutboundError(f"{server.name} reports an error")
    if reply.data.result_type not in {"vector", "matrix"}:
        return "gives a plain value, and so always holds: write a query for series"
    try:
        found = msgspec.json.decode(reply.data.result, type=list[_Series])
    except msgspec.DecodeError:
        raise OutboundError(f"{server.name} gave no valid answer") from None
    if found:
        return f"finds {_named((it.metric for it in found), '__name__')}"
    # A warning is not quoted, because it can hold the URL of a remote store, with its secrets.
    if reply.is_partial or not all(it.startswith(_ANNOTATIONS) for it in reply.warnings or ()):
        return f"has only a partial answer: run its query in {server.name} to see the warnings"
    return None


async def _prometheus_start(server: Server) -> datetime | None:
    """None for a server that only has Prometheus's query API, as Mimir does."""
    answer = await server.request("GET", "/api/v1/status/runtimeinfo")
    if 400 <= answer.status < 500 or answer.status == 501:
        return None
    answer.expect_success()
    return parse_time(answer.decode(_RuntimeReply).data.start_time)


async def _alertmanager_start(server: Server) -> datetime:
    answer = await server.request("GET", "/api/v2/status")
    if answer.status == 200 and (started := parse_time(answer.decode(_Status).uptime)):
        return started
    raise OutboundError(
        f"{server.name} doesn't say when it started: GET /api/v2/status answered {answer.status}, "
        "without an uptime"
    )


async def _alerts(server: Server, matchers: Sequence[str]) -> str | None:
    query = [("silenced", "false"), ("inhibited", "false"), *(("filter", it) for it in matchers)]
    answer = await server.request("GET", "/api/v2/alerts", query=query)
    if answer.status == 400:
        return f"was refused by {server.name}: {answer.decode(str)[:_LONGEST_QUOTE]}"
    answer.expect_success()
    found = answer.decode(list[_Alert])
    return f"finds the alert {_named((it.labels for it in found), 'alertname')}" if found else None


def _named(found: Iterable[Mapping[str, str]], name_label: str) -> str:
    """Sorted and without values, so that the status is not rewritten for each answer."""

    def name(labels: Mapping[str, str]) -> str:
        others = ",".join(f'{k}="{v}"' for k, v in sorted(labels.items()) if k != name_label)
        return f"{labels.get(name_label, '')}{{{others}}}"[:_LONGEST_QUOTE]

    return listing(sorted(map(name, found)), limit=3)
