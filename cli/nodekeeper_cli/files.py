"""Reads the file that a command was given."""

import sys
from pathlib import Path

from nodekeeper_common.errors import UsageError


def read(filename: str) -> tuple[bytes, str]:
    """The bytes, and what to call their source. `-` is standard input."""
    if filename == "-":
        return sys.stdin.buffer.read(), "standard input"
    try:
        return Path(filename).read_bytes(), filename
    except OSError as cause:
        raise UsageError(f"cannot read {filename}: {cause.strerror}") from None
