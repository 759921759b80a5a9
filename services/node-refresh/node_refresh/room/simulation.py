"""Places pods as the scheduler would: one by one, each on the emptiest node that takes it.

Nobody knows in which order the scheduler will meet them, and where room is tight the order
decides. So pods fit only if they do in each of several orders.
"""

from collections.abc import Iterator, Sequence
from random import Random

from node_refresh.room.fit import Site, why_barred
from node_refresh.room.neighbours import Neighbours
from node_refresh.room.tenants import Tenant

_SHUFFLES = 4

Refusals = dict[str, str]
"""Why each node that its own rules allow would not take a pod."""


def without_place(
    pods: Sequence[Tenant], ahead: Sequence[Tenant], sites: Sequence[Site], neighbours: Neighbours
) -> dict[str, Refusals]:
    """By UID, the pods to leave out so that the rest fit. Those `ahead` get their room first."""
    allowed = {
        rules: [site.node.name for site in sites if not why_barred(rules, site.node)]
        for rules in {pod.needs.rules for pod in (*ahead, *pods)}
    }

    def attempt(order: Sequence[Tenant]) -> dict[str, Refusals]:
        room = {site.node.name: site.copy() for site in sites}
        choices = {rules: [room[name] for name in names] for rules, names in allowed.items()}
        neighbours.reset()
        waiting, before = [*ahead, *order], None
        while len(waiting) != before:  # One pod's arrival can be what another waits for.
            before = len(waiting)
            waiting = [it for it in waiting if not _place(it, choices[it.needs.rules], neighbours)]
        return {
            pod.uid: {
                site.node.name: site.lack(pod.needs) or neighbours.objection(pod, site.node) or ""
                for site in choices[pod.needs.rules]
            }
            for pod in waiting
            if pod.uid in ours
        }

    ours, found = {pod.uid for pod in pods}, dict[str, Refusals]()
    while rest := [pod for pod in pods if pod.uid not in found]:
        if not (worst := max(map(attempt, _orders(rest)), key=len)):
            break
        found |= worst
    return found


def _place(pod: Tenant, sites: Sequence[Site], neighbours: Neighbours) -> bool:
    requests = dict(pod.needs.requests)
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
    for site in sorted(sites, key=lambda site: -site.left_after(cpu, memory)):
        if not (site.lack(pod.needs) or neighbours.objection(pod, site.node)):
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
