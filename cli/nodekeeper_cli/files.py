"""Reads the file that a command was given."""

import sys
from contextlib import nullcontext
from pathlib import Path

from nodekeeper_common.errors import NodekeeperError, UsageError

_LARGEST = 64 * 2**20


def read(filename: str) -> tuple[bytes, str]:
    """Return the file's bytes and a name for it in messages. `-` means standard input."""
    source = "standard input" if filename == "-" else filename
    try:
        with (
            nullcontext(sys.stdin.buffer) if filename == "-" else Path(filename).open("rb") as file
        ):
            data = file.read(_LARGEST + 1)
    except OSError as cause:
        raise UsageError(f"cannot read {filename}: {cause.strerror}") from None
    if len(data) > _LARGEST:
        raise NodekeeperError(f"{source} is larger than {_LARGEST >> 20} MiB: split it")
    return data, source
