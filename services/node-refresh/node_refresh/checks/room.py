"""The node's pods have somewhere to go."""

from collections.abc import Iterator
from functools import partial

from node_refresh.actions.delete import KARPENTER_FINALIZER
from node_refresh.api.spec import RoomRule
from node_refresh.blockers import Blocker, Risk
from node_refresh.checks.pods import leaving, to_evict
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import Request, View
from node_refresh.cluster.pods import Pod
from node_refresh.simulation.simulator import Room, Simulator
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

_KARPENTER_LABELS = {"karpenter.sh/nodepool", "karpenter.sh/provisioner-name"}


def rule_for(request: Request) -> RoomRule:
    """`urgent` passes this check."""
    if request.urgent:
        return "None"
    # Karpenter makes room only once a pod is Pending.
    node = request.node
    karpenter = _KARPENTER_LABELS & node.labels.keys() or KARPENTER_FINALIZER in node.finalizers
    return request.drain.require_room or ("None" if karpenter else "LastReplica")


async def gather(request: Request, view: View, reader: Reader) -> Room:
    return Room() if rule_for(request) == "None" else await simulate(request, view, reader)


async def simulate(request: Request, view: View, reader: Reader) -> Room:
    """Which of the node's pods would have no place elsewhere, if it were drained now."""
    if not (pods := to_evict(request, view)):
        return Room()
    simulator = view.once("simulator", lambda: _simulator(view))
    everyone = [*pods, *simulator.ahead_of(request.node)]
    volumes = await reader.volumes_of(everyone)
    namespaces = await reader.namespace_labels() if simulator.needs_namespaces(everyone) else {}
    dra = await reader.dra_resources_for(pods)
    work_out = partial(simulator.room_for, request.node, pods, volumes, namespaces, dra)
    return view.once(("room", request.node.name, request.drain), work_out)


def _simulator(view: View) -> Simulator:
    work = [it for it in view.caches.admitted if it.has_node]
    draining = {it.node_name: leaving(it.node_name, view) for it in work if it.spec.drain.evict}

    def why_closed(node: Node) -> str | None:
        if node.name in draining:
            return "being drained"
        unavailable = node.why_unavailable(view.settings.taint_key)
        return unavailable or ("unhealthy" if node.name in view.unhealthy else None)

    return Simulator(view.caches, why_closed, draining)


def judge(request: Request, view: View, room: Room) -> Iterator[Blocker | Risk]:
    rule, blocking = rule_for(request), []
    for pod, lacks in room.no_place:
        last = pod.workload in room.stranded
        if rule == "All" or (rule == "LastReplica" and last):
            blocking.append((pod, _describe(pod, lacks, last=last)))
        else:
            yield Risk("PodWithoutPlace", _describe(pod, lacks, last=last))
    if blocking:
        message = listing((text for _, text in blocking), limit=3)
        way_out = "make room for the pod on another node, or relax drain.requireRoom"
        if len(view.caches.nodes) == 1:
            way_out = "add a node, or set drain.evict: false to act without evicting"
        yield Blocker("NoRoom", message, way_out, degraded=True, pod=blocking[0][0])
    for pod, why in room.pinned:
        yield Risk("PodPinned", f"pod {pod.key} can run only here: {why}")
    for pod, why in room.unknown:
        yield Risk("RoomUnknown", f"whether pod {pod.key} has a place is unknown: {why}")


def _describe(pod: Pod, lacks: str, *, last: bool) -> str:
    leaves = f", which would leave {pod.workload} with no ready pod" if last else ""
    return f"pod {pod.key} has no place{leaves}: {lacks}"
