"""What the leader keeps in memory about one MyApp.

Losing it costs only an extra write or a wait.
"""

from dataclasses import dataclass, field

from myapp_operator.control.pod_events import PodEvents
from myapp_operator.policy.diffs import FieldDiff
from myapp_operator.policy.drain_safety import Shortage
from myapp_operator.resources.apps import Adjustment, Status
from myapp_operator.resources.children import Kind


@dataclass(slots=True)
class AppState:
    adjustments: tuple[Adjustment, ...]
    """A copy of the status field, which we keep even while the status can't be written."""
    undone: dict[Kind, tuple[FieldDiff, ...]] = field(default_factory=dict)
    """What admission undid of the last write to each child."""
    rewritten: tuple[Status, Status] | None = None
    """The status as it was stored and as we sent it, if admission made the two differ."""
    shortage: Shortage | None = None
    pod_events: PodEvents = field(default_factory=PodEvents)

    def as_meant(self, stored: Status) -> Status:
        return self.rewritten[1] if self.rewritten and self.rewritten[0] == stored else stored
