"""What the decision is given."""

from dataclasses import dataclass
from datetime import datetime

from oos_operator.policy.outages import Outage
from oos_operator.policy.transitions import Transition
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator.resources.maintenances import Maintenance
from oos_operator.resources.workloads import Workloads


@dataclass(frozen=True, kw_only=True)
class Situation:
    """All that the decision needs to know about one node, besides the Node itself."""

    transition: Transition
    disconnected: bool = False
    """A watch is down, or the API server does not answer."""
    reconnected_at: datetime | None = None
    heartbeat: Heartbeat | None = None
    """None until the Lease has been read."""
    outages: tuple[Outage, ...] = ()
    """The last mass outage of the cluster, and that of the node's zone."""
    other_control_plane: str | None = None
    """A control-plane node that has our taint, or is about to."""
    rate_limit_slots: tuple[datetime, ...] = ()
    """When each other node that was tainted without proof stops counting against the rate limit."""
    workloads: Workloads | None = None
    """None until the node's pods and volumes have been read."""
    maintenances: tuple[Maintenance, ...] = ()
    """The node's open NodeMaintenances."""
    maintenance_closed: datetime | None = None
    """When this process last saw one of them close."""
    has_bmc: bool = False
    fenced: bool = False
    """Its BMC or the fence endpoint has just confirmed that the machine is off."""
    powering_on: bool = False
    """This leader stored the power-on that is on the Node, and has not seen it take effect."""
