"""The chart has provided what the actions and the drain need, before any node is cordoned."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from node_refresh.actions import ACTIONS
from node_refresh.actions.action import Grant, Lack
from node_refresh.checks.holds import Caution, Wait
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh
from nodekeeper_common.api import resources
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.errors import MissingPermissionError

REASON = "NotEnabled"
# Permissions can't be watched.
_RECHECK = timedelta(seconds=30)
_SURGE = Grant(Permission(resources.DEPLOYMENTS, "patch"), "restart Deployments", "surge")

Facts = Lack | MissingPermissionError | None


async def gather(refresh: Refresh, view: View, reader: Reader) -> Facts:
    spec, settings = refresh.spec, reader.settings
    grants = [it for rules in spec.actions for it in ACTIONS[rules.type].grants(settings)]
    try:
        for grant in (*grants, *[_SURGE] * spec.drain.surge):
            if not await reader.may(grant.permission):
                fix = f"set node-refresh.{grant.switch}.enabled=true in the chart"
                return Lack(f"no permission to {grant.to}", fix)
        for rules in spec.actions:
            if lack := await ACTIONS[rules.type].lack(reader.client, rules, settings):
                return lack
        return None
    except MissingPermissionError as cause:
        if reader.account is None:
            raise
        return cause  # Not everyone may ask about another account.


def judge(refresh: Refresh, facts: Facts, view: View) -> Iterator[Wait | Caution]:
    stop = partial(Wait, REASON, until=view.now + _RECHECK, phase=Phase.FAILED, degraded=True)
    if isinstance(facts, Lack):
        yield stop(facts.problem, facts.fix, spells_out=True)
    elif facts:
        yield Caution(REASON, f"cannot check what the chart grants: {facts}")
        if (reported := refresh.status.condition("Ready")).reason == REASON:
            yield stop(reported.message or "", "change the chart's values as the message says")
