"""A NodeRefresh from a file, as applying it would leave it."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from node_refresh.resources.refresh import REFRESH_NOW_ANNOTATION, REFRESHES, Refresh
from node_refresh.resources.spec import path_to_mistake, read_spec
from nodekeeper_common.api.labels import is_subdomain
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import UsageError
from nodekeeper_common.runtime.store import Store


class ManifestError(UsageError):
    def __init__(self, message: str, *path: str) -> None:
        super().__init__(message)
        self.path = path
        """The keys that lead to the mistake."""


class _Metadata(Struct):
    name: str
    annotations: dict[str, str] = {}


class _Manifest(Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: _Metadata
    spec: dict[str, Any]


def as_applied(manifest: Json, stored: Store[Refresh]) -> Refresh:
    """Its spec, with the stored status. Raises ManifestError where the API server would refuse."""
    try:
        given = msgspec.convert(_without_nulls(manifest), _Manifest)
    except msgspec.ValidationError as cause:
        raise ManifestError(f"this is not a NodeRefresh: {cause}") from None
    if (given.api_version, given.kind) != (REFRESHES.api_version, REFRESHES.kind):
        raise ManifestError(
            f"this is a {given.kind} of {given.api_version}, "
            f"not a NodeRefresh of {REFRESHES.api_version}",
            "apiVersion",
        )
    if not is_subdomain(name := given.metadata.name):
        problem = f"{name!r} is not a valid name: use lower-case letters, digits and '-'"
        raise ManifestError(problem, "metadata", "name")
    spec, mistake = read_spec(given.spec)
    if mistake:
        raise ManifestError(f"NodeRefresh {name}: {mistake}", "spec", *path_to_mistake(given.spec))
    before = stored.get(name) or Refresh(name=name, uid="", spec=spec)
    refresh_now = given.metadata.annotations.get(REFRESH_NOW_ANNOTATION, before.refresh_now)
    return replace(before, spec=spec, problem=None, refresh_now=refresh_now)


def _without_nulls(value: object) -> object:
    """As the API server prunes them."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return value
