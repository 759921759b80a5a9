"""The ConfigMap that carries mass outages, and so their cooldown, across a restart."""

from datetime import datetime

import msgspec

from nodekeeper_common import log
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject, ConfigMap
from nodekeeper_common.clock import Clock, parse_time
from nodekeeper_common.runtime.informer import Informer
from oos_operator.control import config_maps
from oos_operator.policy.outages import Outage, Outages

NAME = "oos-operator-outages"
KEY = "outages.json"


class StoredOutages(ApiObject, frozen=True, kw_only=True):
    outages: tuple[Outage, ...] = ()
    problem: str | None = None
    """Why the ConfigMap's content can't be read."""


def parse(text: str) -> tuple[Outage, ...]:
    """Raises ValueError if the text is not a list of outages with plausible times."""
    outages = msgspec.json.decode(text, type=tuple[Outage, ...])
    for moment in (each for outage in outages for each in (outage.began, outage.ended) if each):
        if parse_time(moment.isoformat()) != moment:
            raise ValueError(f"{moment.isoformat()} is not a plausible time with an offset")
    return outages


def _from_wire(config_map: ConfigMap) -> StoredOutages:
    identity = config_map.metadata.identity()
    try:
        return StoredOutages(**identity, outages=parse(config_map.data.get(KEY, "[]")))
    except (ValueError, msgspec.DecodeError) as cause:
        return StoredOutages(**identity, problem=str(cause))


STORED_OUTAGES = resources.CONFIG_MAPS.decoded(ConfigMap, _from_wire)


class OutageStore:
    """Writes when an outage begins or ends, and at no other time."""

    def __init__(
        self,
        client: Client,
        cache: Informer[StoredOutages],
        namespace: str,
        outages: Outages,
        clock: Clock,
    ) -> None:
        self._client, self._cache, self._namespace = client, cache, namespace
        self._outages, self._clock = outages, clock
        self.key = f"{namespace}/{NAME}"

    def stored(self) -> tuple[Outage, ...]:
        stored = self._cache.get(self.key)
        return stored.outages if stored else ()

    async def reconcile(self, key: str) -> datetime | None:
        now, stored = self._clock(), self._cache.get(key)
        current = self._outages.current(now)
        if stored and stored.problem:
            log.warning("replacing an unreadable ConfigMap", configmap=key, error=stored.problem)
        elif current == self._outages.unexpired(self.stored(), now):
            return None
        data = {KEY: msgspec.json.encode(current).decode()}
        await config_maps.store(self._client, self._cache, self._namespace, NAME, data)
        return None
