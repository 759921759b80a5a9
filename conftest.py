"""Fixtures for every test: one control plane for each pytest process, emptied between tests."""

import gc
import os

import pytest
import uvloop
from hypothesis import HealthCheck, settings

from nodekeeper_sandbox import processes
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.wipe import wipe
from tests import forks

processes.spawn, processes.run = forks.spawn, forks.run
# The suite is short of CPU and not of memory. So the control plane collects garbage less often,
# and keeps no second thread spinning for work.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "forbidden: the test expects RBAC to refuse a request")
    config.addinivalue_line("markers", "slow: needs real time, and runs in `make test-slow`")


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}  # As the services have.


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
async def shared_sandbox():
    async with open_sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def sandbox(shared_sandbox, request):
    """An empty cluster. The test also fails if a service crashed or lacked a permission."""
    yield shared_sandbox
    replicas = list(shared_sandbox.replicas)
    await wipe(shared_sandbox)
    for replica in replicas:
        output = replica.output()
        assert "Traceback" not in output
        assert '"stack": ' not in output
        if not request.node.get_closest_marker("forbidden"):
            assert not {each.refusal for each in replica.proxy.requests} - {None}
        replica.log.unlink()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    sandbox = getattr(item, "funcargs", {}).get("sandbox")
    if report.failed and sandbox:
        for replica in sandbox.replicas:
            report.sections.append((f"log of {replica.pod_name}", replica.output()[-6000:]))
    return report
