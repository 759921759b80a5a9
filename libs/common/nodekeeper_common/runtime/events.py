"""Kubernetes Events. Emitting one also logs it, and never waits for the API."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

from nodekeeper_common import log
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject, Json
from nodekeeper_common.api.resources import EVENTS, Resource
from nodekeeper_common.backoff import backoff
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.clock import Clock, format_time
from nodekeeper_common.errors import ApiError, ConflictError, NotFoundError, UndoneError

V = TypeVar("V")

# Room for two Events about each of 5,000 nodes at once.
_CAPACITY = 10_000
_SERIES_PER_OBJECT = 8
_LONGEST_MESSAGE = 1024
_FOLD_SECONDS = 60
# The API server keeps an Event for an hour. A wait that is looked at again shows up again.
_REMIND_SECONDS = 1800
_ATTEMPTS = 6
_HOLD_REASON, _HOLD_MESSAGE = "nodekeeper.io/hold-reason", "nodekeeper.io/hold-message"


@dataclass(slots=True)
class _Series:
    suffix: str
    count: int = 0
    queued_at: float = float("-inf")


@dataclass(frozen=True, slots=True)
class _Pending:
    resource: Resource[Any]
    about: ApiObject
    reason: str
    message: str
    warning: bool
    time: str
    blocker: Blocker | None
    series: _Series


class Audience(IntEnum):
    """How far an Event goes. Each level includes the ones before it."""

    EVENT = 1
    HISTORY = 2
    CHAT = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Audit:
    """Who asked for the work that an Event is about, why, and what came of it."""

    by: str | None = None
    cause: str | None = None
    action: str | None = None
    result: str | None = None


@dataclass(frozen=True, slots=True)
class Emitted:
    """An Event that goes to the history, as the listeners in this process receive it."""

    node: str | None
    reason: str
    message: str
    audience: Audience
    audit: Audit | None = None


class Events:
    def __init__(self, client: Client, component: str, instance: str, clock: Clock) -> None:
        self._client, self._component, self._instance = client, component, instance
        self._clock = clock
        self._queue = asyncio.Queue[_Pending](_CAPACITY)
        self._histories: dict[str, dict[int, _Series]] = {}  # By UID; the latest comes last.
        self._problems = log.Problems()
        self._listeners: list[Callable[[Emitted], None]] = []

    def on_emit(self, listener: Callable[[Emitted], None]) -> None:
        """The listener gets the Events that are for the history, without their reminders."""
        self._listeners.append(listener)

    def emit(
        self,
        resource: Resource[Any],
        about: ApiObject,
        reason: str,
        message: str,
        *,
        warning: bool = False,
        once: bool = False,
        blocker: Blocker | None = None,
        node: str | None = None,
        audience: Audience | None = None,
        audit: Audit | None = None,
    ) -> None:
        """Say that something happened. Repeats are folded into one Event with a count.

        With `once`, it describes a state, such as a wait: it is left out if it repeats the last
        Event about this object, so a reconciler can call it on every pass. A `blocker` goes along
        as annotations, from which the `nodekeeper` command reads it back.

        `node` names the Node that an Event about another object concerns. Without an `audience`,
        a Warning is posted to the chat, and any other Event goes to the history.
        """
        now, identity = time.monotonic(), hash((reason, message, warning))
        history = self._histories.get(about.uid, {})
        repeat = next(reversed(history), None) == identity
        series = history.get(identity) or _Series(secrets.token_hex(8))
        if once and repeat and now - series.queued_at < _REMIND_SECONDS:
            return
        _remember(self._histories, about.uid, history, _CAPACITY)
        _remember(history, identity, series, _SERIES_PER_OBJECT)
        subject = {resource.kind.lower(): about.key}
        (log.warning if warning else log.info)(reason, **subject, detail=message)
        audience = audience or (Audience.CHAT if warning else Audience.HISTORY)
        if audience > Audience.EVENT and not (once and repeat):
            text = f"{resource.kind} {about.name}: {message}"
            if resource.kind == "Node":
                node, text = about.name, message
            for listener in self._listeners:
                listener(Emitted(node, reason, text, audience, audit))

        series.count += 1
        if repeat and now - series.queued_at < _FOLD_SECONDS:
            return
        series.queued_at = now
        text, moment = message[:_LONGEST_MESSAGE], format_time(self._clock())
        # Only the names, so that a waiting Event doesn't keep a whole object alive.
        names = ApiObject(name=about.name, namespace=about.namespace, uid=about.uid)
        try:
            self._queue.put_nowait(
                _Pending(resource, names, reason, text, warning, moment, blocker, series)
            )
        except asyncio.QueueFull:
            self._problems.report("full", "dropping Events", ApiError("too many are waiting"))

    def would(self, resource: Resource[Any], about: ApiObject, action: str) -> None:
        """Say what a dry run leaves undone."""
        self.emit(resource, about, "DryRun", f"Would {action}", once=True, audience=Audience.EVENT)

    def undone(self, resource: Resource[Any], about: ApiObject, cause: UndoneError) -> None:
        self.emit(resource, about, "WriteUndone", f"Not done: {cause}", warning=True, once=True)

    def forget_deleted(self, old: ApiObject | None, new: ApiObject | None) -> None:
        """A change handler that keeps memory flat while objects come and go."""
        if old and not new:
            self._histories.pop(old.uid, None)

    async def run(self) -> None:
        """One sender, so that in a burst Events take little from the writes that matter."""
        while True:
            await self._deliver(await self._queue.get())
            self._queue.task_done()
            if self._queue.empty():
                self._problems.resolve("full")

    async def flush(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._queue.join(), seconds)

    async def _deliver(self, event: _Pending) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await self._send(event)
            except ApiError as cause:
                self._problems.report("send", "cannot record Events", cause)
                if 400 <= cause.status < 500 and cause.status != 429:
                    return
                await asyncio.sleep(max(cause.retry_after, backoff(attempt, first=0.2, longest=8)))
            else:
                self._problems.resolve("send")
                return

    async def _send(self, event: _Pending) -> None:
        # Events about a Node, or anything else without a namespace, belong in `default`.
        namespace = event.about.namespace or "default"
        name = f"{event.about.name[:200].rstrip('.-')}.{event.series.suffix}"
        latest = {"count": event.series.count, "lastTimestamp": event.time}
        if event.series.count > 1:
            with suppress(NotFoundError):
                await self._client.patch(EVENTS, name, latest, namespace=namespace)
                return
        with suppress(ConflictError):  # An earlier attempt landed, and its answer was lost.
            metadata = {"name": name, "annotations": _annotations(event.blocker)}
            body = {"metadata": metadata, **self._describe(event), **latest}
            await self._client.create(EVENTS, body, namespace=namespace)

    def _describe(self, event: _Pending) -> Json:
        return {
            "involvedObject": {
                "apiVersion": event.resource.api_version,
                "kind": event.resource.kind,
                "namespace": event.about.namespace,
                "name": event.about.name,
                "uid": event.about.uid,
            },
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "firstTimestamp": event.time,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "reportingInstance": self._instance,
        }


def blocker_in(annotations: Mapping[str, str]) -> Blocker | None:
    """The blocker that an Event with these annotations was about."""
    reason = annotations.get(_HOLD_REASON)
    return Blocker(reason, annotations.get(_HOLD_MESSAGE, "")) if reason else None


def _annotations(blocker: Blocker | None) -> dict[str, str]:
    return {_HOLD_REASON: blocker.reason, _HOLD_MESSAGE: blocker.message} if blocker else {}


def _remember(recent: dict[Any, V], key: object, value: V, capacity: int) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > capacity:
        del recent[next(iter(recent))]
