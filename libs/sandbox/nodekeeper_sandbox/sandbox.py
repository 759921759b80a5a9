"""A control plane with the chart's CRDs and RBAC, simulated kubelets, and services on demand."""

import asyncio
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client, connect
from nodekeeper_common.api.objects import Json
from nodekeeper_sandbox import binaries, chart, objects, policies, processes
from nodekeeper_sandbox.admin import Admin
from nodekeeper_sandbox.control_plane import ControlPlane
from nodekeeper_sandbox.kubelets import Kubelets
from nodekeeper_sandbox.proxy import Proxy
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.waiting import eventually

# Services run as local processes, so the chart's workloads and the ways to them are left out.
_INSTALLED = (
    "Namespace",
    "CustomResourceDefinition",
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "PodTemplate",
    *policies.KINDS,
)
IMAGE_ENV = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
"""What the Dockerfile sets that bears on memory and speed."""


class Sandbox(Admin):
    def __init__(self, plane: ControlPlane, client: Client) -> None:
        super().__init__(client)
        self.plane = plane
        self.kubelets = Kubelets(client)
        self.replicas: list[Replica] = []
        self.manifests: list[Json] = []
        self.values: Json = {}
        self._rendered: dict[str, list[Json]] = {}
        self._proxies: list[Proxy] = []
        self._numbers = itertools.count(1)

    async def install(self, values: Json | None = None) -> None:
        """Apply the chart but for its workloads, and remove what these values drop."""
        self.values, before = values or {}, self.manifests
        if (key := json.dumps(self.values)) not in self._rendered:
            flags = [] if await policies.are_served(self) else ["--kube-version=1.29.0"]
            self._rendered[key] = await chart.render(self.plane.binaries, self.values, *flags)
        self.manifests = self._rendered[key]
        for kind in _INSTALLED:
            old, new = ([m for m in each if m["kind"] == kind] for each in (before, self.manifests))
            if kind not in {"Namespace", "CustomResourceDefinition", "ServiceAccount"}:
                await asyncio.gather(*(self.delete(each) for each in old if each not in new))
            await asyncio.gather(*(self.apply(each) for each in new if each not in old))
        old, new = (
            [m for m in it if m["kind"] in policies.KINDS] for it in (before, self.manifests)
        )
        if old != new:
            await policies.until_in_force(self)

    async def kubectl(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        cache = f"--cache-dir={self.plane.folder / 'kubectl'}"
        env = {"KUBECONFIG": str(self.plane.kubeconfig)}
        kubectl = self.plane.binaries / "kubectl"
        return await processes.run(kubectl, cache, *arguments, env=env, stdin=stdin)

    async def proxy(self) -> Proxy:
        """For faults that must be in place before a service starts."""
        proxy = Proxy(self.plane)
        self._proxies.append(proxy)
        await proxy.start()
        return proxy

    async def kubeconfig(self, service: str, proxy: Proxy | None = None) -> Path:
        """A kubeconfig for the ServiceAccount that the chart gives this service."""
        path = resources.SERVICE_ACCOUNTS.path(chart.NAMESPACE, service, "token")
        reply = await self.client.request("POST", path, body={"spec": {"expirationSeconds": 10**6}})
        file = self.plane.folder / f"{service}-{next(self._numbers)}.kubeconfig"
        token = json.loads(reply)["status"]["token"]
        return self.plane.write_kubeconfig(file, token, proxy.url if proxy else None)

    async def start(
        self,
        service: str,
        *arguments: str,
        env: Mapping[str, str] | None = None,
        proxy: Proxy | None = None,
        direct: bool = False,
        wait: bool = True,
    ) -> Replica:
        """Start a replica with the chart's account and settings, which `env` overrides.

        It talks through a proxy unless `direct`. If it serves webhooks, they are aimed at it.
        """
        proxy = proxy or await self.proxy()
        await self._tell_the_chart(service, env or {})
        settings = await self._env(service, None if direct else proxy, env)
        webhook_port = None
        if service == "myapp-operator":
            webhook_port = processes.free_port()
            settings.setdefault("WEBHOOK_HOSTS", "127.0.0.1")
            if settings.get("WEBHOOK_ENABLED") == "true" or "webhook" in arguments:
                await self.aim_webhooks(webhook_port)
        log = self.plane.folder / f"{service}-{next(self._numbers)}.log"
        replica = Replica(service, arguments, settings, log, proxy, webhook_port)
        self.replicas.append(replica)
        if wait:
            await replica.ready()
        return replica

    async def run(
        self, service: str, *arguments: str, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a command of the service, such as `cleanup`, to its end."""
        module, settings = service.replace("-", "_"), await self._env(service, None, env)
        return await processes.run(sys.executable, "-m", module, *arguments, env=settings)

    async def declare(self, service: str) -> Json:
        """Apply the chart's Deployment without pods, so that `nodekeeper` finds the settings."""
        deployment = chart.find(self.manifests, "Deployment", service)
        return await self.apply({**deployment, "spec": {**deployment["spec"], "replicas": 0}})

    async def aim_webhooks(self, port: int) -> None:
        for configuration in chart.webhooks_at(self.manifests, port):
            await self.apply(configuration)

    async def stop_services(self) -> None:
        while self.replicas:
            self.replicas.pop().kill()
        while self._proxies:
            await self._proxies.pop().stop()

    async def _tell_the_chart(self, service: str, env: Mapping[str, str]) -> None:
        """The policies would refuse what a setting allows that they don't know of."""
        if config := {value: env[name] for name, value in policies.SETTINGS.items() if name in env}:
            own = self.values.get(service, {})
            own = {**own, "config": {**own.get("config", {}), **config}}
            await self.install({**self.values, service: own})

    async def _env(
        self, service: str, proxy: Proxy | None, overrides: Mapping[str, str] | None
    ) -> dict[str, str]:
        return {
            "KUBECONFIG": str(await self.kubeconfig(service, proxy)),
            "POD_NAMESPACE": chart.NAMESPACE,
            "POD_NAME": f"{service}-{next(self._numbers)}",
            **IMAGE_ENV,
            **chart.env_of(self.manifests, service),
            **(overrides or {}),
        }


@asynccontextmanager
async def open_sandbox(
    values: Json | None = None,
    *,
    controllers: bool = True,
    node_grace_seconds: int = 50,
    public_port: int | None = None,
    api_server_flags: Sequence[str] = (),
) -> AsyncIterator[Sandbox]:
    """Without `controllers` there is only etcd and the API server, as a benchmark wants."""
    programs = await binaries.kubernetes()
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="nodekeeper-sandbox-"))
        plane = ControlPlane(programs, Path(folder), public_port)
        plane.api_server_flags += api_server_flags
        stack.callback(plane.stop)
        await plane.start()
        client = await stack.enter_async_context(connect("sandbox", str(plane.kubeconfig)))
        sandbox = Sandbox(plane, client)
        for name in ("default", chart.NAMESPACE):
            await sandbox.namespace(name)
        # CRDs first: the garbage collector learns of later ones only every 30 s.
        await sandbox.install(values)
        if controllers:
            plane.start_controllers(node_grace_seconds=node_grace_seconds)
            stack.push_async_callback(_cancel, asyncio.create_task(sandbox.kubelets.run()))
            await _controllers_work(sandbox)
        stack.push_async_callback(sandbox.stop_services)
        yield sandbox


async def _controllers_work(sandbox: Sandbox) -> None:
    probe = await sandbox.apply(objects.deployment("sandbox-probe"))
    await sandbox.event("sandbox-probe", "ScalingReplicaSet", within=180)
    await sandbox.delete(probe)
    await eventually(lambda: _no_probe_left(sandbox), "the garbage collector", within=180)


async def _no_probe_left(sandbox: Sandbox) -> bool:
    return not await sandbox.client.list(resources.REPLICA_SETS, labels="app=sandbox-probe")


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
