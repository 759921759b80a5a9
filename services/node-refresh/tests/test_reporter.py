"""The reporter as a real process, under the chart's account and admission policy."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import node_refresh
from node_refresh import reporter
from node_refresh_builders import add_nodes
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import connect
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.nodes.node import DETAILED_NODES
from nodekeeper_sandbox import binaries, chart, objects, policies, processes
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.reporter_policy import ACCOUNT, NAMESPACE, check_token

ON = {"node-refresh": {"reporter": {"enabled": True}}}


async def token_on(sandbox, node):
    """As the kubelet asks for it: bound to a pod, and so to its node."""
    spec = {"nodeName": node, "serviceAccountName": ACCOUNT, "automountServiceAccountToken": False}
    pod = (await sandbox.apply(objects.bare_pod("reporter", **spec), NAMESPACE))["metadata"]
    bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["name"], "uid": pod["uid"]}
    path = resources.SERVICE_ACCOUNTS.path(NAMESPACE, ACCOUNT, "token")
    reply = await sandbox.client.request("POST", path, body={"spec": {"boundObjectRef": bound}})
    return json.loads(reply)["status"]["token"]


async def test_it_follows_the_file_and_its_token_can_do_nothing_else(sandbox, tmp_path):
    if not await policies.are_served(sandbox):
        pytest.skip("Kubernetes 1.29 has no ValidatingAdmissionPolicy")
    await sandbox.install(ON)
    await add_nodes(sandbox, "a", "b")
    token = await token_on(sandbox, "a")
    kubeconfig = sandbox.plane.write_kubeconfig(tmp_path / "kubeconfig", token)
    async with connect("test", str(kubeconfig)) as client:
        await check_token(client, own="a", other="b")

    (tmp_path / "token").write_text(token)
    shutil.copy(sandbox.plane.ca, tmp_path / "ca.crt")
    flags = ["--node=a", "--sentinel=/due", f"--root={tmp_path}", f"--account={tmp_path}"]
    env = {
        "PYTHONPATH": str(Path(node_refresh.__file__).parents[1]),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(sandbox.plane.port),
    }

    def start():
        # Without site-packages, so that an import from outside the standard library fails.
        command = [sys.executable, "-S", "-m", "node_refresh.reporter", *flags]
        return processes.Process(command, tmp_path / "log", env)

    async def says(status):
        node = await sandbox.client.get(DETAILED_NODES, "a")
        return ("RebootRequired", status) in {(it.type, it.status) for it in node.conditions}

    process = start()
    try:
        await eventually(lambda: says("False"))
        (tmp_path / "due").touch()
        await eventually(lambda: says("True"))
        assert process.memory() < 25
        assert await process.terminate() == 0
        process = start()
        await consistently(lambda: says("True"))
        (tmp_path / "due").unlink()
        await eventually(lambda: says("False"))
        await eventually(lambda: process.output().count("\n") >= 3)
    finally:
        process.kill()
    written = [json.loads(line)["status"] for line in process.output().splitlines()]
    assert written == ["False", "True", "False"]


def test_a_dangling_link_counts_and_an_unreadable_path_is_unknown(tmp_path):
    (tmp_path / "link").symlink_to("/only/on/the/host")
    (tmp_path / "file").touch()
    assert reporter.look(str(tmp_path), "/link")["status"] == "True"
    assert reporter.look(str(tmp_path), "/file/below")["status"] == "Unknown"


async def test_the_chart_refuses_it_without_a_policy_unless_told():
    async def render(**values):
        values = {"node-refresh": {"reporter": {"enabled": True, **values}}}
        return await chart.render(await binaries.kubernetes(), values, "--kube-version=1.29.4")

    with pytest.raises(NodekeeperError, match=r"reporter\.withoutPolicy=true"):
        await render()
    with pytest.raises(NodekeeperError, match="sentinel"):
        await render(withoutPolicy=True, sentinel="/run/../etc/x")
    daemon_set = chart.find(await render(withoutPolicy=True), "DaemonSet", ACCOUNT)
    pod = daemon_set["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert container["volumeMounts"][0]["readOnly"]
    assert pod["volumes"][0]["hostPath"]["path"] == "/var/run"
