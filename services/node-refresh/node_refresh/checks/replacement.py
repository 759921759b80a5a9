"""Delete stops when a replacement is due for the same cause, or it would never end."""

from collections.abc import Iterator

from node_refresh.api.maintenance import Maintenance
from node_refresh.api.refresh import Phase, Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import View
from node_refresh.pools.standing import Standing, State
from node_refresh.triggers import age, describe, versions
from nodekeeper_common.text import listing


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    if not ((when := refresh.spec.when) and (deletions := view.pool(refresh).deletions)):
        return
    # Under a `when` that has been corrected, the earlier deletions prove nothing.
    records = [it for it in deletions.values() if it.spec.refresh and it.spec.refresh.when == when]
    if not (first := min((it.status.cordon_time or it.created for it in records), default=None)):
        return
    for standing in view.pool(refresh).standings.values():
        node = standing.needs and view.caches.nodes.get(standing.name)
        if not node or node.created < first.replace(microsecond=0):
            continue
        if replaced := [it.name for it in records if _replaces(standing, it, refresh, view)]:
            yield Blocker(
                "ReplacementDue",
                f"stopped, since {standing.name} replaced a node that Delete removed, and is due "
                f"for the same cause: {describe(standing.needs)}",
                "correct spec.when, or the new machines; to go on regardless, run kubectl delete "
                f"nodemaintenance {listing(replaced, limit=20).replace(', ', ' ')}",
                phase=Phase.FAILED,
                scope=Scope.EVERYTHING,
                degraded=True,
                stalls=False,
            )
            return


def _replaces(standing: Standing, record: Maintenance, refresh: Refresh, view: View) -> bool:
    """Whether the node was created for the one that this record deleted, with the same need."""
    node, when = view.caches.nodes.get(standing.name), refresh.spec.when
    if not (node and when) or record.cause == age.CAUSE or standing.state is State.SKIPPED:
        return False
    # Karpenter can start the new machine during the drain, as soon as a pod has no place.
    began = (record.status.cordon_time or record.created).replace(microsecond=0)
    if not began <= node.created <= record.order[0] + when.min_interval:
        return False
    # A patch or a label that comes days later is a new need. A wrong version never is.
    found = view.pool(refresh).due_times.found_due(node.name) or view.now
    return any(
        need.cause == record.cause
        and (
            need.cause == versions.CAUSE or (need.since or found) < node.created + when.min_interval
        )
        for need in standing.needs
    )
