"""The HTTPS server of the two webhooks."""

import asyncio
import socket
import ssl
import time
from functools import partial

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.requests import ClientDisconnect

from myapp_operator import metrics
from myapp_operator.webhooks import access, admission
from nodekeeper_common import log
from nodekeeper_common.api.client import Client
from nodekeeper_common.service import web

_LARGEST_BODY = 8 * 2**20
_BODY_SECONDS = 30  # The longest that an API server waits for a webhook.
_QUIET_SECONDS = 1
_LONGEST_DRAIN_SECONDS = 5
_JUDGES = {"validate": admission.validate, "mutate": admission.mutate}


class WebhookServer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.app = web.bare_app()
        self._draining = False
        self._last_request = float("-inf")
        for name in _JUDGES:
            self.app.add_route(f"/{name}", partial(self._handle, name), methods=["POST"])
            for result in ("allowed", "denied", "error"):
                metrics.WEBHOOK_REQUESTS.labels(name, result)

    async def run(self, listener: socket.socket, tls: ssl.SSLContext) -> None:
        serving = asyncio.ensure_future(web.serve(self.app, listener, tls))
        try:
            await asyncio.shield(serving)
        finally:
            await self._drain()
            serving.cancel()
            await asyncio.wait([serving])

    async def _drain(self) -> None:
        # The API server keeps using its open connections after we have left the Service, and
        # doesn't retry a review whose connection closes. So from now on, each reply asks it to
        # close the connection.
        self._draining, deadline = True, time.monotonic() + _LONGEST_DRAIN_SECONDS
        while (left := min(self._last_request + _QUIET_SECONDS, deadline) - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def _handle(self, name: str, request: Request) -> Response:
        self._last_request = time.monotonic()
        with metrics.WEBHOOK_TIME.labels(name).time():
            result, response = await _answer(self._client, name, request)
        metrics.WEBHOOK_REQUESTS.labels(name, result).inc()
        if self._draining:
            response.headers["Connection"] = "close"
        return response


async def _answer(client: Client, name: str, request: Request) -> tuple[str, Response]:
    try:
        if (body := await _read(request)) is None:
            return "error", PlainTextResponse("the review is larger than 8 MiB\n", 413)
        asked, answer = admission.review(_JUDGES[name], body)
    except (ClientDisconnect, TimeoutError):
        return "error", PlainTextResponse("the review did not arrive in full\n", 400)
    except admission.MalformedReviewError as cause:
        return "error", PlainTextResponse(f"{cause}\n", 400)
    answer = await access.authorized(client, asked.request, answer)
    reply = admission.reply_to(asked, answer)
    if answer.refusal:
        log.info("refused a MyApp", reason=answer.refusal)
    return "denied" if answer.refusal else "allowed", Response(reply, media_type="application/json")


async def _read(request: Request) -> bytes | None:
    """Return the body, or None as soon as it is known to be too large."""
    if int(request.headers.get("content-length", 0)) > _LARGEST_BODY:
        return None
    body = bytearray()
    async with asyncio.timeout(_BODY_SECONDS):
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_BODY:
                return None
    return bytes(body)
