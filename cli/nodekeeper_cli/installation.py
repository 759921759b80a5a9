"""Finds the controllers in a cluster: their Deployments, their settings and their leaders."""

import asyncio
from argparse import Namespace
from collections.abc import AsyncIterator, Mapping, Set
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic, NamedTuple

import ds_taint_manager.diagnosis
import myapp_operator.diagnosis
import node_refresh.diagnosis
import oos_operator.diagnosis
import taint_preserver.diagnosis
from ds_taint_manager.settings import Settings as GateSettings
from myapp_operator.settings import Settings as MyAppSettings
from node_refresh.settings import Settings as RefreshSettings
from nodekeeper_cli.environment import Environment, read_environment
from nodekeeper_common import SERVICES
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client, connect
from nodekeeper_common.api.leases import LEASES, Lease
from nodekeeper_common.api.objects import Json
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.errors import MissingPermissionError, UsageError
from nodekeeper_common.nodes.node import DETAILED_NODES, Node
from nodekeeper_common.outbound.server import UNREAD_URL
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.diagnosis import Cluster, Diagnosis, Explanation, Finding, S
from nodekeeper_common.service.settings import NodeSettings
from oos_operator.settings import Settings as OosSettings
from taint_preserver.settings import Settings as PreserverSettings

USUAL_NAMESPACE = "nodekeeper"
_OURS = "app.kubernetes.io/part-of=nodekeeper"
_BINDINGS = resources.resource(
    "rbac.authorization.k8s.io/v1", "ClusterRoleBinding", namespaced=False
)
_PLACES = {"POD_NAMESPACE", "LEASE_NAME", "CONFIGMAP_NAMESPACE"}
_IRRELEVANT = {"POD_NAME", "LOG_LEVEL", "LOG_FORMAT"}


@dataclass(frozen=True)
class Controller(Generic[S]):
    diagnosis: Diagnosis[S]
    deployment: Json | None
    settings: S
    leader: str | None
    """The pod that holds a current Lease."""
    bad_setting: str | None
    """Why the Deployment's settings can't be read. The defaults stand in."""
    unknown: dict[str, str]
    """Where each setting comes from whose value can't be seen. Its default stands in."""
    doubts: list[str]
    """Unread sources that may or may not set something."""

    @property
    def name(self) -> str:
        return self.diagnosis.name

    async def explain(self, cluster: Cluster, only: str | None = None) -> list[Explanation]:
        explain = self.diagnosis.explain
        return await explain(cluster, self.settings, only) if explain else []

    async def checkup(self, cluster: Cluster) -> list[Finding]:
        return await self.diagnosis.checkup(cluster, self.settings, running=self.running)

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
        dry_run = isinstance(self.settings, NodeSettings) and self.settings.dry_run
        notes = ["dry run"] if dry_run else []
        for name, source in self.unknown.items():
            notes.append(f"{name} comes from {source}, which is not read; assuming its default")
        notes += (f"{source} is not read, and may change the settings" for source in self.doubts)
        return "; ".join(notes) or None


class Controllers(NamedTuple):
    taint_preserver: Controller[PreserverSettings]
    gate: Controller[GateSettings]
    oos_operator: Controller[OosSettings]
    node_refresh: Controller[RefreshSettings]
    myapp_operator: Controller[MyAppSettings]

    @property
    def all(self) -> list[Controller[Any]]:
        return list(self)

    @property
    def of_nodes(self) -> list[Controller[Any]]:
        return [each for each in self.all if each.diagnosis.explain]


@dataclass(frozen=True)
class Installation:
    client: Client
    namespace: str | None
    """The one that -n names."""
    bound: Mapping[str, Set[str]] = field(default_factory=dict)
    """By namespace, the services whose accounts there have their ClusterRoleBindings."""

    @property
    def homes(self) -> list[str]:
        """The namespaces that are known to hold the installation. Without any, it is searched."""
        if self.namespace:
            return [self.namespace]
        return (
            [self.client.namespace] if self.client.namespace in self.bound else sorted(self.bound)
        )

    def now(self) -> datetime:
        """By the API server's clock, since that of the machine that we run on may be wrong."""
        return utc_now() - self.client.clock_lead()

    async def controllers(self) -> Controllers:
        deployments = await self._deployments()
        found = await asyncio.gather(
            self._find(taint_preserver.diagnosis.DIAGNOSIS, deployments),
            self._find(ds_taint_manager.diagnosis.DIAGNOSIS, deployments),
            self._find(oos_operator.diagnosis.DIAGNOSIS, deployments),
            self._find(node_refresh.diagnosis.DIAGNOSIS, deployments),
            self._find(myapp_operator.diagnosis.DIAGNOSIS, deployments),
        )
        return Controllers(*found)

    async def nodes(self) -> Informer[Node]:
        nodes = Informer(self.client, DETAILED_NODES)
        await nodes.load()
        return nodes

    async def look(self) -> tuple[Controllers, Cluster]:
        controllers = await self.controllers()
        return controllers, Cluster(self.client, await self.nodes(), self.now())

    async def _deployments(self) -> list[Json]:
        find = partial(self.client.list, resources.DEPLOYMENTS, labels=_OURS)
        if self.homes:
            return [each for home in self.homes for each in await find(namespace=home)]
        if self.client.namespace and (found := await find(namespace=self.client.namespace)):
            return found
        return await find()

    async def _find(self, diagnosis: Diagnosis[S], deployments: list[Json]) -> Controller[S]:
        name = diagnosis.name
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
        defaults["CONFIGMAP_NAMESPACE"] = "" if deployment else next(iter(self.homes), "")
        env = await read_environment(self.client, deployment, name) if deployment else Environment()
        values, unknown = _see_through(diagnosis.settings, env)
        settings, bad_setting = _read_settings(diagnosis.settings, defaults, values)
        leader = await self._leader(settings.pod_namespace, settings.lease_name or name)
        return Controller(diagnosis, deployment, settings, leader, bad_setting, unknown, env.doubts)

    async def _last_led_in(self, name: str) -> str:
        """A service that runs outside the cluster keeps its Lease in `default`."""
        places = [*(self.homes or [USUAL_NAMESPACE]), "default"]
        renewals = [
            (renewed, namespace)
            for namespace in places
            if (renewed := _renewed(await self.client.find(LEASES, name, namespace=namespace)))
        ]
        return max(renewals)[1] if renewals else places[0]

    async def _leader(self, namespace: str, name: str) -> str | None:
        lease = await self.client.find(LEASES, name, namespace=namespace)
        if not (lease and lease.spec.holder_identity and (renewed := _renewed(lease))):
            return None
        if abs(self.now() - renewed) > timedelta(seconds=lease.spec.lease_duration_seconds or 0):
            return None
        return lease.spec.holder_identity.rsplit("_", maxsplit=1)[0]


def _renewed(lease: Lease | None) -> datetime | None:
    return (lease.renewal_received or parse_time(lease.spec.renew_time)) if lease else None


def _see_through(kind: type[S], env: Environment) -> tuple[dict[str, str], dict[str, str]]:
    """The variables to go by, and where each setting comes from that stays unknown."""
    values, unknown = dict(env.values), {}
    for each in kind.describe():
        source = next(filter(None, map(env.unread.get, (each.name, *each.aliases))), None)
        if source and each.secret and each.name.endswith("_URL"):
            values[each.name] = UNREAD_URL  # Verdicts depend only on whether there is one.
        elif source and each.name not in _IRRELEVANT:
            unknown[each.name] = source
    return values, unknown


def _read_settings(
    kind: type[S], defaults: dict[str, str], env: dict[str, str]
) -> tuple[S, str | None]:
    from_env = kind.from_env
    try:
        return from_env(defaults | env), None
    except UsageError as cause:
        bad_setting = str(cause)
    # One bad setting must not send a backup or an import to another namespace.
    with suppress(UsageError):
        return from_env(defaults | {name: env[name] for name in _PLACES & env.keys()}), bad_setting
    return from_env(defaults), bad_setting


async def _bound_services(client: Client) -> dict[str, set[str]]:
    """Any namespace's user can make a Deployment that looks like ours, but none a binding."""
    found: dict[str, set[str]] = {}
    with suppress(MissingPermissionError):
        for binding in await client.list(_BINDINGS, labels=_OURS):
            name = binding["metadata"]["labels"].get("app.kubernetes.io/name")
            for subject in binding.get("subjects", ()) if name in SERVICES else ():
                if (subject["kind"], subject["name"]) == ("ServiceAccount", name):
                    found.setdefault(subject["namespace"], set()).add(name)
    return found


@asynccontextmanager
async def open_installation(flags: Namespace) -> AsyncIterator[Installation]:
    async with connect("nodekeeper", flags.kubeconfig, flags.context) as client:
        yield Installation(client, flags.namespace, await _bound_services(client))
