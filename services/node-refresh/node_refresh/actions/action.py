"""What every action has. `maintenance/acting.py` follows one that has begun."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from node_refresh.api.spec import ActionRules
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.nodes.node import Node


class Grant(NamedTuple):
    """A permission that the chart gives only when `switch` is enabled."""

    permission: Permission
    to: str
    switch: str


class Missing(NamedTuple):
    problem: str
    fix: str


class Action:
    """As it stands, this is the action Uncordon: the drain is all there is."""

    disrupts: ClassVar[bool] = False
    """Whether it also ends the pods that a drain leaves."""
    removes_node: ClassVar[bool] = False

    def grants(self, settings: Settings) -> Iterator[Grant]:
        yield from ()

    async def missing(
        self, client: Client, rules: ActionRules, settings: Settings
    ) -> Missing | None:
        """What else the chart has yet to provide."""
        return None

    def why_unfit(self, node: Node, rules: ActionRules) -> str | None:
        """Why it can't work on this node."""
        return None
