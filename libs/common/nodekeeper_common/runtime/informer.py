"""Keeps a store in step with the API: a list, then a watch."""

import asyncio
import random
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing
from dataclasses import replace
from datetime import datetime
from typing import TypeVar, cast

import msgspec

from nodekeeper_common import log
from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import ApiObject, Json, name_in
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import Clock, utc_now
from nodekeeper_common.errors import (
    ApiError,
    ConflictError,
    ExpiredError,
    MissingSubresourceError,
    NotFoundError,
    UndoneError,
    UnreachableError,
    UnreadableError,
)
from nodekeeper_common.runtime import metrics
from nodekeeper_common.runtime.replies import differences
from nodekeeper_common.runtime.store import Store, looks_the_same
from nodekeeper_common.text import listing

R = TypeVar("R", bound=ApiObject)

_WRITES_REMEMBERED = 256
_CATCH_UP_PAUSES = (0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)


class Informer(Store[R]):
    """A cache that shows its own writes at once, so that the next decision always sees them.

    The server is asked to end each watch within `watch_seconds`. A watch that stays silent for a
    quarter longer than that is taken for dead, and is replaced.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource[R | None],
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        clock: Clock = utc_now,
        watch_seconds: int = 20,
        optional: bool = False,
    ) -> None:
        """An `optional` kind counts as empty for as long as its CRD is missing."""
        super().__init__()
        self.resource = resource
        self.synced = asyncio.Event()
        self.problem: str | None = f"{resource.plural} are not synced yet"
        """Why the cache may be stale, or None while the watch is up."""
        self._recovered_at: datetime | None = None
        self._client, self._clock, self._watch_seconds = client, clock, watch_seconds
        self._optional = optional
        self._path = resource.path(namespace)
        self._query = {"labelSelector": labels, "fieldSelector": fields}
        # RBAC may allow only this one name, so every request must keep that selector.
        self._own_name = fields if fields and fields.startswith("metadata.name=") else None
        self._position = 0  # The resourceVersion up to which everything has been seen.
        # The versions of objects that we know from replies and that the watch has not reached yet.
        self._ahead: dict[str, int] = {}
        self._unreadable: set[str] = set()
        self._may_be_restored = False  # Whether etcd may have been restored since we last listed.
        # For each key, the version that our last write produced and a hash of that write.
        self._last_writes: dict[str, tuple[str, int]] = {}
        self._failures = 0
        self._problems = log.Problems()
        self._recovery_handlers: list[Callable[[], None]] = []
        self._undone_handlers: list[Callable[[R, UndoneError], None]] = []

    @property
    def recovered_at(self) -> datetime | None:
        """When the watch last came back after a failure."""
        # If our clock jumps back, a wait that starts at this time must still end.
        if self._recovered_at:
            self._recovered_at = min(self._recovered_at, self._clock())
        return self._recovered_at

    def on_recovery(self, handler: Callable[[], None]) -> None:
        self._recovery_handlers.append(handler)

    def on_undone(self, handler: Callable[[R, UndoneError], None]) -> None:
        self._undone_handlers.append(handler)

    async def patch(
        self,
        item: R,
        body: Json,
        *,
        subresource: str = "",
        how: Patch = Patch.MERGE,
        undone: Callable[[R], Iterable[str]] | None = None,
    ) -> R:
        """Patch exactly this version of the object, or refresh the cache and raise ConflictError.

        Returns the stored object, which admission may have changed. `undone` is given that object
        and names the intended changes that it lacks. If it names any, this raises UndoneError.
        Without `undone`, a write counts as undone if it changed nothing although it asked for a
        change.
        """
        metadata = {**body.get("metadata", {}), "resourceVersion": item.resource_version}
        try:
            reply = await self._client.patch(
                replace(cast("Resource[bytes]", self.resource), decode=bytes),
                item.name,
                {**body, "metadata": metadata},
                namespace=item.namespace,
                subresource=subresource,
                how=how,
            )
        except ConflictError:
            await self.refresh(item.name, item.namespace)
            raise
        except NotFoundError as cause:
            found = await self.refresh(item.name, item.namespace) if subresource else None
            if found and found.uid == item.uid:
                message = (
                    f"the installed {self.resource.kind} CRD lacks the {subresource} subresource: "
                    "install this chart's CRD (crds.enabled=true)"
                )
                raise MissingSubresourceError(message, status=cause.status) from None
            raise ConflictError(str(cause), status=cause.status) from None
        if (written := self.resource.decode(reply)) is None:
            return item
        self.absorb(written)
        repeated = self._repeats(item, body, written)
        if undone:
            self._check(written, undone(written))
        # If admission changes the object anew each time that we repeat a write, each write would
        # cause the next one for ever.
        unchanged = looks_the_same(item, written)
        if (unchanged and not undone) or (repeated and not unchanged):
            self._check(written, differences(msgspec.to_builtins(body), msgspec.json.decode(reply)))
        return written

    def _repeats(self, item: R, body: Json, written: R) -> bool:
        """Whether our previous write had the same body, and produced the version just patched."""
        digest, last = hash(msgspec.json.encode(body)), self._last_writes.pop(item.key, None)
        self._last_writes[item.key] = written.resource_version, digest
        if len(self._last_writes) > _WRITES_REMEMBERED:
            del self._last_writes[next(iter(self._last_writes))]
        return last == (item.resource_version, digest)

    def _check(self, written: R, undone: Iterable[str]) -> None:
        if parts := list(undone):
            message = (
                f"admission undid our change to {listing(parts)}: "
                "exempt this service from the mutating webhook or policy that does so"
            )
            error = UndoneError(message, status=200)
            for handler in self._undone_handlers:
                handler(written, error)
            raise error

    async def refresh(self, name: str, namespace: str | None = None) -> R | None:
        """Read one object from the API server, and cache it. Only the watch removes objects."""
        item = await self._client.find(self.resource, name, namespace=namespace)
        self.absorb(item)
        return item

    async def catches_up(self, small_namespace: str) -> bool:
        """Whether the cache has every change that was made before this call, or soon gets it.

        Any list names the server's revision, and that of a small namespace costs least. A watch
        gets that far only with a later change of its own kind, so on a quiet cluster this is False.
        """
        before = self._position
        revision = await self._client.revision(self.resource.path(small_namespace))
        if before > revision:
            return False  # etcd was restored, so the cache is wrong.
        for pause in _CATCH_UP_PAUSES:
            await asyncio.sleep(pause)
            if self._position >= revision:
                return not (self.problem or self._unreadable)
        return False

    def absorb(self, item: R | None) -> None:
        """Cache the reply to a read or a write, unless the cache has a newer version.

        The object must match this informer's selectors.
        """
        if item is None:
            return
        key, version = item.key, int(item.resource_version)
        if version > max(self._position, self._ahead.get(key, 0)):
            self._ahead[key] = version
            self.put(key, item)

    async def load(self) -> None:
        """List the objects once, and drop those that are gone.

        A command needs no more than this.
        """
        # Versions go backwards when etcd is restored, so a new list replaces all that we knew.
        self._ahead.clear()
        self._unreadable.clear()
        vanished = set(self.keys())
        async for page in self._client.pages(self._path, self._query):
            self._position = int(page.metadata.resource_version or self._position)
            for raw in page.items or ():
                vanished.discard(self._apply(raw)[0])
        self._ahead = {key: at for key, at in self._ahead.items() if at > self._position}
        for key in vanished - self._ahead.keys():
            self.put(key, None)
        self.synced.set()

    async def run(self) -> None:
        listed = False
        while True:
            try:
                if not listed:
                    await self.load()
                    listed, self._may_be_restored = True, False
                    if not self._failures:  # The cache is current, even before the watch starts.
                        self.problem = None
                listed = await self._watch()
            except (ApiError, msgspec.DecodeError) as cause:
                if self._optional and isinstance(cause, NotFoundError):
                    listed = False
                    await self._wait_for_crd()
                    continue
                # A 504 means that the server is behind our version, as after a restore.
                status = getattr(cause, "status", 0)
                if isinstance(cause, ExpiredError) or status == 504:
                    listed = False
                # While the server was unreachable, etcd may have been restored and then have passed
                # our version again. Only a new list would show what the restore reverted.
                self._may_be_restored |= isinstance(cause, UnreachableError) or status >= 500
                await self._back_off(cause)

    async def _watch(self) -> bool:
        """Returns whether the next watch can go on from this one, without a new list."""
        seconds = self._watch_seconds
        query = {
            **self._query,
            "resourceVersion": self._position,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": random.randint(seconds - seconds // 4, seconds),
        }
        contact = metrics.WATCH_CONTACT.labels(self.resource.plural)
        started, position, received = time.monotonic(), self._position, False
        events = self._client.watch(self._path, query, silence=seconds * 1.25)
        async with aclosing(events):
            async for event in events:
                contact.set_to_current_time()
                if event is None:
                    # We list again only once the server answers, so that an outage costs a single
                    # list.
                    if self._may_be_restored:
                        return False
                    self._connected()
                    continue
                if event.type == "BOOKMARK":
                    version = int(name_in(event.object).resource_version)
                else:
                    _, version = self._apply(event.object, deleted=event.type == "DELETED")
                received |= version >= self._position
                self._position = max(self._position, version)
                self._failures = 0
                self._problems.resolve(None)
        if time.monotonic() - started < 0.5 and self._position == position:
            raise ApiError("the API server ends the watch at once")
        if not received:
            await self._check_history()
        return True

    async def _check_history(self) -> None:
        """Detect a restore of etcd.

        The server accepts a watch from a version that it has not reached, and that watch stays
        silent.
        """
        position = self._position
        # Any other selector would make the server scan all objects.
        if await self._client.revision(self._path, self._own_name) < position:
            raise ExpiredError("the API server has gone back in time, as after a restore of etcd")

    def _apply(self, raw: msgspec.Raw, *, deleted: bool = False) -> tuple[str, int]:
        item, readable = None, True
        try:
            item = self.resource.decode(raw)
        except UnreadableError as cause:  # One bad object must not stop the watch.
            readable, error = False, str(cause)
        named = item or name_in(raw)
        key, version = named.key, int(named.resource_version)
        if not readable:
            log.warning("cannot read an object", kind=self.resource.kind, key=key, error=error)
        (self._unreadable.discard if readable or deleted else self._unreadable.add)(key)
        if version < self._ahead.get(key, 0):
            return key, version
        self._ahead.pop(key, None)
        # An unreadable object still exists, so the cache keeps its last readable version.
        if readable:
            self.put(key, item)
        if deleted:
            self.put(key, None)
        return key, version

    def _connected(self) -> None:
        if self.problem is None:
            return
        self.problem = None
        if self._failures:
            self._recovered_at = self._clock()
            log.info("watch is back", resource=self.resource.plural)
            for handler in self._recovery_handlers:
                handler()

    async def _wait_for_crd(self) -> None:
        for key in self.keys():
            self.put(key, None)
        self.problem, self._failures = None, 0
        self.synced.set()
        # If this series stayed, it would look like a stale watch.
        metrics.WATCH_CONTACT.remove_by_labels({"resource": self.resource.plural})
        await asyncio.sleep(self._watch_seconds / 2)

    async def _back_off(self, cause: Exception) -> None:
        if isinstance(cause, NotFoundError):
            name = f"{self.resource.plural}.{self.resource.api_version}"
            cause = ApiError(f"the API server does not serve {name}: install its CRD")
        self._failures += 1
        self.problem = f"cannot watch {self.resource.plural}: {cause}"
        self._problems.report(None, "cannot watch; retrying", cause, resource=self.resource.plural)
        delay = backoff(self._failures, first=0.2, longest=8)
        await asyncio.sleep(max(delay, getattr(cause, "retry_after", 0)))
