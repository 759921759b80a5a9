"""Sees when a write has happened, in the same way for a service and for its baseline."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.runtime.informer import Informer

R = TypeVar("R", bound=ApiObject)


class Observer(Generic[R]):
    def __init__(self, informer: Informer[R]) -> None:
        self.cache = informer
        self._waiting: dict[
            str, tuple[Callable[[R | None, R | None], object], asyncio.Future[float]]
        ]
        self._waiting = {}
        informer.on_change(self._changed)

    def expect(
        self, key: str, check: Callable[[R | None, R | None], object]
    ) -> asyncio.Future[float]:
        """Resolves to the Unix time of the next change of this object that passes `check`."""
        seen = asyncio.get_running_loop().create_future()
        self._waiting[key] = (check, seen)
        return seen

    def _changed(self, old: R | None, new: R | None) -> None:
        record = new or old
        if record and (waiting := self._waiting.get(record.key)) and waiting[0](old, new):
            del self._waiting[record.key]
            waiting[1].set_result(time.time())
