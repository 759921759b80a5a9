"""Reports what each node waits for, as an Event on the Node and in the metrics."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from ds_taint_manager.policy.decision import Open, Wait
from ds_taint_manager.settings import Settings
from nodekeeper_common.clock import format_duration
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.events import Audience, Events

# The least time between two Events about one node. A booting node's reasons change many times a
# second, and a scale-up can add a thousand nodes.
_PAUSE = timedelta(seconds=2)


class Waits:
    def __init__(self, events: Events, settings: Settings) -> None:
        self._events, self._max_wait = events, format_duration(settings.max_wait)
        self._waits: dict[str, Wait] = {}
        self._reported: dict[str, tuple[Wait, datetime]] = {}

    def __iter__(self) -> Iterator[Wait]:
        return iter(self._waits.values())

    def show(self, node: Node, wait: Wait, now: datetime) -> datetime | None:
        """Report the wait. If the Event has to be put off, this returns when to call again."""
        self._waits[node.name] = wait
        reported, at = self._reported.get(node.name, (None, now))
        if not reported or (reported.reason, reported.overdue) != (wait.reason, wait.overdue):
            if reported and reported.overdue == wait.overdue and at <= now < at + _PAUSE:
                return at + _PAUSE
            self._reported[node.name] = (wait, now)
        length = f" over {self._max_wait}" if wait.overdue else ""
        message = f"Waiting{length} for {wait.reason}"
        only_restore = wait.for_restore and not wait.awaited
        reason = "WaitingForRestore" if only_restore else "WaitingForDaemonSets"
        audience = None if wait.overdue else Audience.EVENT
        self._events.emit(
            NODES, node, reason, message, warning=wait.overdue, once=True, audience=audience
        )
        return None

    def give_up(self, node: Node, opening: Open) -> None:
        """Warn that the wait was overdue. The release came first, so `show` never did."""
        message = f"Waiting over {self._max_wait} for {', '.join(map(str, opening.awaited))}"
        self._events.emit(NODES, node, "WaitingForDaemonSets", message, warning=True, once=True)

    def end(self, name: str) -> None:
        self._waits.pop(name, None)
        self._reported.pop(name, None)
