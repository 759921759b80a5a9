"""The settings of ds-taint-manager."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from nodekeeper_common.api.labels import NAME_PATTERN, SUBDOMAIN_PATTERN, Selector
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service import setting_types
from nodekeeper_common.service.settings import NodeSettings, setting

_DAEMON_SET = setting_types.matching(
    f"{NAME_PATTERN}/{SUBDOMAIN_PATTERN}", "write each as namespace/name, such as kube-system/cni"
)


@dataclass(frozen=True, kw_only=True)
class Settings(NodeSettings):
    custom_labels: Mapping[str, str] = setting(
        setting_types.LABELS,
        "",
        "Labels to set in the write that lifts the taint: `key=value,key=value`.",
    )
    required_daemonsets: tuple[str, ...] = setting(
        setting_types.list_of(_DAEMON_SET),
        "",
        "Wait for these DaemonSets (`namespace/name`) instead of discovering them.",
    )
    required_daemonset_selector: Selector | None = setting(
        setting_types.optional(setting_types.SELECTOR),
        "",
        "Wait for the DaemonSets with these labels instead of discovering them.",
    )
    daemonset_namespaces: tuple[str, ...] = setting(
        setting_types.list_of(setting_types.NAMESPACE),
        "",
        "Discover or select DaemonSets only in these namespaces. Default: all, but discovery "
        "skips those that enforce Pod Security's `baseline` or `restricted`.",
    )
    wait_for_restore: bool = setting(
        setting_types.SWITCH,
        "false",
        "Release a node only after taint-preserver has restored it. The chart turns this on "
        "together with the preserver.",
    )
    max_wait: timedelta = setting(
        setting_types.POSITIVE_DURATION, "10m", "A longer wait is reported as a Warning."
    )
    release_after_max_wait: bool = setting(
        setting_types.SWITCH,
        "false",
        "Give up on DaemonSets after `MAX_WAIT`, and release the node.",
    )
    inherited_pod_grace: timedelta = setting(
        setting_types.DURATION,
        "60s",
        "How long a node must be Ready before a pod from its earlier life is believed.",
    )
    min_ready_duration: timedelta = setting(
        setting_types.DURATION, "0s", "How long each pod must have stayed Ready."
    )
    rearm_on_reboot: bool = setting(
        setting_types.SWITCH, "false", "Put the taint back when a selected node reboots."
    )

    @property
    def discovers(self) -> bool:
        return not self.required_daemonsets and self.required_daemonset_selector is None

    def selects(self, node: Node) -> bool:
        """The ignore label doesn't apply, because an ignored node would never lose its taint."""
        return self.node_selector.matches(node.labels)
