"""The settings of node-refresh."""

from dataclasses import dataclass
from pathlib import Path

from nodekeeper_common.errors import UsageError
from nodekeeper_common.outbound.server import Server
from nodekeeper_common.service import setting_types
from nodekeeper_common.service.settings import NAMESPACE_OR_OWN, NodeSettings, setting

_URL = setting_types.optional(setting_types.URL)
_FILE = setting_types.optional(setting_types.PATH)
_TENANT = setting_types.optional(
    setting_types.matching(
        "[-A-Za-z0-9!_.*'()|]+", "use letters, digits and !-_.*'(), with | between tenants"
    )
)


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
    prometheus_url: str | None = setting(
        _URL, "", "For `promql` health checks. It may end in a path prefix.", secret=True
    )
    prometheus_token_file: Path | None = setting(_FILE, "", "A file with its bearer token.")
    prometheus_ca_file: Path | None = setting(
        _FILE, "", "Its CA, as PEM. Default: the system's CAs."
    )
    prometheus_tenant: str | None = setting(
        _TENANT, "", "The header `X-Scope-OrgID`, which Mimir needs."
    )
    alertmanager_url: str | None = setting(
        _URL,
        "",
        "For `alerts` health checks and silences. It may end in a path prefix.",
        secret=True,
    )
    alertmanager_token_file: Path | None = setting(_FILE, "", "A file with its bearer token.")
    alertmanager_ca_file: Path | None = setting(
        _FILE, "", "Its CA, as PEM. Default: the system's CAs."
    )
    alertmanager_tenant: str | None = setting(
        _TENANT, "", "The header `X-Scope-OrgID`, which Mimir needs."
    )

    @property
    def prometheus(self) -> Server | None:
        if not (url := self.prometheus_url):
            return None
        files = self.prometheus_token_file, self.prometheus_ca_file
        return Server("Prometheus", "PROMETHEUS", url, *files, tenant=self.prometheus_tenant)

    @property
    def alertmanager(self) -> Server | None:
        if not (url := self.alertmanager_url):
            return None
        files = self.alertmanager_token_file, self.alertmanager_ca_file
        return Server("Alertmanager", "ALERTMANAGER", url, *files, tenant=self.alertmanager_tenant)

    def __post_init__(self) -> None:
        if self.job_namespace == self.pod_namespace:
            raise UsageError(
                f"bad setting JOB_NAMESPACE={self.job_namespace!r}: use a namespace other than "
                "POD_NAMESPACE, where a Job could use the suite's accounts"
            )
