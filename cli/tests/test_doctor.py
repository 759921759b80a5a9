import asyncio
from importlib import import_module

from nodekeeper_common import SERVICES
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import binaries, chart, objects
from nodekeeper_sandbox.waiting import eventually
from taint_preserver.resources.record import NODE_NAME, record_name


async def test_a_healthy_installation_has_no_findings(sandbox, nodekeeper):
    machine = await sandbox.kubelets.add("worker")
    for replica in await asyncio.gather(*map(sandbox.start, SERVICES)):
        await sandbox.declare(replica.service)
        await eventually(replica.leads)
    await machine.until(lambda node: node.restored)
    report = (await nodekeeper("doctor")).stdout
    assert "Nothing found" in report
    assert "oos-operator: note: nothing here can give proof" in report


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


async def test_every_permission_that_the_chart_grants_is_checked():
    manifests = await chart.render(await binaries.kubernetes())
    for service in SERVICES:
        granted = {
            (role["metadata"].get("namespace", ""), resource, name, verb)
            for role in manifests
            if role["kind"] in {"Role", "ClusterRole"}
            and role["metadata"]["labels"]["app.kubernetes.io/name"] == service
            for rule in role["rules"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [""])
            # One rule grants all of a history's pages, so the open one stands for the rest.
            if not (name.startswith("nodekeeper-history-") and name[-1].isdigit())
            for verb in rule["verbs"]
        }
        env = {"POD_NAMESPACE": chart.NAMESPACE, **chart.env_of(manifests, service)}
        diagnosis = import_module(f"{service.replace('-', '_')}.diagnosis").DIAGNOSIS
        settings = diagnosis.settings.from_env(env)
        assert granted == {
            (
                need.namespace,
                f"{need.resource.plural}/{need.subresource}".rstrip("/"),
                need.name,
                verb,
            )
            for need in diagnosis.all_permissions(settings)
            for verb in need.verbs.split()
        }


async def test_an_empty_cluster_is_not_a_healthy_one(sandbox, nodekeeper):
    (finding,) = (await nodekeeper.json("doctor", status=1))["findings"]
    assert finding["subject"] == "not installed"
    await sandbox.declare("ds-taint-manager")
    assert "in the namespace typo" in (await nodekeeper("doctor", "-n", "typo", status=1)).stdout
