"""Writes one of a service's own ConfigMaps, whether or not it exists."""

from dataclasses import replace
from typing import TypeVar, cast

import msgspec

from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.errors import UndoneError
from nodekeeper_common.runtime.replies import differences

T = TypeVar("T")


async def apply_config_map(
    client: Client, kind: Resource[T], namespace: str, name: str, labels: Json, content: Json
) -> T:
    """Write `content`, such as `{"data": {...}}`. Raises UndoneError if admission changes it."""
    metadata = {"name": name, "labels": labels}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **content}
    # Server-side apply creates the object if needed. Unlike a POST, RBAC can allow it for a single
    # name.
    undecoded = replace(cast("Resource[bytes]", kind), decode=bytes)
    reply = await client.patch(undecoded, name, body, namespace=namespace, how=Patch.APPLY)
    if any(differences(content, msgspec.json.decode(reply))):
        raise UndoneError(f"admission undid our change to ConfigMap {name}", status=200)
    return kind.decode(reply)
