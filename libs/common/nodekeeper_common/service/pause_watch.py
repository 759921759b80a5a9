"""Keeps the pause in sight of a service that obeys it, and tells when it begins and ends."""

from contextlib import suppress
from datetime import datetime

from prometheus_client import Gauge

from nodekeeper_common import log
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.errors import ApiError
from nodekeeper_common.on_call.pause import NAME, PAUSES, REASON, Pause, pause_among
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.host import Host

_RESUMED = "Resumed"


def watch_pause(host: Host, namespace: str, meanwhile: str) -> Informer[Pause]:
    """No replica leads before this has synced. `meanwhile` says what the service leaves undone."""
    pauses = host.watch(PAUSES, namespace=namespace, fields=f"metadata.name={NAME}")
    paused = Gauge("nodekeeper_paused", "1 while nothing disruptive may start.")
    paused.set_function(lambda: pause_among(pauses, host.clock()) is not None)
    teller = host.controller("pause", keys=lambda: [NAME], workers=1)
    pauses.on_change(lambda *_: teller.enqueue(NAME))
    host.on_lead(lambda term: term.run(teller, _Teller(host, pauses, meanwhile).reconcile))
    return pauses


class _Teller:
    def __init__(self, host: Host, pauses: Informer[Pause], meanwhile: str) -> None:
        self._host, self._pauses, self._meanwhile = host, pauses, meanwhile
        self._told: str | None = None
        """What was last said of a pause, or nothing if it has ended. None: not yet looked up."""

    async def reconcile(self, _: str) -> datetime | None:
        if self._told is None:
            self._told = await self._told_before()
        blocker = pause_among(self._pauses, self._host.clock())
        if (message := self._words(blocker)) != self._told:
            self._told, reason = message, REASON if blocker else _RESUMED
            message = message or f"the pause {'ran out' if len(self._pauses) else 'was lifted'}"
            log.info(reason, detail=message)
            if journal := self._host.journal:
                journal.record(None, reason, message)
        return blocker.until if blocker else None

    def _words(self, blocker: Blocker | None) -> str:
        return f"{blocker.message}; {self._meanwhile}" if blocker else ""

    async def _told_before(self) -> str:
        """By an earlier leader, so that a restart is no news."""
        if journal := self._host.journal:
            with suppress(ApiError):
                for entry in reversed(await journal.history.latest()):
                    if entry.reason in {REASON, _RESUMED} and not entry.node:
                        return entry.message if entry.reason == REASON else ""
        return ""
