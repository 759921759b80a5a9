"""If the action would end the leader's pod, its node goes last, and another replica takes over."""

from collections.abc import Iterator

from node_refresh.actions import disrupts
from node_refresh.blockers import Blocker, blocked
from node_refresh.checks.view import Request, View
from node_refresh.cluster.pods import Pod
from nodekeeper_common.runtime.events import Audience


def is_own(request: Request, view: View) -> bool:
    return view.own_pod is not None and view.own_pod.node == request.node.name


def needs_standby(request: Request, view: View) -> bool:
    """Without evictions the leader stays, and resumes after its own reboot."""
    return is_own(request, view) and disrupts(request.action) and request.drain.evict


def standby(view: View) -> Pod | None:
    """A ready replica on a node that is neither the leader's nor in the middle of any work."""
    busy = {it.node_name for it in view.caches.admitted if it.has_node}
    busy |= {view.own_pod.node} if view.own_pod else set()
    return next((it for it in view.other_replicas() if it.ready and it.node not in busy), None)


def check(request: Request, view: View) -> Iterator[Blocker]:
    """A replica on the same node is enough, because the drain moves it to another."""
    if not (is_own(request, view) and disrupts(request.action)):
        return
    name, owner = request.node.name, request.owner
    others = (it for it in view.children_of(owner) if it.name != request.name) if owner else ()
    if any(it.name not in view.tolerated for it in others if it.routine or it.uses_budget):
        message = f"{name} runs this controller, and goes last"
        yield Blocker("OwnNodeLast", message, "wait for the other nodes", audience=Audience.EVENT)
    elif needs_standby(request, view) and not any(it.ready for it in view.other_replicas()):
        yield blocked(
            f"{name} runs this controller, and no standby (another Ready replica) can take over",
            "run a second replica, move the controller out of the pool, or on a cluster of one "
            "node set drain.evict: false",
        )
