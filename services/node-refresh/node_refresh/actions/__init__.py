"""Actions act: each is what is done to a node once it is drained."""

from collections.abc import Mapping

from node_refresh.actions.action import Action
from node_refresh.actions.delete import Delete
from node_refresh.actions.job import RunJob
from node_refresh.actions.uncordon import Uncordon
from node_refresh.resources.spec import ActionType

ACTIONS: Mapping[ActionType, Action] = {
    "Uncordon": Uncordon(),
    "Job": RunJob(),
    "Delete": Delete(),
}
