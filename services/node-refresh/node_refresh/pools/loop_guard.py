"""The loop guard: under `when`, each action runs at most once on a node in `minIntervalSeconds`.

Its memory is the runs in the node's NodeMaintenances, which are found by the node's name.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from node_refresh.actions import ACTIONS
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.spec import ActionRules, Spec, When
from nodekeeper_common.nodes.node import Node


def barred(when: When | None, records: Iterable[Maintenance], now: datetime) -> dict[str, datetime]:
    """For each action that may not run now, when it may again."""
    found: dict[str, datetime] = {}
    for record in records if when else ():
        earlier = record.spec.refresh and record.spec.refresh.when
        if when and earlier and not _is_new_target(earlier, when):
            for run in record.status.runs:
                if now < (until := run.start_time + when.min_interval):
                    found[str(run.action)] = max(until, found.get(str(run.action), until))
    return found


def _is_new_target(earlier: When, when: When) -> bool:
    return bool(when.node_info_differs) and earlier.node_info_differs != when.node_info_differs


def next_escalation(
    spec: Spec, node: Node, excluded: Sequence[str], *, after: ActionRules
) -> ActionRules | None:
    """The spec's first action after `after` that is not excluded, and can work on the node."""
    names = list(map(str, spec.actions))
    later = spec.actions[names.index(str(after)) + 1 :] if str(after) in names else ()
    allowed = (it for it in later if str(it) not in excluded)
    return next((it for it in allowed if not ACTIONS[it.type].why_unfit(node, it)), None)
