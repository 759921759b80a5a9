import asyncio
from contextlib import AsyncExitStack

import pytest

from nodekeeper_common.api.client import connect


@pytest.fixture
async def proxied(sandbox):
    """Gives an administrator's client and the proxy that it talks through."""
    async with AsyncExitStack() as stack:

        async def make():
            proxy = await sandbox.proxy()
            path = sandbox.plane.folder / "proxied.kubeconfig"
            sandbox.plane.write_kubeconfig(path, sandbox.plane.admin_token, proxy.url)
            return await stack.enter_async_context(connect("test", str(path))), proxy

        yield make


@pytest.fixture
async def background(proxied):
    """Runs coroutines until the test ends. One that crashes fails the test."""
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert not [each for each in outcomes if isinstance(each, Exception)]
