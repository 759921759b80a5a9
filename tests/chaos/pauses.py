"""Pauses, and what the services ask of the API during them.

A request is judged by when it is sent, since a fault can put off its arrival.
"""

import asyncio
import json

from nodekeeper_common.nodes import marks
from nodekeeper_common.on_call import pause
from nodekeeper_sandbox import chart, objects
from tests.chaos.world import insist

# Two seconds, in ticks that stretch when this machine is too busy to pass a request on.
_TICK, _GRACE = 0.1, 20
_OBEYING = ("node-refresh", "oos-operator")


def disruption(request, earlier=frozenset()):
    """What this request would start, if anything. `earlier` names work that has had its cordon."""
    path = request.path.partition("?")[0]
    if request.method == "POST" and path.endswith("/eviction"):
        return "eviction"
    if request.method != "PATCH" or not ("/nodes/" in path or "/jobs/" in path):
        return None
    spec = request.json().get("spec", {})
    if spec.get("suspend") is False:
        return "action"
    if any(each["key"] == marks.OUT_OF_SERVICE_TAINT for each in spec.get("taints") or ()):
        return "taint"
    # Pause or no pause, a node that must stay out is cordoned again, or handed over to a hold.
    handover = marks.RELEASED_ANNOTATION.encode() in request.body
    return None if handover or _cordons_for(request) in {None, *earlier} else "cordon"


def _cordons_for(request):
    """The name of the NodeMaintenance for which this request cordons a node, if it does."""
    if request.method != "PATCH" or "/nodes/" not in request.path:
        return None
    body = request.json()
    mark = body.get("metadata", {}).get("annotations", {}).get(marks.PROGRESS_ANNOTATION)
    cordons = mark and body.get("spec", {}).get("unschedulable")
    return json.loads(mark)["maintenance"] if cordons else None


class Pauses:
    _TICKS_JUDGED = (15, 35)

    def __init__(self, world, checker, faults):
        self.world, self.checker, self.faults = world, checker, faults
        self.actors = [(self._pause, "pause")]

    def requests(self, service):
        replicas = (each for each in self.world.sandbox.replicas if each.service == service)
        return [request for each in replicas for request in each.proxy.requests]

    def count_disruptions(self):
        """Outside the pauses, as evidence that each kind would be known during one."""
        for service in _OBEYING:
            kinds = filter(None, map(disruption, self.requests(service)))
            self.checker.seen.update(f"{kind} requests" for kind in kinds)

    async def _pause(self, _name, dice, _):
        sandbox, manifest = self.world.sandbox, objects.manifest("v1", "ConfigMap", pause.NAME)
        manifest["metadata"]["namespace"] = chart.NAMESPACE
        if not self.world.calm:
            await self.world.nap(dice.uniform(3, 12))
            if self.world.calm:  # The services' time to settle has begun.
                return
        await insist(lambda: sandbox.apply(manifest))
        ticks = _GRACE + dice.randint(*self._TICKS_JUDGED)
        await asyncio.gather(*(self._watch(service, ticks) for service in _OBEYING))
        self.checker.seen["pauses"] += 1
        await insist(lambda: sandbox.delete(manifest))

    async def _watch(self, service, ticks):
        grace, earlier = _GRACE, None
        for _ in range(ticks):
            await asyncio.sleep(_TICK)
            # oos-operator reads a Lease after the pause, so it can't be quicker than that read.
            grace -= not (service == "oos-operator" and self.faults.delays[service])
            if grace == 0 and earlier is None:
                earlier = {id(each): each for each in self.requests(service)}
        if earlier is None:
            return
        cordoned = set(map(_cordons_for, earlier.values()))
        for request in self.requests(service):
            if id(request) not in earlier and (kind := disruption(request, cordoned)):
                self.checker.require(False, f"{service} ignored a pause: {kind}, {request.path}")
