"""Namespaces in which Pod Security admission lets no node agent run."""

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
RESTRICTED_SELECTOR = f"{ENFORCE_LABEL} in (baseline,restricted)"
"""Both levels forbid privileged containers, host paths and the host's network."""


class _Namespace(Wire):
    metadata: Metadata


NAMESPACES = resources.NAMESPACES.decoded(
    _Namespace, lambda namespace: ApiObject(**namespace.metadata.identity())
)
