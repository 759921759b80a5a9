"""The commands under the chart's roles for people, and how they find the installation."""

import asyncio
import copy
from contextlib import asynccontextmanager
from datetime import timedelta

import yaml

from node_refresh_builders import ALL_SWITCHES, JOB, add_nodes, apply_refresh, start, until_step
from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


@asynccontextmanager
async def bound(sandbox, role, *kinds, namespace=chart.NAMESPACE):
    """Yields the kubeconfig of someone who has only this role, by bindings of these kinds."""
    await sandbox.apply(objects.manifest("v1", "ServiceAccount", role), chart.NAMESPACE)
    subjects = [{"kind": "ServiceAccount", "name": role, "namespace": chart.NAMESPACE}]
    bindings = []
    for binding, kind in kinds:
        reference = {"apiGroup": RBAC, "kind": kind, "name": role}
        manifest = objects.manifest(
            f"{RBAC}/v1", binding, role, roleRef=reference, subjects=subjects
        )
        bindings.append(await sandbox.apply(manifest, namespace))
    try:
        yield str(await sandbox.kubeconfig(role))
    finally:
        await asyncio.gather(*map(sandbox.delete, bindings))


def with_both_roles(sandbox, role):
    return bound(sandbox, role, ("ClusterRoleBinding", "ClusterRole"), ("RoleBinding", "Role"))


async def may(sandbox, kubeconfig, request):
    done = await sandbox.kubectl("--kubeconfig", kubeconfig, "auth", "can-i", *request.split())
    return done.stdout.strip() == "yes"


async def test_the_viewer_sees_what_an_administrator_sees_and_changes_nothing(sandbox, nodekeeper):
    job = {"enabled": True, "templates": {"patch": objects.pod_template("patch")}}
    await sandbox.install({"node-refresh": {"actions": {"job": job}}})
    machines = [await sandbox.kubelets.add(name, labels={"pool": "a"}) for name in "abc"]
    await sandbox.kubelets.add("new", taints=[f"{marks.STARTUP_TAINT}:NoSchedule"])
    for each in (
        objects.deployment("web", nodeName="a"),
        objects.disruption_budget("web", maxUnavailable=0),
        objects.daemon_set("cni"),
        objects.node_refresh("workers", {"pool": "a"}, action={"type": "Job", "template": "patch"}),
        objects.node_maintenance("swap", "b"),
        objects.my_app("shop"),
    ):
        await sandbox.apply(each)
    await machines[2].die(ago=timedelta(hours=1))
    await sandbox.aim_webhooks(1)
    await asyncio.gather(*map(sandbox.declare, SERVICES))
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(app="web") if pod.ready])

    async with with_both_roles(sandbox, "nodekeeper-viewer") as viewer:
        as_viewer = ("--kubeconfig", viewer)
        commands = ("status", "explain a", "explain c", "explain new", "history", "records export")
        for command in commands:
            done = await nodekeeper(*command.split(), *as_viewer)
            assert "may not" not in done.stdout + done.stderr, command
        for command, status in {
            "plan workers": 0,
            "records list": 0,
            "doctor": 1,
            "report": 1,
        }.items():
            seen, full = [
                await nodekeeper.json(*command.split(), *who, status=status)
                for who in (as_viewer, ())
            ]
            assert without_times(seen) == without_times(full), command
        for command in (
            "pause --reason x",
            "hold a --reason x",
            "release b",
            "skip a --reason x",
            "abort workers --reason x",
        ):
            await nodekeeper(*command.split(), *as_viewer, status=1)
        for request in ("get configmaps -n default", f"get secrets -n {chart.NAMESPACE}"):
            assert not await may(sandbox, viewer, request)


def without_times(answer):
    return "".join(each for each in str(answer) if not each.isdigit())


async def test_the_operator_runs_all_of_on_call_and_no_more(sandbox, nodekeeper):
    for name in "abc":
        await sandbox.kubelets.add(name, labels={"pool": "a"})
    await sandbox.declare("node-refresh")
    await sandbox.start("node-refresh", env={"LEADER_ELECT": "false"})
    canary = {"soakSeconds": 0, "approval": True}
    refresh = await sandbox.apply(objects.node_refresh("workers", {"pool": "a"}, canary=canary))

    async def has_a_cycle():
        return "cycle" in (await sandbox.read(refresh)).get("status", {})

    await eventually(has_a_cycle)
    async with with_both_roles(sandbox, "nodekeeper-operator") as operator:
        for command in (
            *("pause --reason a", "pause --reason b --for 1h", "approve workers", "refresh c"),
            *("hold b --reason a", "hold b --reason b", "release b", "resume", "status"),
        ):
            done = await nodekeeper(*command.split(), "--kubeconfig", operator)
            assert "not in the history" not in done.stderr
        entries = (await nodekeeper.json("history", "--kubeconfig", operator))["entries"]
        assert any(
            it["reason"] == "PauseRequested" and "operator" in it["message"] for it in entries
        )
        for request in (
            f"create configmaps -n {chart.NAMESPACE}",
            f"patch configmaps/nodekeeper-history-oos-operator -n {chart.NAMESPACE}",
            "patch configmaps/nodekeeper-pause -n default",
            "create noderefreshes",
            "patch nodes",
        ):
            assert not await may(sandbox, operator, request)


async def test_the_operator_can_retry_skip_and_abort_in_their_own_name(sandbox, nodekeeper):
    await sandbox.install(ALL_SWITCHES)
    await add_nodes(sandbox, "a", "b", "c")
    await sandbox.declare("node-refresh")
    sandbox.kubelets.decree(Fate.FAIL)
    await start(sandbox)
    await apply_refresh(sandbox, action=JOB)
    await until_step(sandbox, "a", "Failed")

    async with with_both_roles(sandbox, "nodekeeper-operator") as operator:
        as_operator = ("--kubeconfig", operator)
        failed = await nodekeeper("retry", "a", "--wait", *as_operator, status=1)
        assert "exited with 1" in failed.stderr
        for command in ("skip c", "abort workers", "skip a"):
            await nodekeeper(*command.split(), "--reason", "x", *as_operator)
        await until_step(sandbox, "a", "Finished")
        entries = (await nodekeeper.json("history", *as_operator))["entries"]
        nodes = (await nodekeeper.json("report", *as_operator, status=1))["nodes"]

    user = f"system:serviceaccount:{chart.NAMESPACE}:nodekeeper-operator"
    assert [(it["reason"], it["by"]) for it in entries if it["controller"] == "nodekeeper"] == [
        (f"{verb}Requested", user) for verb in ("Retry", "Skip", "Abort", "Skip")
    ]
    assert [it["name"] for it in nodes if (it["state"], it["by"]) == ("Skipped", user)] == [
        "a",
        "c",
    ]


async def test_a_namespaces_own_roles_cover_myapps(sandbox):
    for role, writes in (("admin", True), ("edit", True), ("view", False)):
        async with bound(sandbox, role, ("RoleBinding", "ClusterRole"), namespace="default") as who:
            await eventually(lambda: may(sandbox, who, "list myapps -n default"))
            for request in ("create myapps", "patch myapps --subresource=scale"):
                assert await may(sandbox, who, f"{request} -n default") == writes
            assert not await may(sandbox, who, "patch myapps --subresource=status -n default")


async def test_a_pause_reaches_the_real_controllers_or_fails(sandbox, nodekeeper, tmp_path):
    async def paused():
        found = await sandbox.client.list(resources.CONFIG_MAPS, fields=f"metadata.name={name}")
        return [each["metadata"]["namespace"] for each in found]

    name, tenant = "nodekeeper-pause", await sandbox.namespace("tenant")
    await sandbox.declare("node-refresh")
    look_alike = copy.deepcopy(chart.find(sandbox.manifests, "Deployment", "node-refresh"))
    look_alike["metadata"]["namespace"], look_alike["spec"]["replicas"] = tenant, 0
    await sandbox.apply(look_alike)
    config = yaml.safe_load(sandbox.plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = tenant
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    nodekeeper.env["KUBECONFIG"] = str(tmp_path / "config")
    pause = ("pause", "--reason", "fire")

    assert chart.NAMESPACE in (await nodekeeper(*pause, "-n", "default", status=1)).stderr
    assert f"namespace {chart.NAMESPACE}" in (await nodekeeper(*pause)).stdout
    assert await paused() == [chart.NAMESPACE]
    await nodekeeper("resume")

    bindings = [each for each in sandbox.manifests if each["kind"] == "ClusterRoleBinding"]
    await asyncio.gather(*map(sandbox.delete, bindings))
    try:
        await nodekeeper(*pause, status=1)
        assert await paused() == []
        await nodekeeper("status")
        await nodekeeper(*pause, "-n", chart.NAMESPACE)
        assert await paused() == [chart.NAMESPACE]
    finally:
        await asyncio.gather(*map(sandbox.apply, bindings))
