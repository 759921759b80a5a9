import asyncio
import copy
from datetime import timedelta

import pytest

from nodekeeper_cli import installation
from nodekeeper_common import SERVICES
from nodekeeper_common.api import client
from nodekeeper_common.clock import format_micro_time, parse_time, utc_now
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import chart, objects, processes
from nodekeeper_sandbox.chart import NAMESPACE
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually
from oos_operator_builders import CLOUD

STARTUP = f"{marks.STARTUP_TAINT}:NoSchedule"
HOUR = timedelta(hours=1)


async def troubled_cluster(sandbox):
    """One node that is gated, one withheld, one out of service, and one stuck in a drain."""
    kubelets = sandbox.kubelets
    kubelets.decree(Fate.UNREADY, lambda pod: pod.owner_kind == "DaemonSet")
    tolerations = objects.tolerating(marks.STARTUP_TAINT)
    await sandbox.apply(
        objects.daemon_set("cni", nodeSelector={"new": ""}, tolerations=tolerations)
    )
    await kubelets.add("gated", labels={"new": ""}, taints=[STARTUP])
    await (await kubelets.add("sick")).set_ready(False, ago=HOUR)
    await (await kubelets.add("dead", taints=[CLOUD])).die(ago=HOUR)
    await kubelets.add("draining", labels={"pool": "a"})
    await sandbox.apply(objects.deployment("web", nodeSelector={"pool": "a"}))
    await sandbox.apply(objects.disruption_budget("web", minAvailable=1))
    await eventually(lambda: [pod for pod in kubelets.find(app="web") if pod.ready])
    await kubelets.add("fine", labels={"pool": "a"})
    await sandbox.apply(objects.node_refresh("pool-a", {"pool": "a"}))

    replicas = await asyncio.gather(*map(sandbox.start, SERVICES[:4]))
    for service in SERVICES[:4]:
        await sandbox.declare(service)
    await kubelets.nodes["dead"].until(lambda node: node.has_taint(marks.OUT_OF_SERVICE_TAINT))
    await kubelets.nodes["draining"].until(lambda node: node.cordoned)
    for machine in kubelets.nodes.values():
        await machine.until(lambda node: node.restored)
    return replicas


async def test_status_and_explain_name_each_wait_also_while_the_controllers_are_down(
    sandbox, nodekeeper
):
    replicas = await troubled_cluster(sandbox)

    async def shows_the_budget():
        status = await nodekeeper.json("status")
        return status if "default/web" in (status["refreshes"][0]["blockedBy"] or "") else None

    status = await eventually(shows_the_budget)
    leaders = {each["name"]: each["leader"] for each in status["controllers"]}
    assert leaders == {each.service: each.pod_name for each in replicas} | {"myapp-operator": None}
    assert {each["node"]: each["controller"] for each in status["nodes"]} == {
        "gated": "ds-taint-manager",
        "sick": "oos-operator",
        "dead": "oos-operator",
        "draining": "node-refresh",
    }
    text = (await nodekeeper("status")).stdout
    assert "need no attention" not in text
    assert "no Deployment found; assuming the default settings" in text

    await asyncio.gather(*(replica.terminate() for replica in replicas))
    causes = {"gated": "default/cni", "sick": "Lease", "draining": "default/web"}
    for node, cause in causes.items():
        verdicts = (await nodekeeper.json("explain", node))["controllers"]
        (verdict,) = [each for each in verdicts if each["state"] != "ok"]
        assert cause in verdict["heldBy"]
        assert verdict["wayOut"]
        assert not verdict["running"]
    text = (await nodekeeper("explain", "node/gated")).stdout
    assert "gated is behind the startup taint" in text
    assert "it is not running" in text


async def test_settings_come_from_the_deployment(sandbox, nodekeeper):
    await (await sandbox.kubelets.add("dead")).die(ago=HOUR)
    config = {"notReadyThreshold": "3h", "requireProof": False}
    await sandbox.install({"oos-operator": {"config": config}})
    await sandbox.declare("oos-operator")
    assert "(in 1h59m)" in (await nodekeeper("explain", "dead")).stdout.replace("in 2h", "in 1h59m")


async def test_settings_from_secrets_and_config_maps(sandbox, nodekeeper):
    await (await sandbox.kubelets.add("dead")).die(ago=HOUR)
    await sandbox.apply(objects.manifest("v1", "ConfigMap", "more", data={"N": "3"}), NAMESPACE)
    deployment = copy.deepcopy(chart.find(sandbox.manifests, "Deployment", "oos-operator"))
    deployment["spec"]["replicas"] = 0
    container = deployment["spec"]["template"]["spec"]["containers"][0]

    async def verdict_with(*variables):
        container["env"] += variables
        await sandbox.apply(deployment)
        verdicts = (await nodekeeper.json("explain", "dead"))["controllers"]
        return next(each for each in verdicts if each["controller"] == "oos-operator")

    def secret(name):
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": "fence", "key": "a"}}}

    assert "powered off" not in (await verdict_with())["will"]
    fenced = await verdict_with(secret("FENCE_URL"))
    assert "powered off" in fenced["will"]
    assert (fenced["note"], "invalid" in str(fenced)) == (None, False)

    container["envFrom"] = [{"configMapRef": {"name": "more"}, "prefix": "MY_"}]
    container["envFrom"].append({"secretRef": {"name": "whole"}})
    threshold = {"name": "NOT_READY_THRESHOLD", "value": "$(MY_N)h"}
    waiting = await verdict_with(threshold, secret("MAX_UNHEALTHY"))
    assert parse_time(waiting["at"]) > utc_now() + HOUR
    assert "MAX_UNHEALTHY comes from the Secret fence" in waiting["note"]
    assert "the Secret whole is not read" in waiting["note"]


@pytest.mark.parametrize("hours", [-5, 5])
async def test_neither_our_clock_nor_a_leaders_changes_what_is_seen(sandbox, monkeypatch, hours):
    for module in (client, installation):
        monkeypatch.setattr(module, "utc_now", lambda: utc_now() + hours * HOUR)
    spec = {"holderIdentity": "pod_1", "leaseDurationSeconds": 600}
    spec["renewTime"] = format_micro_time(utc_now() - hours * HOUR)
    lease = objects.manifest("coordination.k8s.io/v1", "Lease", "oos-operator", spec=spec)
    await sandbox.apply(lease, NAMESPACE)
    async with client.connect("test", str(sandbox.plane.kubeconfig)) as connection:
        controllers, cluster = await installation.Installation(connection, None).look()
    assert controllers.oos_operator.leader == "pod"
    assert abs(cluster.now - utc_now()) < HOUR


async def test_a_service_that_runs_outside_the_cluster_is_seen_to_lead(sandbox, nodekeeper):
    env = {"KUBECONFIG": str(sandbox.plane.kubeconfig), "POD_NAMESPACE": "default"}
    replica = await sandbox.start("ds-taint-manager", env=env)
    await eventually(replica.leads)
    controllers = (await nodekeeper.json("status"))["controllers"]
    assert [each["leader"] for each in controllers if each["running"]] == [replica.pod_name]


async def test_watch_prints_again_when_something_changes(sandbox, nodekeeper, tmp_path):
    machine = await sandbox.kubelets.add("worker")
    watch = processes.Process([*nodekeeper.line, "status", "-w"], tmp_path / "out", nodekeeper.env)
    try:
        await eventually(lambda: "1 of 1 nodes need no attention" in watch.output())
        await machine.die()
        await eventually(lambda: "1 of 1 nodes are named above" in watch.output())
    finally:
        watch.kill()


async def test_mistakes_are_one_line(sandbox, nodekeeper):
    await sandbox.kubelets.add("worker-1")
    for arguments, status, cause in [
        (["explain", "worker1"], 1, "did you mean worker-1?"),
        (["explain", "\x1b[31m[red]"], 1, r"\x1b[31m[red]"),
        (["--context", "prod", "status"], 2, "prod"),
        (["plan", "-f", ""], 2, "cannot read"),
        (["status", "-o", "yaml"], 2, "invalid choice"),
    ]:
        (line,) = (await nodekeeper(*arguments, status=status)).stderr.splitlines()
        assert cause in line


async def test_help_imports_nothing_heavy(nodekeeper):
    done = await processes.run(
        nodekeeper.line[0], "-X", "importtime", *nodekeeper.line[1:], "--help"
    )
    assert "explain" in done.stdout
    assert not [name for name in ("kubernetes", "rich", "asyncio", "loguru") if name in done.stderr]
