"""How much is done at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

WORKERS = 16


async def for_each(items: Iterable[T], do: Callable[[T], Awaitable[object]]) -> None:
    pending = iter(items)

    async def work() -> None:
        for item in pending:
            await do(item)

    await asyncio.gather(*(work() for _ in range(WORKERS)))
