"""Checks hold: each is one reason why a node may not start. This is the only place that says so.

The reconciler stops at the first check that holds. `plan`, `explain` and a dry run ask them all.
"""

from collections.abc import Sequence

from node_refresh.checks import (
    arrivals,
    availability,
    budget,
    cooldown,
    equipment,
    failed_action,
    fitness,
    freshness,
    own_node,
    pods,
    readability,
    recovery,
    selection,
    spare,
    standby,
    suspension,
    validity,
    window,
)
from node_refresh.checks.check import NodeCheck, PoolCheck, ReadingCheck

POOL_CHECKS: Sequence[PoolCheck] = (
    readability.check,
    failed_action.check,
    validity.check,
    recovery.check,
    freshness.check,
    suspension.check,
    window.check,
    selection.check,
    arrivals.check,
    cooldown.check,
    budget.check_pool,
    ReadingCheck(equipment.gather, equipment.judge),
)
"""Whether a NodeRefresh may start any node. Those that reach furthest come first."""

QUEUE_CHECKS: Sequence[NodeCheck] = (
    availability.check,
    spare.check,
)
"""Whether a node joins the queue. Answers are kept until a node of the pool or a claim changes."""

NODE_CHECKS: Sequence[NodeCheck] = (
    budget.check_node,
    own_node.check,
    fitness.check,
    ReadingCheck(pods.gather, pods.judge),
    ReadingCheck(standby.gather, standby.judge),
)
"""Whether a node of the queue may start now."""
