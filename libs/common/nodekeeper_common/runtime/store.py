"""Holds objects by key, with indexes and change handlers. It never calls the API."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from msgspec.structs import replace

from nodekeeper_common import log
from nodekeeper_common.api.objects import ApiObject

R = TypeVar("R", bound=ApiObject)
K = TypeVar("K", bound=Hashable)

Handler = Callable[[R | None, R | None], None]
"""A handler gets the old and the new object, which have the same UID. None means absent."""


def looks_the_same(old: R, new: R) -> bool:
    return replace(old, resource_version=new.resource_version) == new


class Index(Generic[K, R]):
    def __init__(self, keys_of: Callable[[R], Iterable[K]]) -> None:
        self._keys_of = keys_of
        self._groups: dict[K, dict[str, R]] = {}

    def __getitem__(self, key: K) -> Collection[R]:
        """A live view: copy it before awaiting."""
        return self._groups.get(key, {}).values()

    def __iter__(self) -> Iterator[K]:
        return iter(self._groups)

    def update(self, old: R | None, new: R | None) -> None:
        if old:
            for key in self._keys(old):
                del self._groups[key][old.uid]
                if not self._groups[key]:
                    del self._groups[key]
        if new:
            for key in self._keys(new):
                self._groups.setdefault(key, {})[new.uid] = new

    def _keys(self, item: R) -> dict[K, None]:
        try:
            return dict.fromkeys(self._keys_of(item))
        except Exception as cause:  # One bad object must not stop the watch.
            log.bug("cannot index an object", cause, key=item.key)
            return {}


class Store(Generic[R]):
    def __init__(self, objects: Iterable[R] = ()) -> None:
        self._objects = {item.key: item for item in objects}
        self._indexers: list[Handler[R]] = []
        self._handlers: list[Handler[R]] = []

    def get(self, key: str) -> R | None:
        """The key is `name`, or `namespace/name`."""
        return self._objects.get(key)

    def keys(self) -> list[str]:
        return list(self._objects)

    def __iter__(self) -> Iterator[R]:
        """A live view: copy it before awaiting."""
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def snapshot(self) -> "Store[R]":
        """A copy that no watch changes."""
        return Store(self)

    def index(self, keys_of: Callable[[R], Iterable[K]]) -> Index[K, R]:
        index = Index(keys_of)
        for item in self:
            index.update(None, item)
        self._indexers.append(index.update)
        return index

    def on_change(self, handler: Handler[R]) -> None:
        """Handlers run in the order added, after the store and its indexes have changed."""
        self._handlers.append(handler)

    def remove_handler(self, handler: Handler[R]) -> None:
        self._handlers.remove(handler)

    def put(self, key: str, new: R | None) -> None:
        old = self._objects.get(key)
        if old and new and old.uid != new.uid:
            self.put(key, None)  # The same name with another UID is another object.
            old = None
        if new:
            self._objects[key] = new
        elif not self._objects.pop(key, None):
            return
        for indexer in self._indexers:
            indexer(old, new)
        if old and new and looks_the_same(old, new):
            return
        for handler in self._handlers:
            try:
                handler(old, new)
            except Exception as cause:  # One bad object must not stop the watch.
                log.bug("change handler failed", cause, key=key)
