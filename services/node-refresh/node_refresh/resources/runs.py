"""When each action last ran on each node. In a ConfigMap, by name, so that it outlasts the Node."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache

import msgspec

from node_refresh.resources.spec import ActionRules
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject, ConfigMap, Wire
from nodekeeper_common.clock import format_micro_time, parse_time
from nodekeeper_common.errors import ConflictError, UndoneError
from nodekeeper_common.runtime.config_maps import apply_config_map
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Store

NAME = "node-refresh-runs"


class Run(Wire):
    at: str
    claim: str = ""

    def within(self, interval: timedelta, now: datetime) -> datetime | None:
        """Until when it keeps its action from running again, if it still does."""
        at = parse_time(self.at)
        return at + interval if at and now < at + interval else None


class Runs(ApiObject, frozen=True, kw_only=True):
    by_node: Mapping[str, str] = {}

    def on(self, node: str) -> Mapping[str, Run]:
        """By action."""
        return _decode(self.by_node.get(node, "{}"))


@lru_cache(maxsize=64)
def _decode(text: str) -> Mapping[str, Run]:
    try:
        return msgspec.json.decode(text, type=dict[str, Run])
    except msgspec.DecodeError:
        return {}  # The next run replaces it, so a bad edit costs one run at most.


RUNS = resources.CONFIG_MAPS.decoded(
    ConfigMap, lambda stored: Runs(**stored.metadata.identity(), by_node=stored.data)
)
_NONE = Runs(name=NAME, uid="")


def runs_in(store: Store[Runs]) -> Runs:
    return next(iter(store), _NONE)


async def store_run(
    client: Client,
    cache: Informer[Runs],
    namespace: str,
    *,
    node: str,
    action: ActionRules,
    claim: str,
    now: datetime,
    keep: timedelta,
) -> None:
    """Raises ConflictError unless the cache had every earlier run. Drops those past `keep`."""
    if (runs := runs_in(cache)) is _NONE:
        labels = {"app.kubernetes.io/name": "node-refresh"}
        runs = await apply_config_map(client, RUNS, namespace, NAME, labels, {})
        cache.absorb(runs)
        if node in runs.by_node:
            raise ConflictError(f"the cache of ConfigMap {NAME} was behind")

    def recent(name: str) -> dict[str, Run]:
        return {what: run for what, run in runs.on(name).items() if run.within(keep, now)}

    data: dict[str, str | None] = {name: None for name in runs.by_node if not recent(name)}
    ours = {**recent(node), str(action): Run(format_micro_time(now), claim)}
    data[node] = msgspec.json.encode(ours).decode()
    if (await cache.patch(runs, {"data": data})).by_node.get(node) != data[node]:
        raise UndoneError(f"admission undid our change to ConfigMap {NAME}")
