import re
from contextlib import suppress

import pytest

from node_refresh.api.maintenance import MAINTENANCES
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import connect
from nodekeeper_common.errors import NotFoundError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import objects
from tests.e2e.cluster import APPS, JOBS, NAMESPACE, WEB_IMAGE, Cluster, sh

LOCAL_CONTEXTS = r"(kind|k3d)-.+|minikube|docker-desktop|rancher-desktop|orbstack|microk8s"
LEFT_BY_TESTS = "noderefreshes,myapps,deployments,replicasets,statefulsets,daemonsets,services,pdb"
FOUND_IN_LOGS = r"(?i)^.*(forbidden|missing permission|Traceback|\"stack\").*$"


@pytest.fixture(scope="session")
async def local_cluster():
    context = (await sh("kubectl", "config", "current-context", check=False)).strip()
    if not re.fullmatch(LOCAL_CONTEXTS, context):
        pytest.exit(f"these tests switch nodes off, and the context {context!r} is not local", 2)
    await sh("docker", "build", "--quiet", "--tag", WEB_IMAGE, "tests/e2e/web")
    await sh("docker", "push", "--quiet", WEB_IMAGE)
    async with connect("e2e", context=context) as client:
        cluster = Cluster(client)
        nodes = await client.list(NODES, labels="!node-role.kubernetes.io/control-plane")
        cluster.workers = [node.name for node in nodes]
        assert len(cluster.workers) == 3, "these tests need three worker nodes"
        namespace = objects.manifest("v1", "Namespace", NAMESPACE)
        namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
        await cluster.apply(namespace)
        await cluster.namespace(APPS)
        yield cluster


async def forget_maintenances(cluster):
    """They outlast their NodeRefresh, so a failure or the loop guard would stop the next test."""
    with suppress(NotFoundError):  # No test has installed the CRD yet.
        await cluster.client.request("DELETE", MAINTENANCES.path())
        for it in await cluster.client.list(MAINTENANCES):
            with suppress(NotFoundError):
                await cluster.client.patch(MAINTENANCES, it.name, {"metadata": {"finalizers": []}})


@pytest.fixture
async def cluster(local_cluster):
    """The test also fails if a service logged a refused request or a crash."""
    yield local_cluster
    complaints = re.findall(FOUND_IN_LOGS, await local_cluster.logs(), re.MULTILINE)
    for node in local_cluster.workers:
        await local_cluster.power(node, "on")
        await local_cluster.power(node, "mend")
    await sh("kubectl", "delete", LEFT_BY_TESTS, "--all", "-n", APPS, "--timeout=120s", check=False)
    await local_cluster.client.request("DELETE", resources.PODS.path(APPS))
    await sh("kubectl", "delete", "jobs", "--all", "-n", JOBS, "--cascade=foreground")
    await forget_maintenances(local_cluster)
    await sh("kubectl", "uncordon", *local_cluster.workers)
    assert complaints == []
