"""The pause: a ConfigMap under which nothing disruptive starts. That it exists is enough."""

from collections.abc import Iterable
from datetime import datetime

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject, ConfigMap
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.clock import format_time, parse_time

NAME = "nodekeeper-pause"
REASON = "Paused"
LONGEST_TEXT = 256


class Pause(ApiObject, frozen=True, kw_only=True):
    since: datetime | None = None
    reason: str = ""
    by: str = ""
    until: datetime | None = None

    def in_force(self, now: datetime) -> bool:
        return self.until is None or now < self.until

    @property
    def blocker(self) -> Blocker:
        message = "paused" + (f" by {self.by}" if self.by else "")
        message += f" until {format_time(self.until)}" if self.until else ""
        message += f": {self.reason}" if self.reason else ""
        return Blocker(REASON, message, "nodekeeper resume", self.until)


def _from_wire(stored: ConfigMap) -> Pause:
    data = stored.data
    return Pause(
        **stored.metadata.identity(),
        since=stored.metadata.creation_timestamp,
        reason=data.get("reason", "").strip()[:LONGEST_TEXT],
        by=data.get("by", "").strip()[:LONGEST_TEXT],
        until=parse_time(data.get("until")),
    )


PAUSES = resources.CONFIG_MAPS.decoded(ConfigMap, _from_wire)


def pause_among(pauses: Iterable[Pause], now: datetime) -> Blocker | None:
    return next((each.blocker for each in pauses if each.in_force(now)), None)


async def read_pause(client: Client, namespace: str, now: datetime) -> Blocker | None:
    found = await client.find(PAUSES, NAME, namespace=namespace)
    return pause_among([found] if found else [], now)


def pause_permission(namespace: str) -> Permission:
    return Permission(resources.CONFIG_MAPS, "get list watch", namespace, NAME)
