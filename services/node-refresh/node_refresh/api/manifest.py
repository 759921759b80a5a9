"""A NodeRefresh from a file, as applying it would leave it."""

from msgspec import inspect
from msgspec.structs import fields, replace

from node_refresh.api.refresh import REFRESH_NOW_ANNOTATION, REFRESHES, Refresh
from node_refresh.api.spec import Spec, path_to_mistake, read_spec
from nodekeeper_common.api import validation
from nodekeeper_common.api.labels import is_subdomain
from nodekeeper_common.api.objects import Json, Wire
from nodekeeper_common.errors import UsageError
from nodekeeper_common.runtime.store import Store


class ManifestError(UsageError):
    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path
        """The keys and list indexes that lead to the mistake."""


class _Manifest(Wire):
    api_version: str
    kind: str
    metadata: validation.ObjectMeta
    spec: Spec
    status: Json


def as_applied(manifest: Json, stored: Store[Refresh]) -> Refresh:
    """Its spec, with the stored status. Raises ManifestError where the API server would refuse."""
    kind, version = manifest.get("kind"), manifest.get("apiVersion")
    if kind != REFRESHES.kind:
        raise ManifestError(f"its kind is {kind!r}, not {REFRESHES.kind}", "kind")
    if version != REFRESHES.api_version:
        problem = f"its apiVersion is {version!r}, not {REFRESHES.api_version}"
        raise ManifestError(problem, "apiVersion")
    _refuse_unknown_fields(manifest)
    try:
        metadata = validation.read_metadata(manifest)
    except ValueError as cause:
        raise ManifestError(str(cause), "metadata") from None
    if not is_subdomain(name := metadata.name):
        problem = f"{name!r} is not a valid name: use lower-case letters, digits and '-'"
        raise ManifestError(problem, "metadata", "name")
    given = validation.without_nulls(manifest.get("spec"))
    spec, mistake = read_spec(given)
    if mistake:
        raise ManifestError(f"NodeRefresh {name}: {mistake}", "spec", *path_to_mistake(given))
    before = stored.get(name) or Refresh(name=name, uid="", spec=spec)
    refresh_now = metadata.annotations.get(REFRESH_NOW_ANNOTATION, before.refresh_now)
    return replace(before, spec=spec, problem=None, refresh_now=refresh_now)


def _refuse_unknown_fields(manifest: Json) -> None:
    unknown = list(validation.unknown_fields(manifest, inspect.type_info(_Manifest)))
    # Applying a file never changes the status. But the status comes last in what kubectl prints,
    # so a part of the spec that someone appends to such a file lands there.
    if isinstance(status := manifest.get("status"), dict):
        unknown += [("status", it.encode_name) for it in fields(Spec) if it.encode_name in status]
    if unknown:
        raise ManifestError(validation.describe_unknown(unknown[0]), *unknown[0])
