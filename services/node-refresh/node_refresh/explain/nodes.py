"""What happens to one node, and why, for `nodekeeper explain` and `status`."""

from msgspec.structs import replace

from node_refresh.api.mark import LAST_REFRESHED_ANNOTATION, has_traces, mark_of
from node_refresh.blockers import Severity
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.explain.outlook import Outlook
from node_refresh.explain.work import explain_work
from node_refresh.pools.standing import Standing, State
from node_refresh.triggers import describe
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service.diagnosis import Explanation
from nodekeeper_common.text import listing


async def explain_node(node: Node, view: View, reader: Reader) -> Explanation:
    found = (
        explain_work(node.name, view)
        or _stray_mark(node)
        or await _explain_free(node, view, reader)
    )
    return replace(found, sees=(*_sees(node, view), *found.sees))


def needing_attention(view: View) -> list[Explanation]:
    """The nodes with unfinished work, and those that failed or were skipped. It reads no pods."""
    found: dict[str, Explanation | None] = {it.name: _stray_mark(it) for it in view.caches.marked}
    for refresh in view.caches.refreshes:
        for standing in view.pool(refresh).standings.values():
            if standing.state in {State.FAILED, State.SKIPPED} and (
                standing.record or standing.state is State.FAILED
            ):
                found[standing.name] = _unpatched(standing, refresh.name)
    for work in (*view.caches.pending, *view.caches.admitted):
        found.setdefault(work.node_name, None)
    return [it for name in sorted(found) if (it := explain_work(name, view) or found[name])]


def _sees(node: Node, view: View) -> list[str]:
    refreshes, last = view.refreshes_of(node), node.annotations.get(LAST_REFRESHED_ANNOTATION)
    pools = listing(each.name for each in refreshes)
    seen = [f"in the pool of {pools or 'no NodeRefresh'}", f"last refreshed: {last or 'never'}"]
    for refresh in (it for it in refreshes if it.spec.when):
        standing = view.pool(refresh).standings.get(node.name)
        if standing and standing.needs:
            seen.append(f"due for {refresh.name}: {describe(standing.needs)}")
    if node.cordoned:
        mark = mark_of(node)
        ours = mark and not mark.was_cordoned and f"NodeMaintenance {mark.maintenance}"
        seen.append(f"cordoned by {ours or 'someone else'}")
    return seen


def _stray_mark(node: Node) -> Explanation | None:
    will = "remove a mark that no NodeMaintenance accounts for"
    return Explanation(node=node.name, state="releasing", will=will) if has_traces(node) else None


def _unpatched(standing: Standing, refresh: str) -> Explanation:
    outcome, blocker = standing.record.status.outcome if standing.record else None, standing.blocker
    return Explanation(
        node=standing.name,
        state="action-failed" if standing.state is State.FAILED else "skipped",
        since=outcome.time if outcome else None,
        will=f"count it against NodeRefresh {refresh} until its action succeeds",
        held_by=outcome.message if outcome else blocker.message if blocker else None,
        way_out=blocker.way_out if blocker and not outcome else f"nodekeeper retry {standing.name}",
    )


async def _explain_free(node: Node, view: View, reader: Reader) -> Explanation:
    refreshes = view.refreshes_of(node)
    if not refreshes or not view.settings.selects(node):
        why = (
            "it is ignored, or outside NODE_SELECTOR" if refreshes else "no NodeRefresh selects it"
        )
        return Explanation(node=node.name, state="ok", will=f"leave it alone: {why}")
    outlooks = [await Outlook.of(it, view, reader) for it in refreshes]
    outlooks.sort(key=lambda it: (not it.due, it.due or view.now))
    found = [await explain_wait(node, it) for it in outlooks]
    return min(found, key=lambda it: (it.state != "action-failed", it.state == "ok"))


async def explain_wait(node: Node, outlook: Outlook) -> Explanation:
    """Where a node with no unfinished work stands with one NodeRefresh."""
    refresh, now, starts = outlook.refresh, outlook.view.now, outlook.starts
    whose, standing = f"NodeRefresh {refresh.name}", outlook.pool.standings.get(node.name)
    at = starts if starts and starts > now else None
    if not standing or standing.state is State.DONE:
        if refresh.spec.when:
            return Explanation(
                node=node.name, state="ok", will=f"leave it until it is due for {whose}"
            )
        will = f"refresh it in the next cycle of {whose}"
        return Explanation(node=node.name, state="ok", will=will, at=None if refresh.cycle else at)
    if standing.state is State.FAILED or (standing.state is not State.DUE and standing.record):
        return _unpatched(standing, refresh.name)
    found = await outlook.about(standing, node)
    blockers = [*found.blockers, *outlook.findings.blockers]
    first = outlook.first_in_the_way(found.blockers)
    waiting = Explanation(
        node=node.name,
        state=Severity.WAITING.value,
        sees=(*(it.message for it in blockers), *(it.message for it in found.risks)),
        will=f"refresh it for {whose}",
        at=at,
        held_by=first.message if first else None,
        way_out=(first.way_out or "wait for its turn") if first else None,
    )
    severity = found.blockers[0].severity if found.blockers else Severity.WAITING
    if severity is Severity.PASSED_OVER:
        return replace(waiting, state=severity.value, will="pass it over")
    if severity is Severity.BLOCKED:
        messages = listing(it.message for it in found.blockers if it.severity is severity)
        return replace(
            waiting,
            state=severity.value,
            will="refresh it once nothing blocks it",
            held_by=messages,
        )
    return waiting
