"""What the service's Events say."""

from nodekeeper_common import log
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.events import Events
from oos_operator.policy.verdicts import (
    AddTaint,
    Adopt,
    Change,
    ClearMark,
    DropFence,
    Fence,
    NotePowerOn,
    PowerOn,
    RemoveTaint,
    Withhold,
)
from oos_operator.resources.out_of_service import ANNOTATION

_TAINT = "the out-of-service taint"
_WORDS = {
    AddTaint: ("OutOfServiceTaintAdded", "Added", "add", _TAINT),
    RemoveTaint: ("OutOfServiceTaintRemoved", "Removed", "remove", _TAINT),
    Adopt: ("OutOfServiceTaintAdopted", "Adopted", "adopt", _TAINT),
    ClearMark: ("OutOfServiceMarkCleared", "Cleared", "clear", f"the annotation {ANNOTATION}"),
    DropFence: ("FencingStopped", "Stopped", "stop", "fencing the machine"),
    NotePowerOn: ("PoweredOn", "Switched", "switch", "the machine on"),
}


def done(events: Events, node: Node, change: Change | Fence) -> None:
    if isinstance(change, Fence):
        log.info("fencing the machine", node=node.name, reason=change.reason)
        return
    reason, did, _, subject = _WORDS[type(change)]
    events.emit(NODES, node, reason, f"{did} {subject}: {change.reason}")


def dry_run(events: Events, node: Node, verdict: Change | Fence | PowerOn) -> None:
    if isinstance(verdict, Fence):
        deed = f"fence the machine and add {_TAINT}"
    elif isinstance(verdict, PowerOn):
        deed = "switch the machine on"
    else:
        deed = " ".join(_WORDS[type(verdict)][2:])
    events.would(NODES, node, f"{deed}: {verdict.reason}")


def withheld(events: Events, node: Node, blocker: Withhold) -> None:
    message = f"Withheld ({blocker.reason}): {blocker.message}"
    events.emit(
        NODES, node, "OutOfServiceWithheld", message, warning=True, once=True, blocker=blocker
    )
