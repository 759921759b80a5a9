"""Taints, and the suite's one list of those that some system sets for a while."""

from msgspec import Struct

from nodekeeper_common.nodes import marks

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_TEMPORARY_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "karpenter.sh/",
    "readiness.k8s.io/",
    "nidhogg.uswitch.com/",
    "aws-node-termination-handler/",
    "remediation.medik8s.io/",
    "nodekeeper.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
)
_TEMPORARY_KEYS = frozenset(
    {
        "ToBeDeletedByClusterAutoscaler",
        "DeletionCandidateOfClusterAutoscaler",
        "cni.istio.io/not-ready",
        "node.gardener.cloud/critical-components-not-ready",
        "cloud.google.com/impending-node-termination",
        "NodeWithImpairedVolumes",
        "medik8s.io/drain",
        "weave.works/kured-node-reboot",
        marks.STARTUP_TAINT,
    }
)


class Taint(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    key: str
    value: str = ""
    effect: str
    # Text, so that other people's taints are written back exactly as they were read.
    time_added: str | None = None

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"

    @classmethod
    def parse(cls, text: str) -> "Taint":
        """Read `key=value:Effect` or `key:Effect`."""
        pair, _, effect = text.rpartition(":")
        key, _, value = pair.partition("=")
        return cls(key=key, value=value, effect=effect)


def is_temporary(key: str, startup_key: str) -> bool:
    return (
        key == startup_key
        or key in _TEMPORARY_KEYS
        or key.startswith(_TEMPORARY_PREFIXES)
        or key.endswith("/agent-not-ready")
    )
