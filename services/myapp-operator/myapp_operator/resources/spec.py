"""A MyApp's spec."""

from collections.abc import Iterator

from nodekeeper_common.api.objects import Wire
from nodekeeper_common.api.quantities import Quantity

_DEFAULT_PORT = 80


class Resources(Wire):
    cpu: Quantity | None = None
    memory: Quantity | None = None
    cpu_limit: Quantity | None = None
    memory_limit: Quantity | None = None


class Toleration(Wire):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None
    toleration_seconds: int | None = None


class Scheduling(Wire):
    node_selector: dict[str, str] | None = None
    priority_class: str | None = None
    scheduler_name: str | None = None
    tolerations: tuple[Toleration, ...] | None = None


class Source(Wire):
    secret: str | None = None
    config_map: str | None = None


class Files(Source, frozen=True, kw_only=True):
    path: str


class Security(Wire):
    restricted: bool | None = None
    run_as_user: int | None = None


class Ingress(Wire):
    host: str
    class_name: str | None = None
    tls_secret: str | None = None


class Spec(Wire):
    replicas: int
    image: str
    command: tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    port: int | None = None
    health_path: str | None = None
    env_vars: dict[str, str] | None = None
    env_from: tuple[Source, ...] | None = None
    files: tuple[Files, ...] | None = None
    scratch: tuple[str, ...] | None = None
    image_pull_secrets: tuple[str, ...] | None = None
    service_account_name: str | None = None
    security: Security | None = None
    resources: Resources | None = None
    scheduling: Scheduling | None = None
    ingress: Ingress | None = None
    drain_safe: bool | None = None

    @property
    def container_port(self) -> int:
        return self.port or _DEFAULT_PORT

    def credentials(self) -> Iterator[tuple[str, str]]:
        """Each reference to a Secret or a service account: its field, and the name."""
        named = (
            *(("spec.envFrom", each.secret) for each in self.env_from or ()),
            *(("spec.files", each.secret) for each in self.files or ()),
            *(("spec.imagePullSecrets", name) for name in self.image_pull_secrets or ()),
            ("spec.serviceAccountName", self.service_account_name),
            ("spec.ingress.tlsSecret", self.ingress.tls_secret if self.ingress else None),
        )
        return ((field, name) for field, name in named if name)
