"""Drains whose outcome depends on where the real scheduler puts an evicted pod."""

from node_refresh.api.maintenance import MAINTENANCES
from node_refresh_builders import watching
from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import PODS
from nodekeeper_sandbox.waiting import eventually
from tests.e2e.cluster import APPS, JOBS, NAMESPACE, PATIENCE, nodekeeper, sh, web_pod
from tests.e2e.reboots import rebooting, touch
from tests.e2e.test_nodes_on_kubelets import delete_node
from tests.e2e.test_refresh_on_kubelets import VALUES, succeeds

HARMLESS = "/bin/true"


async def test_a_pod_that_tolerates_everything_is_evicted_twice_and_then_stays(cluster):
    await cluster.install(VALUES)
    for each in cluster.workers:
        await cluster.open(each)
    name = cluster.workers[1]
    await sh("kubectl", "label", "nodes", *cluster.workers, "pool=e2e", "--overwrite")
    # The scheduler prefers the emptiest node. With so few pods, this makes its choice certain.
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [here]}}]
    pod = web_pod(
        tolerations=[{"operator": "Exists"}],
        affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
    )
    await cluster.apply(objects.deployment("tolerant", **pod))
    (first,) = await cluster.ready_pods("tolerant", check=lambda pod: pod.node == name)
    action = {"type": "Job", "template": "patch"}
    await cluster.apply(objects.node_refresh("patch", {"pool": "e2e"}, action=action, suspend=True))
    ((planned,),) = [
        [remark["pod"] for remark in node["returning"] if remark["pod"].startswith(f"{APPS}/")]
        for node in (await nodekeeper("plan", "patch"))["plans"][0]["nodes"]
        if node["name"] == name
    ]
    assert planned == first.key

    refresh = objects.node_refresh("patch", {"pool": "e2e"}, action=action)
    seen = {first.uid}

    def note(pods):
        seen.update(pod.uid for pod in pods if pod.labels.get("app") == "tolerant")

    async with watching(cluster, PODS, note):
        await succeeds(cluster, await cluster.apply(refresh))

    (last,) = await cluster.ready_pods("tolerant")
    (record,) = [it for it in await cluster.client.list(MAINTENANCES) if it.node_name == name]
    assert (last.node, last.key in record.status.pods_left) == (name, True)
    assert len(seen) == 3
    assert (await nodekeeper("report", "patch"))["upToDate"]


async def test_both_nodes_of_two_are_rebooted_with_the_charts_defaults(cluster):
    await cluster.uninstall()
    *pair, absent = cluster.workers
    await cluster.power(absent, "off")
    await delete_node(cluster, absent)
    # Only the command differs, and the five minutes' rest between nodes.
    reboots = {"enabled": True, "command": [HARMLESS], "spec": {"nodeCooldownSeconds": 5}}
    await cluster.install({"reboots": reboots})
    template = await cluster.client.get(resources.POD_TEMPLATES, "reboot", namespace=JOBS)
    assert template["template"]["spec"]["containers"][0]["command"][-1] == HARMLESS
    boots = {name: (await cluster.open(name)).boot_id for name in pair}
    await cluster.serve("shop", 2)
    await cluster.apply(objects.disruption_budget("shop", minAvailable=1))

    async def both_are_done():
        nodes = (await nodekeeper("report", "reboots", check=False))["nodes"]
        return [it["name"] for it in nodes if it["state"] == "Done" and it["maintenance"]] == pair

    async with rebooting(cluster) as rebooted:
        for name in pair:
            await touch(cluster, name, "/var/run")
        await eventually(lambda: len(rebooted) == 2, "two reboots", within=2 * PATIENCE)
        await eventually(both_are_done, within=PATIENCE)

    assert sorted(rebooted) == pair
    assert all([(await cluster.open(name)).boot_id != boots[name] for name in pair])
    await cluster.ready_pods("shop", 2)
    ours = await cluster.client.list(PODS, namespace=NAMESPACE)
    assert [pod.name for pod in ours if not pod.node] == []

    await cluster.install()
    await cluster.power(absent, "on")
    await cluster.open(absent)
