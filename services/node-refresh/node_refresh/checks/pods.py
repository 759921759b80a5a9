"""None of the node's pods forbids a drain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from node_refresh.actions import ACTIONS
from node_refresh.checks.holds import Caution, NodeHold, blocked
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.pods import DisruptionBudget, Pod, leaving
from node_refresh.resources.request import Request

WAY_OUT = "move the pod, or change the annotation, budget or drain setting that is named"


@dataclass(frozen=True)
class Facts:
    pods: Sequence[Pod]
    budgets: Sequence[DisruptionBudget] = ()
    cordoned_at: datetime | None = None


async def gather(request: Request, reader: Reader) -> Facts:
    pods = await reader.pods_on(request.node.name)
    return Facts(pods, await reader.budgets_for(leaving(pods, reader.settings)))


def judge(request: Request, facts: Facts, view: View) -> Iterator[NodeHold | Caution]:
    running = [pod for pod in facts.pods if not (pod.finished or pod.terminating)]
    running.sort(key=lambda pod: pod.key)
    evicted = leaving(running, view.settings, since=facts.cordoned_at)
    for pod in running if ACTIONS[request.action.type].disrupts else evicted:
        if pod.protection:
            yield blocked(f"pod {pod.key} is annotated {pod.protection}", WAY_OUT)
    for pod in evicted:
        for why in _why_not_evicted(pod, request, facts.budgets):
            yield blocked(f"pod {pod.key} {why}", WAY_OUT)
    # No reason to hold: some storage systems open their budgets in answer to a drain.
    for budget in facts.budgets:
        if budget.allowed < 1 and (first := next(filter(budget.covers, evicted), None)):
            yield Caution(
                "BudgetClosed", f"budget {budget.key} allows no disruption of {first.key}"
            )


def _why_not_evicted(
    pod: Pod, request: Request, budgets: Sequence[DisruptionBudget]
) -> Iterator[str]:
    if not pod.owner and not request.drain.evict_bare_pods:
        yield "has no controller, and drain.evictBarePods is off"
    if pod.empty_dir and not request.drain.evict_empty_dir:
        yield "has an emptyDir, and drain.evictEmptyDir is off"
    if len(covering := [budget.name for budget in budgets if budget.covers(pod)]) > 1:
        yield f"is under more than one budget: {' and '.join(covering)}"
