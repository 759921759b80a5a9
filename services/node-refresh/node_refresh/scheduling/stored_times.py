"""The times in a status came from another replica's clock, or from an editor.

One that can't be true yet is brought back to the present. Once that is stored, its wait has begun
again, so a wrong clock can double a wait but not stall it.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.resources.refresh import Refresh
from node_refresh.scheduling.decision import LONGEST_RETRY

# A cycle that begins while nodes are arriving is dated to the next second.
_EARLY = timedelta(seconds=2)


def corrected(refresh: Refresh, now: datetime) -> Refresh:
    def believed(moment: datetime | None, ahead: timedelta = timedelta()) -> datetime | None:
        return moment if not moment or (moment.year >= 1970 and moment <= now + ahead) else now

    status = refresh.status
    if cycle := status.cycle:
        cycle = replace(
            cycle,
            began=believed(cycle.began, _EARLY),
            ended=believed(cycle.ended),
            healthy_since=believed(cycle.healthy_since),
            cooldown_from=believed(cycle.cooldown_from),
            retry_at=believed(cycle.retry_at, LONGEST_RETRY),
            canaries=tuple(replace(it, refreshed=believed(it.refreshed)) for it in cycle.canaries),
        )
    # Dropped rather than moved: no cycle was seen to end now.
    last_holds = believed(refresh.last, refresh.spec.schedule) == refresh.last
    return refresh.with_status(
        replace(
            status,
            cycle=cycle,
            nodes=tuple(replace(claim, ended=believed(claim.ended)) for claim in status.nodes),
            last_refresh_timestamp=status.last_refresh_timestamp if last_holds else None,
        )
    )
