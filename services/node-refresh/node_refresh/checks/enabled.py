"""The chart has enabled what the actions and the drain need, before any node is cordoned."""

from collections.abc import Iterator, Sequence
from functools import partial

from node_refresh.actions import ACTIONS
from node_refresh.actions.action import Grant, Missing
from node_refresh.api.refresh import Phase, Refresh
from node_refresh.api.spec import ActionRules
from node_refresh.blockers import Blocker, Risk
from node_refresh.checks.reader import KEPT_FOR, Reader
from node_refresh.checks.view import Request, View
from nodekeeper_common.api import resources
from nodekeeper_common.api.permissions import Permission, refused_verbs
from nodekeeper_common.errors import MissingPermissionError

REASON = "NotEnabled"
_SURGE = Grant(Permission(resources.DEPLOYMENTS, "patch"), "restart Deployments", "surge")

Facts = Missing | MissingPermissionError | None


async def gather_for_pool(refresh: Refresh, view: View, reader: Reader) -> Facts:
    return await _gather(refresh.spec.actions, view, reader, surge=refresh.spec.drain.surge)


async def gather(request: Request, view: View, reader: Reader) -> Facts:
    if request.owner:  # Its NodeRefresh has asked already.
        return None
    actions = [request.action] if request.action else []
    return await _gather(actions, view, reader, surge=request.drain.surge)


async def _gather(
    actions: Sequence[ActionRules], view: View, reader: Reader, *, surge: bool
) -> Facts:
    client, settings = reader.client, view.settings
    grants = [it for rules in actions for it in ACTIONS[rules.type].grants(settings)]
    try:
        for grant in (*grants, *[_SURGE] * surge):
            ask = partial(refused_verbs, client, grant.permission, reader.account)
            if await reader.remember(grant.switch, ask):
                fix = f"set node-refresh.{grant.switch}.enabled=true in the chart"
                return Missing(f"no permission to {grant.to}", fix)
        for rules in actions:
            look = partial(ACTIONS[rules.type].missing, client, rules, settings)
            if missing := await reader.remember(rules, look):
                return missing
    except MissingPermissionError as cause:
        if reader.account is None:
            raise
        return cause  # Not every user of the command may ask about another account.
    return None


def judge(subject: object, view: View, facts: Facts) -> Iterator[Blocker | Risk]:
    if isinstance(facts, Missing):
        # Permissions can't be watched, so we look again.
        yield Blocker(REASON, *facts, view.now + KEPT_FOR, phase=Phase.FAILED, degraded=True)
    elif facts:
        yield Risk(REASON, f"cannot check what the chart grants: {facts}")


def judge_pool(refresh: Refresh, view: View, facts: Facts) -> Iterator[Blocker | Risk]:
    yield from judge(refresh, view, facts)
    reported = refresh.status.condition("Ready")
    if isinstance(facts, MissingPermissionError) and reported.reason == REASON:
        yield Blocker(REASON, reported.message or "", phase=Phase.FAILED, degraded=True)
