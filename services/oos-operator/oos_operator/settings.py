"""The settings of oos-operator."""

import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from pathlib import Path

from nodekeeper_common.service import setting_types
from nodekeeper_common.service.settings import NodeSettings, setting

_LIMIT_PATTERN = r"[0-9]{1,9}|(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?) ?%"


@dataclass(frozen=True)
class Limit:
    """A number of nodes, or a percentage of them."""

    amount: Fraction
    percent: bool

    @classmethod
    def parse(cls, text: str) -> "Limit":
        if not re.fullmatch(_LIMIT_PATTERN, text):
            raise ValueError("use a count such as 5, or a percentage from 0% to 100%")
        return cls(Fraction(text.rstrip(" %")), text.endswith("%"))

    def is_exceeded(self, count: int, total: int) -> bool:
        return count * 100 > self.amount * total if self.percent else count > self.amount

    def __str__(self) -> str:
        return f"{float(self.amount):.10g}{'%' if self.percent else ''}"


_LIMIT = setting_types.SettingType(
    Limit.parse,
    {**setting_types.text_schema(_LIMIT_PATTERN), "type": ["integer", "string"], "minimum": 0},
)


@dataclass(frozen=True, kw_only=True)
class Settings(NodeSettings):
    not_ready_threshold: timedelta = setting(
        setting_types.DURATION, "300s", "How long a node must be not Ready before it is tainted."
    )
    recovery_threshold: timedelta = setting(
        setting_types.DURATION, "60s", "How long a node must be back before the taint is removed."
    )
    require_stale_lease: bool = setting(
        setting_types.SWITCH, "true", "Never taint a node whose kubelet still renews its Lease."
    )
    require_proof: bool = setting(
        setting_types.SWITCH,
        "true",
        "Taint only on fencing or the cloud's report, and remove the taint only after a reboot. "
        "With `false` and no fencing, the thresholds alone decide.",
    )
    max_unhealthy: Limit = setting(
        _LIMIT,
        "49%",
        "More nodes not Ready than this count or share, in the cluster or a zone, is a mass "
        "outage. `100%` turns the guard off.",
    )
    storm_cooldown: timedelta | None = setting(
        setting_types.optional(setting_types.DURATION),
        "",
        "How long to keep withholding after a mass outage. Default: `NOT_READY_THRESHOLD`.",
    )
    max_unfenced: int = setting(
        setting_types.COUNT,
        "3",
        "How many nodes are tainted without proof in one `NOT_READY_THRESHOLD`. `0`: no limit.",
    )
    shutdown_threshold: timedelta = setting(
        setting_types.DURATION,
        "10s",
        "The threshold for a node that its cloud reports as shut down.",
    )
    planned_reboot_grace: timedelta = setting(
        setting_types.DURATION,
        "15m",
        "The threshold during a planned reboot, if it is the longer one. Also how long a machine "
        "may take to boot after its maintenance.",
    )
    fence_redfish_file: Path | None = setting(
        setting_types.optional(setting_types.PATH),
        "",
        "A file with each node's BMC. If set, the taint waits until the machine is off.",
    )
    fence_power_on: bool = setting(
        setting_types.SWITCH,
        "false",
        "Switch a machine on again through its BMC once it has failed over, at most once a day.",
    )
    fence_url: str | None = setting(
        setting_types.optional(setting_types.URL),
        "",
        "An endpoint that powers off machines without a BMC. If set, the taint waits for it.",
        secret=True,
    )
    fence_token_file: Path | None = setting(
        setting_types.optional(setting_types.PATH), "", "A file with the endpoint's bearer token."
    )
    fence_ca_file: Path | None = setting(
        setting_types.optional(setting_types.PATH),
        "",
        "The endpoint's CA, as PEM. Default: the system's CAs.",
    )
    fence_timeout: timedelta = setting(
        setting_types.POSITIVE_DURATION,
        "20s",
        "How long a BMC or the endpoint may take to answer one request.",
    )

    @property
    def fences(self) -> bool:
        return bool(self.fence_redfish_file or self.fence_url)

    @property
    def needs_proof(self) -> bool:
        """Whether a taint needs proof that the machine is off, and its removal a new boot."""
        return self.require_proof or self.fences

    @property
    def cooldown(self) -> timedelta:
        return self.not_ready_threshold if self.storm_cooldown is None else self.storm_cooldown
