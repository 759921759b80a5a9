"""Pods of one workload have equal labels and constraints, and keep one copy of them."""

from collections.abc import Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class Sharing(Generic[T]):
    """It forgets a value with the last pod that has it, so pods that are gone cost no memory."""

    def __init__(self) -> None:
        # The hash is the key, because a key that holds the value would keep it alive.
        self._known = WeakValueDictionary[int, T]()

    def __call__(self, value: T, hashable: Hashable | None = None) -> T:
        """`hashable` stands for a value that has no hash."""
        known = self._known.setdefault(hash(value if hashable is None else hashable), value)
        return known if known == value else value
