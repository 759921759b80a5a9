"""Actions: what is done to a node once it is drained."""

from collections.abc import Mapping

from node_refresh.actions.action import Action
from node_refresh.actions.delete import Delete
from node_refresh.actions.job import RunJob
from node_refresh.api.spec import ActionRules, ActionType

ACTIONS: Mapping[ActionType, Action] = {"Uncordon": Action(), "Job": RunJob(), "Delete": Delete()}


def disrupts(rules: ActionRules | None) -> bool:
    return rules is not None and ACTIONS[rules.type].disrupts


def removes_node(rules: ActionRules | None) -> bool:
    return rules is not None and ACTIONS[rules.type].removes_node
