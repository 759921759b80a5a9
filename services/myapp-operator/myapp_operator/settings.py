"""The settings of myapp-operator."""

import ipaddress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from nodekeeper_common.api import labels
from nodekeeper_common.clock import format_duration
from nodekeeper_common.errors import UsageError
from nodekeeper_common.service import setting_types
from nodekeeper_common.service.settings import CommonSettings, setting

# Certificates count in whole seconds, and renew with a third of their life left.
_SHORTEST_LIFETIME = timedelta(seconds=5)


def _host(text: str) -> str:
    try:
        return str(ipaddress.ip_address(ipaddress.ip_address(text).packed))
    except ValueError:
        if labels.is_subdomain(text.lower().removeprefix("*.")):
            return text.lower()
    raise ValueError(f"{text!r} is neither a DNS name nor an IP address; leave out scheme and port")


def _lifetime(text: str) -> timedelta:
    if (span := setting_types.DURATION.parse(text)) < _SHORTEST_LIFETIME:
        raise ValueError("use a duration of 5s or more, such as 90d")
    return span


_HOSTS = setting_types.list_of(
    setting_types.SettingType(_host, setting_types.text_schema("[-A-Za-z0-9.:*]+"))
)
_LIFETIME = setting_types.SettingType(_lifetime, setting_types.POSITIVE_DURATION.schema)


@dataclass(frozen=True, kw_only=True)
class Settings(CommonSettings):
    webhook_enabled: bool = setting(
        setting_types.SWITCH,
        "false",
        "Serve the webhooks beside the controller. The chart turns it on.",
    )
    webhook_secret: str = setting(
        setting_types.OBJECT_NAME,
        "myapp-webhook-certs",
        "The Secret in `POD_NAMESPACE` that holds the CA and the serving certificate.",
    )
    webhook_service: str = setting(
        setting_types.NAMESPACE,
        "myapp-webhook",
        "The Service whose DNS names the certificate carries.",
    )
    validating_webhook: str = setting(
        setting_types.OBJECT_NAME, "myapp-validator", "The ValidatingWebhookConfiguration's name."
    )
    mutating_webhook: str = setting(
        setting_types.OBJECT_NAME, "myapp-mutator", "The MutatingWebhookConfiguration's name."
    )
    webhook_hosts: tuple[str, ...] = setting(
        _HOSTS, "", "More DNS names or IP addresses for the certificate."
    )
    webhook_cert_lifetime: timedelta = setting(
        _LIFETIME, "90d", "How long a new serving certificate lasts."
    )
    webhook_ca_lifetime: timedelta = setting(_LIFETIME, "3650d", "How long a new CA lasts.")
    tls_cert_file: Path | None = setting(
        setting_types.optional(setting_types.PATH),
        "",
        "Serve this PEM certificate, and leave the Secret and `caBundle` alone.",
    )
    tls_key_file: Path | None = setting(
        setting_types.optional(setting_types.PATH), "", "The PEM key of `TLS_CERT_FILE`."
    )

    def __post_init__(self) -> None:
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            name = "TLS_CERT_FILE" if self.tls_cert_file else "TLS_KEY_FILE"
            raise UsageError(
                f"bad setting {name}={str(self.tls_cert_file or self.tls_key_file)!r}: "
                "set both TLS_CERT_FILE and TLS_KEY_FILE, or neither"
            )
        if self.webhook_ca_lifetime < self.webhook_cert_lifetime:
            raise UsageError(
                f"bad setting WEBHOOK_CA_LIFETIME={format_duration(self.webhook_ca_lifetime)!r}: "
                f"use at least WEBHOOK_CERT_LIFETIME, {format_duration(self.webhook_cert_lifetime)}"
            )

    @property
    def certificate_hosts(self) -> frozenset[str]:
        name = f"{self.webhook_service}.{self.pod_namespace}"
        own = (self.webhook_service, name, f"{name}.svc", f"{name}.svc.cluster.local")
        return frozenset((*own, *self.webhook_hosts))
