"""What a row of the step table can decide. The reconciler carries it out, and then asks again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from node_refresh.api.maintenance_status import Status
from node_refresh.blockers import Blocker
from node_refresh.cluster.jobs import Job
from node_refresh.cluster.pods import Pod
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.events import Audience


@dataclass(frozen=True)
class Notice:
    """An Event. It is emitted once what it reports has been stored."""

    reason: str
    message: str
    warning: bool = False
    audience: Audience | None = None
    counts_as: str | None = None
    """The `result` under which `node_refresh_nodes_total` counts the node."""


@dataclass(frozen=True)
class Save:
    """A new status. It is stored before anything else is done."""

    status: Status
    notice: Notice | None = None


@dataclass(frozen=True)
class Wait:
    blocker: Blocker


@dataclass(frozen=True)
class WriteNode:
    change: NodeChange
    notice: Notice | None = None
    if_refused: Callable[[str], Save] | None = None
    """What to do instead if the API server refuses the write for good. It is given the error."""


@dataclass(frozen=True)
class Evict:
    pods: Sequence[Pod]
    """All that must still go. The order is decided as they leave."""
    blocker: Blocker
    """What the status says meanwhile, and when to look again."""


@dataclass(frozen=True)
class CreateJob:
    """Create the latest run's Job, suspended."""


@dataclass(frozen=True)
class StartJob:
    job: Job


@dataclass(frozen=True)
class DeleteJob:
    job: Job


@dataclass(frozen=True)
class DeleteNode:
    pass


@dataclass(frozen=True)
class StepDown:
    """Let another replica lead, because this one's pod is on the node."""

    standby: Pod


@dataclass(frozen=True)
class Rest:
    """The table has nothing to do: the work is finished, or it waits for admission."""


Decision = (
    Save
    | Wait
    | WriteNode
    | Evict
    | CreateJob
    | StartJob
    | DeleteJob
    | DeleteNode
    | StepDown
    | Rest
)
