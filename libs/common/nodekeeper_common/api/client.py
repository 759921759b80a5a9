"""One generic client over resource descriptors, with typed errors and timeouts on everything."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from nodekeeper_common import errors, log
from nodekeeper_common.api import metrics, paging
from nodekeeper_common.api.failures import describe, error_from
from nodekeeper_common.api.objects import Json, Wire
from nodekeeper_common.api.paging import Query
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.api.transport import Transport
from nodekeeper_common.clock import utc_now

T = TypeVar("T")

_LIMITS = aiohttp.ClientTimeout(total=30, sock_connect=5)
_READ_ATTEMPTS = 4

write_guard: ContextVar[Callable[[], None]] = ContextVar("write_guard", default=lambda: None)
"""This is called just before each write. In a leader's tasks, it checks the Lease."""


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    JSON = "application/json-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class WatchEvent(Wire):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(WatchEvent).decode


class Client:
    """A client of the API server.

    A read that is throttled waits for `Retry-After` and tries again. A write raises instead, so
    that its caller decides again from newer state.
    """

    def __init__(self, transport: Transport, agent: str) -> None:
        self._transport = transport
        self._agent = agent
        self.namespace = transport.namespace
        """The namespace of the kubeconfig's context, or empty. No request uses it by default."""
        self._last_reply: tuple[str, datetime] | None = None

    def clock_lead(self) -> timedelta:
        """How far our clock is ahead of the API server's, by the `Date` of its last reply."""
        if self._last_reply is None:
            return timedelta()
        date, received = self._last_reply
        try:
            lead = received - parsedate_to_datetime(date)
        except (TypeError, ValueError):
            return timedelta()
        # A lead this small means nothing: the header has whole seconds, and the reply took time to
        # arrive.
        return timedelta() if timedelta() <= lead < timedelta(seconds=2) else lead

    async def get(self, resource: Resource[T], name: str, *, namespace: str | None = None) -> T:
        return resource.decode(await self.request("GET", resource.path(namespace, name)))

    async def find(
        self, resource: Resource[T], name: str, *, namespace: str | None = None
    ) -> T | None:
        try:
            return await self.get(resource, name, namespace=namespace)
        except errors.NotFoundError:
            return None

    async def create(self, resource: Resource[T], body: Json, *, namespace: str | None = None) -> T:
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        path = resource.path(namespace or body.get("metadata", {}).get("namespace"))
        return resource.decode(await self.request("POST", path, body=body))

    async def replace(self, resource: Resource[T], body: Json, *, subresource: str = "") -> T:
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        metadata = body["metadata"]
        path = resource.path(metadata.get("namespace"), metadata["name"], subresource)
        return resource.decode(await self.request("PUT", path, body=body))

    async def patch(
        self,
        resource: Resource[T],
        name: str,
        body: Json | list[Json],
        *,
        namespace: str | None = None,
        subresource: str = "",
        how: Patch = Patch.MERGE,
    ) -> T:
        query = {"fieldManager": self._agent, "force": "true"} if how is Patch.APPLY else {}
        path = resource.path(namespace, name, subresource)
        reply = await self.request("PATCH", path, query=query, body=body, content_type=how.value)
        return resource.decode(reply)

    async def delete(
        self,
        resource: Resource[Any],
        name: str,
        *,
        namespace: str | None = None,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: str = "Background",
    ) -> None:
        preconditions = {"uid": uid, "resourceVersion": resource_version}
        options = {"preconditions": preconditions, "propagationPolicy": propagation}
        await self.request("DELETE", resource.path(namespace, name), body=options)

    async def server(self) -> tuple[int, datetime]:
        """The API server's minor version, and the time by its clock, in whole seconds."""
        async with self._open("GET", "/version", {}) as response:
            minor = msgspec.json.decode(await response.read())["gitVersion"].split(".")[1]
            return int(minor), parsedate_to_datetime(response.headers["Date"])

    def pages(self, path: str, query: Query) -> AsyncIterator[paging.Page]:
        return paging.pages(partial(self._exchange, "GET", path), query)

    async def revision(self, path: str, fields: str | None = None) -> int:
        """The resourceVersion that the server has reached."""
        query: Query = {"limit": 1, "fieldSelector": fields}
        page = paging.decode_page(await self.request("GET", path, query=query))
        return int(page.metadata.resource_version)

    async def list(
        self,
        resource: Resource[T | None],
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        cached: bool = False,
        complete: bool = False,
    ) -> list[T]:
        """List the objects. With `cached`, the answer may be a little old, but an older server need
        not scan etcd for it.

        An unreadable object is logged and left out. With `complete` it raises an error instead,
        which is for callers that would do something unsafe if they missed an object.
        """
        query = {"labelSelector": labels, "fieldSelector": fields}
        query["resourceVersion"] = "0" if cached else None
        found = []
        async for page in self.pages(resource.path(namespace), query):
            for raw in page.items or ():
                try:
                    if (item := resource.decode(raw)) is not None:
                        found.append(item)
                except errors.UnreadableError as cause:
                    if complete:
                        raise
                    log.warning("left out an object", error=str(cause))
        return found

    async def watch(
        self, path: str, query: Query, *, silence: float
    ) -> AsyncGenerator[WatchEvent | None]:
        """Yield None once connected, then events until the server ends the watch."""
        limits = aiohttp.ClientTimeout(total=None, sock_connect=5, sock_read=silence)
        async with self._open("GET", path, {**query, "watch": "true"}, limits=limits) as response:
            yield None
            # We split the lines ourselves, because aiohttp's reader fails on a very long line.
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(_decode_event, filter(None, lines)):
                    if event.type == "ERROR":
                        raise error_from(0, bytes(event.object))
                    yield event

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> bytes:
        return await self._exchange(
            method, path, query or {}, aiohttp.ClientResponse.read, body, content_type
        )

    async def _exchange(
        self,
        method: str,
        path: str,
        query: Query,
        read: Callable[[aiohttp.ClientResponse], Awaitable[T]],
        body: object = None,
        content_type: str = "application/json",
    ) -> T:
        attempt = 1
        while True:
            try:
                async with self._open(method, path, query, body, content_type) as response:
                    reply = await read(response)
                if response.content_type == "text/html":  # This is a login page, or the wrong port.
                    raise errors.ApiError(f"{self._transport.host} is not a Kubernetes API server")
                return reply
            except errors.ApiError as error:
                renewed = error.status == 401 and attempt == 1
                throttled = method == "GET" and error.retry_after and attempt < _READ_ATTEMPTS
                if not (renewed or throttled):
                    raise
                attempt += 1
                await asyncio.sleep(error.retry_after)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Query,
        body: object = None,
        content_type: str = "application/json",
        *,
        limits: aiohttp.ClientTimeout = _LIMITS,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if given := {key: value for key, value in query.items() if value is not None}:
            path = f"{path}?{urlencode(given)}"
        # Compressing a large list costs the API server more time than sending it.
        headers = {"Content-Type": content_type, "Accept-Encoding": "identity"}
        if method != "GET":
            write_guard.get()()
        host, code = self._transport.host, "<error>"
        try:
            try:
                response = await self._transport.send(method, path, headers, body, limits)
                code = str(response.status)
                self._last_reply = response.headers.get("Date", ""), utc_now()
            finally:
                metrics.REQUESTS.labels(code, method, host).inc()
            async with response:
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    raise error_from(response.status, await response.read(), retry_after)
                yield response
        except (aiohttp.ClientError, OSError) as cause:
            message = f"cannot reach the API server at {host}: {describe(cause)}"
            raise errors.UnreachableError(message) from None


@asynccontextmanager
async def connect(
    agent: str, kubeconfig: str | None = None, context: str | None = None
) -> AsyncIterator[Client]:
    """Raises UsageError for a bad kubeconfig. Nothing is sent until the first request."""
    transport = await Transport.open(agent, kubeconfig, context)
    try:
        yield Client(transport, agent)
    finally:
        await transport.close()
