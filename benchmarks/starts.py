"""A service's start, beside its imports, a bare fetch of its lists, and a Go controller."""

import asyncio
import itertools
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import aiohttp

from benchmarks import population
from benchmarks.measurements import ENV, until_logged
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.api.objects import Json
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.processes import Process, run
from nodekeeper_sandbox.sandbox import Sandbox

GO_CONTROLLERS = {
    "taint-preserver": ("ttl", "root-ca-certificate-publisher"),  # Nodes, ConfigMaps, Namespaces.
    "ds-taint-manager": ("daemonset",),  # Nodes, DaemonSets, their revisions, and all Pods.
    "oos-operator": ("ttl",),  # Nodes.
    "node-refresh": ("ttl",),
    # Services and their endpoints. Each controller that caches Deployments caches all Pods too.
    "myapp-operator": ("endpointslice-mirroring",),
}
"""Of kube-controller-manager's, those whose caches come nearest to each service's."""

_READER = "go-baseline"
_STATUSES_PER_SECOND = 5000 / 300  # A kubelet posts its Node's status every five minutes.


async def go_baseline(sandbox: Sandbox, controllers: Sequence[str]) -> Json:
    log = sandbox.plane.folder / "go-baseline.log"
    log.unlink(missing_ok=True)
    command: list[str | Path] = [
        sandbox.plane.binaries / "kube-controller-manager",
        f"--kubeconfig={await sandbox.kubeconfig(_READER)}",
        f"--controllers={','.join(f'{each}-controller' for each in controllers)}",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    manager = Process(command, log)
    try:
        seconds = await until_logged(manager, '"Caches are synced" controller=', len(controllers))
        return {"start": seconds, "memory": manager.memory()}
    finally:
        manager.kill()


async def add_reader(sandbox: Sandbox) -> None:
    """The Go controllers' account. They must not change the cluster."""
    rbac = "rbac.authorization.k8s.io"
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    account = {"kind": "ServiceAccount", "name": _READER, "namespace": chart.NAMESPACE}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": _READER}
    binding = {"subjects": [account], "roleRef": role}
    await sandbox.apply(objects.manifest("v1", "ServiceAccount", _READER), chart.NAMESPACE)
    await sandbox.apply(objects.manifest(f"{rbac}/v1", "ClusterRole", _READER, rules=[rule]))
    await sandbox.apply(objects.manifest(f"{rbac}/v1", "ClusterRoleBinding", _READER, **binding))


async def imports(service: str) -> float:
    modules = f"{service.replace('-', '_')}.main, nodekeeper_common.service.web"
    started = time.monotonic()
    done = await run(sys.executable, "-c", f"import os, {modules}; os._exit(0)")
    done.check_returncode()
    return time.monotonic() - started


async def watched_by(sandbox: Sandbox, service: str) -> list[str]:
    """The watches that the service is seen to open."""
    replica = await sandbox.start(service, env=ENV.get(service))
    await asyncio.sleep(0.5)
    await replica.terminate()
    return [each.path for each in replica.proxy.requests if each.method == "WATCH"]


async def bare_fetch(sandbox: Sandbox, watches: Sequence[str]) -> float:
    """Seconds to read those lists from the API server's cache, all at once, and decode nothing."""
    plane = sandbox.plane
    headers = {"Authorization": f"Bearer {plane.admin_token}", "Accept-Encoding": "identity"}

    async def fetch(watch: str) -> None:
        url = urlsplit(watch)
        query = {key: value for key, value in parse_qsl(url.query) if key.endswith("Selector")}
        async with session.get(url.path, params=query | {"resourceVersion": "0"}) as reply:
            async for _ in reply.content.iter_any():
                pass

    connector = aiohttp.TCPConnector(ssl=plane.tls())
    async with aiohttp.ClientSession(
        plane.url, headers=headers, connector=connector, raise_for_status=True
    ) as session:
        started = time.monotonic()
        await asyncio.gather(*map(fetch, watches))
        return time.monotonic() - started


@asynccontextmanager
async def kubelets_posting(sandbox: Sandbox) -> AsyncIterator[None]:
    """The statuses of Nodes as a large cluster's kubelets post them, and as many of Pods."""

    async def post() -> None:
        for number in itertools.cycle(range(100)):
            body = {"status": {"conditions": [population.condition("DiskPressure", "False")]}}
            for resource, name in (
                (resources.NODES, population.node_name(number)),
                (resources.PODS, f"app-01-{number:05}"),
            ):
                await sandbox.client.patch(
                    resource,
                    name,
                    body,
                    namespace="default",
                    subresource="status",
                    how=Patch.STRATEGIC,
                )
            await asyncio.sleep(1 / _STATUSES_PER_SECOND)

    async with asyncio.TaskGroup() as tasks:
        posting = tasks.create_task(post())
        yield
        posting.cancel()
