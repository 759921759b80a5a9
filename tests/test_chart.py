import asyncio
import itertools
import json
import os
import re
from importlib import import_module
from pathlib import Path

import pytest

from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import binaries, chart, objects, processes
from nodekeeper_sandbox.waiting import eventually

ROOT = Path(__file__).parents[1]
EVERYTHING = {
    "cleanup": {"hooks": "always"},
    "networkPolicy": {"enabled": True},
    "monitoring": {"dashboard": {"enabled": True}},
}


async def render(values=None, *flags):
    return await chart.render(await binaries.kubernetes(), values, *flags)


def settings_of(service):
    return import_module(f"{service.replace('-', '_')}.settings").Settings


async def dry_run(sandbox, manifests):
    """Any warning fails it, such as one about an unknown field or about Pod Security."""
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    flags = ("--dry-run=server", "--server-side", "--force-conflicts", "--warnings-as-errors")
    done = await sandbox.kubectl("apply", *flags, "-f-", stdin=listed)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
async def test_every_subset_renders_and_passes_a_dry_run_under_restricted_pod_security(sandbox):
    namespace = objects.manifest("v1", "Namespace", chart.NAMESPACE)
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/warn": "restricted"}
    await sandbox.apply(namespace)
    distinct = {}
    for switches in itertools.product([True, False], repeat=len(SERVICES)):
        values = {name: {"enabled": on} for name, on in zip(SERVICES, switches, strict=True)}
        manifests = await render(EVERYTHING | values)
        deployed = {each["metadata"]["name"] for each in manifests if each["kind"] == "Deployment"}
        assert deployed == set(itertools.compress(SERVICES, switches))
        distinct |= {json.dumps(each): each for each in manifests}
    await dry_run(sandbox, list(distinct.values()))
    await sandbox.namespace(chart.NAMESPACE)


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("examples/**/values-*.yaml")), ids=lambda f: f.name
)
async def test_the_services_accept_what_an_example_renders(file):
    manifests = await render({}, f"--values={file}")
    assert manifests != await render()
    for each in manifests:
        if each["kind"] == "Deployment":
            name = each["metadata"]["name"]
            settings_of(name).from_env(chart.env_of(manifests, name))


async def test_helm_3_renders_the_same():
    helm3 = await binaries.install("helm-3", "kubernetes-helm=3")

    def ordered(manifests):
        return sorted(manifests, key=lambda each: (each["kind"], json.dumps(each["metadata"])))

    assert ordered(await chart.render(helm3, EVERYTHING)) == ordered(await render(EVERYTHING))


@pytest.mark.parametrize(
    ("assignment", "named"),
    [
        ("oos-operator.config.notReadyTreshold=5m", "notReadyTreshold"),
        ("oos-operator.config.notReadyThreshold=soon", "notReadyThreshold"),
        ("oos-operator.config.maxUnhealthy=150%", "maxUnhealthy"),
        ("taint-preserver.config.useFinalizer=maybe", "useFinalizer"),
        ("ds-taint-manager.config.customLabels=oops", "customLabels"),
        ("node-refresh.replica=1", "replica"),
        ("reboots.enabled=true,reboots.spec.window.day=Sat", "reboots.spec.window has no field"),
        ("reboots.enabled=true,reboots.spec.healthChecks[0].promQL=up", "promQL"),
        ("reboots.enabled=true,node-refresh.enabled=false", "needs node-refresh"),
        ("reboots.command=reboot", "command"),
        ("access=null", "reset-then-reuse-values"),
        ("node-refresh.enabled=perhaps", "enabled"),
        ("oos-operater.enabled=false", "oos-operater"),
        ("global.imageRegistery=x", "imageRegistery"),
        ("oos-operator.config.leaderElect=false", "replicas must be 1"),
        ("taint-preserver.extraEnv[0].name=DRY_RUN", "extraEnv"),
        ("oos-operator.config.lastingTaints=a,node-refresh.config.lastingTaints=b", "differs"),
        ("taint-preserver.config.temporaryTaints=a.io/*", "temporaryTaints"),
        ("oos-operator.config.taintKey=a,ds-taint-manager.config.taintKey=b", "taintKey"),
        (
            "ds-taint-manager.config.waitForRestore=true,taint-preserver.enabled=false",
            "waitForRestore",
        ),
    ],
)
async def test_a_bad_value_is_refused_by_name(assignment, named):
    with pytest.raises(NodekeeperError, match=named):
        await render({}, f"--set={assignment}")


async def test_every_setting_has_a_chart_value_that_reaches_it():
    samples = ("true", "7d", "7", "debug", "text", "a", "a/b", "a=b", "https://fence.example.test")
    samples += ("json", "all")
    values, expected = {}, {}
    for service in SERVICES:
        config, expected[service] = {}, {}
        for each in settings_of(service).describe():
            sample = next(text for text in samples if _parses(each.type, text))
            sample = "false" if each.name == "DRY_RUN" else sample
            config[each.chart_value] = expected[service][each.name] = sample
        values[service] = {"config": config}
    values["node-refresh"]["config"]["jobNamespace"] = "jobs"
    expected["node-refresh"]["JOB_NAMESPACE"] = "jobs"
    hosts = "true.nodekeeper.svc"
    values["myapp-operator"]["config"]["webhookHosts"] = hosts
    expected["myapp-operator"]["WEBHOOK_HOSTS"] = hosts

    manifests = await render(values)
    assert {service: chart.env_of(manifests, service) for service in SERVICES} == expected


def _parses(form, text):
    try:
        form.parse(text)
    except ValueError:
        return False
    return True


async def test_lists_maps_numbers_and_dollars_arrive_as_written():
    gate = {"customLabels": {"a.io/b": "c", "e": ""}, "daemonsetNamespaces": ["a", "b"]}
    oos = {"notReadyThreshold": 1000000, "maxUnfenced": 0, "fenceUrl": "http://f/$(POD_NAME)"}
    manifests = await render(
        {"ds-taint-manager": {"config": gate}, "oos-operator": {"config": oos}}
    )
    settings = settings_of("ds-taint-manager").from_env(chart.env_of(manifests, "ds-taint-manager"))
    assert (settings.custom_labels, settings.daemonset_namespaces) == (
        gate["customLabels"],
        ("a", "b"),
    )
    env = {
        each["name"]: each.get("value")
        for each in chart.container_of(manifests, "oos-operator")["env"]
    }
    assert (env["NOT_READY_THRESHOLD"], env["MAX_UNFENCED"]) == ("1000000", "0")
    assert env["FENCE_URL"] == "http://f/$$(POD_NAME)"


@pytest.mark.parametrize(
    ("preserver", "waits"),
    [
        ({}, "true"),
        ({"enabled": False}, "false"),
        ({"replicas": 0}, "false"),
        ({"config": {"dryRun": "Yes"}}, "false"),
    ],
)
async def test_the_gate_waits_only_for_a_preserver_that_will_come(preserver, waits):
    manifests = await render({"taint-preserver": preserver})
    assert chart.env_of(manifests, "ds-taint-manager")["WAIT_FOR_RESTORE"] == waits


async def test_one_startup_taint_reaches_every_service_and_only_node_refresh_tolerates_more():
    manifests = await render({"ds-taint-manager": {"config": {"taintKey": "example.com/wait"}}})
    for service in SERVICES:
        pod = chart.find(manifests, "Deployment", service)["spec"]["template"]["spec"]
        cordon = ["node.kubernetes.io/unschedulable"] * (service == "node-refresh")
        assert [each["key"] for each in pod["tolerations"]] == ["example.com/wait", *cordon]
        if service != "myapp-operator":
            assert chart.env_of(manifests, service)["TAINT_KEY"] == "example.com/wait"


async def test_corrections_to_the_temporary_taints_are_set_once():
    manifests = await render(
        {
            "ds-taint-manager": {"config": {"temporaryTaints": ["a.io/", "b"]}},
            "taint-preserver": {"config": {"temporaryTaints": "a.io/,b", "lastingTaints": "c"}},
        }
    )
    for service in SERVICES[:4]:
        env = chart.env_of(manifests, service)
        assert (env["TEMPORARY_TAINTS"], env["LASTING_TAINTS"]) == ("a.io/,b", "c")


async def test_a_plain_template_has_no_hooks_and_its_crds_are_kept_or_left_out():
    manifests = await render()
    assert not [each for each in manifests if each["kind"] == "Job"]
    crds = [each["metadata"] for each in manifests if each["kind"] == "CustomResourceDefinition"]
    assert [each["annotations"]["helm.sh/resource-policy"] for each in crds] == ["keep"] * 3
    assert len(await render({"crds": {"enabled": False}})) == len(manifests) - len(crds)


async def test_neither_helm_nor_argo_deletes_the_namespace_of_a_running_patch():
    manifests = await render({"node-refresh": {"actions": {"job": {"enabled": True}}}})
    (kept,) = (it["metadata"]["annotations"] for it in manifests if it["kind"] == "Namespace")
    assert kept["helm.sh/resource-policy"] == "keep"
    assert kept["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"


async def test_argo_cd_applies_the_crds_in_an_earlier_wave_than_their_objects():
    waves = {"CustomResourceDefinition": [], "NodeRefresh": []}
    for it in await render({"reboots": {"enabled": True}}):
        if it["kind"] in waves:
            wave = it["metadata"]["annotations"].get("argocd.argoproj.io/sync-wave", 0)
            waves[it["kind"]].append(int(wave))
    assert max(waves["CustomResourceDefinition"]) < min(waves["NodeRefresh"])


async def test_the_cleanup_hooks_have_the_permissions_that_cleanup_needs(sandbox):
    held = ("taint-preserver", "node-refresh", "myapp-operator")
    for name in ("a", "b"):
        await sandbox.kubelets.add(name, labels={"pool": "x"})
    await sandbox.apply(objects.deployment("web", 2))
    await sandbox.apply(objects.disruption_budget("web", minAvailable=2))
    await eventually(lambda: [pod.ready for pod in sandbox.kubelets.find(app="web")] == [True] * 2)
    env = {"WEBHOOK_ENABLED": "false"}
    replicas = await asyncio.gather(*(sandbox.start(name, env=env) for name in held))
    app = await sandbox.apply(objects.my_app("app"))
    refresh = await sandbox.apply(objects.node_refresh("pool", {"pool": "x"}))

    async def things_in_the_way():
        nodes = await sandbox.client.list(NODES)
        resources = [await sandbox.read(app), await sandbox.read(refresh)]
        return [
            any(node.cordoned or marks.REFRESHING_ANNOTATION in node.annotations for node in nodes),
            any(node.finalizers for node in nodes),
            any(each["metadata"].get("finalizers") for each in resources),
        ]

    async def all_in_the_way():
        return all(await things_in_the_way())

    await eventually(all_in_the_way)
    for replica in replicas:
        replica.kill()
    await sandbox.kubelets.nodes["a"].taint("unsaved:NoSchedule")

    await sandbox.install({"cleanup": {"hooks": "always"}})
    await sandbox.apply(objects.manifest("v1", "Secret", "myapp-webhook-certs"), chart.NAMESPACE)
    await sandbox.apply(objects.manifest("v1", "ConfigMap", "nodekeeper-pause"), chart.NAMESPACE)
    for name in SERVICES:
        job = chart.find(sandbox.manifests, "Job", f"{name}-cleanup")["spec"]["template"]["spec"]
        env = {"KUBECONFIG": str(await sandbox.kubeconfig(job["serviceAccountName"]))}
        done = await sandbox.run(name, *job["containers"][0]["args"], env=env)
        assert done.returncode == 0, done.stdout + done.stderr
    assert not any(await things_in_the_way())
    left = await sandbox.kubectl("get", "leases,secrets,cm", "-n", chart.NAMESPACE, "-oname")
    assert not re.findall("lease|secret|pause", left.stdout)
    assert "unsaved" in (await sandbox.kubectl("get", "cm", "-n", chart.NAMESPACE, "-oyaml")).stdout


async def test_reboots_merges_its_spec_and_runs_its_command_on_the_host():
    spec = {"action": {"timeoutSeconds": 60}, "when": None, "nodeCooldownSeconds": 0}
    reboots = {"enabled": True, "spec": spec, "command": ["sh", "-c", "echo $$"]}
    manifests = await render({"reboots": reboots})
    assert chart.find(manifests, "NodeRefresh", "reboots")["spec"] == {
        "targetNodeLabels": {"kubernetes.io/os": "linux"},
        "action": {"type": "Job", "template": "reboot", "expectReboot": True, "timeoutSeconds": 60},
        "nodeCooldownSeconds": 0,
    }
    pod = chart.find(manifests, "PodTemplate", "reboot")["template"]["spec"]
    assert pod["containers"][0]["command"][-4:] == ["--", "sh", "-c", "echo $$$$"]
    assert chart.find(manifests, "DaemonSet", "node-refresh-reporter")

    example = f"--values={ROOT}/examples/node-refresh/values-reboot.yaml"
    with pytest.raises(NodekeeperError, match="would not be run"):
        await render({"reboots": reboots}, example)
    both = await render({"reboots": {"enabled": True}}, example)
    assert len({(it["kind"], str(it["metadata"])) for it in both}) == len(both)
    own = chart.find(both, "PodTemplate", "reboot")["template"]["spec"]
    assert own["containers"][0]["image"].startswith("busybox")
    for each in (pod, own):
        assert (each["hostNetwork"], each["priorityClassName"]) == (True, "system-node-critical")


async def test_node_refresh_finds_a_place_on_one_node_on_two_and_on_three(sandbox):
    async def until_on(*nodes):
        def placed():
            pods = sandbox.kubelets.pods
            assert sorted(pod.node for pod in pods if pod.ready) == list(nodes)
            return len(pods) == len(nodes)

        await eventually(placed)

    async def drain(node):
        done = await sandbox.kubectl("drain", node, "--timeout=60s")
        assert done.returncode == 0, done.stderr

    async def add(node):
        await (await sandbox.kubelets.add(node)).until(lambda it: not it.taints)

    await add("a")
    budgets = [each for each in sandbox.manifests if each["kind"] == "PodDisruptionBudget"]
    assert [each["metadata"]["name"] for each in budgets] == ["node-refresh"]
    for each in (*budgets, chart.find(sandbox.manifests, "Deployment", "node-refresh")):
        await sandbox.apply(each)
    await until_on("a", "a")
    await add("b")
    await sandbox.kubectl("cordon", "a", "b")
    # Both nodes are cordoned, and the replacement still starts, on the node that has no replica.
    first = next(iter(sandbox.kubelets.pods))
    await sandbox.client.delete(resources.PODS, first.name, namespace=chart.NAMESPACE)
    await until_on("a", "b")

    await sandbox.kubectl("uncordon", "b")
    await sandbox.kubectl("label", "node", "a", "nodekeeper.io/draining=true")
    await drain("a")
    await until_on("a", "b")

    await add("c")
    await drain("a")
    await until_on("b", "c")


async def test_tilts_image_hands_the_charts_arguments_to_the_service(tmp_path):
    stage = (ROOT / "Dockerfile").read_text().partition(" AS development")[2]
    entrypoint = json.loads(re.findall(r"(?m)^ENTRYPOINT (.*)", stage)[0])
    watcher = tmp_path / "watchfiles"
    watcher.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    watcher.chmod(0o755)
    manifests = await render()
    for service in SERVICES:
        arguments = chart.container_of(manifests, service).get("args", [])
        env = {"PATH": f"{tmp_path}:{os.defpath}"}
        given = (await processes.run(*entrypoint, *arguments, env=env)).stdout.splitlines()
        *_, command, folder = given
        assert (command.split(), folder) == (["entrypoint", *arguments], "/app")


async def test_long_numbers_in_tags_and_labels_arrive_as_written():
    gate = {"config": {"customLabels": {"build": 12345678}}}
    manifests = await render({"global": {"imageTag": 20261225}, "ds-taint-manager": gate})
    assert chart.container_of(manifests, "ds-taint-manager")["image"].endswith(":20261225")
    assert chart.env_of(manifests, "ds-taint-manager")["CUSTOM_LABELS"] == "build=12345678"


async def test_a_cleanup_pod_is_placed_and_labelled_like_its_service():
    own = {
        "podLabels": {"sidecar.istio.io/inject": "false"},
        "podAnnotations": {"linkerd.io/inject": "disabled"},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    }
    manifests = await render({"cleanup": {"hooks": "always"}, "oos-operator": own})
    pod = chart.find(manifests, "Job", "oos-operator-cleanup")["spec"]["template"]
    assert pod["metadata"]["labels"].items() >= own["podLabels"].items()
    assert pod["metadata"]["labels"]["app.kubernetes.io/name"] == "oos-operator-cleanup"
    assert pod["metadata"]["annotations"] == own["podAnnotations"]
    assert pod["spec"]["affinity"] == own["affinity"]
