"""Adds and removes our finalizer, and leaves everyone else's."""

from typing import TypeVar

from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.runtime.informer import Informer


class Finalizable(ApiObject, frozen=True, kw_only=True):
    finalizers: tuple[str, ...] = ()

    def finalizers_without(self, ours: str) -> tuple[str, ...]:
        return tuple(each for each in self.finalizers if each != ours)


F = TypeVar("F", bound=Finalizable)


async def add_finalizer(cache: Informer[F], item: F, ours: str) -> F:
    return await _write(cache, item, (*item.finalizers_without(ours), ours))


async def remove_finalizer(cache: Informer[F], item: F, ours: str) -> F:
    return await _write(cache, item, item.finalizers_without(ours))


async def _write(cache: Informer[F], item: F, finalizers: tuple[str, ...]) -> F:
    if set(finalizers) == set(item.finalizers):
        return item
    return await cache.patch(item, {"metadata": {"finalizers": list(finalizers)}})
