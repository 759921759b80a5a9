"""Nothing may starve the Lease: no slow server, no crowd of watches, and no blocked log."""

import asyncio
import itertools
import json
import os
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from virtual_time import in_virtual_time, seconds

from nodekeeper_common import log
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire
from nodekeeper_common.api.resources import CONFIG_MAPS
from nodekeeper_common.errors import ConflictError
from nodekeeper_common.runtime import leader_election
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.leader_election import LeaderElection
from nodekeeper_sandbox.proxy import Before
from nodekeeper_sandbox.waiting import consistently, eventually


class SlowLease:
    """One Lease behind a delay, half on the way there and half on the way back."""

    def __init__(self, delay):
        self.delay, self.stored = delay, None

    async def find(self, *_, **__):
        return await self._ask(lambda: self.stored)

    async def replace(self, _, body):
        def store():
            if self.stored and body["metadata"] != self.stored["metadata"]:
                return None
            self.stored = {**body, "metadata": {"resourceVersion": object()}}
            return self.stored

        if written := await self._ask(store):
            return written
        raise ConflictError("changed", status=409)

    async def _ask(self, act):
        half, answer = self.delay(seconds()) / 2, []
        # It lands even if its sender has given up.
        asyncio.get_running_loop().call_later(half, lambda: answer.append(act()))
        await asyncio.sleep(2 * half + 0.001)
        return answer[0]


async def campaign(delay, duration=200):
    """The terms of two replicas as [start, end], and their problems at the end."""
    lease, terms = SlowLease(delay), []

    async def work():
        assert all(end for _, end in terms), "two leaders"
        terms.append(term := [seconds(), None])
        try:
            await asyncio.Event().wait()
        finally:
            term[1] = seconds()

    with pytest.MonkeyPatch.context() as patch:
        # Each reading takes time, or a wait below the loop's resolution would never end.
        readings = itertools.count()
        clock = SimpleNamespace(monotonic=lambda: seconds() + next(readings) * 1e-9)
        patch.setattr(leader_election, "time", clock)
        elections = [LeaderElection(lease, "default", "test", name) for name in "ab"]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each.run(work)) for each in elections]
            await asyncio.sleep(duration)
            outcome = [tuple(term) for term in terms], [each.problem for each in elections]
            for task in tasks:
                task.cancel()
    return outcome


@pytest.mark.parametrize(
    "delay",
    [
        lambda now: 4.5 if 30 <= now < 35 else 1.5,
        lambda _: 3,
        lambda _: 4.5,
        lambda now: 1000 if 30 <= now < 32 else 0.1,
    ],
    ids=["a spell at 4.5 s", "a steady 3 s", "a steady 4.5 s", "one request hangs"],
)
@in_virtual_time
async def test_a_slow_server_ends_no_term(delay):
    terms, _ = await campaign(delay)
    assert [end for _, end in terms] == [None]


@settings(max_examples=25)
@given(st.floats(0.1, 4.5), st.lists(st.floats(0, 20), min_size=12, max_size=12))
@example(1.5, [1.5] * 6 + [9] * 6)
@in_virtual_time
async def test_after_any_slow_spells_one_replica_leads_and_never_two(usual, spells):
    terms, problems = await campaign(lambda now: spells[int(now / 5)] if now < 60 else usual)
    start, end = terms[-1]
    assert (start < 130, end, problems) == (True, None, [None, None])


@in_virtual_time
async def test_replicas_that_cannot_reach_the_lease_say_so():
    terms, problems = await campaign(lambda _: 20)
    assert not terms
    assert all("did not answer in time" in problem for problem in problems)


@pytest.mark.slow
async def test_a_service_keeps_its_lease_on_a_slow_server(sandbox):
    replicas, delay = [await sandbox.start("taint-preserver") for _ in "ab"], 1.5
    await eventually(replicas[0].leads)
    for replica in replicas:
        replica.proxy.inject(Before(lambda: asyncio.sleep(delay)))
    for delay, duration in ((1.5, 5), (4.5, 5), (1.5, 10), (3, 20)):  # noqa: B007
        await consistently(replicas[0].leads, seconds=duration)
    assert not replicas[0].logs("stopped leading")


class Named(Wire):
    metadata: Metadata


async def test_many_watches_leave_room_for_the_lease(proxied, background):
    client, proxy = await proxied()
    named = CONFIG_MAPS.decoded(Named, lambda wire: ApiObject(**wire.metadata.identity()))
    for _ in range(130):
        background(Informer(client, named, namespace="none", watch_seconds=600).run())
    await eventually(lambda: sum(each.method == "WATCH" for each in proxy.requests) == 130)
    leading = asyncio.Event()

    async def work():
        leading.set()
        await asyncio.Event().wait()

    background(LeaderElection(client, "default", "test", "a").run(work))
    await eventually(leading.is_set)


async def test_a_blocked_log_holds_nothing_up_and_says_what_it_dropped():
    reading, writing = os.pipe()
    log.configure("info", "json")
    with os.fdopen(reading) as pipe:
        with log.never_blocking(writing):
            for number in range(200):  # 20 MB, and nobody reads yet.
                log.info("line", number=number, padding="x" * 100_000)
            output = asyncio.get_running_loop().run_in_executor(None, pipe.readlines)
        os.close(writing)
        *kept, last = map(json.loads, await output)
    assert [each["number"] for each in kept] == list(range(len(kept)))
    assert (last["msg"], last["dropped_lines"]) == ("the log was blocked", 200 - len(kept))
