"""Lists that come from the API server's cache, which spares it a scan of etcd."""

import msgspec
import pytest

from nodekeeper_common.api import paging, resources
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox.proxy import Before
from nodekeeper_sandbox.waiting import eventually


@pytest.fixture
async def nodes(sandbox, proxied, monkeypatch):
    """A client and its proxy, in a cluster whose list of Nodes counts as long."""
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    for name in "abcde":
        await sandbox.client.create(resources.NODES, {"metadata": {"name": name}})
    return await proxied()


def move_the_cache_on(sandbox, proxy):
    async def write():
        await sandbox.client.delete(resources.NODES, "e")
        await eventually(lambda: has_left_the_cache(sandbox))

    proxy.inject(Before(write), path="resourceVersion=0", times=1)


async def has_left_the_cache(sandbox):
    return len(await sandbox.client.list(NODES, cached=True)) == 4


def asked(proxy, text):
    return any(text in request.path for request in proxy.requests)


async def test_a_list_comes_from_the_cache_unless_it_is_too_large(sandbox, nodes, monkeypatch):
    client, proxy = nodes
    move_the_cache_on(sandbox, proxy)
    version = await client.version_in_cache(NODES.path())

    async def names():
        found = await client.list(NODES, fields="metadata.name!=a", version=version)
        return [node.name for node in found]

    assert await names() == list("bcd")
    assert (asked(proxy, "NotOlderThan"), asked(proxy, "continue=")) == (True, False)
    monkeypatch.setattr(paging, "_MOST_BYTES", 100)
    assert await names() == list("bcd")
    assert asked(proxy, "continue=")


@pytest.mark.parametrize("lead", [-(10**9), 10**9])
async def test_a_cache_that_lags_or_is_ahead_of_etcd_is_not_used(nodes, monkeypatch, lead):
    client, _ = nodes
    real = client._page

    async def page(path, query):
        found = await real(path, query)
        version = int(found.metadata.resource_version) + lead * ("resourceVersion" in query)
        return paging.Page(msgspec.structs.replace(found.metadata, resource_version=str(version)))

    monkeypatch.setattr(client, "_page", page)
    assert await client.version_in_cache(NODES.path()) is None
