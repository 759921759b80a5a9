"""Adds and removes our finalizer, and leaves everyone else's."""

from functools import partial
from typing import TypeVar

from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.replies import undone_members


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
    body = {"metadata": {"finalizers": list(finalizers)}}
    return await cache.patch(item, body, undone=partial(undone_finalizers, item, finalizers))


def undone_finalizers(before: F, asked: tuple[str, ...], stored: F) -> list[str]:
    undone = undone_members(before.finalizers, asked, stored.finalizers)
    return [f"the finalizer {each}" for each in undone]
