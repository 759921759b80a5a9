"""What a service's `diagnosis` module tells the `nodekeeper` command."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.on_call.history import open_page
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.settings import CommonSettings, NodeSettings

S = TypeVar("S", bound=CommonSettings)
S_contra = TypeVar("S_contra", bound=CommonSettings, contravariant=True)


@dataclass(frozen=True)
class Cluster:
    """A read-only look at a cluster, at one moment."""

    client: Client
    nodes: Store[Node]
    now: datetime


class Explanation(Struct, frozen=True, kw_only=True, rename="camel"):
    """One controller's verdict on one node, in words."""

    node: str
    state: str
    """A lower-case word or hyphenated phrase. It is `ok` if the node needs no attention."""
    since: datetime | None = None
    sees: tuple[str, ...] = ()
    will: str
    at: datetime | None = None
    held_by: str | None = None
    way_out: str | None = None


class Finding(Struct, frozen=True, kw_only=True):
    """A problem that `doctor` reports, and its fix."""

    subject: str
    problem: str
    fix: str


class Note(Finding, frozen=True, kw_only=True):
    """A risk that someone may have accepted on purpose, so it does not make `doctor` fail."""


class Explain(Protocol[S_contra]):
    async def __call__(
        self, cluster: Cluster, settings: S_contra, only: str | None = None
    ) -> list[Explanation]:
        """Explain the node named by `only`, or else each node that needs attention."""


class Checkup(Protocol[S_contra]):
    async def __call__(
        self, cluster: Cluster, settings: S_contra, *, running: bool
    ) -> list[Finding]: ...


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Generic[S]):
    """What the command knows about a service. It only reads, and needs no running controller."""

    name: str
    settings: type[S]
    permissions: Callable[[S], Iterable[Permission]]
    """What the chart must grant by default, beyond what every service needs."""
    checkup: Checkup[S]
    explain: Explain[S] | None = None

    def all_permissions(self, settings: S) -> Iterator[Permission]:
        if settings.leader_elect:
            lease = settings.lease_name or self.name
            yield Permission(resources.LEASES, "get create update", settings.pod_namespace, lease)
        if isinstance(settings, NodeSettings):
            yield Permission(resources.EVENTS, "create patch", "default")
            yield Permission(resources.NODES, "get list watch patch")
            page = open_page(self.name)
            yield Permission(
                resources.CONFIG_MAPS, "get create patch", settings.pod_namespace, page
            )
        yield from self.permissions(settings)
