"""No public name of a release disappears."""

import pytest

from nodekeeper_sandbox import binaries, chart
from nodekeeper_sandbox.waiting import eventually
from tests.compatibility import names, stored


def released(release, *kinds):
    lines = (stored.HERE / release / "names.txt").read_text().splitlines()
    assert {line.split()[0] for line in lines} >= set(kinds)
    return {line for line in lines if line.startswith(kinds)}


@pytest.mark.parametrize("release", stored.RELEASES)
async def test_flags_settings_values_fields_and_reasons_stay(release):
    promised = released(release, "flag", "setting", "value", "field", "reason")
    manifests = await chart.render(await binaries.kubernetes())
    assert promised - {*names.declared(manifests), *names.reasons()} == set()


@pytest.mark.parametrize("release", stored.RELEASES)
async def test_routes_metrics_and_json_fields_stay(sandbox, release):
    await names.set_stage(sandbox, release)

    async def kept(look, *kinds):
        assert released(release, *kinds) - await look(sandbox) == set()
        return True

    await eventually(lambda: kept(names.served, "route", "metric"))
    await eventually(lambda: kept(names.printed, "json"))


@pytest.mark.parametrize("release", stored.RELEASES[1:])
async def test_the_json_fields_of_the_on_call_commands_stay(sandbox, release):
    await sandbox.declare("node-refresh")
    await stored.load(sandbox, release, "on_call")

    assert released(release, "answer") - await names.answered(sandbox) == set()
