"""A proxy in front of the real API server that records requests and injects faults."""

import asyncio
import json
import math
import random
import re
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from nodekeeper_sandbox.control_plane import ControlPlane

_FORWARDED = ("Authorization", "Content-Type", "Accept", "User-Agent")
_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}


@dataclass
class Request:
    method: str
    """The HTTP method, or WATCH."""
    path: str
    """The path, including the query."""
    body: bytes
    status: int | None = None
    """The real server's answer, once it has given one."""
    refusal: str | None = None
    """The message, if RBAC refused."""

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Fail:
    """Answer with an error; with `applied`, after the real server has taken the request."""

    status: int = 500
    applied: bool = False
    retry_after: int | None = None


@dataclass(frozen=True)
class Drop:
    """Close the connection without an answer."""

    applied: bool = False


@dataclass(frozen=True)
class Before:
    """Await a function before passing the request on, to make a competing write or a delay."""

    call: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class After:
    """Await a function after the server has applied the request, before the client hears of it."""

    call: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Rewrite:
    """Change the JSON body of the request. To the client, this looks like a mutating webhook."""

    change: Callable[[Any], object]


Fault = Fail | Drop | Before | After | Rewrite


@dataclass
class Rule:
    fault: Fault
    method: str
    path: str
    when: Callable[[Request], bool]
    times: float
    hits: int = 0

    def lift(self) -> None:
        self.times = 0

    def matches(self, request: Request) -> bool:
        return bool(
            self.hits < self.times
            and re.fullmatch(self.method, request.method)
            and re.search(self.path, request.path)
            and self.when(request)
        )


@dataclass(eq=False)
class _Watch:
    path: str
    upstream: aiohttp.ClientResponse | None = None
    """None until the real server has answered."""
    silent: bool = False
    last_words: bytes = b""
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Proxy:
    def __init__(self, plane: ControlPlane) -> None:
        self.requests = deque[Request](maxlen=100_000)
        self._plane = plane
        self._rules: list[Rule] = []
        self._watches: set[_Watch] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    async def start(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._plane.tls(), limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            skip_auto_headers=["Accept-Encoding"],
        )
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener).start()

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._session.close()

    def inject(
        self,
        fault: Fault,
        *,
        method: str = ".*",
        path: str = "",
        when: Callable[[Request], bool] = lambda _: True,
        times: float = math.inf,
    ) -> Rule:
        """`method` and `path` are regular expressions. The first rule that matches applies."""
        self._rules = [rule for rule in self._rules if rule.hits < rule.times]
        self._rules.append(rule := Rule(fault, method, path, when, times))
        return rule

    def inject_randomly(self, fault: Fault, chance: float, dice: random.Random) -> Rule:
        return self.inject(fault, when=lambda _: dice.random() < chance)

    def cut(self) -> Rule:
        """Make the API server unreachable, until the rule is lifted."""
        rule = self.inject(Drop())
        self.close_watches()
        return rule

    def silence_watches(self, path: str = "") -> None:
        """The open watches stay open, and never deliver another byte."""
        for watch in self._matching(path):
            watch.silent = True

    def close_watches(self, path: str = "", *, expired: bool = False) -> None:
        """End the open watches; with `expired`, with a 410."""
        for watch in self._matching(path):
            watch.last_words = json.dumps(_EXPIRED).encode() + b"\n" if expired else b""
            watch.over.set()
            if watch.upstream:
                watch.upstream.close()

    def writes(self, path: str = "") -> list[Request]:
        """The writes so far whose path matches, leaving out those to Leases and the history."""
        return [
            request
            for request in self.requests
            if request.method not in {"GET", "WATCH"}
            and not re.search("/leases|/nodekeeper-history-", request.path)
            and re.search(path, request.path)
        ]

    def _matching(self, path: str) -> list[_Watch]:
        return [watch for watch in self._watches if re.search(path, watch.path)]

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        method = "WATCH" if incoming.query.get("watch") == "true" else incoming.method
        request = Request(method, incoming.raw_path, await incoming.content.read())
        self.requests.append(request)
        fault = None
        if rule := next((rule for rule in self._rules if rule.matches(request)), None):
            rule.hits += 1
            fault = rule.fault
        if isinstance(fault, Before):
            await asyncio.shield(asyncio.ensure_future(fault.call()))
        if isinstance(fault, Rewrite):
            request.body = json.dumps(fault.change(request.json())).encode()
        if isinstance(fault, Fail | Drop) and (method == "WATCH" or not fault.applied):
            return _refuse(incoming, fault)
        # A watch counts as open from here on, so that no fault misses one that is on its way.
        watch = _Watch(request.path) if method == "WATCH" else None
        if watch:
            self._watches.add(watch)
        try:
            response = await self._forward(incoming, request, watch)
        except (aiohttp.ClientError, OSError):
            return _refuse(incoming, Drop())
        finally:
            self._watches.discard(watch)
        if isinstance(fault, After):
            await asyncio.shield(asyncio.ensure_future(fault.call()))
        return _refuse(incoming, fault) if isinstance(fault, Fail | Drop) else response

    async def _forward(
        self, incoming: web.BaseRequest, request: Request, watch: _Watch | None
    ) -> web.StreamResponse:
        # An API server that is starting refuses everyone until it has read the roles. So, like a
        # load balancer, the proxy passes nothing to or from a server that is not ready.
        if not self._plane.serving:
            return _refuse(incoming, Drop())
        restarts = self._plane.restarts
        async with self._session.request(
            incoming.method,
            URL(self._plane.url + request.path, encoded=True),
            headers={key: incoming.headers[key] for key in _FORWARDED if key in incoming.headers},
            data=request.body or None,
        ) as upstream:
            # aiohttp repeats a GET whose server was killed, and so may reach the next server before
            # it is ready.
            if restarts != self._plane.restarts:
                return _refuse(incoming, Drop())
            request.status = upstream.status
            if watch and upstream.ok:
                return await _stream(incoming, upstream, watch)
            body = await upstream.read()
            if upstream.status == 403 and re.search(rb"cannot \w+ resource", body):
                request.refusal = json.loads(body)["message"]
            kept = ("Content-Type", "Retry-After")
            headers = {key: upstream.headers[key] for key in kept if key in upstream.headers}
            return web.Response(status=upstream.status, body=body, headers=headers)


async def _stream(
    incoming: web.BaseRequest, upstream: aiohttp.ClientResponse, watch: _Watch
) -> web.StreamResponse:
    response, rest, watch.upstream = web.StreamResponse(), b"", upstream
    await response.prepare(incoming)
    if not watch.over.is_set():
        with suppress(aiohttp.ClientConnectionError):
            async for chunk in upstream.content.iter_any():
                lines, newline, rest = (rest + chunk).rpartition(b"\n")
                if not watch.silent:
                    await response.write(lines + newline)
    if watch.silent:
        await watch.over.wait()
    await response.write(watch.last_words)
    return response


def _refuse(incoming: web.BaseRequest, fault: Fail | Drop) -> web.Response:
    if isinstance(fault, Drop):
        if incoming.transport:
            incoming.transport.abort()
        return web.Response()
    status = {"kind": "Status", "code": fault.status, "message": f"injected {fault.status}"}
    headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
    return web.json_response(status, status=fault.status, headers=headers)
