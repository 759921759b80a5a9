"""A fence endpoint on loopback, which powers off the mortal machines, slowly and unreliably."""

import random
import socket
from contextlib import asynccontextmanager

from aiohttp import web

from nodekeeper_common.nodes import marks
from tests.chaos.world import MORTAL


class Fences:
    def __init__(self, world, checker, seed):
        self.world, self.checker = world, checker
        self._dice = random.Random(f"{seed}/fences")
        self._asked, self._confirmed = set(), set()
        """Each has the boots of machines, as a name and a boot ID."""
        checker.nodes.on_change(self._node_changed)

    @asynccontextmanager
    async def serving(self):
        """Yields oos-operator's settings for it."""
        token = self.world.sandbox.plane.folder / "fence-token"
        token.write_text("chaos")
        listener = socket.create_server(("127.0.0.1", 0))
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/fence"
            yield {"FENCE_URL": url, "FENCE_TOKEN_FILE": str(token)}
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        name = (await request.json())["node"]
        machine = self.world.kubelets.nodes[name]
        self.checker.seen["fence requests"] += 1
        # A mortal machine can come back while a request is on its way, so that is no fault.
        self.checker.require(name in MORTAL, f"a live or held machine was fenced: {name}")
        if (name, machine.boot_id) not in self._asked:
            self._asked.add((name, machine.boot_id))
            return web.Response(status=202)
        if self._dice.random() < 0.2:
            return web.Response(status=500)
        if name in MORTAL:
            await self.world.power(name, on=False)
        self._confirmed.add((name, machine.boot_id))
        return web.Response(status=204)

    def _node_changed(self, old, new):
        taint = marks.OUT_OF_SERVICE_TAINT
        if not (old and new) or self.checker.nodes.problem:
            return
        if new.has_taint(taint) and not old.has_taint(taint):
            confirmed = (new.name, new.boot_id) in self._confirmed
            self.checker.require(confirmed, f"out of service before it was fenced: {new.name}")
