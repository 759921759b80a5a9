"""What a NodeRefresh asks for. Defaults and limits are the CRD's, since a file has met neither."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Literal, dataclass_transform

import msgspec
from msgspec import Meta, Struct

from node_refresh.window import Window
from nodekeeper_common.labels import is_subdomain
from nodekeeper_common.nodes import Node

ActionType = Literal["Uncordon", "Job", "Delete"]
_Seconds = Annotated[int, Meta(ge=1, le=999_999_999)]


@dataclass_transform(frozen_default=True)
class _Part(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class DrainRules(_Part):
    timeout_seconds: _Seconds = 900
    evict_bare_pods: bool = False
    evict_empty_dir: bool = True
    surge: bool = False


class Action(_Part):
    type: ActionType = "Uncordon"
    timeout_seconds: _Seconds = 1800
    template: str = ""
    expect_reboot: bool = False

    def __post_init__(self) -> None:
        if self.type != "Job" and (self.template or self.expect_reboot):
            raise ValueError("template and expectReboot need type Job")
        if self.type == "Job" and not is_subdomain(self.template):
            raise ValueError("type Job needs a template, one of the chart's actions.job.templates")

    @property
    def disrupts(self) -> bool:
        """Whether it also ends the pods that a drain leaves, the controller's among them."""
        return self.type != "Uncordon"


class Spec(_Part):
    target_node_labels: dict[str, str]
    refresh_schedule_days: Annotated[int, Meta(ge=1, le=36500)] = 3
    node_cooldown_seconds: Annotated[int, Meta(ge=0, le=999_999_999)] = 300
    suspend: bool = False
    max_unavailable: Annotated[int, Meta(ge=1)] | str | None = None
    workload_ready_timeout_seconds: _Seconds = 600
    window: Window | None = None
    drain: DrainRules = DrainRules()
    action: Action = Action()

    def __post_init__(self) -> None:
        budget = self.max_unavailable
        if isinstance(budget, str) and not re.fullmatch(r"(100|[1-9][0-9]?)%", budget):
            raise ValueError(
                f"maxUnavailable is {budget!r}: use a number of at least 1 without quotes, "
                "or a percentage from 1% to 100%"
            )

    @property
    def schedule(self) -> timedelta:
        return timedelta(days=self.refresh_schedule_days)

    def matches(self, node: Node) -> bool:
        wanted = self.target_node_labels
        return bool(wanted) and wanted.items() <= node.labels.items()

    def budget(self, pool_size: int) -> int:
        if isinstance(self.max_unavailable, str):
            return max(pool_size * int(self.max_unavailable[:-1]) // 100, 1)
        return self.max_unavailable or 1

    def next_open(self, moment: datetime) -> datetime:
        return self.window.next_open(moment) if self.window else moment


def read_spec(given: object) -> tuple[Spec, str | None]:
    """The spec, or one that selects nothing and what is wrong."""
    try:
        return msgspec.convert(given, Spec), None
    except msgspec.ValidationError as cause:
        return Spec({}), "the spec is not valid: " + str(cause).replace("`$", "`spec")
