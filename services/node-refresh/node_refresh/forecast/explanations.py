"""What happens to one node, and why, for `nodekeeper explain` and `status`."""

from msgspec.structs import replace

from node_refresh.actions.verdicts import CarryOut, Fail, Release, Stop, Watch
from node_refresh.checks import pods as pods_check
from node_refresh.checks.holds import Caution, Standing
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.forecast.maintenances import explain_maintenance
from node_refresh.forecast.outlook import Outlook
from node_refresh.resources.maintenance import maker_named
from node_refresh.resources.pods import PODS, on_node
from node_refresh.resources.progress import (
    LAST_REFRESHED_ANNOTATION,
    Progress,
    claimant_of,
    progress_of,
)
from node_refresh.resources.request import Request
from node_refresh.scheduling.decision import due
from node_refresh.triggers.needs import describe
from node_refresh.turn.clearance import assess_action, hold_action
from node_refresh.turn.cure import escalated
from node_refresh.turn.decision import (
    BeginAction,
    Evict,
    decide_drain,
    decide_turn,
    drain_deadline,
)
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service.diagnosis import Explanation
from nodekeeper_common.text import listing


async def explain_node(node: Node, view: View, reader: Reader) -> Explanation:
    progress = progress_of(node)
    if held := explain_maintenance(node, progress, view):
        found = held
    elif progress:
        found = await _explain_turn(node, progress.corrected(view.now), view, reader)
    else:
        found = await _explain_free(node, view, reader)
    return replace(found, sees=(*_sees(node, view), *found.sees))


def _sees(node: Node, view: View) -> list[str]:
    pools = listing(each.name for each in view.pools.refreshes if each.spec.matches(node))
    last = node.annotations.get(LAST_REFRESHED_ANNOTATION)
    seen = [f"in the pool of {pools or 'no NodeRefresh'}", f"last refreshed: {last or 'never'}"]
    needs = ((each.name, view.needs(each).due.get(node.name)) for each in view.pools.refreshes)
    seen += (f"due for {name}: {describe(due)}" for name, due in needs if due)
    if node.cordoned:
        progress = progress_of(node)
        by = claimant_of(node) if progress and progress.owns_cordon(node) else None
        seen.append(f"cordoned by {'someone else' if by is None else maker_named(by)}")
    return seen


async def _explain_turn(node: Node, progress: Progress, view: View, reader: Reader) -> Explanation:
    held = Explanation(node=node.name, state="acting", since=progress.since, will="")
    uncordon = f"kubectl uncordon {node.name}"
    verdict: object = decide_turn(node, progress, view)
    if isinstance(request := verdict, Request):
        pods = await reader.client.list(PODS, fields=on_node(node.name))
        if isinstance(verdict := decide_drain(request, progress, pods, view), BeginAction):
            verdict = await hold_action(request, progress, view, reader) or verdict
        draining = replace(held, state="draining", at=drain_deadline(request, progress))
        if isinstance(verdict, Evict):
            remaining = listing(pod.key for pod in verdict.pods)
            return replace(
                draining,
                sees=(f"still to move: {remaining}",),
                will="undo the drain, unless the pods are gone by then",
                held_by=await _in_the_way(request, progress, verdict, view, reader) or remaining,
                way_out=f"let the pods go (budgets, room elsewhere), or give up: {uncordon}",
            )
        if isinstance(verdict, Watch):
            will, way_out = "undo the drain, unless it can go on by then", f"wait, or {uncordon}"
            return replace(draining, will=will, held_by=verdict.reason, way_out=way_out)
    elif not verdict:
        verdict = await assess_action(node, progress, view, reader)
    lenient = node.name in view.written_off
    match verdict:
        case Release(_, reason):
            what = "cordon and mark" if node.cordoned and progress.owns_cordon(node) else "mark"
            return replace(held, state="releasing", will=f"remove its {what}: {reason}")
        case Fail(reason) | Watch(reason, None):
            return replace(
                held,
                state="action-failed",
                will="keep it cordoned" + ("" if lenient else ", and start no other node"),
                held_by=reason,
                way_out=f"repair the node, then run {uncordon}",
            )
        case Watch(reason):
            otherwise = (
                "go on to the next action"
                if escalated(node, progress, "", view)
                else "stop the cycle"
            )
            will = f"{otherwise}, unless the action has succeeded by then"
            return replace(
                held,
                will=will,
                at=progress.deadline,
                held_by=reason,
                way_out=f"wait, or {uncordon}",
            )
        case Stop():
            return replace(held, will=f"delete Job {progress.job}, which has done its work")
        case CarryOut():
            return replace(held, will=f"carry out the action {progress.action}")
    return replace(held, state="draining", will=f"begin the action {progress.action}")


async def _in_the_way(
    request: Request, progress: Progress, evict: Evict, view: View, reader: Reader
) -> str | None:
    facts = pods_check.Facts(evict.pods, await reader.budgets_for(evict.pods), progress.since)
    answers = pods_check.judge(request, facts, view)
    refresh = view.pools.maker(request.by)
    claim = refresh.claim(progress.claim) if refresh else None
    closed = listing(each.message for each in answers if isinstance(each, Caution))
    return closed or (claim.detail if claim else None)


async def _explain_free(node: Node, view: View, reader: Reader) -> Explanation:
    pools = [each for each in view.pools.refreshes if each.spec.matches(node)]
    if not pools or not view.settings.selects(node):
        why = "it is ignored, or outside NODE_SELECTOR" if pools else "no NodeRefresh selects it"
        return Explanation(node=node.name, state="ok", will=f"leave it alone: {why}")
    pools.sort(key=lambda each: (not (at := due(each, view)), at or view.now))
    found = [await explain_wait(node, await Outlook.of(each, view, reader)) for each in pools]
    return next((each for each in found if each.state != "ok"), found[0])


async def explain_wait(node: Node, outlook: Outlook) -> Explanation:
    """Where a node that is not in its turn stands with one NodeRefresh."""
    refresh, now, starts = outlook.refresh, outlook.view.now, outlook.starts
    whose, found = f"NodeRefresh {refresh.name}", await outlook.about(node)
    holds: list[Blocker] = [*found.holds, *outlook.pool.holds]
    answers: list[Blocker | Caution] = [*holds, *found.cautions]
    waiting = Explanation(
        node=node.name,
        state=Standing.WAITING.value,
        sees=tuple(each.message for each in answers),
        will=f"refresh it for {whose}",
        at=starts if starts and starts > now else None,
    )
    if holds:
        way_out = holds[0].way_out or "wait for its turn"
        held = replace(waiting, held_by=holds[0].message, way_out=way_out)
    else:
        held = waiting
    standing = found.holds[0].standing if found.holds else Standing.WAITING
    if standing is Standing.PASSED_OVER and outlook.awaits(node):
        return replace(held, state=standing.value if refresh.cycle else "ok", will="pass it over")
    if refresh.spec.when and not outlook.awaits(node):
        return Explanation(node=node.name, state="ok", will=f"leave it until it is due for {whose}")
    if not outlook.awaits(node) or (
        not refresh.cycle and (due(refresh, outlook.view) or now) > now
    ):
        at = None if refresh.cycle else waiting.at
        return replace(waiting, state="ok", will=f"refresh it in the next cycle of {whose}", at=at)
    if standing is Standing.BLOCKED:
        blockers = listing(each.message for each in found.holds if each.standing is standing)
        return replace(held, state=standing.value, will="try it again", held_by=blockers)
    return held
