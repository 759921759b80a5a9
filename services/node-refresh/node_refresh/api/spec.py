"""The spec of a NodeRefresh, parts of which a NodeMaintenance shares.

The CRD's defaults and limits are repeated here, because `plan -f` reads files that the API server
has never seen.
"""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, dataclass_transform, get_args

import msgspec
from msgspec import Meta, Struct

from node_refresh.api.window import Window
from nodekeeper_common.api.labels import Selector, check_key, check_value, is_subdomain
from nodekeeper_common.nodes.node import Node

ActionType = Literal["Uncordon", "Job", "Delete"]
RoomRule = Literal["LastReplica", "All", "None"]
VersionField = Literal["kernelVersion", "osImage", "kubeletVersion", "containerRuntimeVersion"]
_Text = Annotated[str, Meta(min_length=1, max_length=316)]
_Seconds = Annotated[int, Meta(ge=1, le=999_999_999)]
_Pause = Annotated[int, Meta(ge=0, le=999_999_999)]


class FieldError(ValueError):
    """A mistake that only a look at the whole object finds, in one of its fields."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass_transform(frozen_default=True)
class _Part(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


@lru_cache(maxsize=256)
def _selector(field: str, text: str) -> Selector:
    try:
        return Selector.parse(text)
    except ValueError as cause:
        raise FieldError(field, f"{field}: {cause}") from None


class DrainRules(_Part):
    timeout_seconds: _Seconds = 900
    evict: bool = True
    evict_bare_pods: bool = False
    evict_empty_dir: bool | None = None
    """Unset, only an emptyDir that holds a StatefulSet's data protects its pod."""
    evict_jobs: bool = False
    surge: bool = False
    require_room: RoomRule | None = None
    """Unset, it depends on the node."""
    wait_for_jobs: bool = False
    wait_for_pods: Annotated[str, Meta(max_length=1024)] = ""
    leave_load_balancers_seconds: _Pause = 0

    def __post_init__(self) -> None:
        _selector("waitForPods", self.wait_for_pods)
        if self.leave_load_balancers_seconds >= self.timeout_seconds:
            raise FieldError(
                "leaveLoadBalancersSeconds",
                "leaveLoadBalancersSeconds must be less than timeoutSeconds, which includes it",
            )

    @property
    def awaited_pods(self) -> Selector | None:
        return _selector("waitForPods", self.wait_for_pods) if self.wait_for_pods.strip() else None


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

    def __str__(self) -> str:
        """Two actions with the same text are the same action."""
        return f"{self.type} {self.template}".strip()


class UnhealthyCondition(_Part):
    type: _Text
    status: Literal["True", "False", "Unknown"] = "True"
    for_seconds: _Pause = 0

    def __post_init__(self) -> None:
        if self.type == "Ready" and self.status != "False":
            raise ValueError(
                'Ready needs status "False": True is healthy, and Unknown is for oos-operator'
            )


class When(_Part):
    reboot_required: bool = False
    older_than_days: Annotated[int, Meta(ge=1, le=36500)] | None = None
    labels: Annotated[dict[str, str], Meta(min_length=1, max_length=16)] | None = None
    node_info_differs: Annotated[dict[VersionField, _Text], Meta(min_length=1)] | None = None
    conditions: Annotated[tuple[UnhealthyCondition, ...], Meta(min_length=1, max_length=32)] = ()
    max_sick: Annotated[int, Meta(ge=1)] | str = "20%"
    min_interval_seconds: _Seconds = 86400

    def __post_init__(self) -> None:
        causes = (self.older_than_days, self.labels, self.node_info_differs, self.conditions)
        if not (self.reboot_required or any(causes)):
            raise ValueError(
                "when needs rebootRequired: true, olderThanDays, labels, nodeInfoDiffers or "
                "conditions; leave it out to go by the schedule"
            )
        _check_share("maxSick", self.max_sick)
        try:
            for key, value in (self.labels or {}).items():
                check_key(key), check_value(value)
        except ValueError as cause:
            raise FieldError("labels", f"labels: {cause}") from None

    @property
    def min_interval(self) -> timedelta:
        return timedelta(seconds=self.min_interval_seconds)

    def too_many_unhealthy(self, count: int, pool_size: int) -> bool:
        limit = self.max_sick
        allowed = pool_size * int(limit[:-1]) / 100 if isinstance(limit, str) else limit
        return count > max(allowed, 1)


class HealthCheck(_Part):
    name: Annotated[str, Meta(min_length=1, max_length=63)]
    promql: Annotated[str, Meta(max_length=2048, pattern=r"\S")] | None = None
    alerts: (
        Annotated[
            tuple[Annotated[str, Meta(max_length=256)], ...], Meta(min_length=1, max_length=8)
        ]
        | None
    ) = None
    only_before_drain: bool = False

    def __post_init__(self) -> None:
        if (self.promql is None) == (self.alerts is None):
            raise ValueError("a health check needs either promql or alerts, and not both")
        if not all(
            re.match(r" *[A-Za-z_][A-Za-z0-9_]* *(=|!=|!~)", it) for it in self.alerts or ()
        ):
            raise FieldError("alerts", 'use one matcher in each entry, such as severity="critical"')


def _check_share(field: str, share: int | str | None) -> None:
    if isinstance(share, str) and not re.fullmatch(r"(100|[1-9][0-9]?)%", share):
        raise FieldError(
            field,
            f"{field} is {share!r}: use a number of at least 1 without quotes, "
            "or a percentage from 1% to 100%",
        )


class Silence(_Part):
    node_label: Annotated[str, Meta(pattern="^[a-zA-Z_][a-zA-Z0-9_]*$", max_length=128)]


class Spec(_Part):
    target_node_labels: dict[str, str]
    target_node_selector: Annotated[str, Meta(max_length=1024)] = ""
    after: Annotated[tuple[Annotated[str, Meta(max_length=253)], ...], Meta(max_length=16)] = ()
    deadline_seconds: _Seconds | None = None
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
    when: When | None = None
    escalation: Annotated[tuple[ActionRules, ...], Meta(max_length=4)] = ()
    max_failures: Annotated[int, Meta(ge=0, le=100)] = 0
    health_checks: Annotated[tuple[HealthCheck, ...], Meta(max_length=16)] = ()
    silence: Silence | None = None

    def __post_init__(self) -> None:
        _check_share("maxUnavailable", self.max_unavailable)
        _selector("targetNodeSelector", self.target_node_selector)
        if not all(map(is_subdomain, self.after)):
            raise FieldError("after", "each entry of after is the name of a NodeRefresh")
        if not self.drain.evict and any(each.type == "Delete" for each in self.actions):
            raise FieldError("drain", "drain.evict can't be false with the action Delete")
        if any(each.type == "Uncordon" for each in self.escalation):
            raise FieldError("escalation", "each entry of escalation needs type Job or Delete")
        if len(set(map(str, self.actions))) < len(self.actions):
            raise FieldError("escalation", "escalation repeats an action, and each runs only once")
        if len({each.name for each in self.health_checks}) < len(self.health_checks):
            raise FieldError("healthChecks", "each of healthChecks needs a name of its own")

    @property
    def actions(self) -> tuple[ActionRules, ...]:
        """In the order in which they are tried."""
        return (self.action, *self.escalation)

    @property
    def schedule(self) -> timedelta:
        return timedelta(days=self.refresh_schedule_days)

    def matches(self, node: Node) -> bool:
        wanted = self.target_node_labels
        if not (wanted and wanted.items() <= node.labels.items()):
            return False
        narrower = self.target_node_selector
        return not narrower or _selector("targetNodeSelector", narrower).matches(node.labels)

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
