"""What the leader knows of one MyApp beyond what is stored. Losing it costs a write or a wait."""

from dataclasses import dataclass, field

from myapp_operator.control.complaints import Complaints
from myapp_operator.policy.drain_safety import Shortage
from myapp_operator.policy.gaps import Gap
from myapp_operator.resources.apps import Adjustment, Status
from myapp_operator.resources.children import Kind


@dataclass(slots=True)
class Memory:
    adjustments: tuple[Adjustment, ...]
    """As in the status, but also while that can't be written."""
    undone: dict[Kind, tuple[Gap, ...]] = field(default_factory=dict)
    """What admission undid of the last write to each child."""
    rewritten: tuple[Status, Status] | None = None
    """The status as it was stored and as we meant it, if the two differ."""
    shortage: Shortage | None = None
    complaints: Complaints = field(default_factory=Complaints)

    def as_meant(self, stored: Status) -> Status:
        return self.rewritten[1] if self.rewritten and self.rewritten[0] == stored else stored
