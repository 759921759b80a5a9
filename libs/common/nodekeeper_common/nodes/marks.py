"""Labels, annotations and taint keys that more than one controller reads."""

from collections.abc import Mapping

IGNORE_LABEL = "nodekeeper.io/ignore"
RESTORED_ANNOTATION = "nodetaintpreserver.example.com/taints-restored"
REFRESHING_ANNOTATION = "nodekeeper.io/refreshing"
PROGRESS_ANNOTATION = "nodekeeper.io/refresh-progress"
RELEASED_ANNOTATION = "nodekeeper.io/released"
"""When node-refresh last gave the node back, or a NodeMaintenance of it was deleted."""
STARTUP_TAINT = "node.vanstee.github.io/daemonset-not-ready"
UNREGISTERED_TAINT = "karpenter.sh/unregistered"
"""Karpenter gives a Node its labels and taints in the write that lifts this."""
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"


def is_ignored(labels: Mapping[str, str]) -> bool:
    return labels.get(IGNORE_LABEL, "").lower() == "true"
