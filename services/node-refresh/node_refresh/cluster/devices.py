"""The extended resources that DRA backs. No Node lists them as allocatable."""

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.errors import NotFoundError


class _Spec(Wire):
    extended_resource_name: str = ""


class _DeviceClass(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()


def _resource_names(it: _DeviceClass) -> tuple[str, ...]:
    implicit = f"deviceclass.resource.kubernetes.io/{it.metadata.name}"
    return tuple(filter(None, (implicit, it.spec.extended_resource_name)))


DEVICE_CLASSES = resources.resource(
    "resource.k8s.io/v1", "DeviceClass", "deviceclasses", namespaced=False
).decoded(_DeviceClass, _resource_names)


async def dra_resources(client: Client) -> frozenset[str]:
    try:
        return frozenset(name for names in await client.list(DEVICE_CLASSES) for name in names)
    except NotFoundError:  # Kubernetes serves this version from 1.34.
        return frozenset()
