"""One generic client over resource descriptors, with typed errors and timeouts on everything."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from nodekeeper_common import errors
from nodekeeper_common.api import metrics, phrases
from nodekeeper_common.api.objects import Json, Wire
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.api.transport import Transport
from nodekeeper_common.clock import utc_now

T = TypeVar("T")
Query = Mapping[str, str | int | None]

PAGE_SIZE = 500
_LIMITS = aiohttp.ClientTimeout(total=30, sock_connect=5)
_READ_ATTEMPTS = 4
_LONGEST_RETRY_AFTER = 60
_ERRORS = {
    404: errors.NotFoundError,
    409: errors.ConflictError,
    410: errors.ExpiredError,
    422: errors.InvalidError,
    429: errors.ThrottledError,
}

write_guard: ContextVar[Callable[[], None]] = ContextVar("write_guard", default=lambda: None)
"""Called just before each write. A leader's tasks inherit one that checks its Lease."""


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    JSON = "application/json-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class _ListMetadata(Wire):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class Page(Wire):
    metadata: _ListMetadata
    # Left undecoded, so that one odd object can't spoil its page.
    items: list[msgspec.Raw] | None = None


class WatchEvent(Wire):
    type: str
    object: msgspec.Raw


_decode_page = msgspec.json.Decoder(Page).decode
_decode_event = msgspec.json.Decoder(WatchEvent).decode


class Client:
    """Reads wait out a `Retry-After`. Writes raise it instead, so that they are decided afresh."""

    def __init__(self, transport: Transport, agent: str) -> None:
        self._transport = transport
        self._agent = agent
        self.namespace = transport.namespace
        """That of the kubeconfig's context, or empty. No request assumes it."""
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
        # The header has whole seconds, and the reply took a while to come.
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

    async def pages(self, path: str, query: Query) -> AsyncIterator[Page]:
        """The server prepares each page while the caller decodes the one before."""

        async def fetch(token: str | None) -> Page:
            paging = {**query, "limit": PAGE_SIZE, "continue": token}
            return _decode_page(await self.request("GET", path, query=paging))

        page = await fetch(None)
        while page.metadata.token:
            following = asyncio.create_task(fetch(page.metadata.token))
            try:
                await asyncio.sleep(0.001)  # Lets the request go out.
                yield page
                page = await following
            finally:
                following.cancel()
        yield page

    async def list(
        self,
        resource: Resource[T | None],
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        cached: bool = False,
    ) -> list[T]:
        """With `cached` the answer may lag, but spares older servers a scan of etcd."""
        version = "0" if cached else None
        query = {"labelSelector": labels, "fieldSelector": fields, "resourceVersion": version}
        return [
            item
            async for page in self.pages(resource.path(namespace), query)
            for item in map(resource.decode, page.items or ())
            if item is not None
        ]

    async def watch(
        self, path: str, query: Query, *, silence: float
    ) -> AsyncGenerator[WatchEvent | None]:
        """Yield None once connected, then events until the server ends the watch."""
        limits = aiohttp.ClientTimeout(total=None, sock_connect=5, sock_read=silence)
        async with self._open("GET", path, {**query, "watch": "true"}, limits=limits) as response:
            yield None
            # Split by hand: aiohttp's line reader fails on a very long line.
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(_decode_event, filter(None, lines)):
                    if event.type == "ERROR":
                        raise _error(0, bytes(event.object))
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
        attempt = 1
        while True:
            try:
                async with self._open(method, path, query or {}, body, content_type) as response:
                    reply = await response.read()
                if response.content_type == "text/html":  # A login page, or the wrong port.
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
                    raise _error(response.status, await response.read(), retry_after)
                yield response
        except (aiohttp.ClientError, OSError) as cause:
            message = f"cannot reach the API server at {host}: {_describe(cause)}"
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


def _describe(cause: Exception) -> str:
    match cause:
        case TimeoutError():
            return "no answer in time"
        case aiohttp.ClientConnectorCertificateError():
            return f"its certificate is not trusted ({cause.certificate_error})"
        case aiohttp.ClientConnectorError():
            refused = isinstance(cause.os_error, ConnectionRefusedError)
            return "connection refused" if refused else str(cause.os_error)
    # Not the error's own text, which can quote the request's headers.
    return "the connection was lost"


class _Cause(Wire):
    reason: str = ""
    message: str = ""


class _Details(Wire):
    causes: tuple[_Cause, ...] = ()
    retry_after_seconds: int = 0


class _Status(Wire):
    code: int = 0
    message: str = ""
    details: _Details | None = None


def _error(code: int, body: bytes, retry_after: str = "") -> errors.ApiError:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        status = _Status(message=body[:200].decode(errors="replace").strip())
    code, details = code or status.code, status.details or _Details()
    kind, message = _ERRORS.get(code, errors.ApiError), status.message or f"HTTP {code}"
    if code == 401:
        message = "the API server refused our credentials: check the kubeconfig or the account"
    elif code == 403 and (refusal := phrases.rbac_refusal(message)):
        kind, message = errors.MissingPermissionError, f"missing permission: {refusal}"
    elif budgets := [each.message for each in details.causes if each.reason == "DisruptionBudget"]:
        message = " ".join(budgets)  # A refused eviction names its budget only here.
    seconds = int(retry_after) if retry_after.isdecimal() else details.retry_after_seconds
    return kind(message, status=code, retry_after=min(seconds, _LONGEST_RETRY_AFTER))
