"""When each node's Ready condition last changed, and how far that date can be trusted."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from nodekeeper_common.nodes.node import Node

# Two synchronized clocks differ by less than this.
_DRIFT = timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Transition:
    stated: datetime
    """The condition's `lastTransitionTime`, but no later than when we first saw it."""
    known: datetime | None = None
    """Set if the control plane dated the change, or we saw it. A node's clock may be wrong."""
    first_seen: datetime | None = None
    """None for the `nodekeeper` command, which has no watch."""
    plausible: bool = True
    """False if `lastTransitionTime` was in the future when we first saw it."""

    @classmethod
    def of(cls, node: Node, now: datetime, *, first_seen: datetime | None = None) -> "Transition":
        stated, plausible = min(node.status_since, now), node.status_since <= now + _DRIFT
        # The kubelet stamps True and False. The control plane stamps Unknown, and the creation.
        trusted = plausible and node.ready_status in {"Unknown", None}
        return cls(stated, stated if trusted else None, first_seen, plausible)

    @property
    def since(self) -> datetime:
        return self.known or self.stated


class Transitions:
    """Each node's last transition. Standbys track them too, so a new leader loses no time."""

    def __init__(self) -> None:
        self._transitions: dict[str, Transition] = {}

    def note(self, old: Node | None, new: Node | None, now: datetime, *, watching: bool) -> None:
        """Without `watching`, this is the first list, which shows states and no changes."""
        if new is None:
            self._transitions.pop(old.uid if old else "", None)
        elif not old or _condition(old) != _condition(new):
            transition = Transition.of(new, now, first_seen=now)
            if watching and not transition.known:
                transition = Transition(transition.stated, known=now, first_seen=now)
            self._transitions[new.uid] = transition

    def of(self, node: Node, now: datetime) -> Transition:
        return self._transitions.get(node.uid) or Transition.of(node, now)


def _condition(node: Node) -> tuple[str | None, datetime, str]:
    """A quick reboot may leave the condition as it was, and still starts the count again."""
    return node.ready_status, node.status_since, node.boot_id
