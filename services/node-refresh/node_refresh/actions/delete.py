"""Deletes the Node, for Karpenter to replace its machine."""

from collections.abc import Iterator
from datetime import datetime

from node_refresh.actions.action import Action, Grant
from node_refresh.actions.verdicts import Fail, Verdict, awaiting
from node_refresh.resources.jobs import Job
from node_refresh.resources.progress import Progress
from node_refresh.resources.spec import ActionRules
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.nodes.node import NODES, Node

_TERMINATION = "karpenter.sh/termination"


class Delete(Action):
    removes_node = True

    def grants(self, settings: Settings) -> Iterator[Grant]:
        yield Grant(Permission(NODES, "delete"), "delete Nodes", "actions.delete")

    def why_unfit(self, node: Node, rules: ActionRules) -> str | None:
        if _TERMINATION in node.finalizers:
            return None
        return f"it lacks the finalizer {_TERMINATION}, so Delete would strand its machine"

    def describe(self, progress: Progress) -> str:
        return "deleting the Node"

    def judge(self, node: Node, progress: Progress, job: Job | None, now: datetime) -> Verdict:
        if not node.deleted and _TERMINATION not in node.finalizers:
            return Fail(f"it lost the finalizer {_TERMINATION}, and was not deleted")
        return awaiting("the Node to go", progress, now, pending=not node.deleted)

    async def carry_out(self, client: Client, node: Node, progress: Progress) -> None:
        await client.delete(NODES, node.name, uid=node.uid, resource_version=node.resource_version)
