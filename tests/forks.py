"""Starts our own commands from a process that has already imported their libraries.

Imports would otherwise take most of the suite's time. Each command is still a process of its own,
which can be signalled and killed. The demo's tests start them in the ordinary way.
"""

import asyncio
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from nodekeeper_common.clock import CLOCK
from nodekeeper_sandbox import processes

_CONTEXT = multiprocessing.get_context("forkserver")
# No service's `main`, since each registers its metrics on import.
_CONTEXT.set_forkserver_preload(
    [
        "nodekeeper_common.service.command",
        "nodekeeper_common.service.web",
        "nodekeeper_cli.status",
        "cryptography.x509",
        "rich.console",
        "uvicorn.protocols.http.auto",
        "uvicorn.lifespan.off",
    ]
)
_plain_spawn, _plain_run = processes.spawn, processes.run


class Fork:
    """The part of `subprocess.Popen` that the sandbox uses."""

    def __init__(self, command, env, cwd, streams):
        self.clock, theirs = _CONTEXT.Pipe()
        arguments = (list(map(str, command[2:])), processes.clean_env(env), cwd, streams, theirs)
        self._process = _CONTEXT.Process(target=_become, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self.pid = self._process.pid
        self._status = None

    def poll(self):
        if self._status is None and (status := self._process.exitcode) is not None:
            self._status = status
            self._process.close()
            self.clock.close()
        return self._status

    def wait(self):
        while self.poll() is None:
            time.sleep(0.002)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _become(command, env, cwd, streams, moves):
    gc.freeze()
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    sys.dont_write_bytecode = False  # As for a plain child, or each would compile its service.
    # Reading the system's CAs is a third of a start's work, and no test has a use for them.
    os.environ.update({"SSL_CERT_FILE": os.devnull, **env})
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), number)
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    threading.Thread(target=_follow_pytest, args=[moves], daemon=True).start()
    sys.argv = command
    runpy.run_module(command[0], run_name="__main__")


def _follow_pytest(moves):
    with suppress(EOFError, OSError):
        while True:
            moves.send(CLOCK.move(moves.recv()))
    os.kill(os.getpid(), signal.SIGKILL)


def move_clock(*replicas, **span):
    """Move the time by which these services decide, such as by `seconds=40`."""
    for replica in replicas:
        replica._child.clock.send(timedelta(**span))
        replica._child.clock.recv()


def _can_fork(command, env):
    ours = list(command[:2]) == [sys.executable, "-m"] and "demo" not in command
    return ours and "PYTHONPATH" not in (env or {})


def spawn(command, log, env):
    if not _can_fork(command, env):
        return _plain_spawn(command, log, env)
    log.touch()
    return Fork(command, env, log.parent, (os.devnull, log, log))


async def run(*command, env=None, stdin=""):
    if not _can_fork(command, env):
        return await _plain_run(*command, env=env, stdin=stdin)
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        child = Fork(command, env, Path.cwd(), streams)
        while child.poll() is None:
            await asyncio.sleep(0.02)
        output = (stream.read_text() for stream in streams[1:])
        return subprocess.CompletedProcess(command, child.poll(), *output)
