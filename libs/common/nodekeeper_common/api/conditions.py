"""The conditions in the status of our own resources."""

from collections.abc import Iterable
from datetime import datetime

from nodekeeper_common.api.objects import Wire
from nodekeeper_common.clock import format_time


class StatusCondition(Wire):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    observed_generation: int | None = None
    last_transition_time: str | None = None

    def restated(
        self, met: bool, reason: str, message: str, generation: int, now: datetime
    ) -> "StatusCondition":
        """This condition with new values. Its transition time changes only if its status does."""
        since = self.last_transition_time if self.status == str(met) else None
        return StatusCondition(
            self.type, str(met), reason, message, generation, since or format_time(now)
        )


def condition_in(conditions: Iterable[StatusCondition] | None, kind: str) -> StatusCondition:
    """The condition of this type, or a blank one if there is none yet."""
    return next((each for each in conditions or () if each.type == kind), StatusCondition(kind))
