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
from oos_operator import outage_record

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
    if service == "myapp-operator":
        yield from _needs_for_apps(settings)
        return
    yield Need(resources.EVENTS, "create patch", "default")
    yield Need(resources.NODES, "get list watch patch")
    match service:
        case "taint-preserver":
            records = settings.configmap_namespace
            yield Need(resources.CONFIG_MAPS, "get list watch create patch delete", records)
            if records != "default":
                yield Need(resources.EVENTS, "create patch", records)
        case "ds-taint-manager":
            yield Need(resources.DAEMON_SETS, "list watch")
            yield Need(resources.PODS, "list watch")
        case "oos-operator":
            yield Need(resources.LEASES, "get", "kube-node-lease")
            outages = (settings.pod_namespace, outage_record.NAME)
            yield Need(resources.CONFIG_MAPS, "list watch create patch", *outages)
        case "node-refresh":
            yield Need(resources.NODE_REFRESHES, "get list watch patch")
            yield Need(resources.NODE_REFRESHES, "patch", subresource="status")
            yield Need(resources.PODS, "get list watch")
            yield Need(resources.PODS, "create", subresource="eviction")
            yield Need(resources.DISRUPTION_BUDGETS, "list")
            yield Need(resources.REPLICA_SETS, "get")
            yield Need(resources.DEPLOYMENTS, "get list watch")
            yield Need(resources.STATEFUL_SETS, "get list watch")


def _needs_for_apps(settings: Any) -> Iterator[Need]:
    yield Need(resources.EVENTS, "create patch")
    yield Need(resources.MY_APPS, "get list watch patch")
    yield Need(resources.MY_APPS, "patch", subresource="status")
    yield Need(resources.MY_APPS, "update", subresource="finalizers")
    yield Need(resources.DEPLOYMENTS, "get list watch create patch delete")
    yield Need(resources.SERVICES, "get list watch create patch delete")
    yield Need(resources.PODS, "list watch")
    if settings.webhook_enabled and not settings.tls_cert_file:
        verbs = "get list watch patch"
        secret = (settings.pod_namespace, settings.webhook_secret)
        yield Need(resources.SECRETS, f"{verbs} create", *secret)
        yield Need(resources.VALIDATING_WEBHOOKS, verbs, name=settings.validating_webhook)
        yield Need(resources.MUTATING_WEBHOOKS, verbs, name=settings.mutating_webhook)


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
