"""Taints, and the one list of the temporary taints that other systems set."""

from collections.abc import Collection

from msgspec import Struct

from nodekeeper_common.nodes import marks

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

# These are always temporary. Otherwise the gate would open early, and a dead node's taints would be
# restored.
KUBERNETES_TAINTS = frozenset(
    {
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/unschedulable",
        "node.kubernetes.io/memory-pressure",
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/pid-pressure",
        "node.kubernetes.io/network-unavailable",
        marks.OUT_OF_SERVICE_TAINT,
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node.cloudprovider.kubernetes.io/shutdown",
    }
)
# Each entry is a key, or a prefix that ends in a slash.
_TEMPORARY = frozenset(
    {
        "node.kubernetes.io/",
        "node.cloudprovider.kubernetes.io/",
        # Autoscalers. The prefix karpenter.sh/ is not listed, because its `controller` taint is a
        # lasting one that dedicates a pool.
        "ToBeDeletedByClusterAutoscaler",
        "DeletionCandidateOfClusterAutoscaler",
        "ignore-taint.cluster-autoscaler.kubernetes.io/",
        "startup-taint.cluster-autoscaler.kubernetes.io/",
        "status-taint.cluster-autoscaler.kubernetes.io/",
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        marks.UNREGISTERED_TAINT,
        "atlassian.com/escalator",
        "autoscaling.cast.ai/draining",
        # Clouds.
        "aws-node-termination-handler/",
        "NodeWithImpairedVolumes",
        "cloud.google.com/impending-node-termination",
        "cloud.google.com/maintenance-window-started",
        "remediator.kubernetes.azure.com/unschedulable",
        "remediator.aks.microsoft.com/unschedulable",
        "tke.cloud.tencent.com/uninitialized",
        "tke.cloud.tencent.com/eni-ip-unavailable",
        "tke.cloud.tencent.com/direct-eni-ip-unavailable",
        # Updates and repairs.
        "node.cluster.x-k8s.io/",
        "deployment.machine.sapcloud.io/prefer-no-schedule",
        "kops.k8s.io/scheduled-for-update",
        "UpdateInProgress",  # OpenShift
        "weave.works/kured-node-reboot",
        "kubevirt.io/drain",
        "remediation.medik8s.io/",
        "medik8s.io/drain",
        "medik8s.io/remediation",
        "medik8s.io/fence-agents-remediation",
        # Storage.
        "drbd.linbit.com/lost-quorum",
        "drbd.linbit.com/force-io-error",
        "node.deckhouse.io/csi-not-bootstrapped",
        # Startup gates.
        "readiness.k8s.io/",
        "nidhogg.uswitch.com/",
        "cni.istio.io/not-ready",
        "node.gardener.cloud/critical-components-not-ready",
        "nodekeeper.io/",
        marks.STARTUP_TAINT,
    }
)
# These endings belong to Cilium, the CSI drivers of AWS, and the monitor of each Dell driver.
_TEMPORARY_ENDINGS = ("/agent-not-ready", ".podmon.storage.dell.com")
# Some distributions dedicate nodes with this taint, although it has Kubernetes' own prefix.
_LASTING = frozenset({"node.kubernetes.io/role"})


class Taint(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    key: str
    value: str = ""
    effect: str
    # This stays text, so that other people's taints are written back exactly as they were read.
    time_added: str | None = None

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"

    @classmethod
    def parse(cls, text: str) -> "Taint":
        """Read `key=value:Effect` or `key:Effect`."""
        pair, _, effect = text.rpartition(":")
        key, _, value = pair.partition("=")
        return cls(key=key, value=value, effect=effect)


def is_temporary(key: str, temporary: Collection[str] = (), lasting: Collection[str] = ()) -> bool:
    """Whether this taint is temporary.

    The user's lists take precedence over ours, and an exact key takes precedence over a prefix.
    """
    if key in KUBERNETES_TAINTS:
        return True
    for yes, no in ((temporary, lasting), (_TEMPORARY, _LASTING)):
        for entry in (key, key[: key.find("/") + 1]):
            if entry in yes or entry in no:
                return entry in yes
    return key.endswith(_TEMPORARY_ENDINGS)
