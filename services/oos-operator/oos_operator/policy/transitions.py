"""Since when each node's Ready condition has had its value, and who says so."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from nodekeeper_common.nodes.node import Node

# Two clocks that are kept in step differ by less.
_DRIFT = timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Transition:
    stated: datetime
    """What the Node says, but no later than when we first saw it."""
    known: datetime | None = None
    """By the control plane's stamp, or because we saw the change. Never by the node's clock."""
    first_seen: datetime | None = None
    """None for a single look at the cluster."""
    plausible: bool = True
    """False if what the Node says was still to come when we first saw it."""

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
    """Every replica keeps them, so that a new leader knows what the last one saw."""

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


def _condition(node: Node) -> tuple[str | None, datetime]:
    return node.ready_status, node.status_since
