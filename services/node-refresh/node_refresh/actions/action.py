"""What an action is. The methods are in the order in which a turn calls them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import ClassVar, NamedTuple

from node_refresh.actions.verdicts import Verdict
from node_refresh.resources.jobs import Job
from node_refresh.resources.progress import Progress
from node_refresh.resources.request import Request
from node_refresh.resources.spec import ActionRules
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.nodes.node import Node


class Grant(NamedTuple):
    """A permission that the chart gives only when it is asked to."""

    permission: Permission
    to: str
    switch: str


class Lack(NamedTuple):
    problem: str
    fix: str


class Action(ABC):
    disrupts: ClassVar[bool] = True
    """Whether it also ends the pods that a drain leaves. If not, the drain is all there is."""
    removes_node: ClassVar[bool] = False

    def grants(self, settings: Settings) -> Iterator[Grant]:
        yield from ()

    async def lack(self, client: Client, rules: ActionRules, settings: Settings) -> Lack | None:
        """What else the chart has yet to provide."""
        return None

    def why_unfit(self, node: Node, rules: ActionRules) -> str | None:
        """Why it can't work on this node."""
        return None

    async def prepare(
        self, client: Client, request: Request, progress: Progress, settings: Settings
    ) -> Progress:
        """Do what is harmless and can be repeated. What it returns is stored as begun."""
        return progress

    @abstractmethod
    def describe(self, progress: Progress) -> str:
        """Such as "deleting the Node"."""

    @abstractmethod
    def judge(self, node: Node, progress: Progress, job: Job | None, now: datetime) -> Verdict:
        """Pure. Success comes before the deadline, which may have passed while no replica led."""

    async def carry_out(self, client: Client, node: Node, progress: Progress) -> None:
        """Called for as long as `judge` answers CarryOut."""
        return

    async def stop(self, client: Client, progress: Progress) -> None:
        """Called for as long as `judge` answers Stop."""
        return

    async def discard(
        self, client: Client, node: Node, progress: Progress, settings: Settings
    ) -> None:
        """Remove what `prepare` left, after a turn that did not succeed."""
        return
