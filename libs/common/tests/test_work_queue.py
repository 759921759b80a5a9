"""In virtual time: each test runs on a loop whose clock jumps to the next timer."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from virtual_time import in_virtual_time, seconds

from nodekeeper_common.errors import ApiError, ThrottledError, UndoneError
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.work_queue import WorkQueue

START = datetime(2026, 1, 1, tzinfo=UTC)


async def control(reconcile, keys=("a",)):
    def clock():
        return START + timedelta(seconds=seconds())

    controller = Controller("test", keys=lambda: keys, clock=clock, workers=4)
    controller.task = asyncio.create_task(controller.run(reconcile))
    await asyncio.sleep(0)
    return controller


@in_virtual_time
async def test_live_keys_go_ahead_of_the_backlog_and_each_key_comes_once():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key, backlog=True)
    for key in "cdc":
        queue.add(key)
    assert [await queue.get() for _ in range(len(queue))] == ["c", "d", "a", "b"]


@in_virtual_time
async def test_a_controller_stops_although_an_error_takes_the_place_of_the_cancellation():
    async def request():
        try:
            await asyncio.Event().wait()
        finally:
            raise ApiError("the connection was lost")

    async def reconcile(_):
        await asyncio.gather(request())

    controller = await control(reconcile)
    await asyncio.sleep(1)
    controller.task.cancel()
    await asyncio.sleep(1)
    assert controller.task.cancelled()


@in_virtual_time
async def test_a_deadline_wakes_its_key_at_that_moment_and_not_before():
    calls = []

    async def reconcile(key):
        calls.append(seconds())
        return START + timedelta(minutes=5) if seconds() < 300 else None

    await control(reconcile)
    await asyncio.sleep(3000)
    assert calls == [0, 300]


@in_virtual_time
async def test_backoff_grows_to_a_limit_and_resets_on_success():
    calls = []

    async def reconcile(key):
        calls.append(seconds())
        if len(calls) not in {15, 17}:
            raise ApiError("no")

    controller = await control(reconcile)
    await asyncio.sleep(1000)
    controller.enqueue("a")
    await asyncio.sleep(1000)
    gaps = [later - earlier for earlier, later in pairwise(calls)]
    assert gaps[:11] == sorted(gaps[:11])
    assert 24 <= gaps[13] <= 30
    assert gaps[15] < 0.03


@in_virtual_time
async def test_a_retry_waits_as_long_as_the_server_asked():
    calls = []

    async def reconcile(key):
        calls.append(seconds())
        if len(calls) == 1:
            raise ThrottledError("slow down", retry_after=7)

    controller = await control(reconcile)
    await asyncio.sleep(1)
    controller.enqueue("a")
    await asyncio.sleep(100)
    assert calls == [0, 7]


@in_virtual_time
async def test_a_change_ends_the_backoff_once_the_pause_that_was_asked_for_is_over():
    calls = []

    async def reconcile(key):
        calls.append(seconds())
        raise ThrottledError("slow down", retry_after=1)

    controller = await control(reconcile)
    await asyncio.sleep(1000)
    await asyncio.sleep(max(calls[-1] + 1 - seconds(), 0))
    controller.enqueue("a")
    await asyncio.sleep(0.01)
    assert seconds() - calls[-1] < 1.02


@in_virtual_time
async def test_a_sweep_of_all_keys_does_not_end_a_backoff_that_was_asked_for():
    calls = []

    async def reconcile(key):
        calls.append(seconds())
        raise ThrottledError("slow down", retry_after=1)

    controller = await control(reconcile)
    for _ in range(200):
        controller.enqueue_all()
        await asyncio.sleep(1)
    assert calls[-1] - calls[-2] >= 24


@in_virtual_time
async def test_an_undone_write_that_wakes_its_own_key_backs_off():
    calls = []

    async def reconcile(key):
        calls.append(seconds())
        controller.enqueue(key)
        asyncio.get_running_loop().call_later(0.01, controller.enqueue, key)
        raise UndoneError("undone")

    controller = await control(reconcile)
    await asyncio.sleep(120)
    assert 5 < len(calls) < 12


@in_virtual_time
async def test_retries_share_a_rate_limit_that_holds_up_neither_news_nor_recovery():
    calls, done, broken = [], {}, True

    async def reconcile(key):
        calls.append(key)
        if broken and key != "news":
            raise ApiError("no")
        done[key] = seconds()

    controller = await control(reconcile, keys=[f"node-{n}" for n in range(450)])
    for _ in range(45):
        await asyncio.sleep(1)
        controller.enqueue_all()
    assert 450 + 400 < len(calls) <= 450 + 50 + 450
    controller.enqueue("news")
    broken = False
    await asyncio.sleep(1)
    assert (len(done), done["news"]) == (451, 45)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3)), max_size=30))
@in_virtual_time
async def test_a_key_has_one_worker_and_no_change_goes_unseen(changes):
    busy, overlaps, latest, seen = set(), [], {}, {}

    async def reconcile(key):
        overlaps.extend(busy & {key})
        busy.add(key)
        seen[key] = latest[key]
        await asyncio.sleep(2)
        busy.discard(key)

    controller = await control(reconcile, keys=())
    for version, (key, pause) in enumerate(changes):
        latest[key] = version
        controller.enqueue(key)
        await asyncio.sleep(pause)
    await asyncio.sleep(10)
    assert (overlaps, seen) == ([], latest)
