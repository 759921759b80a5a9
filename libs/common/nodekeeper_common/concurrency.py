"""Runs many requests concurrently, a limited number at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

WORKERS = 16
_READERS = 8


async def for_each(items: Iterable[T], do: Callable[[T], Awaitable[object]]) -> None:
    pending = iter(items)

    async def work() -> None:
        for item in pending:
            await do(item)

    await asyncio.gather(*(work() for _ in range(WORKERS)))


async def read_each(keys: Iterable[K], read: Callable[[K], Awaitable[T]]) -> dict[K, T]:
    """Read each distinct key, a few at a time."""
    distinct, found = list(dict.fromkeys(keys)), dict[K, T]()
    for start in range(0, len(distinct), _READERS):
        batch = distinct[start : start + _READERS]
        found |= zip(batch, await asyncio.gather(*map(read, batch)), strict=True)
    return found
