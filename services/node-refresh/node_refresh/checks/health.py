"""Prometheus and Alertmanager have nothing against the work. A missing answer blocks it too."""

from collections.abc import Iterator, Sequence

from node_refresh.api.refresh import Phase, Refresh
from node_refresh.api.spec import HealthCheck
from node_refresh.blockers import Blocker, Risk
from node_refresh.checks import canary
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import Request, View
from node_refresh.cluster.monitoring import Reading
from nodekeeper_common.text import listing

REASON = "HealthCheckFailed"
_WAY_OUT = "mend what it names, silence the alert, or change healthChecks"

Readings = Sequence[Reading] | None
"""None for the `nodekeeper` command, which can neither reach the servers nor read their tokens."""


async def _read(checks: Sequence[HealthCheck], reader: Reader) -> Readings:
    return await reader.monitoring.read(checks, fresh=reader.fresh) if reader.monitoring else None


async def gather_for_pool(refresh: Refresh, view: View, reader: Reader) -> Readings:
    return await _read(refresh.spec.health_checks, reader)


async def gather(request: Request, view: View, reader: Reader) -> Readings:
    """`urgent` passes this."""
    return await _read(() if request.urgent else view.health_checks_for(request), reader)


async def gather_for_action(request: Request, view: View, reader: Reader) -> Readings:
    checks = () if request.urgent else view.health_checks_for(request)
    return await _read([it for it in checks if not it.only_before_drain], reader)


def blocker(readings: Readings) -> Blocker | None:
    if not (failing := [it for it in readings or () if it.problem]):
        return None
    message = listing((it.problem or "" for it in failing), limit=3)
    return Blocker(REASON, message, _WAY_OUT, min(it.until for it in failing), degraded=True)


def judge(request: Request, view: View, readings: Readings) -> Iterator[Blocker]:
    yield from filter(None, [blocker(readings)])


def judge_pool(refresh: Refresh, view: View, readings: Readings) -> Iterator[Blocker | Risk]:
    yield from filter(None, [blocker(readings)])
    if readings is None and refresh.spec.health_checks and not any(check_soak(refresh, view)):
        if (reported := refresh.status.condition("Ready")).reason == REASON:
            yield Blocker(REASON, reported.message or "", degraded=True)
        else:
            yield Risk(REASON, "only the controller can ask the health checks, and it will")


def watches_soak(refresh: Refresh) -> bool:
    return bool(refresh.spec.health_checks) and canary.is_soaking(refresh)


def check_soak(refresh: Refresh, view: View) -> Iterator[Blocker]:
    if watches_soak(refresh) and refresh.cycle and (problem := refresh.cycle.unhealthy):
        yield Blocker(REASON, problem, _WAY_OUT, degraded=True, phase=Phase.COOLDOWN)
