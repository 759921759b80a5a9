"""The ConfigMap that carries mass outages, and so their cooldown, across a restart."""

from datetime import datetime

import msgspec

from nodekeeper_common import log, resources
from nodekeeper_common.client import Client, Patch
from nodekeeper_common.clock import Clock, parse_time
from nodekeeper_common.informer import Informer
from nodekeeper_common.records import Metadata, Record, Wire
from oos_operator.outages import Outage, Outages

NAME = "oos-operator-outages"
KEY = "outages.json"


class OutageRecord(Record, frozen=True, kw_only=True):
    outages: tuple[Outage, ...] = ()
    problem: str | None = None
    """Why it can't be read."""


class _ConfigMap(Wire):
    metadata: Metadata
    data: dict[str, str] = {}


def parse(text: str) -> tuple[Outage, ...]:
    """Raises ValueError."""
    outages = msgspec.json.decode(text, type=tuple[Outage, ...])
    for moment in (each for outage in outages for each in (outage.began, outage.ended) if each):
        if parse_time(moment.isoformat()) != moment:
            raise ValueError(f"{moment.isoformat()} is not a plausible time with an offset")
    return outages


def _record(config_map: _ConfigMap) -> OutageRecord:
    identity = config_map.metadata.identity()
    try:
        return OutageRecord(**identity, outages=parse(config_map.data.get(KEY, "[]")))
    except (ValueError, msgspec.DecodeError) as cause:
        return OutageRecord(**identity, problem=str(cause))


OUTAGE_RECORDS = resources.CONFIG_MAPS.decoded(_ConfigMap, _record)


class OutageRecorder:
    """Writes when an outage begins or ends, and at no other time."""

    def __init__(
        self,
        client: Client,
        records: Informer[OutageRecord],
        namespace: str,
        outages: Outages,
        clock: Clock,
    ) -> None:
        self._client, self._records, self._namespace = client, records, namespace
        self._outages, self._clock = outages, clock
        self.key = f"{namespace}/{NAME}"

    def stored(self) -> tuple[Outage, ...]:
        record = self._records.get(self.key)
        return record.outages if record else ()

    async def reconcile(self, key: str) -> datetime | None:
        now, record = self._clock(), self._records.get(key)
        current = self._outages.current(now)
        if record and record.problem:
            log.warning("replacing an unreadable record", configmap=key, error=record.problem)
        elif current == self._outages.unexpired(self.stored(), now):
            return None
        body = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "labels": {"app.kubernetes.io/name": "oos-operator"}},
            "data": {KEY: msgspec.json.encode(current).decode()},
        }
        # An apply also creates, and unlike a POST it can be granted for one name alone.
        written = await self._client.patch(
            OUTAGE_RECORDS, NAME, body, namespace=self._namespace, how=Patch.APPLY
        )
        self._records.absorb(written)
        return None
