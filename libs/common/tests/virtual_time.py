"""Runs a test on a loop whose clock jumps to the next timer."""

import asyncio
import functools

import looptime


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        def make_loop():
            return looptime.patch_event_loop(asyncio.new_event_loop(), _enabled=True)

        with asyncio.Runner(loop_factory=make_loop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def seconds():
    return asyncio.get_running_loop().time()
