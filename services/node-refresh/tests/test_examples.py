"""The examples for repairs, k3s and kube-prometheus, as they are shipped."""

from pathlib import Path

import pytest
import yaml

from node_refresh.api.maintenance_status import Result
from node_refresh.api.spec import read_spec
from node_refresh_builders import (
    JOBS,
    add_nodes,
    cordons,
    records_of,
    refreshed,
    run_on,
    start,
    until_status,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock

EXAMPLES = Path(__file__).parents[3] / "examples/node-refresh"
SERVER = {"node-role.kubernetes.io/control-plane": "true"}


def documents(name):
    return list(yaml.safe_load_all((EXAMPLES / name).read_text()))


async def job_pod(sandbox, node):
    async def created():
        on_node = f"spec.nodeName={node.name}"
        pods = await sandbox.client.list(resources.PODS, namespace=JOBS, fields=on_node)
        return next((it for it in pods if it["status"]["phase"] == "Pending"), None)

    return await eventually(created, f"a Job's pod on {node.name}")


async def end_pod(sandbox, pod, code):
    now, (container,) = format_time(utc_now()), pod["spec"]["containers"]
    ended = {"exitCode": code, "startedAt": now, "finishedAt": now}
    report = {"name": container["name"], "state": {"terminated": ended}}
    status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [report]}
    name = pod["metadata"]["name"]
    await sandbox.client.patch(
        resources.PODS, name, {"status": status}, namespace=JOBS, subresource="status"
    )


async def report_version(sandbox, node, version):
    status = {"status": {"nodeInfo": {"kubeletVersion": version}}}
    await sandbox.client.patch(resources.NODES, node.name, status, subresource="status")


async def cluster_to_upgrade(sandbox, distribution, *agents):
    """Returns two servers and the agents. The test ends each Job's pod itself."""
    await sandbox.install(*documents(f"values-{distribution}.yaml"))
    nodes = await add_nodes(sandbox, "s1", "s2", labels=SERVER) + await add_nodes(sandbox, *agents)
    for node in nodes:
        await report_version(sandbox, node, "v1.33.0")
    sandbox.kubelets.decree(Fate.IGNORED, lambda it: it.owner_kind == "Job" and not it.terminating)
    return nodes


@pytest.mark.parametrize("distribution", ["k3s", pytest.param("rke2", marks=pytest.mark.slow)])
async def test_servers_are_upgraded_in_place_and_then_agents_after_a_drain(sandbox, distribution):
    nodes = await cluster_to_upgrade(sandbox, distribution, "a1", "a2")
    await run_on(sandbox, nodes[0], objects.deployment("dns"))
    await run_on(sandbox, nodes[2], objects.deployment("web"))
    (dns,) = sandbox.kubelets.find(app="dns")
    replica = await start(sandbox)
    for manifest in (manifests := documents(f"{distribution}.yaml")):
        await sandbox.apply(manifest)
    version = manifests[0]["spec"]["when"]["nodeInfoDiffers"]["kubeletVersion"]
    await until_status(sandbox, "Idle", "WaitingForOther", name="agents")

    # The restart of the runtime often makes the kubelet report 255 for a Job that has worked.
    for done, (node, code) in enumerate(zip(nodes, (255, 0, 0, 255), strict=True)):
        pod = await job_pod(sandbox, node)
        spec, (container,) = pod["spec"], pod["spec"]["containers"]
        assert container["image"] == f"rancher/{distribution}-upgrade:{version.replace('+', '-')}"
        assert spec["hostPID"]
        assert container["securityContext"]["privileged"]
        assert [it["mountPath"] for it in container["volumeMounts"]] == ["/host"]
        assert [it["hostPath"]["path"] for it in spec["volumes"]] == ["/"]
        assert node.name[0] == "s" or not sandbox.kubelets.find(node=node.name, app="web")

        await end_pod(sandbox, pod, code)
        await until_step(sandbox, node.name, "Verifying", "StillDue")
        assert set(cordons(replica)) == {it.name for it in nodes[: done + 1]}
        await report_version(sandbox, node, version)
        await node.until(refreshed)
        await until_step(sandbox, node.name, "Finished")
        move_clock(replica, seconds=60)

    assert sandbox.kubelets.find(app="dns")[0].uid == dns.uid
    assert [it.result for it in await records_of(sandbox)] == [Result.SUCCEEDED] * 4

    # A failed Job would set off alerts. A deleted one stays until the garbage collector is done.
    async def only_complete_jobs_are_left():
        jobs = await sandbox.client.list(resources.JOBS, namespace=JOBS)
        return [it["status"].get("succeeded") for it in jobs] == [1, 1]

    await eventually(only_complete_jobs_are_left)


async def test_a_job_that_was_cut_off_is_judged_by_its_pod_although_the_watch_lags(sandbox):
    first, _ = await cluster_to_upgrade(sandbox, "k3s")
    replica = await start(sandbox)
    await sandbox.apply(documents("k3s.yaml")[0])
    pod = await job_pod(sandbox, first)

    replica.proxy.silence_watches("/pods")
    await end_pod(sandbox, pod, 255)

    record = await until_step(sandbox, "s1", "Verifying", "StillDue")
    assert record.status.runs[-1].exit_code == 255


@pytest.mark.parametrize("code", [1, pytest.param(255, marks=pytest.mark.slow)])
async def test_a_server_that_is_not_upgraded_stops_the_servers_and_the_agents(sandbox, code):
    first, *_ = await cluster_to_upgrade(sandbox, "k3s", "a1")
    replica = await start(sandbox)
    for manifest in documents("k3s.yaml"):
        await sandbox.apply(manifest)
    await end_pod(sandbox, await job_pod(sandbox, first), code)
    if code == 255:
        await until_step(sandbox, "s1", "Verifying", "StillDue")
        move_clock(replica, seconds=600)
    await until_status(sandbox, "Failed", name="servers")
    move_clock(replica, seconds=60)
    await until_status(sandbox, "Idle", "WaitingForOther", name="agents")
    await consistently(lambda: set(cordons(replica)) == {"s1"})


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("repair-*.yaml")), ids=lambda it: it.name)
async def test_a_repair_starts_its_job_on_a_node_with_no_network_and_under_pressure(sandbox, file):
    (manifest,), (values,) = documents(file.name), documents("values-reboot.yaml")
    values["node-refresh"]["actions"]["delete"] = {"enabled": True}
    await sandbox.install(values)
    spec, _ = read_spec(manifest["spec"])
    sick, _ = await add_nodes(sandbox, "a", "b", labels=spec.target_node_labels)
    rule = spec.when.conditions[0]
    for kind in ("NetworkUnavailable", "DiskPressure"):
        await sick.set_condition(kind, True)
    await sick.set_condition(rule.type, rule.status == "True")
    sandbox.kubelets.decree(Fate.IGNORED, lambda it: it.owner_kind == "Job" and not it.terminating)
    replica = await start(sandbox)
    move_clock(replica, seconds=rule.for_seconds)
    await sandbox.apply(manifest)

    pod = await job_pod(sandbox, sick)
    # A kubelet under pressure admits a pod from this priority on.
    assert pod["spec"]["hostNetwork"]
    assert pod["spec"]["priority"] >= 2_000_000_000
    await sick.reboot()
    await until_step(sandbox, "a", "Verifying", "StillDue")
    await sick.set_condition(rule.type, rule.status != "True")
    await sick.until(refreshed)


async def test_kube_prometheus_admits_the_pods_that_the_chart_makes(sandbox):
    await sandbox.namespace("monitoring")
    deployment = chart.find(sandbox.manifests, "Deployment", "node-refresh")
    ours = deployment["spec"]["template"]["metadata"]["labels"]
    for policy in documents("../platforms/kube-prometheus.yaml"):
        stored = await sandbox.kubectl("apply", "--dry-run=server", "-f-", stdin=yaml.dump(policy))
        assert stored.returncode == 0, stored.stderr
        (source,) = policy["spec"]["ingress"][0]["from"]
        assert source["podSelector"]["matchLabels"].items() <= ours.items()
        assert list(source["namespaceSelector"]["matchLabels"].values()) == [chart.NAMESPACE]
