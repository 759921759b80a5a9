"""Writes log lines from a thread, so that a blocked log can't stop the renewal of the Lease."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

_CAPACITY_BYTES = 4 * 2**20


class LogWriter:
    """Buffers lines for its thread. While the file is blocked, lines that don't fit are dropped."""

    def __init__(self, descriptor: int, report_dropped: Callable[[int], None]) -> None:
        self._descriptor, self._report_dropped = descriptor, report_dropped
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._dropped = 0
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        with self._changed:
            if len(self._waiting) < _CAPACITY_BYTES:
                self._waiting += line.encode(errors="backslashreplace")
                self._changed.notify()
            else:
                self._dropped += 1

    def close(self, seconds: float) -> bool:
        """Wait up to `seconds` for the thread, and return whether everything was written."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing)
                batch, self._waiting = memoryview(self._waiting), bytearray()
                dropped, self._dropped = self._dropped, 0
            if not batch:
                return
            if dropped:
                self._report_dropped(dropped)
            # We avoid sys.stdout, because a blocked thread would still hold its lock when Python
            # exits.
            with suppress(OSError):
                while batch:
                    batch = batch[os.write(self._descriptor, batch) :]
