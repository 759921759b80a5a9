"""The result of one step of a fence."""

from enum import StrEnum


class Progress(StrEnum):
    CHECKED = "checked"
    """It is the right machine, and it is on. The next step powers it off."""
    PENDING = "pending"
    OFF = "off"
