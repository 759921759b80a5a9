"""A verdict in words, for `explain` and `status`."""

from functools import partial

from nodekeeper_common.clock import format_duration, parse_time
from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service.diagnosis import Cluster, Explanation
from oos_operator.diagnosis.snapshot import Snapshot, take_snapshot
from oos_operator.policy.recovery import awaits_reboot
from oos_operator.policy.verdicts import (
    BY_HAND,
    AddTaint,
    Adopt,
    ClearMark,
    DropFence,
    Fence,
    Guard,
    Leave,
    PowerOn,
    RemoveTaint,
    Verdict,
    Wait,
    Withhold,
    way_out_for,
)
from oos_operator.resources import out_of_service
from oos_operator.settings import Settings


async def explain(
    cluster: Cluster, settings: Settings, only: str | None = None
) -> list[Explanation]:
    nodes = [node for node in cluster.nodes if (node.name == only if only else _is_notable(node))]
    if not nodes:
        return []
    snapshot = await take_snapshot(cluster, settings, nodes, in_full=only is not None)
    explanations = (_explanation(node, snapshot.verdict(node), snapshot) for node in nodes)
    return [each for each in explanations if only or each.state != "ok"]


def _is_notable(node: Node) -> bool:
    return not node.ready or out_of_service.is_marked(node) or node.has_taint(OUT_OF_SERVICE_TAINT)


def _explanation(node: Node, verdict: Verdict, snapshot: Snapshot) -> Explanation:
    say = partial(Explanation, node=node.name, sees=tuple(snapshot.facts(node)))
    if node.has_taint(OUT_OF_SERVICE_TAINT):
        return _explain_tainted(node, verdict, snapshot, say)
    say = partial(say, since=snapshot.since(node))
    match verdict:
        case Wait(reason):
            return _explain_wait(node, snapshot, partial(say, state="not-ready", held_by=reason))
        case Withhold(guard, message):
            say = partial(say, state="withheld", held_by=f"{guard}: {message}")
            return _explain_wait(node, snapshot, say)
        case Fence(reason):
            blocker = Guard.FENCING.withholds("nothing has confirmed yet that it is off")
            return say(
                state="fencing",
                will=f"{_adding(snapshot)} once the machine is powered off: {reason}",
                held_by=f"{blocker.reason}: {blocker.message}",
                way_out=way_out_for(node, blocker.way_out),
            )
        case AddTaint(_, reason):
            return say(state="due", will=f"{_adding(snapshot)} now: {reason}")
        case ClearMark(reason) | DropFence(reason):
            return say(state="stale-mark", will=f"clear the annotation: {reason}")
        case Leave(reason) if not node.ready:
            return say(
                state="excluded",
                will="do nothing",
                held_by=reason,
                way_out=way_out_for(node, f"change its labels; or, {BY_HAND}"),
            )
    return say(state="ok", since=None, will="do nothing while it is Ready")


def _explain_wait(node: Node, snapshot: Snapshot, say: "partial[Explanation]") -> Explanation:
    """Promise the taint only if no guard will withhold it when the wait is over."""
    current, (outcome, moment) = snapshot.verdict(node), snapshot.forecast(node)
    blocker = next((each for each in (outcome, current) if isinstance(each, Withhold)), None)
    way_out = blocker.way_out if blocker else f"bring it back; or, {BY_HAND}"
    say = partial(say, way_out=way_out_for(node, way_out))
    match outcome:
        case AddTaint():
            return say(will=_adding(snapshot), at=moment)
        case Fence():
            return say(will=f"{_adding(snapshot)} once the machine is powered off", at=moment)
        case Withhold(guard, message) if outcome != current:
            return say(will=f"withhold the out-of-service taint ({guard}: {message})")
        case Withhold():
            return say(will="withhold the out-of-service taint")
    return say(will="do nothing while it has nothing to fail over", way_out=None)


def _adding(snapshot: Snapshot) -> str:
    will = "add the out-of-service taint"
    return f"say, as a dry run, that it would {will}" if snapshot.settings.dry_run else will


def _explain_tainted(
    node: Node, verdict: Verdict, snapshot: Snapshot, say: "partial[Explanation]"
) -> Explanation:
    taint = next(taint for taint in node.taints if taint.key == OUT_OF_SERVICE_TAINT)
    say = partial(say, since=parse_time(taint.time_added))
    will = "remove the out-of-service taint"
    match verdict:
        case RemoveTaint(reason):
            return say(state="recovering", will=f"{will} now: {reason}")
        case Withhold(guard, message, way_out):
            return say(
                state="needs-reboot",
                will="keep the out-of-service taint until the node reports a new boot",
                held_by=f"{guard}: {message}",
                way_out=way_out,
            )
        case Wait(reason) if node.ready:
            return say(
                state="recovering",
                will=will,
                at=snapshot.since(node) + snapshot.settings.recovery_threshold,
                held_by=reason,
                way_out="wait: any break starts the count again",
            )
        case PowerOn(reason):
            return say(state="out-of-service", will=f"switch the machine on now: {reason}")
        case Wait(reason) | Adopt(reason):
            back = format_duration(snapshot.settings.recovery_threshold)
            adopting = isinstance(verdict, Adopt) and snapshot.settings.needs_proof
            boot = "rebooted and " if adopting or awaits_reboot(node, snapshot.settings) else ""
            return say(
                state="out-of-service",
                will=f"{will} once the node has {boot}been back for {back}",
                held_by=reason if isinstance(verdict, Wait) else "it is not Ready",
                way_out="reboot the machine, so that no old pod survives, or delete the Node",
            )
    return say(
        state="foreign-taint",
        will="leave the taint alone",
        held_by=f"{taint} was not added by oos-operator",
        way_out=f"once the machine has rebooted: {out_of_service.untaint_command(node)}",
    )
