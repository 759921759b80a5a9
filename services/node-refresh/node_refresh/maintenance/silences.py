"""Keeps an Alertmanager silence for each node that we have cordoned. It never delays the work."""

import json
from datetime import datetime, timedelta

from msgspec import field

from node_refresh.api.maintenance_status import Step
from node_refresh.cluster.caches import Caches
from node_refresh.context import Context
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


def wanted(name: str, caches: Caches) -> dict[str, str | None]:
    """For each label by which this node may have a silence, who wants it. None: it is to end."""
    found: dict[str, str | None] = {}
    for it in caches.open_on(name):
        owner = caches.owner_of(it)
        if it.uses_budget and (silence := owner.spec.silence if owner else it.spec.silence):
            silenced = it.has_node and it.step is not Step.FAILED
            found[silence.node_label] = found.get(silence.node_label) or (
                it.name if silenced else None
            )
    return found


class Silences:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._settled: dict[str, tuple[dict[str, str | None], datetime]] = {}
        """For each node, what Alertmanager was last asked for, and when that is due again."""
        self._labels: dict[str, set[str]] = {}
        """The labels by which each node may have a silence of ours."""

    async def reconcile(self, name: str) -> datetime | None:
        context = self._context
        want, now = wanted(name, context.caches), context.clock()
        if not (labels := self._labels.get(name, set()) | want.keys()):
            return None
        asked, due = self._settled.get(name, (None, now))
        if asked == want and now < due <= now + _RENEW:
            return due
        self._labels[name] = labels
        try:
            if not (server := context.settings.alertmanager):
                raise OutboundError("ALERTMANAGER_URL is not set")
            for label in sorted(labels):
                await _settle(server, label, name, want.get(label))
        except OutboundError as cause:
            if node := context.nodes.get(name):
                message = f"cannot {'keep' if any(want.values()) else 'end'} its silence: {cause}"
                context.events.emit(NODES, node, "SilenceFailed", message, warning=True, once=True)
            due = now + _RETRY
        else:
            due, self._labels[name] = now + _RENEW, set(want)
        if not want:  # A silence that could not be ended runs out by itself.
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
            "comment": f"{name} is cordoned for NodeMaintenance {by}",
        }
        if ours:
            kept = ours.pop()
            body |= {"id": kept.id, "startsAt": kept.starts_at}
        (await server.request("POST", "/api/v2/silences", json=body)).expect_success()
    for each in ours:
        (await server.request("DELETE", f"/api/v2/silence/{each.id}")).expect_success()
