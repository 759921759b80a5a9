"""What a NodeRefresh asks for. Defaults and limits are the CRD's, since a file has met neither."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, dataclass_transform, get_args

import msgspec
from msgspec import Meta, Struct

from node_refresh.resources.window import Window
from nodekeeper_common.api.labels import Selector, is_subdomain
from nodekeeper_common.nodes.node import Node

ActionType = Literal["Uncordon", "Job", "Delete"]
RoomRule = Literal["LastReplica", "All", "None"]
_Seconds = Annotated[int, Meta(ge=1, le=999_999_999)]
_Pause = Annotated[int, Meta(ge=0, le=999_999_999)]


class FieldError(ValueError):
    """A mistake that only a look at the whole object finds, in one of its fields."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass_transform(frozen_default=True)
class _Part(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class DrainRules(_Part):
    timeout_seconds: _Seconds = 900
    evict_bare_pods: bool = False
    evict_empty_dir: bool = True
    surge: bool = False
    require_room: RoomRule | None = None
    """Unset, it depends on the node."""
    wait_for_jobs: bool = False
    wait_for_pods: Annotated[str, Meta(max_length=1024)] = ""
    leave_load_balancers_seconds: _Pause = 0

    def __post_init__(self) -> None:
        try:
            Selector.parse(self.wait_for_pods)
        except ValueError as cause:
            raise FieldError("waitForPods", f"waitForPods: {cause}") from None
        if self.leave_load_balancers_seconds >= self.timeout_seconds:
            raise FieldError(
                "leaveLoadBalancersSeconds",
                "leaveLoadBalancersSeconds must be less than timeoutSeconds, which includes it",
            )

    @property
    def awaited_pods(self) -> Selector | None:
        return Selector.parse(self.wait_for_pods) if self.wait_for_pods.strip() else None


class Canary(_Part):
    nodes: Annotated[int, Meta(ge=1, le=50)] = 1
    soak_seconds: _Pause = 1800
    approval: bool = False


class ActionRules(_Part):
    type: ActionType = "Uncordon"
    timeout_seconds: _Seconds = 1800
    template: str = ""
    expect_reboot: bool = False

    def __post_init__(self) -> None:
        if self.type != "Job" and (self.template or self.expect_reboot):
            raise ValueError("template and expectReboot need type Job")
        if self.type == "Job" and not is_subdomain(self.template):
            raise ValueError("type Job needs a template, one of the chart's actions.job.templates")


class Spec(_Part):
    target_node_labels: dict[str, str]
    refresh_schedule_days: Annotated[int, Meta(ge=1, le=36500)] = 3
    node_cooldown_seconds: _Pause = 300
    suspend: bool = False
    max_unavailable: Annotated[int, Meta(ge=1)] | str | None = None
    workload_ready_timeout_seconds: _Seconds = 600
    window: Window | None = None
    canary: Canary | None = None
    zone_by_zone: bool = False
    drain: DrainRules = DrainRules()
    action: ActionRules = ActionRules()

    def __post_init__(self) -> None:
        budget = self.max_unavailable
        if isinstance(budget, str) and not re.fullmatch(r"(100|[1-9][0-9]?)%", budget):
            raise FieldError(
                "maxUnavailable",
                f"maxUnavailable is {budget!r}: use a number of at least 1 without quotes, "
                "or a percentage from 1% to 100%",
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


def path_to_mistake(given: object, kind: Any = Spec) -> tuple[str, ...]:
    """The keys that lead to what `read_spec` refuses. msgspec has them only in its message."""
    parts = (each for each in (kind, *get_args(kind)) if hasattr(each, "__struct_fields__"))
    if not (isinstance(given, dict) and (part := next(parts, None))):
        return ()
    types = {field.encode_name: field.type for field in msgspec.structs.fields(part)}
    for key, value in given.items():
        if key not in types:
            return (key,)
        if _refusal(value, types[key]):
            return (key, *path_to_mistake(value, types[key]))
    cause = (refusal := _refusal(given, part)) and refusal.__cause__
    return (cause.field,) if isinstance(cause, FieldError) else ()


def _refusal(given: object, kind: Any) -> msgspec.ValidationError | None:
    try:
        msgspec.convert(given, kind)
    except msgspec.ValidationError as cause:
        return cause
    return None
