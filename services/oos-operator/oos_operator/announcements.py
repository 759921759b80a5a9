"""What the service's Events say."""

from nodekeeper_common import log
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.events import Audience, Events
from oos_operator.policy.verdicts import (
    AddTaint,
    Adopt,
    Change,
    ClearMark,
    DropFence,
    Fence,
    Guard,
    PowerOn,
    RemoveTaint,
    Withhold,
    way_out_for,
)
from oos_operator.resources.out_of_service import ANNOTATION

_TAINT = "the out-of-service taint"
_WORDS = {
    AddTaint: ("OutOfServiceTaintAdded", "Added", "add", _TAINT),
    RemoveTaint: ("OutOfServiceTaintRemoved", "Removed", "remove", _TAINT),
    Adopt: ("OutOfServiceTaintAdopted", "Adopted", "adopt", _TAINT),
    ClearMark: ("OutOfServiceMarkCleared", "Cleared", "clear", f"the annotation {ANNOTATION}"),
    DropFence: ("FencingStopped", "Stopped", "stop", "fencing the machine"),
}


def done(events: Events, node: Node, change: Change | Fence | PowerOn) -> None:
    if isinstance(change, Fence | PowerOn):
        # Only the intent is stored so far. The Event follows once the machine responds.
        what = "fencing the machine" if isinstance(change, Fence) else "switching the machine on"
        log.info(what, node=node.name, reason=change.reason)
        return
    reason, did, _, subject = _WORDS[type(change)]
    audience = Audience.CHAT if isinstance(change, AddTaint | RemoveTaint) else None
    events.emit(NODES, node, reason, f"{did} {subject}: {change.reason}", audience=audience)


def dry_run(events: Events, node: Node, verdict: Change | Fence | PowerOn) -> None:
    if isinstance(verdict, Fence):
        action = f"fence the machine and add {_TAINT}"
    elif isinstance(verdict, PowerOn):
        action = "switch the machine on"
    else:
        action = " ".join(_WORDS[type(verdict)][2:])
    events.would(NODES, node, f"{action}: {verdict.reason}")


def powered_on(events: Events, node: Node) -> None:
    events.emit(NODES, node, "PoweredOn", "Switched the machine on: its pods and volumes have left")


def withheld(events: Events, node: Node, blocker: Withhold) -> None:
    reason, verb = "OutOfServiceWithheld", "Withheld"
    if blocker.reason is Guard.OLD_BOOT:
        reason, verb = "OutOfServiceTaintKept", f"Kept {_TAINT}"
    way_out = way_out_for(node, blocker.way_out)
    message = f"{verb} ({blocker.reason}): {blocker.message}. What to do: {way_out}"
    events.emit(NODES, node, reason, message, warning=True, once=True, blocker=blocker)
