import asyncio

from nodekeeper_common import SERVICES, marks
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.waiting import eventually
from taint_preserver.record import NODE_NAME, record_name


async def test_a_healthy_installation_has_no_findings(sandbox, nodekeeper):
    machine = await sandbox.kubelets.add("worker")
    for replica in await asyncio.gather(*map(sandbox.start, SERVICES)):
        await sandbox.declare(replica.service)
        await eventually(replica.leads)
    await machine.until(lambda node: node.restored)
    assert "Nothing found" in (await nodekeeper("doctor")).stdout


async def test_each_thing_that_will_bite_is_found_with_its_fix(sandbox, nodekeeper):
    await sandbox.install(
        {
            "ds-taint-manager": {"config": {"requiredDaemonsets": ["default/cni"]}},
            "myapp-operator": {"config": {"webhookCertLifetime": "5s"}},
        }
    )
    await (await sandbox.start("myapp-operator")).terminate()
    for service in SERVICES:
        await sandbox.declare(service)
    finalizer = "nodetaintpreserver.example.com/finalizer"
    await sandbox.kubelets.add(
        "worker", finalizers=[finalizer], taints=[f"{marks.STARTUP_TAINT}:NoSchedule"]
    )
    await sandbox.apply(objects.daemon_set("cni"))
    await sandbox.apply(objects.daemon_set("kured"))
    data = {"preserved_taints_json": "[\x1b[2J[bold]"}
    record = objects.manifest("v1", "ConfigMap", record_name("gone"), data=data)
    record["metadata"]["annotations"] = {NODE_NAME: "gone"}
    await sandbox.apply(record, chart.NAMESPACE)
    binding = chart.find(sandbox.manifests, "ClusterRoleBinding", "nodekeeper-oos-operator")
    await sandbox.delete(binding)

    async def all_found():
        findings = (await nodekeeper.json("doctor", status=1))["findings"]
        assert all(each["fix"] for each in findings)
        for controller, words in [
            ("ds-taint-manager", "tolerat"),
            ("taint-preserver", "finalizer"),
            ("taint-preserver", record_name("gone")),
            ("myapp-operator", "certificate"),
            ("oos-operator", "may not get, list, watch, patch nodes"),
            ("node-refresh", "kured"),
            ("node-refresh", "No replica leads"),
        ]:
            assert [f for f in findings if f["controller"] == controller and words in str(f)], words
        return True

    try:
        await eventually(all_found)
        assert "Fix: " in (await nodekeeper("doctor", status=1)).stdout
    finally:
        await sandbox.apply(binding)
