import asyncio
import itertools
import tracemalloc
from datetime import datetime

import pytest

from nodekeeper_common.api import paging, resources
from nodekeeper_common.api.objects import ApiObject, ConfigMap, Wire
from nodekeeper_common.errors import ConflictError, MissingSubresourceError, UnreadableError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import eventually


class Counter(ApiObject, frozen=True, kw_only=True):
    count: int


class Condition(Wire):
    last_transition_time: datetime


class Conditions(Wire):
    conditions: tuple[Condition, ...]


class Dated(Wire):
    status: Conditions


COUNTERS = resources.CONFIG_MAPS.decoded(
    ConfigMap, lambda wire: Counter(**wire.metadata.identity(), count=int(wire.data["count"]))
)


class Watched:
    def __init__(self, sandbox, client, proxy):
        self.sandbox, self.proxy, self.changes = sandbox, proxy, []
        self.informer = Informer(client, COUNTERS, labels="counter", watch_seconds=3)
        self.informer.on_change(
            lambda old, new: self.changes.append(
                ((old or new).name, old and old.count, new and new.count)
            )
        )

    async def write(self, name, count, **data):
        metadata = {"name": name, "labels": {"counter": ""}}
        body = {"metadata": metadata, "data": {"count": str(count), **data}}
        await self.sandbox.apply({"apiVersion": "v1", "kind": "ConfigMap", **body})

    async def delete(self, name):
        await self.sandbox.client.delete(COUNTERS, name, namespace="default")

    async def shows(self, **counts):
        await eventually(lambda: {each.name: each.count for each in self.informer} == counts)

    async def watching(self):
        def connected():
            last = self.proxy.requests and self.proxy.requests[-1]
            return last and (last.method, last.status, self.informer.problem) == (
                "WATCH",
                200,
                None,
            )

        await eventually(connected)


@pytest.fixture
async def watched(sandbox, proxied):
    return Watched(sandbox, *await proxied())


async def test_it_wakes_nothing_for_a_change_that_the_record_does_not_show(watched, background):
    background(watched.informer.run())
    by_parity = watched.informer.index(lambda counter: [counter.count % 2])
    await watched.write("a", 1)
    await watched.shows(a=1)
    await watched.write("a", 1, heartbeat="x" * 900_000)
    await watched.write("a", 2)
    await watched.shows(a=2)
    assert watched.changes == [("a", None, 1), ("a", 1, 2)]
    assert (list(by_parity), [each.count for each in by_parity[0]]) == ([0], [2])


@pytest.mark.parametrize("fault", ["silence", "410", "restart"])
async def test_it_catches_up_on_what_changed_vanished_or_was_replaced(watched, background, fault):
    for name in ("changed", "vanished", "replaced"):
        await watched.write(name, 1)
    background(watched.informer.run())
    await watched.watching()
    outage = watched.proxy.inject(Fail(503))
    watched.proxy.silence_watches()

    await watched.write("changed", 2)
    await watched.delete("vanished")
    await watched.delete("replaced")
    await watched.write("replaced", 3)
    if fault == "410":
        watched.proxy.inject(Fail(410), method="WATCH", times=1)
        watched.proxy.close_watches(expired=True)
    elif fault == "restart":
        await watched.sandbox.plane.restart_api_server()
    await eventually(lambda: watched.informer.problem)
    outage.lift()

    await watched.shows(changed=2, replaced=3)
    assert set(watched.changes[3:]) == {
        ("changed", 1, 2),
        ("vanished", 1, None),
        ("replaced", 1, None),
        ("replaced", None, 3),
    }
    await watched.watching()
    assert watched.informer.recovered_at


async def test_it_says_that_it_is_current_only_once_its_watch_has_shown_that(watched, background):
    informer = watched.informer
    background(informer.run())
    await watched.watching()
    counts = itertools.count(1)

    async def catches_up():
        """A write follows the question, as in a busy cluster."""
        asking = asyncio.create_task(informer.catches_up("kube-public"))
        while not asking.done():
            await watched.write("busy", next(counts))
        return asking.result()

    await watched.write("a", 1)
    await eventually(catches_up)
    assert informer.get("default/a").count == 1

    await watched.write("a", "unreadable")
    assert not await catches_up()
    await watched.delete("a")
    await eventually(catches_up)

    watched.proxy.inject(Fail(503), method="WATCH")
    watched.proxy.silence_watches()
    await watched.write("a", 2)
    assert not await catches_up()

    informer._position += 10**9  # This is what a restore of etcd leaves.
    assert not await catches_up()


async def test_a_cached_list_that_is_too_large_is_read_in_pages(watched, monkeypatch):
    monkeypatch.setattr(paging, "_MOST_BYTES", 100)
    monkeypatch.setattr(paging, "PAGE_SIZE", 16)
    for name in "abc":
        await watched.write(name, 1)

    async def names():
        found = await watched.informer._client.list(COUNTERS, labels="counter", cached=True)
        return [it.name for it in found] == list("abc")

    await eventually(names)
    assert any("continue=" in request.path for request in watched.proxy.requests)


async def test_it_resumes_a_closed_watch_without_listing_again(watched, background):
    background(watched.informer.run())
    await watched.watching()
    watched.proxy.close_watches()
    await watched.write("a", 1)
    await watched.shows(a=1)
    assert sum("limit=500" in request.path for request in watched.proxy.requests) == 1


async def test_it_lists_in_pages_and_starts_over_when_a_token_expires(
    watched, background, monkeypatch
):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    for name in "abcde":
        await watched.write(name, 1)
    expiry = watched.proxy.inject(Fail(410), path="continue=", times=1)
    background(watched.informer.run())
    await watched.informer.synced.wait()
    assert (len(watched.informer), expiry.hits) == (5, 1)


async def test_an_odd_object_keeps_its_last_record_and_stops_nothing(watched, background):
    await watched.write("odd-at-first", "many")
    await watched.write("odd-later", 1)
    background(watched.informer.run())
    await watched.watching()
    await watched.write("odd-later", "many")
    await watched.write("fine", 1)
    await watched.shows(**{"odd-later": 1, "fine": 1})
    client = watched.sandbox.client
    assert [each.name for each in await client.list(COUNTERS, labels="counter")] == ["fine"]
    with pytest.raises(UnreadableError, match="ConfigMap default/odd-at-first"):
        await client.list(COUNTERS, labels="counter", complete=True)
    await watched.delete("odd-later")
    await watched.shows(fine=1)


async def test_a_lagging_watch_never_hides_our_own_writes(watched, background):
    await watched.write("a", 1)
    held = asyncio.Event()
    watched.proxy.inject(Before(held.wait), method="WATCH")
    background(watched.informer.run())
    await watched.informer.synced.wait()
    for count in (2, 3):
        await watched.informer.patch(
            watched.informer.get("default/a"), {"data": {"count": f"{count}"}}
        )
        assert watched.informer.get("default/a").count == count

    held.set()
    await watched.write("b", 1)
    await watched.shows(a=3, b=1)
    assert watched.changes == [("a", None, 1), ("a", 1, 2), ("a", 2, 3), ("b", None, 1)]


async def test_a_late_reply_does_not_bring_a_deleted_object_back(watched, background):
    await watched.write("a", 1)
    background(watched.informer.run())
    await watched.shows(a=1)
    reply = watched.informer.get("default/a")
    await watched.delete("a")
    await watched.shows()
    watched.informer.absorb(reply)
    assert len(watched.informer) == 0


async def test_a_missing_crd_is_named(sandbox, background):
    widgets = resources.resource("example.org/v1", "Widget")
    informer = Informer(sandbox.client, widgets)
    background(informer.run())
    await eventually(lambda: "widgets.example.org/v1: install its CRD" in informer.problem)
    assert not informer.synced.is_set()


async def test_a_missing_subresource_is_no_conflict(watched):
    await watched.write("a", 1)
    await watched.informer.load()
    item = watched.informer.get("default/a")
    with pytest.raises(MissingSubresourceError, match="lacks the status subresource"):
        await watched.informer.patch(item, {"status": {}}, subresource="status")
    await watched.delete("a")
    with pytest.raises(ConflictError):
        await watched.informer.patch(item, {"status": {}}, subresource="status")


async def test_a_node_with_an_absurd_date_is_read(sandbox):
    dates = ["0000-01-01T00:00:00Z", "0001-01-01T00:00:01Z"]
    dates += ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59-10:00"]
    for number, date in enumerate(dates):
        ready = {"type": "Ready", "status": "False", "lastTransitionTime": date}
        body = {"metadata": {"name": f"n{number}"}, "status": {"conditions": [ready]}}
        await sandbox.client.create(resources.NODES, body)
    assert [node.ready_changed for node in await sandbox.client.list(NODES)] == [None] * 4
    dated = resources.NODES.decoded(Dated, lambda wire: wire.status.conditions[0])
    years = [each.last_transition_time.year for each in await sandbox.client.list(dated)]
    assert years == [2, 1, 9999, 9999]


@pytest.mark.parametrize("cached", [False, True])
async def test_a_list_holds_few_bytes_at_a_time_however_sizes_vary(watched, monkeypatch, cached):
    monkeypatch.setattr(paging, "_USUAL_BYTES", 200_000)
    monkeypatch.setattr(paging, "_MOST_BYTES", 400_000)
    for number in range(40):
        size = {20: 900_000}.get(number, 150_000 * (number > 8))
        await watched.write(f"c{number:02}", number, padding="x" * size)
    tracemalloc.start()
    try:
        found = await watched.sandbox.client.list(COUNTERS, labels="counter", cached=cached)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [each.count for each in found] == list(range(40))
    assert peak < 3_500_000  # Of 5.4 MB.


async def test_it_lists_again_after_an_outage_since_a_restore_may_hide_in_one(watched, background):
    background(watched.informer.run())
    await watched.watching()
    watched.informer.put("default/undone", Counter(name="undone", uid="1", count=1))
    cut = watched.proxy.cut()
    await eventually(lambda: "cannot reach" in (watched.informer.problem or ""))
    cut.lift()
    await eventually(lambda: not watched.informer.problem)
    assert (len(watched.informer), bool(watched.informer.recovered_at)) == (0, True)


async def test_it_notices_a_watch_from_a_version_that_the_server_has_not_reached(
    watched, background
):
    async def as_if_restored():
        watched.informer._position += 10**6

    watched.proxy.inject(Before(as_if_restored), method="WATCH", times=1)
    background(watched.informer.run())
    await watched.watching()
    await watched.write("a", 1)
    await eventually(lambda: watched.informer.recovered_at)
    await watched.write("a", 2)
    await watched.shows(a=2)
