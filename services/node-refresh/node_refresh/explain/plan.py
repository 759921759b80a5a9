"""What a NodeRefresh would do with each node, for `nodekeeper plan` and for a dry run."""

from datetime import datetime

from msgspec import Struct, structs

from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker, Risk
from node_refresh.checks import canary, enabled, pods, room
from node_refresh.checks.view import Request
from node_refresh.cluster import workloads
from node_refresh.explain import losses
from node_refresh.explain.losses import Remark
from node_refresh.explain.outlook import Outlook
from node_refresh.pools.standing import Standing, State
from node_refresh.refresh.choice import delays_of
from node_refresh.triggers import describe
from nodekeeper_common.nodes.node import Node


class Move(Struct, frozen=True, rename="camel"):
    pod: str
    how: str
    """`evict` or `surge`."""


class ShownBlocker(Struct, frozen=True, rename="camel"):
    reason: str
    message: str
    way_out: str | None
    until: datetime | None

    @classmethod
    def of(cls, blocker: Blocker) -> "ShownBlocker":
        return cls(blocker.reason, blocker.message, blocker.way_out or None, blocker.until)


class NodePlan(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    state: str
    """`ready`, `blocked`, `waiting`, `in-progress` or `passed-over`."""
    due: str | None = None
    """Why, under `when`."""
    action: str | None = None
    """In place of the plan's, for a node that is unhealthy again."""
    pods: tuple[Move, ...] = ()
    holds: tuple[ShownBlocker, ...] = ()
    blockers: tuple[str, ...] = ()
    """The messages of `holds`."""
    warnings: tuple[str, ...] = ()
    """All that is worth knowing and blocks nothing, the lists below included."""
    no_place: tuple[Remark, ...] = ()
    pinned: tuple[Remark, ...] = ()
    unknown: tuple[Remark, ...] = ()
    killed_jobs: tuple[Remark, ...] = ()
    not_safe_to_evict: tuple[Remark, ...] = ()
    long_grace: tuple[Remark, ...] = ()
    lost_empty_dirs: tuple[Remark, ...] = ()
    returning: tuple[Remark, ...] = ()


class Plan(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    action: str
    budget: int
    """How many of the pool's nodes may be unavailable at once."""
    due: datetime | None
    """None under `when`, while no node is due or about to be."""
    starts: datetime | None
    """When a node may first start, as far as time decides it. None if suspended or not due."""
    window_opens: datetime | None
    """None if there is no window, or it is open now."""
    done: int
    """How many nodes the open cycle has refreshed already. They are not in `nodes`."""
    nodes: tuple[NodePlan, ...]
    canaries: tuple[str, ...]
    """Those of the open cycle, and then the nodes that are next to become one."""
    holds: tuple[ShownBlocker, ...]
    """What blocks every node."""
    blockers: tuple[str, ...]
    """Their messages, except for the window and the cooldown, which show in `starts`."""
    warnings: tuple[str, ...]


async def plan_of(outlook: Outlook, *, most: int | None = None) -> Plan:
    """With `most`, only that many nodes are looked at."""
    refresh, view, pool, blockers = outlook.refresh, outlook.view, outlook.pool, outlook.blockers
    placed = [(it, node) for it in pool.queue if (node := view.caches.nodes.get(it.name))]
    placed.sort(key=lambda each: delays_of(each[0], outlook.request(*each), view))
    for group in (pool.stuck, pool.passed_over):
        placed += (
            (group[name], node) for name in sorted(group) if (node := view.caches.nodes.get(name))
        )
    running = [
        NodePlan(name=name, state="in-progress", due=describe(it.needs) or None)
        for name, it in sorted(pool.standings.items())
        if it.state is State.IN_PROGRESS and not it.done_in
    ]
    planned = [await _node_plan(outlook, *each) for each in placed[:most]]
    opens, window = refresh.spec.next_open(view.now), refresh.spec.window
    frozen = [
        it.message for it in blockers if it.next == opens and window and window.is_frozen(view.now)
    ]
    return Plan(
        name=refresh.name,
        action=refresh.spec.action.type,
        budget=refresh.spec.budget(len(pool.members)),
        due=outlook.due,
        starts=outlook.starts,
        window_opens=opens if opens > view.now else None,
        done=pool.progress(refresh.cycle)[0] if refresh.cycle else 0,
        nodes=(*running, *planned),
        canaries=_canaries(refresh, [*running, *planned]),
        holds=tuple(map(ShownBlocker.of, blockers)),
        blockers=tuple(it.text for it in blockers if it.degraded or not it.next),
        warnings=(*frozen, *(risk.message for risk in outlook.findings.risks)),
    )


def _canaries(refresh: Refresh, planned: list[NodePlan]) -> tuple[str, ...]:
    if not (rules := refresh.spec.canary):
        return ()
    names = [it.name for it in canary.canaries(refresh)]
    if not (refresh.cycle and refresh.cycle.soaked):
        names += (each.name for each in planned if each.state in {"in-progress", "ready"})
    return tuple(names[: rules.nodes])


async def _node_plan(outlook: Outlook, standing: Standing, node: Node) -> NodePlan:
    view, request = outlook.view, outlook.request(standing, node)
    found = await outlook.about(standing, node)
    plan = NodePlan(
        name=node.name,
        state=found.blockers[0].severity.value if found.blockers else "ready",
        due=describe(standing.needs) or None if outlook.refresh.spec.when else None,
        action=str(request.action) if standing.again and not standing.exhausted else None,
        holds=tuple(map(ShownBlocker.of, found.blockers)),
        blockers=tuple(it.message for it in found.blockers),
    )
    if standing.name in outlook.pool.passed_over:
        return plan
    # This also simulates a node for which `requireRoom` has the controller not look.
    places = await room.simulate(request, view, outlook.reader)
    risks = [
        it for it in (*found.risks, *room.judge(request, view, places)) if isinstance(it, Risk)
    ]
    moves, warnings = await _moves(outlook, request)
    left_out = {it.pod.uid for it in found.blockers if it.pod and it.reason != "NoRoom"}
    # The controller's own replicas ignore a cordon by design, and lose nothing.
    left_out |= {pod.uid for pod in view.other_replicas()}
    evicted = [pod for pod in pods.to_evict(request, view) if pod.uid not in left_out]
    finders = (
        losses.jobs,
        losses.not_safe_to_evict,
        losses.long_grace,
        losses.empty_dirs,
        losses.returning,
    )
    remarks = [tuple(find(evicted, request.drain)) for find in finders]
    warnings = [*(it.message for it in risks), *warnings, standing.again]
    warnings += (f"pod {each.pod} {each.reason}" for kind in remarks for each in kind)
    return structs.replace(
        plan,
        pods=tuple(moves),
        warnings=tuple(dict.fromkeys(filter(None, warnings))),
        no_place=tuple(Remark(pod.key, why) for pod, why in places.no_place),
        pinned=tuple(Remark(pod.key, why) for pod, why in places.pinned),
        unknown=tuple(Remark(pod.key, why) for pod, why in places.unknown),
        killed_jobs=remarks[0],
        not_safe_to_evict=remarks[1],
        long_grace=remarks[2],
        lost_empty_dirs=remarks[3],
        returning=remarks[4],
    )


async def _moves(outlook: Outlook, request: Request) -> tuple[list[Move], list[str]]:
    """How each pod leaves, and why a single replica can't surge."""
    reader, moves, warnings = outlook.reader, [], []
    surges = request.drain.surge and all(
        it.reason != enabled.REASON for it in outlook.findings.blockers
    )
    for pod in pods.to_evict(request, outlook.view):
        how, owner = "evict", pod.workload if surges and pod.is_of("Deployment") else None
        deployment = None
        if owner:
            deployment = await reader.find(workloads.DEPLOYMENTS, owner.name, owner.namespace)
        if deployment and deployment.wanted == 1:
            budgets = outlook.view.caches.budgets_over(pod)
            if why := await workloads.why_no_surge(reader.client, deployment, pod, budgets):
                warnings.append(f"Deployment {deployment.key} is evicted as usual, since {why}")
            else:
                how = "surge"
        moves.append(Move(pod.key, how))
    return moves, warnings
