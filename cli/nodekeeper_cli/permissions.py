"""Asks the API server whether each controller's account may do what it needs to."""

import asyncio
from collections.abc import Iterator
from typing import Any, NamedTuple

from nodekeeper_cli.installation import Controller
from nodekeeper_common import resources
from nodekeeper_common.client import Client
from nodekeeper_common.diagnosis import Finding
from nodekeeper_common.records import Json
from nodekeeper_common.resources import Resource

_REVIEWS = resources.resource("authorization.k8s.io/v1", "SubjectAccessReview", namespaced=False)


class Need(NamedTuple):
    resource: Resource[Json]
    verbs: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""


def _needs(service: str, settings: Any) -> Iterator[Need]:
    if settings.leader_elect:
        lease = settings.lease_name or service
        yield Need(resources.LEASES, "get create update", settings.pod_namespace, lease)
    yield Need(resources.EVENTS, "create patch", "default")
    if service != "myapp-operator":
        yield Need(resources.NODES, "get list watch patch")
    match service:
        case "taint-preserver":
            verbs = "get list watch create delete"
            yield Need(resources.CONFIG_MAPS, verbs, settings.configmap_namespace)
        case "ds-taint-manager":
            yield Need(resources.DAEMON_SETS, "list watch")
            yield Need(resources.PODS, "list watch")
        case "oos-operator":
            yield Need(resources.LEASES, "get", "kube-node-lease")
        case "node-refresh":
            yield Need(resources.NODE_REFRESHES, "list watch")
            yield Need(resources.NODE_REFRESHES, "patch", subresource="status")
            yield Need(resources.PODS, "list")
            yield Need(resources.PODS, "create", subresource="eviction")
            yield Need(resources.DISRUPTION_BUDGETS, "list")
        case "myapp-operator":
            yield Need(resources.MY_APPS, "list watch patch")
            yield Need(resources.MY_APPS, "patch", subresource="status")
            yield Need(resources.DEPLOYMENTS, "list watch create delete")
            yield Need(resources.SERVICES, "list watch create delete")


async def check(client: Client, controller: Controller) -> list[Finding]:
    if controller.deployment is None:
        return []
    pod = controller.deployment["spec"]["template"]["spec"]
    account = f"{controller.namespace}:{pod.get('serviceAccountName', 'default')}"
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{controller.namespace}"]

    async def refused(need: Need, verb: str) -> bool:
        attributes = {
            "verb": verb,
            "group": need.resource.api_version.rpartition("/")[0],
            "resource": need.resource.plural,
            "subresource": need.subresource,
            "namespace": need.namespace,
            "name": need.name,
        }
        spec = {
            "user": f"system:serviceaccount:{account}",
            "groups": [*groups, "system:authenticated"],
            "resourceAttributes": attributes,
        }
        return not (await client.create(_REVIEWS, {"spec": spec}))["status"]["allowed"]

    async def examine(need: Need) -> Finding | None:
        if not (verbs := [verb for verb in need.verbs.split() if await refused(need, verb)]):
            return None
        what = "/".join(filter(None, [need.resource.plural, need.subresource]))
        where = f" in {need.namespace}" if need.namespace else ""
        return Finding(
            subject=f"ServiceAccount {account.replace(':', '/')}",
            problem=f"It may not {', '.join(verbs)} {what}{where}.",
            fix="Apply the chart again, which restores its roles.",
        )

    needs = _needs(controller.name, controller.settings)
    return [finding for finding in await asyncio.gather(*map(examine, needs)) if finding]
