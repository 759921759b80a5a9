"""What node-refresh tells the `nodekeeper` command. Read-only, and needs no running controller."""

from contextlib import suppress
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from node_refresh import jobs
from node_refresh.decision import BUDGET_WAY_OUT, Wait, decide, due
from node_refresh.fleet import Budgets, Fleet
from node_refresh.node_decision import (
    CarryOut,
    Evict,
    Fail,
    Release,
    Watch,
    decide_action,
    decide_drain,
    decide_holding,
    drain_deadline,
)
from node_refresh.plan import account_of, as_the_leader, coming_cycle, list_refreshes
from node_refresh.pods import PODS, on_node
from node_refresh.pool import Pool, survey
from node_refresh.preflight import Inspector, why_unequipped
from node_refresh.progress import LAST_REFRESHED_ANNOTATION, Progress, holder_of, progress_of
from node_refresh.refresh import KOPF_FINALIZER, Phase, Refresh, Step
from node_refresh.settings import Settings
from node_refresh.standby import NO_STANDBY, OwnPod
from nodekeeper_common.clock import parse_time
from nodekeeper_common.diagnosis import Cluster, Explanation, Finding
from nodekeeper_common.errors import MissingPermissionError
from nodekeeper_common.nodes import Node
from nodekeeper_common.text import listing

_NOT_BLOCKING = {"Scheduled", "CycleSucceeded", "FindingNodes", "ProcessingNode"}
_CLEAR_IT = "move the pod, or change the annotation, budget or drain setting that is named"


class RefreshSummary(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    phase: str
    nodes: tuple[str, ...]
    """Those in progress."""
    progress: str | None
    last: datetime | None
    next: datetime | None
    blocked_by: str | None
    degraded: bool


async def refreshes(cluster: Cluster) -> list[RefreshSummary]:
    """Each NodeRefresh as its controller last reported it."""
    stored = await list_refreshes(cluster.client)
    return [_summary(each) for each in sorted(stored, key=lambda each: each.name)]


def _summary(refresh: Refresh) -> RefreshSummary:
    status, ours = refresh.status, refresh.status.condition("Progressing")
    blocks = ours.reason not in _NOT_BLOCKING or any(claim.detail for claim in status.nodes)
    return RefreshSummary(
        name=refresh.name,
        phase=(ours.reason and status.phase) or Phase.IDLE.value,
        nodes=tuple(claim.name for claim in status.nodes if not claim.ended),
        progress=status.progress,
        last=refresh.last,
        next=parse_time(status.next_refresh_timestamp),
        blocked_by=refresh.problem or (ours.message if blocks else None) or None,
        degraded=bool(refresh.problem) or status.condition("Degraded").status == "True",
    )


async def explain(
    cluster: Cluster, settings: Settings, only: str | None = None
) -> list[Explanation]:
    """Without `only`, the nodes that are held. A node that awaits its turn is `ok` until then."""
    nodes = [node for node in cluster.nodes if only in {None, node.name}]
    if only is None and not (nodes := [node for node in nodes if holder_of(node) is not None]):
        return []
    fleet = Fleet(cluster.nodes, await list_refreshes(cluster.client))
    settings = await as_the_leader(cluster.client, settings)
    found = []
    for node in sorted(nodes, key=lambda node: node.name):
        if progress := progress_of(node):
            explanation = await _explain_held(cluster, fleet, node, progress, settings)
        else:
            explanation = await _explain_free(cluster, fleet, node, settings)
        found.append(replace(explanation, sees=(*_sees(node, fleet), *explanation.sees)))
    return found


def _sees(node: Node, fleet: Fleet) -> list[str]:
    pools = listing(each.name for each in fleet.refreshes if each.spec.matches(node))
    last = node.annotations.get(LAST_REFRESHED_ANNOTATION)
    seen = [f"in the pool of {pools or 'no NodeRefresh'}", f"last refreshed: {last or 'never'}"]
    if node.cordoned:
        holder = holder_of(node)
        seen.append(f"cordoned by {'someone else' if holder is None else f'NodeRefresh {holder}'}")
    return seen


async def _explain_held(
    cluster: Cluster, fleet: Fleet, node: Node, progress: Progress, settings: Settings
) -> Explanation:
    holder, uncordon = holder_of(node) or "", f"kubectl uncordon {node.name}"
    refresh, halted = fleet.refreshes.get(holder), bool(fleet.failures(holder))
    held = Explanation(node=node.name, state="acting", since=progress.since, will="")
    verdict: object = decide_holding(node, progress, refresh, settings, halted=halted)
    if not verdict and refresh and progress.step is Step.DRAINING:
        pods = await cluster.client.list(PODS, fields=on_node(node.name))
        verdict = decide_drain(node, progress, refresh, pods, cluster.now, settings)
        if isinstance(verdict, Evict):
            claim = refresh.claim(progress.claim)
            inspection = await Inspector(cluster.client, refresh.spec, settings).inspect(node, pods)
            remaining = listing(pod.key for pod in verdict.pods)
            return replace(
                held,
                state="draining",
                sees=(f"still to move: {remaining}",),
                will="undo the drain, unless the pods are gone by then",
                at=drain_deadline(progress, refresh),
                held_by=listing(inspection.warnings) or (claim and claim.detail) or remaining,
                way_out=f"let the pods go (budgets, room elsewhere), or give up: {uncordon}",
            )
    elif not verdict:
        job = None
        if (ref := progress.job) and progress.step is Step.ACTING:
            job = await cluster.client.find(jobs.JOBS, ref.name, namespace=ref.namespace)
        verdict = decide_action(node, progress, job, cluster.now)
    match verdict:
        case Release(_, reason):
            return replace(held, state="releasing", will=f"remove its cordon and mark: {reason}")
        case Fail(reason) | Watch(reason, None):
            return replace(
                held,
                state="action-failed",
                will="keep it cordoned, and start no other node",
                held_by=reason,
                way_out=f"repair the node, then run {uncordon}",
            )
        case Watch(reason, until):
            will = "stop the cycle, unless the action has succeeded by then"
            return replace(
                held, will=will, at=until, held_by=reason, way_out=f"wait, or {uncordon}"
            )
        case CarryOut():
            return replace(held, will=f"carry out the action {progress.action}")
    return replace(held, state="draining", will=f"begin the action {progress.action}")


async def _explain_free(
    cluster: Cluster, fleet: Fleet, node: Node, settings: Settings
) -> Explanation:
    pools = [each for each in fleet.refreshes if each.spec.matches(node)]
    if not pools or not settings.selects(node):
        why = "it is ignored, or outside NODE_SELECTOR" if pools else "no NodeRefresh selects it"
        return Explanation(node=node.name, state="ok", will=f"leave it alone: {why}")
    pools.sort(key=lambda each: due(each, cluster.now))
    found = [await _explain_turn(cluster, fleet, node, each, settings) for each in pools]
    return next((each for each in found if each.state != "ok"), found[0])


async def _explain_turn(
    cluster: Cluster, fleet: Fleet, node: Node, refresh: Refresh, settings: Settings
) -> Explanation:
    name, now, whose = node.name, cluster.now, f"NodeRefresh {refresh.name}"
    pool = survey(refresh, refresh.cycle or coming_cycle(refresh, now), fleet, settings)
    verdict = decide(refresh, pool if refresh.cycle else Pool(), fleet, now, settings)
    wait = verdict if isinstance(verdict, Wait) else None
    inspection = await Inspector(cluster.client, refresh.spec, settings).inspect(node)
    turn = Explanation(
        node=name,
        state="waiting",
        sees=(*inspection.blockers, *inspection.warnings),
        will=f"refresh it for {whose}",
        at=wait.next if wait else None,
    )
    pending = name in pool.left or name in pool.waiting or node in pool.queue
    if why := pool.passed_over.get(name):
        way_out = f"kubectl uncordon {name}" if node.cordoned else "wait for the next cycle"
        state = "passed-over" if refresh.cycle else "ok"
        return replace(turn, state=state, will="pass it over", held_by=why, way_out=way_out)
    if not pending or (not refresh.cycle and due(refresh, now) > now):
        at = None if refresh.cycle else turn.at
        return replace(turn, state="ok", will=f"refresh it in the next cycle of {whose}", at=at)
    if why := listing(inspection.blockers) or pool.left.get(name):
        return replace(turn, state="blocked", will="try it again", held_by=why, way_out=_CLEAR_IT)
    own_pod = OwnPod(cluster.client, settings)
    if refresh.spec.action.disrupts and await own_pod.lacks_standby_on(name):
        way_out = "run a second replica on another node, or move the controller out of the pool"
        return replace(turn, state="blocked", held_by=NO_STANDBY, way_out=way_out)
    if why := pool.waiting.get(name):
        return replace(turn, held_by=why, way_out="make it, and one more of its pool, available")
    if wait:
        return replace(turn, held_by=wait.message, way_out=wait.way_out or "wait for its turn")
    if why := await _why_unequipped(cluster, refresh, settings):
        return replace(turn, held_by=why, way_out=why.partition(": ")[2])
    budgets = Budgets(refresh, fleet, now)
    if why := budgets.why_no_room() or budgets.why_no_room_for(node):
        return replace(turn, held_by=why, way_out=BUDGET_WAY_OUT)
    return turn


async def _why_unequipped(cluster: Cluster, refresh: Refresh, settings: Settings) -> str | None:
    with suppress(MissingPermissionError):  # Not everyone may ask about another account.
        account = account_of(settings)
        return await why_unequipped(cluster.client, refresh.spec, settings, account=account)
    return refresh.status.condition("Ready").message if _reported(refresh, "NotEnabled") else None


def _reported(refresh: Refresh, reason: str) -> bool:
    return refresh.status.condition("Ready").reason == reason


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    fleet, findings = Fleet(cluster.nodes, await list_refreshes(cluster.client)), []
    for node in sorted(fleet.marked(), key=lambda node: node.name):
        subject, progress = f"Node {node.name}", progress_of(node)
        if progress and progress.step is Step.FAILED:
            problem = f"it stays cordoned, and stops {holder_of(node)}: {progress.failure}"
            fix = f"repair the node, then run kubectl uncordon {node.name}"
            findings.append(Finding(subject=subject, problem=problem, fix=fix))
        elif not running:
            problem = f"NodeRefresh {holder_of(node)} holds it, and no controller is running"
            fix = "start node-refresh, or run `node-refresh cleanup`"
            findings.append(Finding(subject=subject, problem=problem, fix=fix))
    for refresh in sorted(fleet.refreshes, key=lambda each: each.name):
        found = await _check(cluster, refresh, settings, running=running)
        subject = f"NodeRefresh {refresh.name}"
        findings += [Finding(subject=subject, problem=problem, fix=fix) for problem, fix in found]
    return findings


async def _check(
    cluster: Cluster, refresh: Refresh, settings: Settings, *, running: bool
) -> list[tuple[str, str]]:
    found, edit = [], f"kubectl edit noderefresh {refresh.name}"
    if KOPF_FINALIZER in refresh.finalizers and not running:
        problem = f"no controller is running to remove its finalizer {KOPF_FINALIZER}"
        found.append((problem, "start node-refresh, or run `node-refresh cleanup`"))
    if refresh.problem:
        return [*found, (refresh.problem, edit)]
    pool = [node for node in cluster.nodes if refresh.spec.matches(node)]
    if not any(map(settings.selects, pool)):
        found.append(("it selects no node", edit))
    elif len(pool) == 1:
        found.append(("its pool has one node, whose pods would have nowhere to go", "add a node"))
    if why := await _why_unequipped(cluster, refresh, settings):
        problem, _, fix = why.partition(": ")
        found.append((problem, fix))
    if any(_reported(refresh, reason) for reason in ("NodesLeft", "WorkloadsNotReady")):
        message = refresh.status.condition("Ready").message
        found.append((message, f"see what blocks with `nodekeeper plan {refresh.name}`"))
    return found
