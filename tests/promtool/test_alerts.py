"""Run by `make test-alerts`, not `make test`: conda-forge has no promtool to set up."""

import json
import shutil
from pathlib import Path

from nodekeeper_sandbox import binaries, chart, processes
from tests.promtool.servers import program


async def test_the_alerts_pass_promtool(tmp_path):
    values = {"monitoring": {"prometheusRule": {"enabled": True}}}
    manifests = await chart.render(await binaries.kubernetes(), values)
    rules = chart.find(manifests, "PrometheusRule", "nodekeeper")["spec"]
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    cases = shutil.copy(Path(__file__).with_name("alerts.test.yaml"), tmp_path)
    done = await processes.run(program("promtool"), "test", "rules", cases)
    assert done.returncode == 0, done.stdout + done.stderr
