"""Run by `make test-alerts`, not `make test`, which needs nothing from Debian."""

import pytest

from tests.promtool.servers import open_alertmanager, open_prometheus


@pytest.fixture
async def prometheus(tmp_path):
    async with open_prometheus(tmp_path / "prometheus") as running:
        yield running


@pytest.fixture
async def alertmanager(tmp_path):
    async with open_alertmanager(tmp_path / "alertmanager") as running:
        yield running
