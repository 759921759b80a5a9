"""A NodeRefresh that pins `kubeletVersion` keeps to Kubernetes' version skew policy."""

import re
from collections.abc import Iterator

from node_refresh.blockers import Blocker, blocked
from node_refresh.checks.view import Request, View
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

_MINOR = re.compile(r"v1\.(\d{1,9})\.")


def check(request: Request, view: View) -> Iterator[Blocker]:
    owner, node = request.owner, request.node
    if not (owner and owner.spec.when and owner.spec.when.node_info_differs):
        return
    standings = view.pool(owner).standings
    if not ((own := standings.get(node.name)) and own.needs_kubelet):
        return
    wanted = owner.spec.when.node_info_differs["kubeletVersion"]
    # On k3s and RKE2, a server's kubelet is one program with its API server and its etcd.
    if node.is_control_plane:
        if _minor_versions_to(wanted, node) not in {0, 1}:
            message = (
                f"it would go from {node.versions.kubelet_version} to {wanted}, but the control "
                "plane can go up only one minor version at a time, and never back"
            )
            yield blocked(message, "change when.nodeInfoDiffers.kubeletVersion")
        return

    def goes_first(server: Node) -> bool:
        """A kubelet must never be newer than the API server, whichever pool that is in."""
        standing = standings.get(server.name)
        return bool(standing and standing.needs_kubelet) or _minor_versions_to(wanted, server) > 0

    if first := sorted(it.name for it in view.caches.control_plane if goes_first(it)):
        message = f"the control plane gets the new kubelet first: {listing(first)}"
        yield Blocker("ControlPlaneFirst", message, f"upgrade {first[0]}, or see why it waits")


def _minor_versions_to(wanted: str, node: Node) -> int:
    """How far ahead of the node's kubelet `wanted` is. Zero if either has no minor version."""
    new, old = _MINOR.match(wanted), _MINOR.match(node.versions.kubelet_version)
    return int(new[1]) - int(old[1]) if new and old else 0
