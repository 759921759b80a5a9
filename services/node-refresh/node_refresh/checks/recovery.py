"""The workloads that left a node are ready again before the next node starts."""

from collections.abc import Iterator
from functools import partial

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    claims = refresh.status.nodes
    settling = [(at, claim) for claim in claims if (at := refresh.recovery_deadline(claim))]
    if not settling:
        return
    deadline, claim = min(settling, key=lambda each: each[0])
    stop = partial(Wait, way_out="make them ready, or scale them down", reach=Reach.EVERYTHING)
    if view.now >= deadline:
        message = f"not ready in time after leaving {claim.name}: {claim.detail}"
        yield stop("WorkloadsNotReady", message, phase=Phase.FAILED, degraded=True)
    else:
        message = f"waiting for what left {claim.name}: {claim.detail}"
        phase = Phase.COOLDOWN if len(settling) == len(claims) else Phase.PROCESSING
        yield stop("WaitingForWorkloads", message, until=deadline, phase=phase)
