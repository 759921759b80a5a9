"""Empties a sandbox between tests, which is far quicker than starting another."""

from contextlib import suppress

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.errors import ConflictError, NotFoundError
from nodekeeper_sandbox.sandbox import Sandbox
from nodekeeper_sandbox.waiting import eventually

# Owners come before what they own, so that nothing is created again.
_WIPED = (
    resources.MUTATING_WEBHOOKS,
    resources.VALIDATING_WEBHOOKS,
    resources.NODE_MAINTENANCES,
    resources.NODE_REFRESHES,
    resources.MY_APPS,
    resources.DEPLOYMENTS,
    resources.REPLICA_SETS,
    resources.STATEFUL_SETS,
    resources.DAEMON_SETS,
    resources.JOBS,
    resources.DISRUPTION_BUDGETS,
    resources.INGRESSES,
    resources.AUTOSCALERS,
    resources.NODES,
    resources.CSI_NODES,
    resources.PODS,
    resources.VOLUME_ATTACHMENTS,
    resources.VOLUME_CLAIMS,
    resources.VOLUMES,
    resources.resource("v1", "ResourceQuota"),
    resources.SERVICES,
    resources.CONFIG_MAPS,
    resources.SECRETS,
    resources.LEASES,
)
_SYSTEM = {"kubernetes", "kube-root-ca.crt", "extension-apiserver-authentication"}
_SYSTEM_PREFIXES = ("apiserver-", "kube-apiserver-")


async def wipe(sandbox: Sandbox) -> None:
    await sandbox.stop_services()
    await sandbox.kubelets.reset()
    if not sandbox.plane.serving:
        await sandbox.plane.start_api_server()
    await sandbox.install()

    async def empty() -> bool:
        found = [await _delete_all(sandbox, resource) for resource in _WIPED]
        return not any(found) and not len(sandbox.kubelets.pods)

    await eventually(empty, "the sandbox to be empty")
    events = await sandbox.client.list(resources.EVENTS)
    for namespace in {event["metadata"]["namespace"] for event in events}:
        await sandbox.client.request("DELETE", resources.EVENTS.path(namespace))


async def _delete_all(sandbox: Sandbox, resource: Resource[Json]) -> bool:
    async def delete(metadata: Json) -> None:
        path = resource.path(metadata.get("namespace"), metadata["name"])
        with suppress(NotFoundError, ConflictError):
            options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            await sandbox.client.request("DELETE", path, body=options)
            if metadata.get("finalizers"):
                await sandbox.client.patch(
                    resource,
                    metadata["name"],
                    {"metadata": {"finalizers": None}},
                    namespace=metadata.get("namespace"),
                )

    try:
        everything = [each["metadata"] for each in await sandbox.client.list(resource)]
    except NotFoundError:  # Its CRD is not installed.
        return False
    ours = [
        metadata
        for metadata in everything
        if metadata["name"] not in _SYSTEM and not metadata["name"].startswith(_SYSTEM_PREFIXES)
    ]
    await for_each(ours, delete)
    return bool(ours)
