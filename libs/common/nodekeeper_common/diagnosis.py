"""What a service's `diagnosis` module tells the `nodekeeper` command."""

from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct

from nodekeeper_common.client import Client
from nodekeeper_common.nodes import Node
from nodekeeper_common.store import Store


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
    """One lower-case word or hyphenated phrase: `ok` if there is nothing to see."""
    since: datetime | None = None
    sees: tuple[str, ...] = ()
    will: str
    at: datetime | None = None
    held_by: str | None = None
    way_out: str | None = None


class Finding(Struct, frozen=True, kw_only=True):
    """Something that will bite, and its fix."""

    subject: str
    problem: str
    fix: str
