"""Prometheus and Alertmanager have nothing against it. No answer holds too."""

from collections.abc import Iterator, Sequence

from node_refresh.checks.holds import Caution, Wait
from node_refresh.checks.probes import Reading
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh
from nodekeeper_common.holds import Hold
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
    if readings is None and refresh.spec.health_checks:
        if (reported := refresh.status.condition("Ready")).reason == REASON:
            found = Hold(REASON, reported.message or "", _WAY_OUT)
        else:
            yield Caution(REASON, "only the controller can ask the health checks, and it will")
    if found:
        phase = Phase.PROCESSING if refresh.status.nodes else Phase.FINDING
        yield Wait(REASON, found.message, _WAY_OUT, found.until, phase=phase, degraded=True)


def hold(readings: Sequence[Reading]) -> Hold | None:
    if not (problems := [each.problem for each in readings if each.problem]):
        return None
    again = min(each.until for each in readings if each.problem)
    return Hold(REASON, listing(problems, limit=3), _WAY_OUT, again)
