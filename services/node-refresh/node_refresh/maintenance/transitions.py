"""The moves that several rows of the step table share: taking the node, ending, and failing."""

from dataclasses import replace as with_fields
from datetime import datetime

from msgspec.structs import replace

from node_refresh.actions import removes_node
from node_refresh.api import mark
from node_refresh.api.maintenance_status import Outcome, Reason, Result, Status, Step
from node_refresh.api.mark import Mark
from node_refresh.blockers import Blocker
from node_refresh.maintenance import workloads
from node_refresh.maintenance.decisions import Decision, Notice, Save, Wait, WriteNode
from node_refresh.maintenance.facts import Facts
from node_refresh.pools.standing import way_out_of
from nodekeeper_common.clock import earliest
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange

_LONGEST_MESSAGE = 1000


def taking(f: Facts, node: Node, step: Step) -> Status:
    """The status once it has the node. It notes the healthy state, which recovery is judged by."""
    status = f.status.entering(
        step,
        f.now,
        node_uid=node.uid,
        zone=node.zone or None,
        control_plane=node.is_control_plane,
        was_cordoned=node.cordoned,
        pools=tuple(it.name for it in f.view.refreshes_of(node)),
        boot_id=node.boot_id or None,
        cordon_time=f.now,
        outcome=None,
        queued=False,
        workloads=(),
        daemons=(),
        pods_left=(),
    )
    # The work that hands a drained node over saw it while it was still healthy.
    for earlier in f.view.caches.open_on(node.name):
        if earlier.uid != f.it.uid and earlier.uses_budget:
            status = replace(
                status, workloads=earlier.status.workloads, daemons=earlier.status.daemons
            )
    status = workloads.noting_workloads(status, f.request(node), f.view)
    return workloads.noting_daemons(status, node, f.pods)


def cordon(f: Facts, node: Node) -> NodeChange:
    """The write that cordons and marks the node, for the first time or again."""
    # After someone's uncordon the new cordon is ours, whoever had cordoned the node at first.
    theirs = f.mark.was_cordoned if f.mark else f.status.was_cordoned or f.is_new_node
    ours = Mark(f.it.name, node.uid, was_cordoned=node.cordoned and theirs)
    if f.status.runs and f.has_disrupted and f.has_acted:
        run = f.run
        ours = replace(ours, since=run.start_time, deadline=run.deadline)
        ours = replace(ours, timeout_seconds=run.action.timeout_seconds)
    request = f.request(node)
    return mark.cordon(
        node,
        ours,
        f.it.mark_name,
        autoscalers=not removes_node(request.action),
        balancers=request.drain.leave_load_balancers_seconds > 0,
    )


def cordon_again(f: Facts, node: Node, why: str) -> Decision:
    """For a node that must stay out, and that was uncordoned, unmarked or re-created."""
    if f.is_cordoned:
        return Save(replace(f.status, node_uid=node.uid, cordon_time=f.now))
    if f.shares_node:
        return Wait(Blocker("Uncordoned", f"{node.name} was uncordoned, and is cordoned again"))
    notice = Notice("NodeCordoned", f"cordoned again, {why}", warning=not f.is_new_node)
    return WriteNode(cordon(f, node), notice)


def end(f: Facts, reason: Reason, message: str, result: Result = Result.SKIPPED) -> Save:
    """Decide the outcome. The row for Recovering then gives the node back."""
    outcome = Outcome(result, reason, message[:_LONGEST_MESSAGE], f.now)
    return Save(
        f.status.entering(Step.RECOVERING, f.now, outcome=outcome, queued=False, paused=False)
    )


def succeed(f: Facts, message: str) -> Save:
    return end(f, Reason.VERIFIED, message, Result.SUCCEEDED)


def fail(f: Facts, message: str, reason: Reason = Reason.ACTION_FAILED) -> Save:
    """The node stays cordoned, and its pools stop, until a person deals with it."""
    outcome = Outcome(Result.FAILED, reason, message[:_LONGEST_MESSAGE], f.now)
    status = f.status.entering(Step.FAILED, f.now, outcome=outcome, recovered=False, paused=False)
    status = replace(status, failed_unseen=f.it.deleting)
    stays = "; it stays cordoned" if f.node else ""
    text = f"{message}{stays}; way out: {way_out_of(f.it.with_status(status), f.node)}"
    return Save(status, Notice(reason.value, text, warning=True, counts_as="action_failed"))


def undo(f: Facts, reason: Reason, blocker: Blocker) -> Decision:
    """Give up the drain, unless the node has to stay cordoned."""
    if f.has_acted:
        before = (
            f"after {f.run.action}: {f.run.failure}; " if f.status.runs and f.run.failure else ""
        )
        return fail(f, f"{before}the next action was given up: {blocker.message}")
    # To uncordon a node that is down would gain nothing, and the hold would lose its place.
    if f.must_stay_held or (f.it.is_hold and f.node and not f.node.ready):
        if reason is not Reason.TIMED_OUT:
            return Wait(blocker)
        notice = Notice(reason.value, f"{blocker.message}; it stays cordoned", warning=True)
        return Save(replace(f.status, since=f.now), notice)
    return end(f, reason, blocker.text)


def wait_until(deadline: datetime, blocker: Blocker) -> Blocker:
    return with_fields(blocker, until=earliest(blocker.until, deadline))


def with_status(f: Facts, status: Status) -> Facts:
    return with_fields(f, it=f.it.with_status(status))
