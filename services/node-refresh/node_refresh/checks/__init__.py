"""Checks hold: each is one reason why a node may not start. This is the only place that says so.

The reconciler stops at the first check that holds. `plan`, `explain` and a dry run ask them all.
"""

from collections.abc import Sequence

from node_refresh.checks import (
    arrivals,
    availability,
    budget,
    canary,
    control_plane,
    cooldown,
    equipment,
    failed_action,
    fitness,
    freshness,
    health,
    local_volumes,
    loop_guard,
    own_node,
    pause,
    pods,
    precedence,
    protection,
    readability,
    recovery,
    repair,
    requested,
    room,
    selection,
    spare,
    standby,
    suspension,
    validity,
    window,
    zone,
)
from node_refresh.checks.check import NodeCheck, PoolCheck, ReadingCheck

POOL_CHECKS: Sequence[PoolCheck] = (
    readability.check,
    failed_action.check,
    validity.check,
    recovery.check,
    freshness.check,
    pause.check,
    suspension.check,
    window.check,
    selection.check,
    arrivals.check,
    canary.check,
    health.check_soak,
    cooldown.check,
    budget.check_pool,
    precedence.check_pool,
    ReadingCheck(canary.gather, canary.judge),
    ReadingCheck(equipment.gather, equipment.judge),
    ReadingCheck(health.gather, health.judge),
)
"""Whether a NodeRefresh may start any node. Those that reach furthest come first."""

QUEUE_CHECKS: Sequence[NodeCheck] = (
    availability.check,
    loop_guard.check,
    repair.check,
    protection.check,
    spare.check,
    control_plane.check,
)
"""Whether a node joins the queue. What one reads of other nodes goes in the survey's `_shared`."""

NODE_CHECKS: Sequence[NodeCheck] = (
    precedence.check_node,
    budget.check_node,
    zone.check,
    own_node.check,
    fitness.check,
    ReadingCheck(pods.gather, pods.judge),
    ReadingCheck(local_volumes.gather, local_volumes.judge),
    ReadingCheck(standby.gather, standby.judge),
    ReadingCheck(room.gather, room.judge),
)
"""Whether a node of the queue may start now. One that a reading check makes wait is deferred."""


def maintenance_checks(*, urgent: bool) -> tuple[list[PoolCheck], list[NodeCheck]]:
    """Those for a NodeMaintenance itself, and those for its node."""
    of_itself: list[PoolCheck] = [
        validity.check_maintenance,
        freshness.check,
        pause.check,
        ReadingCheck(equipment.gather, equipment.judge),
        ReadingCheck(health.gather, health.judge),
    ]
    of_its_node: list[NodeCheck] = [requested.check, *QUEUE_CHECKS, *NODE_CHECKS]
    passed: list[object] = [availability.check, precedence.check_node]
    if urgent:
        passed += [
            pause.check,
            budget.check_node,
            zone.check,
            ReadingCheck(room.gather, room.judge),
        ]
    return (
        [check for check in of_itself if check not in passed],
        [check for check in of_its_node if check not in passed],
    )
