"""Deletes the Node, so that Karpenter replaces its machine."""

from collections.abc import Iterator

from node_refresh.actions.action import Action, Grant
from node_refresh.api.spec import ActionRules
from node_refresh.settings import Settings
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.nodes.node import NODES, Node

KARPENTER_FINALIZER = "karpenter.sh/termination"


class Delete(Action):
    disrupts = removes_node = True

    def grants(self, settings: Settings) -> Iterator[Grant]:
        yield Grant(Permission(NODES, "delete"), "delete Nodes", "actions.delete")

    def why_unfit(self, node: Node, rules: ActionRules) -> str | None:
        if KARPENTER_FINALIZER in node.finalizers:
            return None
        return f"it lacks the finalizer {KARPENTER_FINALIZER}, so Delete would strand its machine"
