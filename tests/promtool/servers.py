"""Debian's real Prometheus and Alertmanager, on loopback and under a path prefix."""

import json
import os
import shutil
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aiohttp import web

from nodekeeper_common.outbound.server import OutboundError, Server
from nodekeeper_sandbox import processes
from nodekeeper_sandbox.waiting import eventually

_UNPACKED = Path(__file__).parents[2] / "build/prometheus/usr/bin"


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:{_UNPACKED}")
    assert found, f"{name} is needed: put it on your path, or let .ci/run unpack it"
    return found


class Running:
    def __init__(self, command, folder):
        self.port = processes.free_port()
        self.url = f"http://127.0.0.1:{self.port}/under/here"
        flags = [f"--web.listen-address=127.0.0.1:{self.port}", f"--web.external-url={self.url}"]
        self._command, self._log = [*command, *flags], folder / "log"
        self.process = processes.Process(self._command, self._log)

    async def restart(self):
        self.process.kill()
        self.process = processes.Process(self._command, self._log)
        await eventually(self.is_ready, "the server to be ready again")

    async def ask(self, method, path, **more):
        answer = await Server("it", "TEST", self.url).request(method, path, **more)
        assert answer.status == 200, answer.body
        return answer.body

    async def is_ready(self):
        if self.process.status is not None:
            raise RuntimeError(self.process.output())
        try:
            return await self.ask("GET", "/-/ready")
        except OutboundError:
            return False


class Alertmanager(Running):
    """An alert with `mutes="yes"` inhibits those with `muted="yes"`."""

    async def fire(self, *, seconds=3600, **labels):
        """With no seconds, it resolves the alert."""
        alert = {"labels": labels, "startsAt": _from_now(-60), "endsAt": _from_now(seconds)}
        await self.ask("POST", "/api/v2/alerts", json=[alert])

    async def silence(self, **labels):
        matchers = [{"name": k, "value": v, "isRegex": False} for k, v in labels.items()]
        times = {"startsAt": _from_now(0), "endsAt": _from_now(3600)}
        silence = {"matchers": matchers, "createdBy": "test", "comment": "test", **times}
        await self.ask("POST", "/api/v2/silences", json=silence)

    async def silences(self):
        return json.loads(await self.ask("GET", "/api/v2/silences"))


@asynccontextmanager
async def in_front_of(running, rewrite):
    """A proxy, for what only other servers do. `rewrite` may answer a request in its place."""

    async def handle(request):
        if (answer := rewrite(request)) is not None:
            return answer
        query = list(request.query.items())
        body = await request.json() if request.can_read_body else None
        return web.Response(
            body=await running.ask(request.method, request.path, query=query, json=body)
        )

    runner, port = web.ServerRunner(web.Server(handle, access_log=None)), processes.free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        await runner.cleanup()


def _from_now(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@asynccontextmanager
async def _served(running):
    try:
        await eventually(running.is_ready, "the server to be ready")
        yield running
    finally:
        running.process.kill()


def open_prometheus(folder, **settings):
    """It scrapes nothing: a query makes its own series, as with `vector(1)`."""
    folder.mkdir(exist_ok=True)
    config = folder / "config.yml"
    config.write_text(json.dumps(settings))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data"]
    return _served(Running([program("prometheus"), *flags], folder))


def open_alertmanager(folder):
    folder.mkdir(exist_ok=True)
    config = folder / "config.yml"
    (folder / "usr").symlink_to(_UNPACKED.parent)  # Where the unpacked one finds its templates.
    rule = {"source_matchers": ['mutes="yes"'], "target_matchers": ['muted="yes"']}
    nobody = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    config.write_text(json.dumps(nobody | {"inhibit_rules": [rule]}))
    # With any address for its peers, it would listen on every interface.
    flags = [f"--config.file={config}", f"--storage.path={folder}", "--cluster.listen-address="]
    return _served(Alertmanager([program("prometheus-alertmanager"), *flags], folder))
