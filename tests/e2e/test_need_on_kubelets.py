"""In place of kured: the reporter, a real Alertmanager and real reboots."""

import json
import shutil

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch, connect
from nodekeeper_common.nodes.node import DETAILED_NODES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import PODS
from nodekeeper_sandbox.waiting import consistently, eventually
from tests import reporter_policy
from tests.e2e.cluster import NAMESPACE, PATIENCE, REGISTRY, WEB_IMAGE, saying, sh
from tests.e2e.reboots import rebooting, touch
from tests.promtool.servers import program

ALERTMANAGER = "http://127.0.0.1:9093"
IMAGE = f"{REGISTRY}/e2e-alertmanager:1"
REBOOT = {"spec": {"containers": [{"name": "job", "image": WEB_IMAGE, "command": ["true"]}]}}


async def install(cluster, **reporter):
    values = {
        "replicas": 1,
        "config": {"alertmanagerUrl": ALERTMANAGER},
        "reporter": {"enabled": True, **reporter},
        "actions": {"job": {"enabled": True, "templates": {"reboot": REBOOT}}},
    }
    await cluster.install({"node-refresh": values})


async def start_alertmanager(cluster, folder):
    """In the controller's own pod, and so on its loopback. Gives a way to run amtool there."""
    usr = program("amtool").removesuffix("/bin/amtool")
    shutil.copytree(f"{usr}/share/prometheus/alertmanager", folder / "share")
    for name in ("amtool", "prometheus-alertmanager"):
        shutil.copy(program(name), folder)
    nobody = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    (folder / "config.yml").write_text(json.dumps(nobody))
    (folder / "Dockerfile").write_text(
        "FROM python:3.13-slim\nCOPY . /usr/bin/\nCOPY share /usr/share/prometheus/alertmanager\n"
    )
    await sh("docker", "build", "--quiet", "--tag", IMAGE, str(folder))
    await sh("docker", "push", "--quiet", IMAGE)
    pod = await cluster.leader("node-refresh")
    flags = ["--config.file=/usr/bin/config.yml", "--storage.path=/dev/shm"]
    flags += ["--web.listen-address=127.0.0.1:9093", "--cluster.listen-address="]
    container = {
        "name": "alertmanager",
        "image": IMAGE,
        "workingDir": "/",
        "command": ["prometheus-alertmanager", *flags],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    await cluster.client.patch(
        resources.PODS,
        pod.name,
        {"spec": {"ephemeralContainers": [container]}},
        namespace=NAMESPACE,
        subresource="ephemeralcontainers",
        how=Patch.STRATEGIC,
    )

    async def amtool(*arguments):
        inside = ("kubectl", "exec", "-n", NAMESPACE, pod.name, "-c", "alertmanager", "--")
        return await sh(*inside, "amtool", f"--alertmanager.url={ALERTMANAGER}", *arguments)

    await eventually(lambda: amtool("alert", "query"), "Alertmanager", within=PATIENCE)
    return amtool


async def test_the_reporter_is_small_and_its_token_is_held_to_its_own_node(cluster, tmp_path):
    await install(cluster)
    pods = await cluster.client.list(PODS, namespace=reporter_policy.NAMESPACE)
    assert {pod.node for pod in pods} >= set(cluster.workers)
    kubeconfig = json.loads(await sh("kubectl", "config", "view", "--minify", "--raw", "-o=json"))
    for pod in pods:

        async def reported(pod=pod):
            node = await cluster.client.get(DETAILED_NODES, pod.node)
            return any(each.type == "RebootRequired" for each in node.conditions)

        await eventually(reported, within=PATIENCE)
        cat = ("kubectl", "exec", "-n", pod.namespace, pod.name, "--", "cat")
        lines = (await sh(*cat, "/proc/1/status")).splitlines()
        process = {line.split(":")[0]: line.split()[1:] for line in lines}
        print(f"the reporter on {pod.node} peaks at {int(process['VmHWM'][0]) / 1024:.1f} MiB")
        assert int(process["VmHWM"][0]) < 25 * 1024
        assert process["Uid"][0] != "0"
        assert int(process["CapBnd"][0], 16) == 0

        token = await sh(*cat, "/var/run/secrets/kubernetes.io/serviceaccount/token")
        kubeconfig["users"][0]["user"] = {"token": token}
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        other = next(each for each in cluster.workers if each != pod.node)
        async with connect("e2e", str(tmp_path / "kubeconfig")) as client:
            await reporter_policy.check_token(client, own=pod.node, other=other)


async def test_a_sentinel_costs_one_reboot_of_its_own_node(cluster, tmp_path):
    await install(cluster)
    boots = {name: (await cluster.open(name)).boot_id for name in cluster.workers}
    amtool = await start_alertmanager(cluster, tmp_path)
    own = (await cluster.leader("node-refresh")).node
    patched, stubborn = [name for name in cluster.workers if name != own][:2]
    await sh("kubectl", "label", "nodes", *cluster.workers, "pool=e2e", "--overwrite")
    refresh = objects.node_refresh(
        "patches",
        {"pool": "e2e"},
        when={"rebootRequired": True},
        action={"type": "Job", "template": "reboot", "expectReboot": True},
        healthChecks=[{"name": "pages", "alerts": ['severity="critical"']}],
        workloadReadyTimeoutSeconds=90,
    )

    async def in_new_boots():
        return [n for n in cluster.workers if (await cluster.node(n)).boot_id != boots[n]]

    async with rebooting(cluster) as rebooted:
        await cluster.status(await cluster.apply(refresh), saying("NoneDue"))
        await amtool("alert", "add", "DiskFull", "severity=critical")
        await touch(cluster, patched, "/var/run")
        await cluster.status(refresh, saying("HealthCheckFailed", "DiskFull"))
        assert not (await cluster.node(patched)).cordoned
        await amtool("silence", "add", "DiskFull", "--author=e2e", "--comment=known")
        await cluster.status(refresh, saying("CycleSucceeded", "1 of 1"))
        await cluster.open(patched)
        assert rebooted == await in_new_boots() == [patched]

        # Unlike /var/run, this folder outlasts a reboot.
        await install(cluster, sentinel="/var/lib/reboot-required")
        await touch(cluster, stubborn, "/var/lib")
        await cluster.status(refresh, saying("ActionFailed", "still due"))
        await sh("kubectl", "uncordon", stubborn)
        await cluster.status(refresh, saying("DueAgain"))
        await sh(
            "kubectl", "delete", "pod", "-n", NAMESPACE, "-l=app.kubernetes.io/name=node-refresh"
        )
        await cluster.leader("node-refresh")

        async def left_alone():
            return not (await cluster.node(stubborn)).cordoned

        await consistently(left_alone, seconds=20)
        await cluster.status(refresh, saying("DueAgain"))
        assert rebooted == [patched, stubborn]
        assert set(await in_new_boots()) == {patched, stubborn}
    await cluster.install()
