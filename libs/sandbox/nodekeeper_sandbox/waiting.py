"""Wait for conditions, never for a fixed time."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from nodekeeper_common.errors import NodekeeperError

T = TypeVar("T")


class NeverHappenedError(NodekeeperError):
    pass


@overload
async def eventually(
    check: Callable[[], Awaitable[T | None]], what: str = "", *, within: float = 60
) -> T: ...
@overload
async def eventually(check: Callable[[], T | None], what: str = "", *, within: float = 60) -> T: ...
async def eventually(check: Callable[[], Any], what: str = "", *, within: float = 60) -> Any:
    """Return the first true result of `check`. A failed `assert` in it means not yet."""
    deadline, pause = time.monotonic() + within, 0.02
    while True:
        expired, failure = time.monotonic() > deadline, None
        try:
            if result := await _call(check):
                return result
        except AssertionError as cause:
            failure = cause
        if expired:
            message = f"waited {within:g} s in vain for {what or 'a condition'}"
            raise NeverHappenedError(message) from failure
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.25)


async def consistently(check: Callable[[], Any], *, seconds: float = 1) -> None:
    """Fail if `check` is ever false. Call this only after a sign that the service has decided."""
    deadline = time.monotonic() + seconds
    while await _call(check):
        if time.monotonic() > deadline:
            return
        await asyncio.sleep(0.1)
    raise AssertionError("the condition stopped holding")


async def _call(check: Callable[[], Any]) -> Any:
    result = check()
    return await result if inspect.isawaitable(result) else result
