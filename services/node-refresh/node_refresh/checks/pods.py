"""None of the node's pods forbids a drain."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from node_refresh.actions import ACTIONS
from node_refresh.checks import protection
from node_refresh.checks.holds import Caution, NodeHold, blocked
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.pods import DisruptionBudget, Pod, awaited, leaving
from node_refresh.resources.request import Request
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.clock import format_time

WAY_OUT = "move the pod, or change the annotation, budget or drain setting that is named"


@dataclass(frozen=True)
class Facts:
    pods: Sequence[Pod]
    budgets: Sequence[DisruptionBudget] = ()
    cordoned_at: datetime | None = None


async def gather(request: Request, view: View, reader: Reader) -> Facts:
    pods = await reader.pods_on(request.node.name)
    return Facts(pods, await reader.budgets_for(leaving(pods, reader.settings)))


def judge(request: Request, facts: Facts, view: View) -> Iterator[NodeHold | Caution]:
    running = [pod for pod in facts.pods if not (pod.finished or pod.terminating)]
    finishing = {pod.uid for pod in awaited(running, request.drain)}
    running = [pod for pod in running if pod.uid not in finishing]
    running.sort(key=lambda pod: pod.key)
    evicted = leaving(running, view.settings, since=facts.cordoned_at)
    for pod in running if ACTIONS[request.action.type].disrupts else evicted:
        if pod.protection:
            yield from _protected(pod, view.now)
    budgets, closed = _Budgets(facts.budgets), dict[str, Pod]()
    for pod in evicted:
        # An eviction of a Pending pod asks no budget.
        covering = [] if pod.pending else budgets.covering(pod)
        for why in _why_not_evicted(pod, request, covering):
            yield blocked(f"pod {pod.key} {why}", WAY_OUT)
        for budget in (each for each in covering if each.allowed < 1):
            closed.setdefault(budget.key, pod)
    # No reason to hold: some storage systems open their budgets in answer to a drain.
    for name, first in closed.items():
        yield Caution("BudgetClosed", f"budget {name} allows no disruption of {first.key}")


def _protected(pod: Pod, now: datetime) -> Iterator[NodeHold]:
    message, until = f"pod {pod.key} is annotated {pod.protection}", pod.protection_ends(now)
    if until is None:
        yield blocked(message, WAY_OUT)
    elif now < until:
        message += f" until {format_time(until)}"
        yield NodeHold(protection.REASON, message, "wait, or remove the annotation", until)


def _why_not_evicted(
    pod: Pod, request: Request, covering: Sequence[DisruptionBudget]
) -> Iterator[str]:
    if not pod.owner and not request.drain.evict_bare_pods:
        yield "has no controller, and drain.evictBarePods is off"
    if pod.empty_dir and not request.drain.evict_empty_dir:
        yield "has an emptyDir, and drain.evictEmptyDir is off"
    if len(covering) > 1:
        yield f"is under more than one budget: {' and '.join(sorted(it.name for it in covering))}"


class _Budgets:
    """Each filed under the rarest label that it requires, so that a pod is tested against few."""

    def __init__(self, budgets: Sequence[DisruptionBudget]) -> None:
        required = [(budget, _required(budget)) for budget in budgets]
        uses = Counter(each for _, labels in required for each in labels)
        self._filed = defaultdict[tuple[str, ...], list[DisruptionBudget]](list)
        for budget, labels in required:
            key, values = min(labels, key=uses.__getitem__, default=("", ("",)))
            for value in set(values):
                self._filed[budget.namespace, key, value].append(budget)

    def covering(self, pod: Pod) -> list[DisruptionBudget]:
        near = (self._filed.get((pod.namespace, *it), ()) for it in (("", ""), *pod.labels.items()))
        return [budget for budgets in near for budget in budgets if budget.covers(pod)]


def _required(budget: DisruptionBudget) -> list[tuple[str, tuple[str, ...]]]:
    selector = budget.selector or Selector()
    among = [(it.key, it.values) for it in selector.match_expressions if it.operator == "In"]
    return [*((key, (value,)) for key, value in selector.match_labels.items()), *among]
