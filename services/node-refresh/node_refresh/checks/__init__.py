"""Checks: each is one reason why a node may not start.

The reconcilers stop at the first check that blocks. `plan`, `explain` and a dry run ask them all.
"""

from collections.abc import Sequence

from node_refresh.api.refresh import Refresh
from node_refresh.checks import (
    availability,
    budget,
    canary,
    control_plane,
    cooldown,
    do_not_disrupt,
    enabled,
    failures,
    health,
    local_volumes,
    order,
    own_node,
    pause,
    pods,
    precedence,
    recovery,
    repair,
    replacement,
    room,
    stale_view,
    validity,
    version_skew,
    window,
    zone,
)
from node_refresh.checks.check import Check
from node_refresh.checks.view import Request

POOL_CHECKS: Sequence[Check[Refresh]] = (
    Check(validity.check_pool),
    Check(failures.check_pool),
    Check(replacement.check_pool),
    Check(stale_view.check_pool),
    Check(recovery.check_pool),
    Check(pause.check_pool),
    Check(window.check_pool),
    Check(validity.check_selection),
    Check(order.check_pool),
    Check(canary.check_pool),
    Check(health.check_soak),
    Check(cooldown.check_pool),
    Check(budget.check_pool),
    Check(precedence.check_pool),
    Check(canary.judge_soak, canary.gather),
    Check(enabled.judge_pool, enabled.gather_for_pool),
    Check(health.judge_pool, health.gather_for_pool),
)
"""Whether a NodeRefresh may create a NodeMaintenance now. The widest scope comes first."""

ADMISSION: Sequence[Check[Request]] = (
    Check(stale_view.check),
    Check(pause.check),
    Check(availability.check),
    Check(failures.check),
    Check(repair.check),
    Check(do_not_disrupt.check),
    Check(control_plane.check),
    Check(version_skew.check),
    Check(order.check_after_abort),
    Check(precedence.check),
    Check(budget.check),
    Check(availability.check_spare),
    Check(zone.check),
    Check(own_node.check),
    Check(enabled.judge, enabled.gather),
    Check(pods.judge, pods.gather),
    Check(local_volumes.judge, local_volumes.gather),
    Check(room.judge, room.gather),
    Check(health.judge, health.gather),
)
"""Whether a node may be cordoned now, whoever asks. Each check says if `urgent` passes it."""

BEFORE_ACTION: Sequence[Check[Request]] = (
    Check(local_volumes.judge, local_volumes.gather),
    Check(canary.judge_action, canary.gather_for_action),
    Check(health.judge, health.gather_for_action),
)
"""Asked again of a drained node before its action, because a drain can take long."""
