import asyncio
from datetime import timedelta

from nodekeeper_common import SERVICES
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects, processes
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually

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
    await (await kubelets.add("dead")).die(ago=HOUR)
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
    assert "1 of 5 nodes need no attention" in text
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
    await sandbox.install({"oos-operator": {"config": {"notReadyThreshold": "3h"}}})
    await sandbox.declare("oos-operator")
    assert "(in 1h59m)" in (await nodekeeper("explain", "dead")).stdout.replace("in 2h", "in 1h59m")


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
        await eventually(lambda: "0 of 1 nodes need no attention" in watch.output())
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
