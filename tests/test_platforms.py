"""What it takes to install the chart on clusters that differ from ours."""

import json
from pathlib import Path

import pytest
import yaml

from nodekeeper_common import SERVICES, __version__
from nodekeeper_sandbox import binaries, chart, processes
from tests.test_chart import dry_run, render

PLATFORMS = Path(__file__).parents[1] / "examples/platforms"
HOOKS = {"cleanup": {"hooks": "always"}}


def pods_of(manifests):
    """By name: of the Deployments, and of the cleanup Jobs."""
    workloads = (each for each in manifests if each["kind"] in {"Deployment", "Job"})
    pods = {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in workloads}
    assert len(pods) > len(SERVICES)
    return pods


@pytest.mark.parametrize("helm", ["3", "4"])
async def test_a_security_context_can_be_changed_or_removed_in_part_or_whole(helm):
    programs = await (
        binaries.install("helm-3", "kubernetes-helm=3") if helm == "3" else binaries.kubernetes()
    )
    openshift = await chart.render(programs, HOOKS, f"--values={PLATFORMS}/values-openshift.yaml")
    for pod in pods_of(openshift).values():
        assert pod["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]

    values = {
        "global": {"podSecurityContext": None, "securityContext": None},
        "taint-preserver": {"podSecurityContext": {"runAsUser": 7}},
        "myapp-operator": {"webhook": {"existingSecret": True}},
    }
    for name, pod in pods_of(await chart.render(programs, HOOKS | values)).items():
        assert pod["securityContext"] == ({"runAsUser": 7} if "preserver" in name else {})
        assert pod["containers"][0]["securityContext"] == {}
        assert "defaultMode" not in json.dumps(pod)


async def test_global_placement_reaches_every_pod_and_none_lands_on_windows():
    infra = {"key": "infra", "operator": "Exists"}
    shared = {"priorityClassName": "high", "tolerations": [infra], "nodeSelector": {"a": "1"}}
    own = {"priorityClassName": "higher", "nodeSelector": {"a": "2"}}
    for name, pod in pods_of(await render(HOOKS | {"global": shared, "oos-operator": own})).items():
        wanted = own if name.startswith("oos-operator") else shared
        assert pod["priorityClassName"] == wanted["priorityClassName"]
        assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", **wanted["nodeSelector"]}
        assert infra in pod["tolerations"]


async def test_the_reporter_takes_the_priority_and_stays_on_every_node():
    values = {
        "global": {"priorityClassName": "high", "nodeSelector": {"role": "infra"}},
        "admissionPolicies": {"enabled": True},
        "node-refresh": {"reporter": {"enabled": True}},
    }
    reporter = chart.find(await render(values), "DaemonSet", "node-refresh-reporter")
    pod = reporter["spec"]["template"]["spec"]
    assert pod["priorityClassName"] == "high"
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux"}


async def test_the_webhooks_can_move_to_other_ports_on_the_host():
    manifests = await render(HOOKS, f"--values={PLATFORMS}/values-eks-overlay.yaml")
    pods, container = pods_of(manifests), chart.container_of(manifests, "myapp-operator")
    assert [name for name, pod in pods.items() if pod.get("hostNetwork")] == ["myapp-operator"]
    assert [port["containerPort"] for port in container["ports"]] == [10271, 10270]
    assert container["args"] == ["--metrics-addr=:10271", "--webhook-addr=:10270"]


async def test_the_api_server_takes_what_each_platforms_values_render(sandbox):
    files = sorted(PLATFORMS.glob("values-*.yaml"))
    rendered = [await render(HOOKS, f"--values={file}") for file in files]
    for manifests in rendered:
        await dry_run(
            sandbox, [each for each in manifests if each["kind"] in {"Deployment", "Job"}]
        )


async def test_a_packaged_chart_has_one_version_in_its_labels_and_images(tmp_path):
    helm = await binaries.kubernetes() / "helm"
    assert yaml.safe_load((chart.PATH / "Chart.yaml").read_text())["appVersion"] == __version__
    await processes.run(
        helm, "package", chart.PATH, "--version=7.8.9", "--app-version=7.8.9", "-d", tmp_path
    )
    text = (await processes.run(helm, "template", tmp_path / "nodekeeper-7.8.9.tgz")).stdout
    assert text.count("app.kubernetes.io/version: 7.8.9") == 2 * len(SERVICES)
    assert text.count(':7.8.9"') == len(SERVICES)
    assert __version__ not in text
    assert "0.0.0" not in text


async def test_argo_cds_health_checks_read_each_kind():
    lua = await binaries.install("lua", "lua") / "lua"
    checks = yaml.safe_load((PLATFORMS / "argo-cd-health.yaml").read_text())["data"]

    async def health(kind, *true, generation=1, **fields):
        (check,) = (text for key, text in checks.items() if key.endswith(f"_{kind}"))
        conditions = ", ".join(
            f'{{type="{it}", status="{it in true}", message="about {it}"}}'
            for it in ("Ready", "Progressing", "Degraded", "Stalled")
        )
        more = "".join(f', {key}="{value}"' for key, value in fields.items())
        status = f"{{observedGeneration=1, conditions={{{conditions}}}{more}}}" if true else "nil"
        # Argo CD gives a check no libraries by default.
        script = f"""
            local obj = {{metadata={{generation={generation}}}, status={status}}}
            local found = load([[{check}]], "check", "t", {{obj=obj, ipairs=ipairs}})()
            io.write(found.status, " ", #found.message)"""
        done = await processes.run(lua, "-", stdin=script)
        assert done.stderr == ""
        word, length = done.stdout.split()
        assert int(length)
        return word

    for kind in ("NodeRefresh", "NodeMaintenance", "MyApp"):
        assert await health(kind) == await health(kind, "Ready", generation=2) == "Progressing"
    assert await health("NodeRefresh", "Ready", "Progressing") == "Healthy"
    assert await health("NodeRefresh", "Degraded") == "Degraded"
    for phase in ("Pending", "Draining", "Acting", "Settling"):
        assert await health("NodeMaintenance", "Progressing", phase=phase) == "Progressing"
    for phase, wanted in {"Held": "Healthy", "Complete": "Healthy", "Failed": "Degraded"}.items():
        assert await health("NodeMaintenance", "Ready", phase=phase) == wanted
    assert await health("NodeMaintenance", "Stalled", phase="Failed") == "Degraded"
    assert await health("MyApp", "Ready") == "Healthy"
    assert await health("MyApp", "Progressing") == "Progressing"
    assert await health("MyApp", "none") == "Degraded"


async def test_the_argo_cd_example_has_no_hook_that_an_older_argo_cd_would_hang_on():
    application = yaml.safe_load((PLATFORMS / "argo-cd.yaml").read_text())
    values = application["spec"]["source"]["helm"]["valuesObject"]
    manifests = await render(values | {"reboots": {"enabled": True}})
    assert not [it for it in manifests if "helm.sh/hook" in it["metadata"].get("annotations", {})]
    assert sum(it["kind"] == "PodDisruptionBudget" for it in manifests) == len(SERVICES)
