import asyncio
import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_common.api import paging, resources, streaming
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import eventually

SEAM = '},{"metadata":'
ITEMS = st.fixed_dictionaries(
    {
        "metadata": st.sampled_from([{}, SEAM, '"items":[{"a":', "é\\"]),
        "inner": st.lists(st.just({"metadata": {}}), max_size=12),
    }
)


async def chunks_of(listed, size):
    text = json.dumps(listed, separators=(",", ":")).encode()
    for start in range(0, len(text), size):
        yield text[start : start + size]


@given(items=st.lists(ITEMS), size=st.integers(1, 300), custom=st.booleans())
async def test_a_list_is_cut_only_between_its_items(items, size, custom):
    parts = [("metadata", {"resourceVersion": "7"}), ("items", items)]
    listed = dict(reversed(parts) if custom else parts)  # A custom kind's version comes last.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "_BATCH_BYTES", 100)
        pages = [page async for page in streaming.batches(chunks_of(listed, size))]
    assert [msgspec.json.decode(raw) for page in pages for raw in page.items] == items
    assert pages[-1].metadata.resource_version == "7"


async def test_a_long_list_holds_few_bytes_at_a_time():
    async def chunks():
        yield b'{"metadata":{},"items":['
        for _ in range(1000):
            yield b'{"metadata":"%b"},' % (b"x" * 30_000)
        yield b'{"metadata":""}]}'

    tracemalloc.start()
    try:
        counts = [len(page.items) async for page in streaming.batches(chunks())]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (sum(counts), peak < 2_000_000) == (1001, True)


@pytest.mark.parametrize("fault", ["cut short", "no seam"])
async def test_a_list_that_cannot_be_read_is_an_error(fault):
    async def chunks():
        yield b'{"metadata":{},"items":[{"metadata":{}},'
        while fault == "no seam":
            yield b'{ "metadata": "%b" },' % (b"x" * 100_000)

    with pytest.raises(msgspec.DecodeError):
        _ = [page async for page in streaming.batches(chunks())]


@pytest.fixture
async def nodes(sandbox, proxied, monkeypatch):
    """An informer over a list that counts as long, and its proxy."""
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    monkeypatch.setattr(streaming, "_BATCH_BYTES", 100)
    for name in "abcde":
        await sandbox.client.create(resources.NODES, {"metadata": {"name": name}})
    client, proxy = await proxied()
    return Informer(client, NODES), proxy


def move_the_cache_on(sandbox, proxy):
    async def write():
        await sandbox.client.delete(resources.NODES, "e")
        await eventually(lambda: has_left_the_cache(sandbox))

    proxy.inject(Before(write), path="resourceVersion=0", times=1)


async def has_left_the_cache(sandbox):
    return len(await sandbox.client.list(NODES, cached=True)) == 4


def asked(proxy, text):
    return any(text in request.path for request in proxy.requests)


async def test_a_long_list_comes_from_a_cache_that_has_caught_up(sandbox, nodes, background):
    informer, proxy = nodes
    move_the_cache_on(sandbox, proxy)
    background(informer.run())
    await informer.synced.wait()
    assert sorted(informer.keys()) == list("abcd")
    assert asked(proxy, "NotOlderThan")
    assert not asked(proxy, "continue=")
    await sandbox.client.delete(resources.NODES, "a")
    await eventually(lambda: len(informer) == 3)


async def test_a_narrow_list_comes_from_that_cache_too(sandbox, nodes):
    informer, proxy = nodes
    move_the_cache_on(sandbox, proxy)
    version = await informer._client.version_in_cache(NODES.path())
    found = await informer._client.list(NODES, fields="metadata.name!=a", version=version)
    assert ([node.name for node in found], asked(proxy, "NotOlderThan")) == (list("bcd"), True)


@pytest.mark.parametrize("lead", [-(10**9), 10**9])
async def test_a_cache_that_lags_or_is_ahead_of_etcd_is_not_used(nodes, monkeypatch, lead):
    informer, proxy = nodes
    real = informer._client._page

    async def page(path, query):
        found = await real(path, query)
        version = int(found.metadata.resource_version) + lead * ("resourceVersion" in query)
        return paging.Page(msgspec.structs.replace(found.metadata, resource_version=str(version)))

    monkeypatch.setattr(informer._client, "_page", page)
    await informer.load(bulk=True)
    assert (len(informer), asked(proxy, "NotOlderThan")) == (5, False)


async def test_after_a_failure_the_list_is_read_in_pages(sandbox, nodes, background):
    informer, proxy = nodes
    move_the_cache_on(sandbox, proxy)
    failure = proxy.inject(Fail(504), path="NotOlderThan")
    background(informer.run())
    await asyncio.wait_for(informer.synced.wait(), 60)
    assert (len(informer), failure.hits, asked(proxy, "continue=")) == (4, 1, True)
