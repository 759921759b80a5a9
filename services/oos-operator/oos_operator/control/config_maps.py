"""Writes one of the operator's own ConfigMaps."""

from typing import TypeVar

from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.runtime.informer import Informer

R = TypeVar("R", bound=ApiObject)


async def apply_config_map(
    client: Client, cache: Informer[R], namespace: str, name: str, data: dict[str, str]
) -> None:
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "oos-operator"}},
        "data": data,
    }
    # An apply also creates, and unlike a POST it can be granted for one name alone.
    written = await client.patch(cache.resource, name, body, namespace=namespace, how=Patch.APPLY)
    cache.absorb(written)
