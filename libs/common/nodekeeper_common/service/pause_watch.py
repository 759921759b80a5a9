"""Watches the pause for a service that obeys it, and reports when it begins and ends."""

from contextlib import suppress
from datetime import datetime

from prometheus_client import Gauge

from nodekeeper_common import log
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.errors import ApiError
from nodekeeper_common.on_call.pause import NAME, PAUSES, REASON, Pause, pause_among
from nodekeeper_common.runtime.events import Audience, Emitted
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.host import Host

_RESUMED = "Resumed"


def paused_gauge() -> Gauge:
    """Only the services that obey the pause have it."""
    return Gauge("nodekeeper_paused", "1 while nothing disruptive may start.")


def watch_pause(host: Host, namespace: str, meanwhile: str) -> Informer[Pause]:
    """Start the watch. No replica leads before it has synced.

    `meanwhile` says, for the history, what the service does not do during a pause.
    """
    pauses = host.watch(PAUSES, namespace=namespace, fields=f"metadata.name={NAME}")
    paused_gauge().set_function(lambda: pause_among(pauses, host.clock()) is not None)
    controller = host.controller("pause", keys=lambda: [NAME], workers=1)
    pauses.on_change(lambda *_: controller.enqueue(NAME))
    host.on_lead(
        lambda term: term.run(controller, _PauseReporter(host, pauses, meanwhile).reconcile)
    )
    return pauses


class _PauseReporter:
    def __init__(self, host: Host, pauses: Informer[Pause], meanwhile: str) -> None:
        self._host, self._pauses, self._meanwhile = host, pauses, meanwhile
        self._reported: str | None = None
        """The last message about a pause.

        It is empty once the pause has ended, and None until we have read the history.
        """

    async def reconcile(self, _: str) -> datetime | None:
        if self._reported is None:
            self._reported = await self._last_reported()
        blocker = pause_among(self._pauses, self._host.clock())
        if (message := self._words(blocker)) != self._reported:
            self._reported, reason = message, REASON if blocker else _RESUMED
            message = message or f"the pause {'ran out' if len(self._pauses) else 'was lifted'}"
            log.info(reason, detail=message)
            if journal := self._host.journal:
                journal.record(Emitted(None, reason, message, Audience.CHAT))
        return blocker.until if blocker else None

    def _words(self, blocker: Blocker | None) -> str:
        return f"{blocker.message}; {self._meanwhile}" if blocker else ""

    async def _last_reported(self) -> str:
        """Read what an earlier leader reported, so that a restart doesn't report it again."""
        if journal := self._host.journal:
            with suppress(ApiError):
                for entry in reversed(await journal.history.latest()):
                    if entry.reason in {REASON, _RESUMED} and not entry.node:
                        return entry.message if entry.reason == REASON else ""
        return ""
