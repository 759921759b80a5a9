"""Asks the health checks all through a canary's soak, whatever else the cycle waits for."""

from datetime import datetime

from msgspec.structs import replace

from node_refresh.checks import health
from node_refresh.checks.probes import Probes
from node_refresh.resources.refresh import Refresh, Status


async def follow(refresh: Refresh, probes: Probes, now: datetime) -> tuple[Status, datetime | None]:
    """The status with what they say, and when to ask again."""
    if not (health.watches_soak(refresh) and (cycle := refresh.cycle)):
        return refresh.status, None
    readings = await probes.read(refresh.spec.health_checks, fresh=False)
    if hold := health.hold(readings):
        cycle = replace(cycle, unhealthy=hold.message)
    elif cycle.unhealthy:
        cycle = replace(cycle, unhealthy=None, healthy_since=now)
    return replace(refresh.status, cycle=cycle), min(each.until for each in readings)
