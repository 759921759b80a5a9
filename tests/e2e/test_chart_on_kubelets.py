import shutil

import pytest

from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import PODS
from nodekeeper_sandbox.waiting import eventually
from tests.e2e.cluster import APPS, NAMESPACE, WEB_IMAGE, sh

HELMS = [helm for helm in ("helm", "helm3") if shutil.which(helm)]


async def node_with_a_record(cluster, name):
    """A Node without a machine, so that it can be deleted freely."""
    taints = [{"key": "dedicated", "effect": "NoSchedule"}]
    await cluster.client.create(NODES, {"metadata": {"name": name}, "spec": {"taints": taints}})
    await cluster.node(name, lambda node: node.finalizers and node.restored)


async def recorded_nodes(cluster):
    records = await cluster.client.list(resources.CONFIG_MAPS, namespace=NAMESPACE)
    return {name for each in records for name in each["metadata"].get("annotations", {}).values()}


async def test_it_starts_restricted_where_every_node_has_the_startup_taint(cluster):
    await cluster.uninstall()
    startup = f"{marks.STARTUP_TAINT}:NoSchedule"
    await sh("kubectl", "taint", "nodes", *cluster.workers, startup, "--overwrite")

    await cluster.install()

    pods = [pod for pod in await cluster.client.list(PODS, namespace=NAMESPACE) if pod.ready]
    assert len({(pod.labels["app.kubernetes.io/name"], pod.node) for pod in pods}) == 10
    for name in cluster.workers:
        await cluster.open(name)


@pytest.mark.parametrize("helm", HELMS)
async def test_an_upgrade_a_switch_off_and_an_uninstall_leave_nothing_in_the_way(cluster, helm):
    await cluster.uninstall()
    await cluster.install(helm=helm)
    for name in ("ghost-1", "ghost-2"):
        await node_with_a_record(cluster, name)
    app = await cluster.apply(objects.my_app("kept", image=WEB_IMAGE))
    await cluster.status(app, lambda status: status.get("state") == "Running")

    off = {"taint-preserver": {"enabled": False}}
    await cluster.install(off | {"oos-operator": {"config": {"notReadyThreshold": "7m"}}}, helm)
    leader = await cluster.leader("oos-operator")
    assert "NOT_READY_THRESHOLD" in await sh(
        "kubectl", "get", "pod", leader.name, "-n", NAMESPACE, "-oyaml"
    )
    await cluster.client.delete(NODES, "ghost-1")
    assert not await cluster.client.find(NODES, "ghost-1")
    # The upgrade has left the webhooks' CA in place.
    await cluster.apply(objects.my_app("kept", image=WEB_IMAGE, replicas=2))

    await cluster.install(helm=helm)
    await cluster.node("ghost-2", lambda node: node.finalizers)
    await cluster.uninstall(helm)
    await cluster.client.delete(NODES, "ghost-2")
    assert await cluster.read(app)
    await cluster.delete(app)
    assert not await cluster.client.find(NODES, "ghost-2")
    assert not await cluster.read(app)
    assert {"ghost-1", "ghost-2"} <= await recorded_nodes(cluster)
    await sh("kubectl", "get", "crd", "myapps.example.com", "noderefreshes.stable.example.com")


@pytest.mark.parametrize("helm", HELMS)
async def test_each_controller_runs_alone(cluster, helm):
    await cluster.uninstall()
    for service in SERVICES:
        await cluster.install({name: {"enabled": name == service} for name in SERVICES}, helm)

        async def alone(service=service):
            found = await cluster.client.list(resources.DEPLOYMENTS, namespace=NAMESPACE)
            return [each["metadata"]["name"] for each in found] == [service]

        await eventually(alone)
        assert "forbidden" not in (await cluster.logs()).lower()
    await cluster.uninstall(helm)


async def test_a_myapp_says_why_it_is_not_ready_then_serves_through_its_service(cluster):
    await cluster.install()
    spec = {"port": 8080, "healthPath": "/", "replicas": 2}
    missing = objects.my_app("hello", image=WEB_IMAGE + "-missing", **spec)
    app = await cluster.apply(missing)
    assert app["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "myapp-controller"}

    async def says_why():
        listed = await sh("kubectl", "get", "myapps", "-n", APPS)
        return "ImagePull" in listed and listed

    print(await eventually(says_why, within=120))
    await cluster.apply(objects.my_app("hello", image=WEB_IMAGE, **spec))
    await sh("kubectl", "wait", "--for=condition=Ready", "myapp/hello", "-n", APPS, "--timeout=3m")
    async with cluster.polling("hello-service", on=cluster.workers[0]):
        pass  # It has been answered.
    with pytest.raises(Exception, match="Image tag 'latest' is not allowed"):
        await cluster.apply(objects.my_app("hello", image="nginx:latest"))
