"""Settings come from the environment. Each is a field of a frozen dataclass."""

import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from nodekeeper_common.api.labels import KEY_PATTERN, SUBDOMAIN_PATTERN, Selector
from nodekeeper_common.errors import UsageError
from nodekeeper_common.nodes import marks, taints
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.on_call.chat import is_webhook
from nodekeeper_common.service import setting_types

T = TypeVar("T")

_ACCOUNT_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_LEVEL = setting_types.choice("debug", "info", "warning", "error", trace="debug", warn="warning")
_TAINTS = setting_types.list_of(
    setting_types.matching(
        f"{KEY_PATTERN}|{SUBDOMAIN_PATTERN}/",
        "use a taint's key, or a prefix that ends in a slash, such as example.com/",
    )
)
_ANY_URL = setting_types.matching(
    r"[A-Za-z][-+.A-Za-z0-9]*://\S+", "use one URL, such as https://HOST/PATH or discord://ID/TOKEN"
)
_CHAT_URL = setting_types.SettingType(
    lambda text: (setting_types.URL if is_webhook(text) else _ANY_URL).parse(text), _ANY_URL.schema
)


@dataclass(frozen=True)
class Setting:
    type: setting_types.SettingType[Any]
    default: str
    meaning: str
    aliases: tuple[str, ...]
    secret: bool
    name: str = ""

    @property
    def chart_value(self) -> str:
        first, *rest = self.name.lower().split("_")
        return first + "".join(word.title() for word in rest)


def setting(
    type_: setting_types.SettingType[T],
    default: str,
    meaning: str,
    *,
    aliases: tuple[str, ...] = (),
    secret: bool = False,
) -> T:
    """Declare a field that is read from the variable of its name in upper case.

    A `secret` one's value is left out of errors.
    """
    return field(
        default_factory=lambda: type_.parse(default),
        metadata={"setting": Setting(type_, default, meaning, aliases, secret)},
        repr=not secret,
    )


def _or_else(
    type_: setting_types.SettingType[str], fallback: Callable[[], str]
) -> setting_types.SettingType[str]:
    return setting_types.SettingType(
        lambda text: type_.parse(text) if text else fallback(), type_.schema
    )


def _account_namespace() -> str:
    try:
        return _ACCOUNT_NAMESPACE.read_text().strip() or "default"
    except OSError:
        return "default"


NAMESPACE_OR_OWN = _or_else(setting_types.NAMESPACE, _account_namespace)


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """What every service reads. Check settings against each other in `__post_init__`."""

    log_level: str = setting(
        _LEVEL, "info", "`debug`, `info`, `warning` or `error`. If unset, `RUST_LOG` counts."
    )
    log_format: str = setting(setting_types.choice("json", "text"), "json", "`json` or `text`.")
    leader_elect: bool = setting(setting_types.SWITCH, "true", "Work only while holding the Lease.")
    lease_name: str | None = setting(
        setting_types.optional(setting_types.OBJECT_NAME),
        "",
        "The Lease's name. Default: the service's name.",
    )
    pod_namespace: str = setting(
        NAMESPACE_OR_OWN,
        "",
        "Where the Lease lives. Default: the account's namespace, else `default`.",
    )
    pod_name: str = setting(
        _or_else(setting_types.TEXT, socket.gethostname),
        "",
        "Which pod this is. Default: the host name.",
    )

    @classmethod
    def describe(cls) -> list[Setting]:
        return [replace(each.metadata["setting"], name=each.name.upper()) for each in fields(cls)]

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        """Raises UsageError naming the setting, the value and the fix."""
        values = _level_from_rust_log(env.get("RUST_LOG", ""))
        for each in cls.describe():
            given = (name for name in (each.name, *each.aliases) if env.get(name, "").strip())
            if name := next(given, None):
                text = env[name].strip()
                try:
                    values[each.name.lower()] = each.type.parse(text)
                except ValueError as cause:
                    shown = name if each.secret else f"{name}={text!r}"
                    raise UsageError(f"bad setting {shown}: {cause}") from None
        return cls(**values)


def _level_from_rust_log(text: str) -> dict[str, Any]:
    leading = text.split(",", maxsplit=1)[0].strip().lower()
    try:
        return {"log_level": _LEVEL.parse("error" if leading == "off" else leading)}
    except ValueError:
        return {}  # It starts with a module's level, or is meant for another program.


@dataclass(frozen=True, kw_only=True)
class NodeSettings(CommonSettings):
    """What the four node controllers read."""

    node_selector: Selector = setting(
        setting_types.SELECTOR, "", "A label selector. Nothing is started on other nodes."
    )
    dry_run: bool = setting(
        setting_types.SWITCH,
        "false",
        "Log and record as Events what would be done, and start nothing.",
    )
    taint_key: str = setting(
        setting_types.KEY, marks.STARTUP_TAINT, "The key of the startup taint."
    )
    temporary_taints: tuple[str, ...] = setting(
        _TAINTS, "", "More taints that a system sets for a while: keys, or prefixes ending in `/`."
    )
    lasting_taints: tuple[str, ...] = setting(
        _TAINTS, "", "Taints that last although they are listed as temporary, in the same form."
    )
    notify_url: str | None = setting(
        setting_types.optional(_CHAT_URL),
        "",
        "A webhook, or a URL of Apprise. Keep it in a Secret: the chart's `notify.secretName`.",
        secret=True,
    )
    notify_format: str = setting(
        setting_types.choice("slack", "json"),
        "slack",
        "For a webhook: `slack`, which Mattermost reads too, or `json` for a history entry.",
    )
    notify_on: str = setting(
        setting_types.choice("important", "all"),
        "important",
        "`important` for failures, stalls, failovers, pauses and cycles. `all` adds each node.",
    )

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        settings = super().from_env(env)
        temporary = {*settings.temporary_taints, *taints.KUBERNETES_TAINTS, settings.taint_key}
        if both := temporary.intersection(settings.lasting_taints):
            raise UsageError(
                f"bad setting LASTING_TAINTS: {min(both)} is in TEMPORARY_TAINTS too, "
                "or is the startup taint, or one that Kubernetes sets and lifts"
            )
        return settings

    def is_temporary(self, key: str) -> bool:
        corrections = self.temporary_taints, self.lasting_taints
        return key == self.taint_key or taints.is_temporary(key, *corrections)

    def selects(self, node: Node) -> bool:
        return not marks.is_ignored(node.labels) and self.node_selector.matches(node.labels)
