"""Child processes that never outlive their parent."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nodekeeper_common.errors import NodekeeperError

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
_BLOCK = 100


def _own_ports() -> Iterator[int]:
    """Yield ports that no other sandbox will pick, however long a child takes to bind one."""
    # These ports are below the ephemeral range, so no outgoing connection takes one either.
    for first in range(11000, 32000, _BLOCK):
        with socket.socket(type=socket.SOCK_DGRAM) as claim, suppress(OSError):
            claim.bind(("127.0.0.1", first))
            claim.detach()  # The open socket reserves the block until this process exits.
            yield from range(first, first + _BLOCK)


_ports = _own_ports()


def free_port() -> int:
    for port in _ports:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise NodekeeperError("no port between 11000 and 32000 is free on 127.0.0.1")


def clean_env(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The environment for a child, without the user's cluster, proxy or settings."""
    kept = ("PATH", "HOME", "LANG", "TMPDIR", "XDG_CACHE_HOME", "PYTHONPATH", "GOGC", "GOMAXPROCS")
    return {name: os.environ[name] for name in kept if name in os.environ} | dict(extra or {})


def _die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def spawn(
    command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None
) -> subprocess.Popen[bytes]:
    """Start a child in its own session, so that Ctrl-C reaches only the parent, which stops it."""
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            cwd=log.parent,
            env=clean_env(env),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=_die_with_parent,
        )


class Process:
    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        self._child = spawn(command, log, env)
        self.pid = self._child.pid

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._child.poll()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def memory(self, field: str = "VmHWM") -> float:
        """Resident memory in MiB: the peak, or another field of /proc/PID/status."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        """`kill -9`, and wait until it is gone."""
        self.signal(signal.SIGKILL)
        self._child.wait()

    async def wait(self, seconds: float = 60) -> int:
        async with asyncio.timeout(seconds):
            while (status := self.status) is None:
                await asyncio.sleep(0.02)
        return status

    async def terminate(self) -> int:
        self.signal(signal.SIGTERM)
        return await self.wait()


async def run(
    *command: str | Path, env: Mapping[str, str] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a short command to its end."""
    return await asyncio.to_thread(
        subprocess.run,
        command,
        env=clean_env(env),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )
