import asyncio
import time
from argparse import Namespace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY, CollectorRegistry, Gauge

from nodekeeper_common import clock
from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.clock import MovableClock
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.runtime import controller
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service import host as host_module
from nodekeeper_common.service.address import Address
from nodekeeper_common.service.host import Host
from nodekeeper_common.service.settings import CommonSettings
from nodekeeper_sandbox.waiting import eventually

ANY_PORT = Address("127.0.0.1", 0)


@pytest.fixture
def host(sandbox):
    return Host(
        "test", sandbox.client, CommonSettings(leader_elect=False), Namespace(), MovableClock()
    )


@pytest.mark.parametrize("leader_only", [False, True])
@pytest.mark.parametrize("crashes", [False, True])
async def test_a_task_that_ends_stops_the_service_with_an_error(host, leader_only, crashes):
    async def work():
        if crashes:
            raise KeyError("bug")

    if leader_only:
        host.on_lead(lambda term: term.keep_running(asyncio.Event().wait()))
        host.on_lead(lambda term: term.keep_running(work()))
    else:
        host.spawn("short-lived", work)
    with pytest.raises(NodekeeperError, match="a task ended"):
        await host.run(ANY_PORT, asyncio.Event())


async def test_a_stuck_worker_fails_the_health_check(host, background, monkeypatch):
    stuck = asyncio.Event()

    async def reconcile(key):
        stuck.set()
        await asyncio.Event().wait()

    stuck_one = host.controller("test", keys=lambda: ["a"])
    host.on_lead(lambda term: term.run(stuck_one, reconcile))
    stop = asyncio.Event()
    running = background(host.run(ANY_PORT, stop))
    await stuck.wait()
    assert host.why_unhealthy() is None
    monkeypatch.setattr(controller, "_STUCK_SECONDS", 0)
    assert await eventually(host.why_unhealthy) == "test is stuck on a"
    stop.set()
    await running


@pytest.mark.parametrize("unannounced", [False, True])
async def test_a_step_of_the_clock_ends_a_wait(host, background, monkeypatch, unannounced):
    monkeypatch.setattr(host_module, "_CLOCK_CHECK_SECONDS", 0.1)
    due, looks = host.clock() + timedelta(hours=1), []

    async def reconcile(key):
        looks.append(host.clock() >= due)
        return None if looks[-1] else due

    waiting = host.controller("test", keys=lambda: ["a"])
    host.on_lead(lambda term: term.run(waiting, reconcile))
    running = background(host.run(ANY_PORT, stop := asyncio.Event()))
    await eventually(lambda: looks)
    if unannounced:
        stepped = SimpleNamespace(time=lambda: time.time() + 3600, monotonic=time.monotonic)
        monkeypatch.setattr(host_module, "time", stepped)
        monkeypatch.setattr(clock, "utc_now", lambda: due)
    else:
        host.clock.move(timedelta(hours=1))
    await eventually(lambda: looks == [False, True])
    stop.set()
    await running


async def test_nothing_of_a_term_outlives_it(host, background):
    store, state, seen, tasks = Store(), host.per_term(list), [], []
    Gauge("of_one_term", "", registry=(metrics := CollectorRegistry()))

    def lead(term):
        state().append("known")
        term.follow(store, lambda _, new: seen.append(new.name))
        term.export(metrics)
        tasks.append(term.start(asyncio.Event().wait()))

    host.on_lead(lead)
    running = background(host.run(ANY_PORT, stop := asyncio.Event()))
    await eventually(state)
    store.put("during", ApiObject(name="during", uid="1"))
    assert REGISTRY.get_sample_value("of_one_term") == 0
    stop.set()
    await running

    store.put("after", ApiObject(name="after", uid="2"))
    assert (state(), seen, tasks[0].cancelled()) == ([], ["during"], True)
    assert REGISTRY.get_sample_value("of_one_term") is None
