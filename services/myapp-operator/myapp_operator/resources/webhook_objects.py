"""The Secret and the webhook configurations."""

from collections.abc import Mapping

from myapp_operator.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire
from nodekeeper_common.api.resources import Resource


class Secret(ApiObject, frozen=True, kw_only=True):
    data: Mapping[str, bytes]


class Configuration(ApiObject, frozen=True, kw_only=True):
    bundles: Mapping[str, bytes]
    """Each webhook's `caBundle`, by the webhook's name."""


class _Secret(Wire):
    metadata: Metadata
    data: dict[str, bytes] = {}


class _ClientConfig(Wire):
    ca_bundle: bytes = b""


class _Webhook(Wire):
    name: str
    client_config: _ClientConfig


class _Configuration(Wire):
    metadata: Metadata
    webhooks: tuple[_Webhook, ...] = ()


def _configuration(wire: _Configuration) -> Configuration:
    bundles = {webhook.name: webhook.client_config.ca_bundle for webhook in wire.webhooks}
    return Configuration(**wire.metadata.identity(), bundles=bundles)


SECRETS = resources.SECRETS.decoded(
    _Secret, lambda wire: Secret(**wire.metadata.identity(), data=wire.data)
)
_VALIDATING = resources.VALIDATING_WEBHOOKS.decoded(_Configuration, _configuration)
_MUTATING = resources.MUTATING_WEBHOOKS.decoded(_Configuration, _configuration)


def configurations(settings: Settings) -> list[tuple[Resource[Configuration], str]]:
    return [(_VALIDATING, settings.validating_webhook), (_MUTATING, settings.mutating_webhook)]
