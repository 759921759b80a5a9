"""Finds the controllers in a cluster: their Deployments, their settings and their leaders."""

import asyncio
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from types import ModuleType
from typing import Any

from nodekeeper_common import SERVICES, resources
from nodekeeper_common.client import Client, connect
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.diagnosis import Cluster
from nodekeeper_common.errors import UsageError
from nodekeeper_common.informer import Informer
from nodekeeper_common.nodes import NODES, Node
from nodekeeper_common.records import Json

USUAL_NAMESPACE = "nodekeeper"
NODE_SERVICES = tuple(name for name in SERVICES if name != "myapp-operator")
_PLACES = {"POD_NAMESPACE", "LEASE_NAME", "CONFIGMAP_NAMESPACE"}


@dataclass(frozen=True)
class Controller:
    name: str
    deployment: Json | None
    settings: Any
    leader: str | None
    """The pod that holds a current Lease."""
    bad_setting: str | None
    """Why the Deployment's settings can't be read. The defaults stand in."""

    @property
    def diagnosis(self) -> ModuleType:
        return _module(self.name, "diagnosis")

    @property
    def namespace(self) -> str | None:
        return self.deployment["metadata"]["namespace"] if self.deployment else None

    @property
    def replicas(self) -> int:
        return int(self.deployment["spec"]["replicas"]) if self.deployment else 0

    @property
    def ready_replicas(self) -> int:
        return int((self.deployment or {}).get("status", {}).get("readyReplicas", 0))

    @property
    def running(self) -> bool:
        return bool(self.leader or (self.ready_replicas and not self.settings.leader_elect))

    @property
    def note(self) -> str | None:
        if self.deployment is None:
            return "no Deployment found; assuming the default settings"
        if self.bad_setting:
            return f"{self.bad_setting}; assuming the default settings"
        return "dry run" if getattr(self.settings, "dry_run", False) else None


@dataclass(frozen=True)
class Installation:
    client: Client
    namespace: str | None

    async def controllers(self) -> dict[str, Controller]:
        deployments = await self.client.list(
            resources.DEPLOYMENTS,
            namespace=self.namespace,
            labels="app.kubernetes.io/part-of=nodekeeper",
        )
        found = await asyncio.gather(*(self._find(name, deployments) for name in SERVICES))
        return {controller.name: controller for controller in found}

    async def nodes(self) -> Informer[Node]:
        nodes = Informer(self.client, NODES)
        await nodes.load()
        return nodes

    async def look(self) -> tuple[dict[str, Controller], Cluster]:
        controllers = await self.controllers()
        return controllers, Cluster(self.client, await self.nodes(), utc_now())

    async def _find(self, name: str, deployments: list[Json]) -> Controller:
        ours = [
            each
            for each in deployments
            if each["metadata"]["labels"].get("app.kubernetes.io/name") == name
        ]
        if len(ours) > 1:
            places = ", ".join(each["metadata"]["namespace"] for each in ours)
            raise UsageError(f"{name} is installed more than once ({places}): choose with -n")
        deployment = ours[0] if ours else None
        namespace = deployment["metadata"]["namespace"] if deployment else self.namespace
        defaults = {"POD_NAMESPACE": namespace or await self._last_led_in(name)}
        defaults["CONFIGMAP_NAMESPACE"] = "" if deployment else self.namespace or ""
        env = await self._env(deployment) if deployment else {}
        settings, bad_setting = _read_settings(name, defaults, env)
        leader = await self._leader(settings.pod_namespace, settings.lease_name or name)
        return Controller(name, deployment, settings, leader, bad_setting)

    async def _last_led_in(self, name: str) -> str:
        """A service that runs outside the cluster keeps its Lease in `default`."""
        renewals = []
        for namespace in (USUAL_NAMESPACE, "default"):
            lease = await self.client.find(resources.LEASES, name, namespace=namespace)
            if renewed := parse_time((lease or {}).get("spec", {}).get("renewTime")):
                renewals.append((renewed, namespace))
        return max(renewals)[1] if renewals else USUAL_NAMESPACE

    async def _env(self, deployment: Json) -> dict[str, str]:
        """Secrets are not read: no verdict depends on one."""
        env = {}
        for variable in deployment["spec"]["template"]["spec"]["containers"][0].get("env", ()):
            source = variable.get("valueFrom", {})
            if "value" in variable:
                env[variable["name"]] = variable["value"].replace("$$", "$")
            elif reference := source.get("configMapKeyRef"):
                namespace = deployment["metadata"]["namespace"]
                found = await self.client.find(
                    resources.CONFIG_MAPS, reference["name"], namespace=namespace
                )
                env[variable["name"]] = (found or {}).get("data", {}).get(reference["key"], "")
        return env

    async def _leader(self, namespace: str, name: str) -> str | None:
        lease = await self.client.find(resources.LEASES, name, namespace=namespace)
        spec = (lease or {}).get("spec", {})
        renewed, holder = parse_time(spec.get("renewTime")), spec.get("holderIdentity")
        term = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
        if not (holder and renewed) or renewed + term < utc_now():
            return None
        return str(holder).rsplit("_", maxsplit=1)[0]


def _read_settings(
    service: str, defaults: dict[str, str], env: dict[str, str]
) -> tuple[Any, str | None]:
    from_env = _module(service, "settings").Settings.from_env
    try:
        return from_env(defaults | env), None
    except UsageError as cause:
        bad_setting = str(cause)
    # One bad setting must not send a backup or an import to another namespace.
    with suppress(UsageError):
        return from_env(defaults | {name: env[name] for name in _PLACES & env.keys()}), bad_setting
    return from_env(defaults), bad_setting


def _module(service: str, name: str) -> ModuleType:
    return import_module(f"{service.replace('-', '_')}.{name}")


@asynccontextmanager
async def open_installation(flags: Namespace) -> AsyncIterator[Installation]:
    async with connect("nodekeeper", flags.kubeconfig, flags.context) as client:
        yield Installation(client, flags.namespace)
