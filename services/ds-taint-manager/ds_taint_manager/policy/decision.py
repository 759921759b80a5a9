"""The policy: whether a node's gate opens, stays closed, or closes again."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from ds_taint_manager.policy.needs import Need, csi_boots, needs_of
from ds_taint_manager.policy.view import View
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager.settings import Settings
from nodekeeper_common.clock import earliest, format_duration
from nodekeeper_common.nodes.marks import UNREGISTERED_TAINT, is_ignored
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.text import listing


class _Verdict(Struct, frozen=True, kw_only=True):
    reason: str
    mark: GateMark
    """The mark that should be stored on the Node from now on."""


class Leave(_Verdict, frozen=True, kw_only=True):
    pass


class Rearm(_Verdict, frozen=True, kw_only=True):
    pass


class _Gated(_Verdict, frozen=True, kw_only=True):
    since: datetime
    needs: tuple[Need, ...]

    @property
    def awaited(self) -> list[Need]:
        return [need for need in self.needs if need.wait_reason]


class Wait(_Gated, frozen=True, kw_only=True):
    for_restore: bool
    overdue: bool
    until: datetime | None


class Open(_Gated, frozen=True, kw_only=True):
    first: bool


Verdict = Leave | Rearm | Wait | Open


def decide(node: Node, view: View, now: datetime, settings: Settings) -> Verdict:
    mark = GateMark.of(node)
    if node.deleted:
        return Leave(reason="the node is being deleted", mark=mark)
    # We remove a taint that we added ourselves, even if the node is no longer selected.
    if not (settings.selects(node) or mark.rearmed):
        return Leave(reason="NODE_SELECTOR does not select the node", mark=mark)
    if node.has_taint(settings.taint_key):
        return _decide_closed(node, mark, view, now, settings)
    # A node that never had the startup taint did not ask to be gated, so the ignore label exempts
    # it.
    if not mark.released and is_ignored(node.labels):
        return Leave(reason="the node has no startup taint", mark=GateMark(uid=node.uid))
    if _has_rebooted(node, mark, settings) and settings.selects(node):
        seen = now.replace(microsecond=0)
        mark = replace(mark, boot_id=node.boot_id, closed_at=seen, rebooted_at=seen, rearmed=True)
        return Rearm(reason="the node has rebooted", mark=mark)
    # If someone removed the taint by hand, this clears the wait from the mark.
    mark = replace(_opened(node, mark, view, settings), released=mark.released)
    return Leave(reason="the node has no startup taint", mark=mark)


def _decide_closed(
    node: Node, before: GateMark, view: View, now: datetime, settings: Settings
) -> Wait | Open:
    mark = _closed(node, before, view, now, settings)
    since = view.start_of(mark.closed_at or node.created, now)
    found = needs_of(node, mark, view, now, settings)
    needs = tuple(sorted(found, key=lambda need: need.daemon_set))
    awaited = [need for need in needs if need.wait_reason]
    deadline = since + settings.max_wait
    overdue = now >= deadline

    for_restore = settings.wait_for_restore and not node.restored
    waits_for = []
    # Until Karpenter has set the node's labels, we can't know which DaemonSets it needs.
    if node.has_taint(UNREGISTERED_TAINT):
        waits_for.append(f"Karpenter to label the node ({UNREGISTERED_TAINT})")
    if for_restore:
        waits_for.append("taint-preserver to restore the node")
    if awaited and not (overdue and settings.release_after_max_wait):
        waits_for.append(", ".join(map(str, awaited)))
    if view.stale and not waits_for:
        waits_for.append("the watches on DaemonSets and their pods to recover")
    if waits_for:
        moments = (deadline, *(need.until for need in awaited))
        return Wait(
            reason=" and for ".join(waits_for),
            mark=mark,
            since=since,
            needs=needs,
            for_restore=for_restore,
            overdue=overdue,
            until=earliest(*(moment for moment in moments if moment and moment > now)),
        )
    return Open(
        reason=_why_open(needs, awaited, settings),
        mark=_opened(node, mark, view, settings),
        since=since,
        needs=needs,
        first=not (before.released or before.rearmed),
    )


def _why_open(needs: tuple[Need, ...], awaited: list[Need], settings: Settings) -> str:
    if awaited:
        names = ", ".join(map(str, awaited))
        return f"gave up after {format_duration(settings.max_wait)} on {names}"
    if not needs:
        return "the node needs no DaemonSet"
    verb = "is" if len(needs) == 1 else "are"
    return f"{listing(need.daemon_set for need in needs)} {verb} ready"


def _has_rebooted(node: Node, mark: GateMark, settings: Settings) -> bool:
    return bool(mark.boot_id) and _boot_to_keep(node, mark, settings) not in {"", mark.boot_id}


def _boot_to_keep(node: Node, mark: GateMark, settings: Settings) -> str:
    # No boot ID is kept while the setting is off. An old one would close every node that has
    # rebooted since, as soon as someone turned the setting on.
    return (node.boot_id or mark.boot_id) if settings.rearm_on_reboot else ""


def _opened(node: Node, mark: GateMark, view: View, settings: Settings) -> GateMark:
    return GateMark(
        uid=node.uid,
        released=True,
        boot_id=_boot_to_keep(node, mark, settings),
        csi_boots=csi_boots(node, mark, view, settings) if settings.rearm_on_reboot else {},
    )


def _closed(node: Node, mark: GateMark, view: View, now: datetime, settings: Settings) -> GateMark:
    if not mark.closed_at and (mark.released or view.tainted_at):
        # The wait starts when the taint was added. Counted from the Node's creation, it would be
        # overdue at once.
        mark = replace(mark, closed_at=(view.tainted_at or now).replace(microsecond=0))
    if _has_rebooted(node, mark, settings):
        mark = replace(mark, rebooted_at=now.replace(microsecond=0))
    boots = csi_boots(node, mark, view, settings)
    return replace(mark, boot_id=_boot_to_keep(node, mark, settings), csi_boots=boots)


def change_for(node: Node, verdict: Verdict, settings: Settings) -> NodeChange | None:
    """The single write that carries out a verdict, or None if nothing needs to change."""
    annotations = verdict.mark.as_annotation()
    match verdict:
        case Open():
            others = tuple(taint for taint in node.taints if taint.key != settings.taint_key)
            return NodeChange(taints=others, labels=settings.custom_labels, annotations=annotations)
        case Rearm():
            startup = Taint(key=settings.taint_key, effect="NoSchedule")
            return NodeChange(taints=(*node.taints, startup), annotations=annotations)
    return NodeChange(annotations=annotations) if verdict.mark != GateMark.of(node) else None
