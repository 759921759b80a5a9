"""What `nodekeeper explain` and `nodekeeper doctor` learn, while no controller runs."""

from datetime import timedelta

from ds_taint_manager.diagnosis import checkup, explain, way_out
from ds_taint_manager.policy.needs import Need, WaitReason
from ds_taint_manager.settings import Settings
from ds_taint_manager_builders import GATE, KEY, MEMO, agent, pod_ready
from nodekeeper_common.api.client import connect
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes.marks import RESTORED_ANNOTATION
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually


async def look(client, *, later=0):
    return Cluster(client, Store(await client.list(NODES)), utc_now() + timedelta(minutes=later))


async def explained(sandbox, only=None, *, later=0, **env):
    found = await explain(await look(sandbox.client, later=later), Settings.from_env(env), only)
    return {each.node: each for each in found}


async def findings(sandbox, *, running=True, later=0, **env):
    cluster = await look(sandbox.client, later=later)
    found = await checkup(cluster, Settings.from_env(env), running=running)
    return {each.subject: f"{each.problem}: {each.fix}" for each in found}


async def test_explain_names_what_holds_each_node_and_the_way_out(sandbox):
    await sandbox.apply(agent("cni"))
    sandbox.kubelets.decree(Fate.PULL_ERROR, lambda pod: pod.node == "stuck")
    add, restored = sandbox.kubelets.add, {RESTORED_ANNOTATION: "1"}
    await add("stuck", taints=[GATE], annotations=restored)
    await add("foreign", taints=[GATE], labels={"foreign": "yes"})
    await add("open")
    rebooted = await add("rebooted")
    mark = f'{{"uid":"{rebooted.uid}","released":true,"bootID":"earlier"}}'
    await rebooted.edit(NodeChange(annotations={MEMO: mark}))
    await pod_ready(sandbox, await add("ready", taints=[GATE], annotations=restored), "cni")
    await pod_ready(sandbox, await add("unrestored", taints=[GATE]), "cni")
    env = {"WAIT_FOR_RESTORE": "true", "NODE_SELECTOR": "!foreign", "REARM_ON_REBOOT": "true"}

    pulling = Need("default/cni", WaitReason.NOT_READY, "ImagePullBackOff")

    async def settled():
        nodes = await explained(sandbox, **env)
        assert str(pulling) in nodes["stuck"].held_by
        return nodes

    nodes = await eventually(settled)
    assert {name: each.state for name, each in nodes.items()} == {
        "stuck": "gated",
        "unrestored": "gated",
        "ready": "opening",
        "foreign": "unmanaged",
        "rebooted": "rebooted",
    }
    assert "default/cni" in nodes["stuck"].way_out
    assert nodes["stuck"].at == nodes["stuck"].since + timedelta(minutes=10)
    assert "taint-preserver" in nodes["unrestored"].held_by
    assert "taint-preserver" in nodes["unrestored"].way_out
    taint, daemon_set = nodes["unrestored"].sees
    assert (GATE in taint, daemon_set) == (True, str(Need("default/cni")))
    assert f"kubectl taint node foreign {KEY}-" in nodes["foreign"].way_out

    [fine] = (await explained(sandbox, "open")).values()
    assert (fine.state, fine.held_by) == ("ok", None)
    assert (await explained(sandbox, "stuck", later=10))["stuck"].state == "overdue"
    assert (await explained(sandbox, "ready", DRY_RUN="true"))["ready"].held_by == "DRY_RUN"
    missing = (await explained(sandbox, "ready", REQUIRED_DAEMONSETS="a/b"))["ready"]
    assert missing.way_out == way_out(Need("a/b", WaitReason.MISSING), Settings())


async def test_explain_lists_nothing_for_an_open_cluster_and_once_for_a_scale_up(sandbox):
    await sandbox.apply(agent("cni"))
    await sandbox.kubelets.add("open")
    proxy = await sandbox.proxy()
    async with connect("test", str(await sandbox.kubeconfig("ds-taint-manager", proxy))) as client:
        assert await explain(await look(client), Settings()) == []
        assert len(proxy.requests) == 1

        for machine in [await sandbox.kubelets.add(f"new-{n}", taints=[GATE]) for n in range(9)]:
            await pod_ready(sandbox, machine, "cni")
        assert [each.state for each in await explain(await look(client), Settings())] == [
            "opening"
        ] * 9
        assert sum("/pods" in each.path for each in proxy.requests) == 1


def test_every_wait_reason_has_a_way_out():
    for wait_reason in WaitReason:
        advice = way_out(Need("system/cni", wait_reason), Settings(), "worker")
        assert "system/cni" in advice or "kubelet" in advice


async def test_the_checkup_finds_what_will_hold_nodes_or_hold_none(sandbox):
    await sandbox.apply(agent("cni"))
    await sandbox.apply(agent("by-value", tolerations=[{"key": KEY, "value": "yes"}]))
    await sandbox.apply(objects.daemon_set("intolerant"))
    required = {"REQUIRED_DAEMONSETS": "default/cni,default/by-value,default/intolerant,a/missing"}
    assert await findings(sandbox, running=False) == {}

    found = await findings(sandbox, **required)
    assert list(found) == ["DaemonSet a/missing", "DaemonSet default/intolerant"]
    assert f"{{key: {KEY}, operator: Exists}}" in found["DaemonSet default/intolerant"]
    typos = {"REQUIRED_DAEMONSET_SELECTOR": "teir=node", "DAEMONSET_NAMESPACES": "kube-sytem"}
    assert list(await findings(sandbox, **typos)) == list(typos)

    await sandbox.kubelets.add("worker", taints=[GATE])
    assert await findings(sandbox) == {}
    assert "DaemonSet default/by-value" in await findings(sandbox, **required)
    assert f"{KEY}-" in (await findings(sandbox, running=False))["Node worker"]
    assert "DRY_RUN" in (await findings(sandbox, DRY_RUN="true"))["Node worker"]
    assert "NODE_SELECTOR" in (await findings(sandbox, NODE_SELECTOR="pool"))["Node worker"]
    assert "nodekeeper explain worker" in (await findings(sandbox, later=10))["Node worker"]
