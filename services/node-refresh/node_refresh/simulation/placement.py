"""Places pods as the scheduler would: one by one, each on the emptiest node that takes it.

Nobody knows in which order the scheduler will meet them, and where room is tight the order
decides. So pods fit only if they do in each of several orders.
"""

from collections.abc import Iterator, Sequence
from random import Random

from node_refresh.cluster.pods import Pod
from node_refresh.cluster.scheduling import Needs
from node_refresh.simulation.fit import NodeInfo, why_barred
from node_refresh.simulation.inter_pod import InterPodRules

_SHUFFLES = 4

Refusals = dict[str, str]
"""Why each node that its own rules allow would not take a pod."""


class Placement:
    """The pods `ahead` get their room first."""

    def __init__(
        self,
        pods: Sequence[Pod],
        ahead: Sequence[Pod],
        infos: Sequence[NodeInfo],
        inter_pod: InterPodRules,
    ) -> None:
        self._pods, self._ahead, self._inter_pod = pods, ahead, inter_pod
        self._infos = {info.node.name: info for info in infos}
        self._allowed = {
            rules: [name for name, info in self._infos.items() if not why_barred(rules, info.node)]
            for rules in {pod.constraints.needs.rules for pod in (*ahead, *pods)}
        }

    def some_without_place(self) -> list[Pod]:
        """From the first order that leaves any. That is enough to know where to look further."""
        attempts = (self._attempt(order)[0] for order in _orders(self._pods))
        return next(filter(None, attempts), [])

    def without_place(self) -> dict[str, Refusals]:
        """By UID, the pods to leave out so that the rest fit in every order."""
        found: dict[str, Refusals] = {}
        while rest := [pod for pod in self._pods if pod.uid not in found]:
            worst = max(_orders(rest), key=lambda order: len(self._attempt(order)[0]))
            left, infos = self._attempt(worst)
            if not left:
                break
            for pod in left:
                found[pod.uid] = {
                    name: infos[name].lack(pod.constraints.needs)
                    or self._inter_pod.why_refused(pod, infos[name].node)
                    or ""
                    for name in self._allowed[pod.constraints.needs.rules]
                }
        return found

    def _attempt(self, order: Sequence[Pod]) -> tuple[list[Pod], dict[str, NodeInfo]]:
        """Those of `order` that are left without a place, and the nodes as they then are."""
        infos = {name: info.copy() for name, info in self._infos.items()}
        choices: dict[Needs, list[NodeInfo]] = {}

        def place(pod: Pod) -> bool:
            if pod.constraints.needs not in choices:
                choices[pod.constraints.needs] = [
                    infos[name] for name in self._allowed[pod.constraints.needs.rules]
                ]
            return _place(pod, choices[pod.constraints.needs], self._inter_pod)

        self._inter_pod.reset()
        waiting, before = [*self._ahead, *order], None
        while len(waiting) != before:  # One pod's arrival can be what another waits for.
            before = len(waiting)
            waiting = [pod for pod in waiting if not place(pod)]
        ours = {pod.uid for pod in order}
        return [pod for pod in waiting if pod.uid in ours], infos


def _place(pod: Pod, infos: list[NodeInfo], inter_pod: InterPodRules) -> bool:
    """Drops from `infos` those that are too full, since they only get fuller."""
    requests = dict(pod.constraints.needs.requests)
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
    for info in sorted(infos, key=lambda info: -info.left_after(cpu, memory)):
        if info.lack(pod.constraints.needs):
            infos.remove(info)
        elif not inter_pod.why_refused(pod, info.node):
            info.take(pod)
            inter_pod.place(pod, info.node)
            return True
    return False


def _orders(pods: Sequence[Pod]) -> Iterator[Sequence[Pod]]:
    yield pods
    if len({(pod.constraints.needs, pod.constraints.terms) for pod in pods}) > 1:
        yield pods[::-1]
        dice = Random(0)  # Seeded, so that `plan` and the controller agree.
        for _ in range(_SHUFFLES):
            yield dice.sample(pods, len(pods))
