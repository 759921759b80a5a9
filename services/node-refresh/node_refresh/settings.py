"""The settings of node-refresh."""

from dataclasses import dataclass

from nodekeeper_common.errors import UsageError
from nodekeeper_common.holds import Hold
from nodekeeper_common.service import setting_types
from nodekeeper_common.service.settings import NAMESPACE_OR_OWN, NodeSettings, setting


@dataclass(frozen=True, kw_only=True)
class Settings(NodeSettings):
    pod_namespace: str = setting(
        NAMESPACE_OR_OWN,
        "",
        "Where the Lease and this pod live. Also read from `CONTROLLER_NAMESPACE` and "
        "`OPERATOR_NAMESPACE`. Default: the account's namespace, else `default`.",
        aliases=("CONTROLLER_NAMESPACE", "OPERATOR_NAMESPACE"),
    )
    job_namespace: str = setting(
        setting_types.NAMESPACE,
        "nodekeeper-jobs",
        "Where the PodTemplates are, and where Jobs run.",
    )

    @property
    def brake(self) -> Hold | None:
        """Under it no turn starts, and those that had begun are wound down."""
        return Hold("DryRun", "DRY_RUN is on", "turn DRY_RUN off") if self.dry_run else None

    def __post_init__(self) -> None:
        if self.job_namespace == self.pod_namespace:
            raise UsageError(
                f"bad setting JOB_NAMESPACE={self.job_namespace!r}: use a namespace other than "
                "POD_NAMESPACE, where a Job could use the suite's accounts"
            )
