import re
import subprocess
import sys
from datetime import timedelta

from nodekeeper_common.api.client import connect
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster
from taint_preserver.diagnosis import checkup, explain
from taint_preserver_builders import (
    FINALIZER,
    GPU,
    NAMESPACE,
    RESTORED,
    config_map,
    joined,
    name_of,
    settings,
    start,
    store,
)

HERE = settings(CONFIGMAP_NAMESPACE=NAMESPACE)
HELD = {"annotations": {RESTORED: "1"}, "finalizers": [FINALIZER], "taints": [GPU]}


async def look(client, later=timedelta()):
    return Cluster(client, Store(await client.list(NODES)), utc_now() + later)


async def troubled(sandbox):
    await store(sandbox, config_map("returning", GPU, uid="earlier"))
    await store(sandbox, config_map("broken", text="["))
    for name in ("returning", "broken"):
        await sandbox.kubelets.add(name)
    await sandbox.kubelets.add("running", **HELD)
    await (await sandbox.kubelets.add("dying", **HELD)).delete(wait=False)


async def test_each_wait_has_its_cause_and_its_way_out_while_the_controller_is_down(sandbox):
    await troubled(sandbox)
    cluster = await look(sandbox.client)

    broken, dying, returning = await explain(cluster, HERE)

    assert (broken.state, "not valid JSON" in broken.held_by) == ("record-unreadable", True)
    assert f"kubectl -n {NAMESPACE} edit configmap {name_of('broken')}" in broken.way_out
    assert (dying.state, dying.at - dying.since) == ("deletion-held", timedelta(hours=1))
    assert FINALIZER in dying.held_by
    assert "taint-preserver cleanup" in dying.way_out
    assert (returning.state, "gpu" in returning.will) == ("awaiting-restore", True)
    assert "taint-preserver" in returning.way_out
    [running] = await explain(cluster, HERE, only="running")
    assert (running.state, GPU in running.will) == ("ok", True)
    assert any(GPU in each for each in running.sees)
    dry = settings(CONFIGMAP_NAMESPACE=NAMESPACE, DRY_RUN="true")
    [in_dry_run] = await explain(cluster, dry, only="returning")
    assert "DRY_RUN" in in_dry_run.will


async def test_many_waiting_nodes_cost_one_list_and_a_healthy_cluster_none(sandbox):
    proxy = await sandbox.proxy()
    async with connect("test", str(await sandbox.kubeconfig("taint-preserver", proxy))) as client:
        await sandbox.kubelets.add("running", **HELD)
        assert await explain(await look(client), HERE) == []
        for number in range(21):
            await sandbox.kubelets.add(f"new-{number}")
        assert len(await explain(await look(client), HERE)) == 21
    assert len([each for each in proxy.requests if "configmaps" in each.path]) == 1


async def test_the_checkup_names_each_problem_and_its_nodes(sandbox):
    def nodes_in(finding):
        return re.findall("broken|dying|returning|running|left-behind", finding.problem)

    await troubled(sandbox)
    await store(sandbox, config_map("left-behind", GPU), "default")
    cluster = await look(sandbox.client, later=timedelta(minutes=5))

    unreadable, finalizer, misplaced = await checkup(cluster, HERE, running=False)
    assert name_of("broken") in unreadable.subject
    assert (FINALIZER in finalizer.subject, nodes_in(finalizer)) == (
        True,
        ["dying", "running", "dying"],
    )
    assert ("default" in misplaced.subject, nodes_in(misplaced)) == (True, ["left-behind"])

    _, held, unsaved, _ = await checkup(cluster, HERE, running=True)
    assert (nodes_in(held), nodes_in(unsaved)) == (["dying"], ["running"])

    elsewhere = await checkup(cluster, settings(CONFIGMAP_NAMESPACE="absent"), running=True)
    assert "kubectl create namespace absent" in [finding.fix for finding in elsewhere]


async def test_a_healthy_cluster_has_no_findings(sandbox):
    await start(sandbox)
    await joined(sandbox, "worker", GPU)
    cluster = await look(sandbox.client, later=timedelta(minutes=5))
    assert await checkup(cluster, HERE, running=True) == []


def test_what_the_command_imports_leaves_the_server_side_out():
    code = "import sys, taint_preserver.diagnosis, taint_preserver.backup; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "nodekeeper_common.service.host", "taint_preserver.metrics"} & {*loaded}
