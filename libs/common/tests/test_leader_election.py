import asyncio
import time
from types import SimpleNamespace

import pytest

from nodekeeper_common.api.resources import CONFIG_MAPS, LEASES
from nodekeeper_common.errors import NotLeaderError
from nodekeeper_common.runtime import leader_election
from nodekeeper_common.runtime.leader_election import LeaderElection, Timing
from nodekeeper_sandbox.waiting import consistently, eventually


class Candidates:
    def __init__(self, proxied, background):
        self.working, self.overlapped = set(), False
        self.elections, self.proxies, self.tasks = {}, {}, {}
        self._proxied, self._background = proxied, background

    async def add(self, name, lease=600):
        async def work():
            self.overlapped |= bool(self.working)
            self.working.add(name)
            try:
                await asyncio.Event().wait()
            finally:
                self.working.remove(name)

        client, self.proxies[name] = await self._proxied()
        timing = Timing(lease=lease, renew_deadline=lease * 2 / 3, retry=0.5)
        self.elections[name] = LeaderElection(client, "default", "test", name, timing)
        self.tasks[name] = self._background(self.elections[name].run(work))

    async def leads(self, name):
        await eventually(lambda: self.working == {name})


@pytest.fixture
async def candidates(proxied, background):
    candidates = Candidates(proxied, background)
    yield candidates
    assert not candidates.overlapped


async def test_of_several_that_start_at_once_one_leads(candidates):
    await asyncio.gather(*map(candidates.add, "abc"))
    await eventually(lambda: candidates.working)
    await consistently(lambda: len(candidates.working) == 1, seconds=1.5)


@pytest.mark.parametrize("how", ["stops", "steps down"])
async def test_a_leader_that_leaves_hands_over_long_before_its_lease_would_expire(candidates, how):
    await candidates.add("a")
    await candidates.leads("a")
    await candidates.add("b")
    if how == "stops":
        candidates.tasks["a"].cancel()
    else:
        candidates.elections["a"].step_down()
    await candidates.leads("b")


async def test_a_leader_that_is_cut_off_stops_first_and_can_lead_again(candidates):
    await candidates.add("a", lease=6)
    await candidates.leads("a")
    await candidates.add("b")
    cut = candidates.proxies["a"].cut()
    await candidates.leads("b")
    cut.lift()
    candidates.tasks["b"].cancel()
    await candidates.leads("a")


async def test_a_leader_that_was_frozen_past_its_deadline_cannot_write(
    proxied, background, monkeypatch
):
    client, proxy = await proxied()
    outcomes = []

    async def work():
        await client.create(CONFIG_MAPS, {"metadata": {"name": "in-time"}}, namespace="default")
        # It resumes in the middle of a reconcile, before any of its timers has fired.
        thawed = SimpleNamespace(monotonic=lambda: time.monotonic() + 401)
        with monkeypatch.context() as patch:
            patch.setattr(leader_election, "time", thawed)
            late = client.create(CONFIG_MAPS, {"metadata": {"name": "late"}}, namespace="default")
            outcomes.extend(await asyncio.gather(late, return_exceptions=True))
        await asyncio.Event().wait()

    background(LeaderElection(client, "default", "test", "a", Timing(600, 400, 60)).run(work))

    (outcome,) = await eventually(lambda: outcomes)
    assert isinstance(outcome, NotLeaderError)
    assert [write.json()["metadata"]["name"] for write in proxy.writes()] == ["in-time"]


async def test_a_deleted_lease_goes_back_to_its_holder(candidates, sandbox):
    await candidates.add("a")
    await candidates.leads("a")
    await candidates.add("b")
    await eventually(lambda: len(candidates.proxies["b"].requests) > 1)
    await sandbox.client.delete(LEASES, "test", namespace="default")
    lease = await eventually(lambda: sandbox.client.find(LEASES, "test", namespace="default"))
    assert lease["spec"]["holderIdentity"].startswith("a_")
