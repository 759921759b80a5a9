"""The HTTP side of a service: probes and metrics, on uvicorn."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, generate_latest
from prometheus_fastapi_instrumentator import Instrumentator


def bare_app() -> FastAPI:
    return FastAPI(openapi_url=None, docs_url=None, redoc_url=None)


def add_probe(app: FastAPI, path: str, check: Callable[[], str | None]) -> None:
    async def probe() -> Response:
        problem = check()
        return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)

    app.add_api_route(path, probe)


def probe_app(probes: Mapping[str, Callable[[], str | None]]) -> FastAPI:
    app = bare_app()
    for path, check in probes.items():
        add_probe(app, path, check)

    # This route is async so that it runs on the event loop, where collectors can safely read the
    # caches.
    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(REGISTRY), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    Instrumentator(should_ignore_untemplated=True).instrument(app)
    return app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The runtime handles signals once, for all of its servers.


async def serve(app: FastAPI, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
    """Serve until cancelled, then finish the requests that have begun."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=2,
        # This is longer than the API server keeps an idle connection, so we never close one that it
        # is about to use.
        timeout_keep_alive=120,
    )
    config.load()
    config.ssl = tls
    server = _Server(config)
    serving = asyncio.ensure_future(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving
