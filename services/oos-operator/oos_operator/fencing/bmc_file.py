"""Reads FENCE_REDFISH_FILE, and reads it again when it changes."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from nodekeeper_common import log
from nodekeeper_common.errors import UsageError
from oos_operator.resources.bmcs import Bmc, BmcFileError, parse

_POLL_SECONDS = 1
# A Secret can't hold more.
_MOST_BYTES = 2**20


class BmcFile:
    """A bad edit is reported, and the last good content stays in force."""

    def __init__(self, path: Path | None) -> None:
        self.problem: str | None = None
        self._path, self._data = path, b""
        self._bmcs: dict[str, Bmc] = {}
        self._handlers: list[Callable[[], None]] = []
        try:
            self._bmcs = self._read_if_changed() or {}
        except BmcFileError as cause:
            raise UsageError(f"bad setting {self._describe(cause)}") from None

    def get(self, node: str) -> Bmc | None:
        return self._bmcs.get(node)

    def on_change(self, handler: Callable[[], None]) -> None:
        self._handlers.append(handler)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.reload()

    async def reload(self) -> None:
        try:
            # Thousands of entries take seconds to parse, which would delay the leader's renewals.
            bmcs = await asyncio.to_thread(self._read_if_changed)
        except BmcFileError as cause:
            if (problem := self._describe(cause)) == self.problem:
                return
            self.problem = problem
            log.warning("keeping the last good list of BMCs", error=problem)
        else:
            if bmcs is None:
                return
            self._bmcs, self.problem = bmcs, None
            log.info("read the list of BMCs again", nodes=len(bmcs))
        for handler in self._handlers:
            handler()

    def _read_if_changed(self) -> dict[str, Bmc] | None:
        if self._path is None:
            return None
        last, self._data = self._data, b""
        try:
            with self._path.open("rb") as file:
                self._data = file.read(_MOST_BYTES + 1)
        except OSError as cause:
            raise BmcFileError(f"cannot read it ({cause.strerror})") from None
        if len(self._data) > _MOST_BYTES:
            raise BmcFileError("it is larger than 1 MiB")
        return None if last and last == self._data else parse(self._data)

    def _describe(self, cause: BmcFileError) -> str:
        return f"FENCE_REDFISH_FILE={str(self._path)!r}: {cause}"
