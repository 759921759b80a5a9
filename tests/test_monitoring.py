"""The chart's alerts and dashboard, against a real Prometheus."""

import asyncio
import json
import re
from datetime import timedelta
from pathlib import Path

import aiohttp
import pytest

from nodekeeper_cli.stories import Stage, a_pool_is_refreshed, an_app_rolls_out, taints_come_back
from nodekeeper_common import SERVICES
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import binaries, chart, objects, processes
from nodekeeper_sandbox.waiting import eventually

ROOT = Path(__file__).parents[1]
ON = {"enabled": True}
SELECTORS = r"\b[a-z]+(?:_[a-z]+)+\b(?!\()(?:\{[^}]*\})?"
GROUPINGS = r"by \(([^)]*)\)"


@pytest.fixture(scope="module")
async def programs():
    return await binaries.install("prometheus", "prometheus")


@pytest.fixture(scope="module")
async def manifests():
    values = {"monitoring": {"prometheusRule": ON, "dashboard": ON, "serviceMonitor": ON}}
    return await chart.render(await binaries.kubernetes(), values)


@pytest.fixture(scope="module")
def rules(manifests):
    return chart.find(manifests, "PrometheusRule", "nodekeeper")["spec"]


def test_each_alert_links_to_its_runbook(rules):
    headings = re.findall(r"^## (\w+)$", (ROOT / "docs/runbooks.md").read_text(), re.MULTILINE)
    links = {rule["annotations"]["runbook_url"] for rule in rules["groups"][0]["rules"]}
    assert links == {f"docs/runbooks.md#{heading.lower()}" for heading in headings}


@pytest.mark.slow
async def test_every_query_refers_to_series_that_exist(
    sandbox, programs, manifests, rules, tmp_path
):
    replicas = await asyncio.gather(*map(sandbox.start, SERVICES))
    stage = Stage(sandbox, sandbox.kubelets, print)
    for story in (taints_come_back, a_pool_is_refreshed, an_app_rolls_out):
        await story(stage)
    absent = objects.daemon_set("cni", nodeSelector={"pool": "gated"}, schedulerName="none")
    absent["spec"]["template"]["spec"]["tolerations"] = objects.tolerating(marks.STARTUP_TAINT)
    await sandbox.apply(absent)
    await stage.node("gated-1")
    await eventually(lambda: sandbox.kubelets.find(app="cni"))
    await sandbox.kubelets.nodes["gated-1"].taint(f"{marks.STARTUP_TAINT}:NoSchedule")
    # oos-operator has a series for a node only while that node waits for a person.
    for name in ("dead", "held"):
        await sandbox.kubelets.add(name)
        pod = objects.bare_pod(name, nodeName=name)
        pod["metadata"]["labels"] = {"nodekeeper.io/node": name} if name == "held" else {}
        await sandbox.apply(pod)
        await sandbox.kubelets.nodes[name].die(ago=timedelta(hours=1))
    await sandbox.apply(objects.node_maintenance("held", "held"))
    back = await sandbox.kubelets.add("back")
    await back.die()
    await back.taint(f"{marks.OUT_OF_SERVICE_TAINT}=shutdown:NoExecute")
    await sandbox.event("back", "OutOfServiceTaintAdopted")
    await back.revive()
    # A deadline has series only while a node waits.
    await sandbox.kubelets.add("late", labels={"pool": "late"})
    spec = {"deadlineSeconds": 3600, "after": ["missing"]}
    await sandbox.apply(objects.node_refresh("late", {"pool": "late"}, **spec))

    jobs = [
        {"job_name": each.service, "static_configs": [{"targets": [f"127.0.0.1:{each.port}"]}]}
        for each in replicas
    ]
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{processes.free_port()}"
    command = [programs / "prometheus", f"--web.listen-address={address}"]
    prometheus = processes.Process(command, tmp_path / "log")

    dashboard = chart.find(manifests, "ConfigMap", "nodekeeper-dashboard")["data"][
        "nodekeeper.json"
    ]
    queries = [panel["targets"][0]["expr"] for panel in json.loads(dashboard)["panels"]]
    queries += [rule["expr"] for rule in rules["groups"][0]["rules"]]
    try:
        async with aiohttp.ClientSession(f"http://{address}") as session:

            async def ask(query):
                try:
                    async with session.get("/api/v1/query", params={"query": query}) as reply:
                        assert reply.status == 200, (query, await reply.text())
                        return (await reply.json())["data"]["result"]
                except aiohttp.ClientError as cause:
                    raise AssertionError(cause) from None

            for query in queries:
                await eventually(lambda query=query: has_its_series(ask, query), query)
    finally:
        prometheus.kill()


async def has_its_series(ask, query):
    await ask(query)
    grouped = set(re.findall(r"\w+", " ".join(re.findall(GROUPINGS, query))))
    selectors = re.findall(SELECTORS, re.sub(GROUPINGS, "", query))
    found = [await ask(selector) for selector in selectors]
    return all(found) and any(grouped <= series["metric"].keys() for series in found[0])
