import asyncio

import pytest

from nodekeeper_common.api import client as client_module
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import eventually


class Counter(ApiObject, frozen=True, kw_only=True):
    count: int


class ConfigMap(Wire):
    metadata: Metadata
    data: dict[str, str] = {}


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


async def test_it_resumes_a_closed_watch_without_listing_again(watched, background):
    background(watched.informer.run())
    await watched.watching()
    watched.proxy.close_watches()
    await watched.write("a", 1)
    await watched.shows(a=1)
    assert [request.method for request in watched.proxy.requests].count("GET") == 1


async def test_it_lists_in_pages_and_starts_over_when_a_token_expires(
    watched, background, monkeypatch
):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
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
