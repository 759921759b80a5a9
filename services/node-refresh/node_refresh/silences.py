"""Keeps an Alertmanager silence for each node that we hold, never in the work's way."""

import json
from datetime import datetime, timedelta

from msgspec import field

from node_refresh.leader import Leader
from node_refresh.resources.maintenance import maker_named
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import claimant_of, progress_of
from node_refresh.resources.refresh import Step
from nodekeeper_common.api.objects import Json, Wire
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.outbound.server import OutboundError, Server

LASTS = timedelta(minutes=10)
_RENEW, _RETRY = timedelta(minutes=3), timedelta(seconds=30)
_CREATOR = "nodekeeper"


class _Matcher(Wire):
    name: str = ""
    value: str = ""


class _State(Wire):
    state: str = ""


class _Silence(Wire):
    id: str
    matchers: tuple[_Matcher, ...] = ()
    created_by: str = ""
    starts_at: str = ""
    status: _State = field(default_factory=_State)


def silenced_nodes(pools: Pools) -> set[str]:
    """Every node that may need a silence is among these."""
    return {node.name for node in pools.marked()} | {it.node_name for it in pools.maintenances}


def wanted(name: str, pools: Pools) -> dict[str, str | None]:
    """For each label by which this node may have a silence, whose it is. None: it is to end."""
    found: dict[str, str | None] = {}
    node = pools.nodes.get(name)
    if node and (progress := progress_of(node)):
        maker = pools.maker(claimant_of(node) or "")
        if maker and (silence := maker.spec.silence):
            found[silence.node_label] = None if progress.step is Step.FAILED else maker.by
    for each in pools.parkers_of(name):  # Its Node may be gone for a while.
        if each.has_parked and (silence := each.spec.silence):
            found[silence.node_label] = each.by
    return found


class Silences:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._settled: dict[str, tuple[dict[str, str | None], datetime]] = {}
        """For each node, what Alertmanager was last asked for, and when that is due again."""
        self._labels: dict[str, set[str]] = {}
        """Those by which each node may have a silence of ours."""

    async def reconcile(self, name: str) -> datetime | None:
        leader = self._leader
        want, now = wanted(name, leader.pools), leader.clock()
        if not (labels := self._labels.get(name, set()) | want.keys()):
            return None
        asked, due = self._settled.get(name, (None, now))
        if asked == want and now < due <= now + _RENEW:
            return due
        self._labels[name] = labels
        try:
            if not (server := leader.settings.alertmanager):
                raise OutboundError("ALERTMANAGER_URL is not set")
            for label in sorted(labels):
                await _settle(server, label, name, want.get(label))
        except OutboundError as cause:
            if node := leader.nodes.get(name):
                message = f"cannot {'keep' if any(want.values()) else 'end'} its silence: {cause}"
                leader.events.emit(NODES, node, "SilenceFailed", message, warning=True, once=True)
            due = now + _RETRY
        else:
            due, self._labels[name] = now + _RENEW, set(want)
        if not want:  # One that could not be ended runs out by itself.
            self._settled.pop(name, None)
            del self._labels[name]
            return None
        self._settled[name] = want, due
        return due


async def _settle(server: Server, label: str, name: str, by: str | None) -> None:
    """It looks first, so that an earlier leader's silence is renewed, and not doubled."""
    query = [("filter", f"{label}={json.dumps(name)}")]
    answer = await server.request("GET", "/api/v2/silences", query=query)
    ours = [
        each
        for each in answer.decode(list[_Silence])
        if (each.created_by, each.matchers) == (_CREATOR, (_Matcher(label, name),))
        and each.status.state != "expired"
    ]
    if by:
        now = utc_now()  # Alertmanager goes by the true time.
        body: Json = {
            "matchers": [{"name": label, "value": name, "isRegex": False, "isEqual": True}],
            "startsAt": format_time(now - timedelta(minutes=1)),
            "endsAt": format_time(now + LASTS),
            "createdBy": _CREATOR,
            "comment": f"{name} is held by {maker_named(by)}",
        }
        if ours:
            kept = ours.pop()
            body |= {"id": kept.id, "startsAt": kept.starts_at}
        (await server.request("POST", "/api/v2/silences", json=body)).expect_success()
    for each in ours:
        (await server.request("DELETE", f"/api/v2/silence/{each.id}")).expect_success()
