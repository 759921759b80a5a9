"""Writes one of the operator's own ConfigMaps."""

from typing import TypeVar

from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.runtime.config_maps import apply_config_map
from nodekeeper_common.runtime.informer import Informer

R = TypeVar("R", bound=ApiObject)

_LABELS = {"app.kubernetes.io/name": "oos-operator"}


async def store(
    client: Client, cache: Informer[R], namespace: str, name: str, data: dict[str, str]
) -> None:
    content = {"data": data}
    cache.absorb(await apply_config_map(client, cache.resource, namespace, name, _LABELS, content))
