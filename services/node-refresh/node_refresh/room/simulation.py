"""Places pods as the scheduler would: one by one, each on the emptiest node that takes it.

Nobody knows in which order the scheduler will meet them, and where room is tight the order
decides. So pods fit only if they do in each of several orders.
"""

from collections.abc import Iterator, Sequence
from random import Random

from node_refresh.room.fit import Site, why_barred
from node_refresh.room.neighbours import Neighbours
from node_refresh.room.tenants import Needs, Tenant

_SHUFFLES = 4

Refusals = dict[str, str]
"""Why each node that its own rules allow would not take a pod."""


class Simulation:
    """The pods `ahead` get their room first."""

    def __init__(
        self,
        pods: Sequence[Tenant],
        ahead: Sequence[Tenant],
        sites: Sequence[Site],
        neighbours: Neighbours,
    ) -> None:
        self._pods, self._ahead, self._neighbours = pods, ahead, neighbours
        self._sites = {site.node.name: site for site in sites}
        self._allowed = {
            rules: [name for name, site in self._sites.items() if not why_barred(rules, site.node)]
            for rules in {pod.needs.rules for pod in (*ahead, *pods)}
        }

    def some_without_place(self) -> list[Tenant]:
        """From the first order that leaves any. That is enough to know where to look further."""
        attempts = (self._attempt(order)[0] for order in _orders(self._pods))
        return next(filter(None, attempts), [])

    def without_place(self) -> dict[str, Refusals]:
        """By UID, the pods to leave out so that the rest fit in every order."""
        found: dict[str, Refusals] = {}
        while rest := [pod for pod in self._pods if pod.uid not in found]:
            worst = max(_orders(rest), key=lambda order: len(self._attempt(order)[0]))
            left, sites = self._attempt(worst)
            if not left:
                break
            for pod in left:
                found[pod.uid] = {
                    name: sites[name].lack(pod.needs)
                    or self._neighbours.objection(pod, sites[name].node)
                    or ""
                    for name in self._allowed[pod.needs.rules]
                }
        return found

    def _attempt(self, order: Sequence[Tenant]) -> tuple[list[Tenant], dict[str, Site]]:
        """Those of `order` that are left without a place, and the nodes as they then are."""
        sites = {name: site.copy() for name, site in self._sites.items()}
        choices: dict[Needs, list[Site]] = {}

        def place(pod: Tenant) -> bool:
            if pod.needs not in choices:
                choices[pod.needs] = [sites[name] for name in self._allowed[pod.needs.rules]]
            return _place(pod, choices[pod.needs], self._neighbours)

        self._neighbours.reset()
        waiting, before = [*self._ahead, *order], None
        while len(waiting) != before:  # One pod's arrival can be what another waits for.
            before = len(waiting)
            waiting = [pod for pod in waiting if not place(pod)]
        ours = {pod.uid for pod in order}
        return [pod for pod in waiting if pod.uid in ours], sites


def _place(pod: Tenant, sites: list[Site], neighbours: Neighbours) -> bool:
    """Drops from `sites` those that are too full, since they only get fuller."""
    requests = dict(pod.needs.requests)
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
    for site in sorted(sites, key=lambda site: -site.left_after(cpu, memory)):
        if site.lack(pod.needs):
            sites.remove(site)
        elif not neighbours.objection(pod, site.node):
            site.take(pod)
            neighbours.place(pod, site.node)
            return True
    return False


def _orders(pods: Sequence[Tenant]) -> Iterator[Sequence[Tenant]]:
    yield pods
    if len({(pod.needs, pod.terms) for pod in pods}) > 1:
        yield pods[::-1]
        dice = Random(0)  # Seeded, so that `plan` and the controller agree.
        for _ in range(_SHUFFLES):
            yield dice.sample(pods, len(pods))
