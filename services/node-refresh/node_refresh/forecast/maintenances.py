"""What `nodekeeper status` and `explain` say of NodeMaintenances."""

from datetime import datetime

from msgspec import Struct

from node_refresh.checks.view import View
from node_refresh.resources.maintenance import Maintenance, Stage
from node_refresh.resources.progress import Progress
from node_refresh.resources.refresh import Step
from node_refresh.turn.parking import stays
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service.diagnosis import Explanation
from nodekeeper_common.text import listing


class MaintenanceSummary(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    node: str
    action: str | None
    phase: str
    reason: str | None
    by: str | None
    urgent: bool
    since: datetime | None
    expected_end: datetime | None
    overdue: bool
    message: str

    @classmethod
    def of(cls, it: Maintenance, now: datetime) -> "MaintenanceSummary":
        return cls(
            name=it.name,
            node=it.node_name,
            action=None if it.parks else it.spec.action.type,
            phase=it.status.phase or Stage.PENDING.value,
            reason=it.reason or None,
            by=it.requester or None,
            urgent=it.urgent,
            since=it.created,
            expected_end=it.expected_end,
            overdue=it.is_overdue(now),
            message=_message(it),
        )


def _message(it: Maintenance) -> str:
    return it.status.condition("Progressing").message or "node-refresh has not looked at it yet"


def explain_maintenance(node: Node, progress: Progress | None, view: View) -> Explanation | None:
    """For a node that is parked, or that a NodeMaintenance waits for. Its turn tells the rest."""
    wanting, release = view.pools.maintenances_of(node.name), f"nodekeeper release {node.name}"
    if wanting and not progress:
        return Explanation(
            node=node.name,
            state="waiting",
            since=wanting[0].created,
            will=f"drain it for NodeMaintenance {wanting[0].name}",
            held_by=_message(wanting[0]),
            way_out=f"clear what holds it; or, to give up, {release}",
        )
    if progress and progress.step is Step.PARKED and not stays(node, progress, view.pools):
        will = "give it back: its NodeMaintenance was deleted"
        return Explanation(node=node.name, state="releasing", since=progress.since, will=will)
    if progress and progress.was_parked and (parkers := view.pools.parkers_of(node.name)):
        return Explanation(
            node=node.name,
            state="held",
            since=progress.since,
            will="keep it cordoned",
            held_by=listing(f"NodeMaintenance {each.name} ({each.purpose})" for each in parkers),
            way_out=release,
        )
    return None
