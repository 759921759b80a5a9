"""Which action a due node gets. This is the loop guard: each runs once in `minIntervalSeconds`."""

from datetime import datetime, timedelta

from node_refresh.actions import ACTIONS
from node_refresh.resources.progress import Result, outcomes_of
from node_refresh.resources.request import NO_ACTION_LEFT, Remedy
from node_refresh.resources.runs import Runs
from node_refresh.resources.spec import Spec
from node_refresh.triggers.needs import Needs, describe
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.node import Node

# No turn ends so once an action has begun.
_CALLED_OFF = {Result.INTERRUPTED, Result.TIMEOUT, Result.BLOCKED}


def barred(
    spec: Spec, node: Node, runs: Runs, now: datetime, *, claim: str | None = None
) -> dict[int, datetime]:
    """By rung, until when each action may not run. A run stored by `claim` is yet to begin."""
    if not (spec.when and (ran := runs.on(node.name))):
        return {}
    interval = timedelta(seconds=spec.when.min_interval_seconds)
    # A turn can be called off, as by a pause, between the storing of its run and the action.
    unbegun = {claim, *(it.claim for it in outcomes_of(node).values() if it.result in _CALLED_OFF)}
    return {
        rung: until
        for rung, action in enumerate(spec.actions)
        if (run := ran.get(str(action))) and run.claim not in unbegun
        if (until := run.within(interval, now))
    }


def next_rung(spec: Spec, node: Node, runs: Runs, now: datetime, *, after: int) -> int | None:
    """The first entry of the escalation that may run on this node, and can work there."""
    taken = barred(spec, node, runs, now)
    for rung, action in enumerate(spec.actions):
        fit = not ACTIONS[action.type].why_unfit(node, action)
        if rung > after and rung not in taken and fit:
            return rung
    return None


def remedy_for(spec: Spec, node: Node, needs: Needs, runs: Runs, now: datetime) -> Remedy | None:
    """None unless the node is due."""
    if node.name not in needs.due:
        return None
    need, sick = describe(needs.due[node.name]), node.name in needs.sick
    if 0 not in (taken := barred(spec, node, runs, now)):
        return Remedy(need=need, sick=sick)
    again = f"{need}, and {spec.action} may not run on it again before {format_time(taken[0])}"
    if not sick:
        return Remedy(need=need, again=again, until=taken[0])
    rung = next_rung(spec, node, runs, now, after=0) or NO_ACTION_LEFT
    follows = "it is held as failed" if rung == NO_ACTION_LEFT else f"{spec.actions[rung]} is next"
    again = f"{again}, so {follows}"
    return Remedy(need=need, sick=True, rung=rung, again=again, until=min(taken.values()))
