"""The settings of taint-preserver."""

from dataclasses import dataclass
from datetime import timedelta

from nodekeeper_common.api.labels import Selector
from nodekeeper_common.service import setting_types
from nodekeeper_common.service.settings import NodeSettings, setting

_PREFIXES = setting_types.list_of(setting_types.KEY_PREFIX)


@dataclass(frozen=True, kw_only=True)
class Settings(NodeSettings):
    node_selector: Selector = setting(
        setting_types.SELECTOR,
        "!karpenter.sh/nodepool",
        "A label selector. Other nodes are only marked as restored.",
    )
    configmap_namespace: str = setting(
        setting_types.NAMESPACE,
        "default",
        "Where the records live. The chart's default is the release's namespace.",
    )
    use_finalizer: bool = setting(
        setting_types.SWITCH, "true", "Hold each Node's deletion until its record is saved."
    )
    finalizer_timeout: timedelta = setting(
        setting_types.DURATION, "1h", "How long a failing save may hold a deletion."
    )
    extra_protected_taint_prefixes: tuple[str, ...] = setting(
        _PREFIXES, "", "Taints with these key prefixes are neither saved nor restored."
    )
    preserve_taint_prefixes: tuple[str, ...] = setting(
        _PREFIXES, "", "If set, only taints with these key prefixes are kept."
    )
    preserve_label_prefixes: tuple[str, ...] = setting(
        _PREFIXES, "", "Labels with these key prefixes are kept too."
    )
    identity_labels: tuple[str, ...] = setting(
        setting_types.list_of(setting_types.KEY),
        "eks.amazonaws.com/nodegroup,cloud.google.com/gke-nodepool,kubernetes.azure.com/agentpool,"
        "alpha.eksctl.io/nodegroup-name,kops.k8s.io/instancegroup",
        "Restore only onto a node on which these labels are as they were.",
    )
    record_ttl: timedelta = setting(
        setting_types.DURATION,
        "30d",
        "How long a record outlives its node. `0` keeps all for ever.",
    )

    def preserves_taint(self, key: str) -> bool:
        if self.is_temporary(key) or key.startswith(self.extra_protected_taint_prefixes):
            return False
        if self.preserve_taint_prefixes:
            return key.startswith(self.preserve_taint_prefixes)
        return key != "CriticalAddonsOnly" and not key.startswith("node-role.kubernetes.io/")

    def preserves_label(self, key: str) -> bool:
        return key.startswith(self.preserve_label_prefixes)
