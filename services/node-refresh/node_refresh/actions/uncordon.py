"""The node is given back as soon as it is drained."""

from datetime import datetime

from node_refresh.actions.action import Action
from node_refresh.actions.verdicts import Fail, Verdict
from node_refresh.resources.jobs import Job
from node_refresh.resources.progress import Progress
from nodekeeper_common.nodes.node import Node


class Uncordon(Action):
    disrupts = False

    def describe(self, progress: Progress) -> str:
        return "giving the node back"

    def judge(self, node: Node, progress: Progress, job: Job | None, now: datetime) -> Verdict:
        # We never store this action as begun, so someone has edited the mark.
        return Fail("its mark says that an action has begun, but not which")
