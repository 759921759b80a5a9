"""What the commands that ask node-refresh for something begin with."""

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from node_refresh.api.maintenance import MAINTENANCES, Maintenance
from node_refresh.api.refresh import REQUESTER_ANNOTATION
from node_refresh.explain.summaries import MaintenanceSummary
from nodekeeper_cli import terminal
from nodekeeper_cli.history import record, who_am_i
from nodekeeper_cli.installation import Controllers, Installation, open_installation
from nodekeeper_common.api.client import Client
from nodekeeper_common.errors import NodekeeperError, NotFoundError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.events import Audit


@dataclass(frozen=True)
class Caller:
    installation: Installation
    controllers: Controllers
    user: str

    @property
    def client(self) -> Client:
        return self.installation.client

    async def node(self, name: str) -> Node:
        if node := await self.client.find(NODES, name):
            return node
        raise NodekeeperError(f"there is no Node {name}")

    async def records_of(self, node: str) -> list[Maintenance]:
        """In the order in which they ended, with the open ones last."""
        try:
            found = await self.client.list(MAINTENANCES)
        except NotFoundError:
            raise NodekeeperError(
                "the NodeMaintenance CRD is not installed: upgrade the chart with crds.enabled=true"
            ) from None
        return sorted((it for it in found if it.node_name == node), key=lambda it: it.order)

    def signed(self, annotations: dict[str, str | None] | None = None) -> dict[str, str | None]:
        return {**(annotations or {}), REQUESTER_ANNOTATION: self.user}

    def summary(self, it: Maintenance) -> MaintenanceSummary:
        return MaintenanceSummary.of(it, self.installation.now())

    async def record(self, node: str | None, reason: str, what: str, audit: Audit) -> None:
        await record(
            self.installation, self.controllers, node, reason, what, replace(audit, by=self.user)
        )


@asynccontextmanager
async def open_caller(flags: Namespace) -> AsyncIterator[Caller]:
    async with open_installation(flags) as installation:
        controllers = await installation.controllers()
        if not controllers.node_refresh.running:
            terminal.warn("node-refresh is not running: this takes effect once it is")
        elif controllers.node_refresh.settings.dry_run:
            terminal.warn("node-refresh is in a dry run, and will drain nothing")
        yield Caller(installation, controllers, await who_am_i(installation.client))
