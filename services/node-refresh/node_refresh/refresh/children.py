"""The NodeMaintenance that a NodeRefresh creates for a node."""

from node_refresh.api.maintenance import Origin, Spec, manifest_of
from node_refresh.api.refresh import Refresh
from node_refresh.checks.view import View
from node_refresh.pools.pool import cycle_to_judge_by
from node_refresh.pools.standing import Standing
from node_refresh.triggers import describe
from nodekeeper_common.api.objects import Json

_LONGEST_REASON = 256


def child_manifest(refresh: Refresh, standing: Standing, view: View) -> Json:
    spec, name = refresh.spec, standing.name
    cycle = refresh.cycle or cycle_to_judge_by(refresh, view.now)
    origin = Origin(
        name=refresh.name,
        uid=refresh.uid,
        cycle=cycle.id if cycle else "",
        cause=standing.needs[0].cause if standing.needs else "",
        generation=refresh.generation,
        request=refresh.refresh_now,
        when=spec.when,
        due_since=view.pool(refresh).due_times.found_due(name),
        attempts=standing.attempts,
        exhausted=standing.exhausted,
    )
    child = Spec(
        node_name=name,
        reason=describe(standing.needs)[:_LONGEST_REASON],
        drain=spec.drain,
        action=standing.action or spec.action,
        silence=spec.silence,
        refresh=origin,
    )
    earlier = [it.uid for it in view.caches.records_of(name)[-1:]]
    return manifest_of(child, (refresh.uid, origin.cycle, earlier))
