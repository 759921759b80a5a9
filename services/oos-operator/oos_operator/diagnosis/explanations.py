"""A verdict in words, for `explain` and `status`."""

from functools import partial

from nodekeeper_common.clock import format_duration, parse_time
from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service.diagnosis import Cluster, Explanation
from oos_operator.diagnosis.snapshot import Snapshot, take_snapshot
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
    will = "add the out-of-service taint"
    if snapshot.settings.dry_run:
        will = f"say, as a dry run, that it would {will}"
    match verdict:
        case Wait(reason, until):
            way_out = f"bring it back; or, {BY_HAND}"
            return say(
                state="not-ready",
                will=f"{will}, if no guard objects",
                at=until,
                held_by=reason,
                way_out=_advice(way_out, node),
            )
        case Withhold(guard, message, way_out, until):
            return say(
                state="withheld",
                will=f"{will} once nothing holds it back",
                at=None if guard is Guard.LIVE_LEASE else until,
                held_by=f"{guard}: {message}",
                way_out=_advice(way_out, node),
            )
        case Fence(reason):
            blocker = Guard.FENCING.withholds("nothing has confirmed yet that it is off")
            return say(
                state="fencing",
                will=f"{will} once the machine is powered off: {reason}",
                held_by=f"{blocker.reason}: {blocker.message}",
                way_out=_advice(blocker.way_out, node),
            )
        case AddTaint(_, reason):
            return say(state="due", will=f"{will} now: {reason}")
        case ClearMark(reason) | DropFence(reason):
            return say(state="stale-mark", will=f"clear the annotation: {reason}")
        case Leave(reason) if not node.ready:
            return say(
                state="excluded",
                will="do nothing",
                held_by=reason,
                way_out=_advice(f"change its labels; or, {BY_HAND}", node),
            )
    return say(state="ok", since=None, will="do nothing while it is Ready")


def _explain_tainted(
    node: Node, verdict: Verdict, snapshot: Snapshot, say: "partial[Explanation]"
) -> Explanation:
    taint = next(taint for taint in node.taints if taint.key == OUT_OF_SERVICE_TAINT)
    say = partial(say, since=parse_time(taint.time_added))
    will = "remove the out-of-service taint"
    match verdict:
        case RemoveTaint(reason):
            return say(state="recovering", will=f"{will} now: {reason}")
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
            return say(
                state="out-of-service",
                will=f"{will} once the node has been back for {back}",
                held_by=reason if isinstance(verdict, Wait) else "it is not Ready",
                way_out="reboot the machine, so that no old pod survives, or delete the Node",
            )
    return say(
        state="foreign-taint",
        will="leave the taint alone",
        held_by=f"{taint} was not added by oos-operator",
        way_out=f"once the machine is back: {untaint_command(node)}",
    )


def _advice(text: str, node: Node) -> str:
    return text.format(node=node.name, taint=f"{OUT_OF_SERVICE_TAINT}=shutdown:NoExecute")


def untaint_command(node: Node) -> str:
    return f"kubectl taint node {node.name} {OUT_OF_SERVICE_TAINT}-"
