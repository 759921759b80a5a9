import signal
import sys
from pathlib import Path

import pytest

from nodekeeper_sandbox.processes import Process
from nodekeeper_sandbox.waiting import eventually

pytestmark = pytest.mark.slow


def working_in(folder):
    def uses(process):
        try:
            return (process / "cwd").readlink().is_relative_to(folder)
        except OSError:
            return False

    return [process.name for process in Path("/proc").glob("[0-9]*") if uses(process)]


@pytest.fixture
def demo(tmp_path):
    started = []

    def start(*flags, under=()):
        (tmp_path / "sandbox").mkdir()
        command = [*under, sys.executable, "-m", "nodekeeper_cli", "demo", *flags]
        started.append(Process(command, tmp_path / "log", {"TMPDIR": str(tmp_path / "sandbox")}))
        return started[0], tmp_path / "sandbox"

    yield start
    started[0].kill()


async def test_all_stories_happen_and_nothing_is_left(demo):
    process, folder = demo()
    assert await process.wait(400) == 0, process.output()
    assert "All six happened" in process.output()
    assert (working_in(folder), list(folder.iterdir())) == ([], [])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
async def test_no_process_outlives_an_interrupted_demo(demo, how):
    process, folder = demo("--no-tour")
    await eventually(lambda: len(working_in(folder)) >= 5, within=240)
    process.signal(how)
    assert await process.wait() != 0
    await eventually(lambda: not working_in(folder))
    assert "Traceback" not in process.output()


async def test_sigterm_stops_a_demo_that_a_script_put_in_the_background(demo):
    process, folder = demo("--no-tour", under=["sh", "-c", 'trap "" INT; exec "$@"', "sh"])
    await eventually(lambda: working_in(folder), within=240)
    assert await process.terminate() == 130
    assert (working_in(folder), list(folder.iterdir())) == ([], [])
    assert "Traceback" not in process.output()
