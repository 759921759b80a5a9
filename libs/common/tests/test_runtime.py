import asyncio
from argparse import Namespace

import pytest

from nodekeeper_common import controller
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.runtime import Runtime
from nodekeeper_common.settings import CommonSettings
from nodekeeper_common.web import Address
from nodekeeper_sandbox.waiting import eventually

ANY_PORT = Address("127.0.0.1", 0)


@pytest.fixture
def runtime(sandbox):
    return Runtime("test", sandbox.client, CommonSettings(leader_elect=False), Namespace())


@pytest.mark.parametrize("leader_only", [False, True])
@pytest.mark.parametrize("crashes", [False, True])
async def test_a_task_that_ends_stops_the_service_with_an_error(runtime, leader_only, crashes):
    async def work():
        if crashes:
            raise KeyError("bug")

    if leader_only:
        runtime.while_leading(asyncio.Event().wait)
        runtime.while_leading(work)
    else:
        runtime.spawn("short-lived", work)
    with pytest.raises(NodekeeperError, match="a task ended"):
        await runtime.run(ANY_PORT, asyncio.Event())


async def test_a_wedged_worker_fails_the_health_check(runtime, background, monkeypatch):
    stuck = asyncio.Event()

    async def reconcile(key):
        stuck.set()
        await asyncio.Event().wait()

    runtime.control("test", reconcile, keys=lambda: ["a"])
    stop = asyncio.Event()
    running = background(runtime.run(ANY_PORT, stop))
    await stuck.wait()
    assert runtime.why_unhealthy() is None
    monkeypatch.setattr(controller, "_WEDGED_SECONDS", 0)
    assert await eventually(runtime.why_unhealthy) == "test is stuck on a"
    stop.set()
    await running
