"""Prometheus and Alertmanager have nothing against it. No answer holds too."""

from collections.abc import Iterator, Sequence

from node_refresh.checks import canary
from node_refresh.checks.holds import Caution, NodeHold, Wait
from node_refresh.checks.probes import Reading
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh
from node_refresh.resources.request import Request
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.text import listing

REASON = "HealthCheckFailed"
_WAY_OUT = "mend what it names, silence the alert, or change healthChecks"


async def gather(refresh: Refresh, view: View, reader: Reader) -> Sequence[Reading] | None:
    """None for the `nodekeeper` command, which has neither the way to the servers nor a token."""
    checks = refresh.spec.health_checks
    return await reader.probes.read(checks) if reader.probes else None


def judge(
    refresh: Refresh, readings: Sequence[Reading] | None, view: View
) -> Iterator[Wait | Caution]:
    found = hold(readings or ())
    if readings is None and refresh.spec.health_checks and not any(check_soak(refresh, view)):
        if (reported := refresh.status.condition("Ready")).reason == REASON:
            found = Blocker(REASON, reported.message or "", _WAY_OUT)
        else:
            yield Caution(REASON, "only the controller can ask the health checks, and it will")
    if found:
        phase = Phase.PROCESSING if refresh.status.nodes else Phase.FINDING
        yield Wait(REASON, found.message, _WAY_OUT, found.until, phase=phase, degraded=True)


def watches_soak(refresh: Refresh) -> bool:
    return bool(refresh.spec.health_checks) and canary.is_soaking(refresh)


def check_soak(refresh: Refresh, view: View) -> Iterator[Wait]:
    if watches_soak(refresh) and refresh.cycle and (problem := refresh.cycle.unhealthy):
        yield Wait(REASON, problem, _WAY_OUT, phase=Phase.COOLDOWN, degraded=True)


async def gather_for_action(request: Request, view: View, reader: Reader) -> Blocker | None:
    if reader.probes:
        return hold(await reader.probes.read(request.health_checks))
    # Only the controller can ask. If a drained node's claim names a wait, this is the one left.
    refresh = view.pools.maker(request.by)
    claims = refresh.status.nodes if refresh and request.health_checks else ()
    said = (it.detail for it in claims if it.name == request.node.name and not it.ended)
    return Blocker(REASON, detail) if (detail := next(said, "")) else None


def judge_action(request: Request, found: Blocker | None, view: View) -> Iterator[NodeHold]:
    if found:
        yield NodeHold(REASON, found.message, _WAY_OUT, found.until)


def hold(readings: Sequence[Reading]) -> Blocker | None:
    if not (problems := [each.problem for each in readings if each.problem]):
        return None
    again = min(each.until for each in readings if each.problem)
    return Blocker(REASON, listing(problems, limit=3), _WAY_OUT, again)
