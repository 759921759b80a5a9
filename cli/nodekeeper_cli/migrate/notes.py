"""What a migration tells its user beside the values."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    SUSPENDS = "Suspends"
    """Without this setting a node could reboot when, or how, it must not. A person must act."""
    TO_DO = "ToDo"
    DIFFERS = "Differs"
    NO_EQUIVALENT = "NoEquivalent"


class Note(Struct, frozen=True):
    kind: Kind
    setting: str
    message: str


class NotCarriedError(Exception):
    """A setting can't be carried over, and it is not safe to go without. Quotes no value."""

    def __init__(self, setting: str, message: str) -> None:
        super().__init__(message)
        self.note = Note(Kind.SUSPENDS, setting, message)
