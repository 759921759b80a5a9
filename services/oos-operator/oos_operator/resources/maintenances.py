"""The NodeMaintenances that are open, which means that their node has not been given back."""

from datetime import datetime

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire
from nodekeeper_common.errors import NotFoundError


class Maintenance(ApiObject, frozen=True, kw_only=True):
    node: str
    created: datetime | None = None
    is_hold: bool = True
    """It has no action, so a person is working on the machine."""
    evicts: bool = True
    pods_left: frozenset[str] = frozenset()

    def leaves(self, pod: str) -> bool:
        """Whether it chose to leave the pod `namespace/name` on the node."""
        return not self.evicts or pod in self.pods_left


class _Drain(Wire):
    evict: bool = True


class _Action(Wire):
    pass


class _Spec(Wire):
    node_name: str = ""
    action: _Action | None = None
    drain: _Drain = _Drain()


class _Status(Wire):
    phase: str = ""
    release_time: str | None = None
    pods_left: frozenset[str] | None = None


class _Maintenance(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _if_open(wire: _Maintenance) -> Maintenance | None:
    if wire.status.release_time or wire.status.phase == "Complete":
        return None
    return Maintenance(
        **wire.metadata.identity(),
        node=wire.spec.node_name,
        created=wire.metadata.creation_timestamp,
        is_hold=wire.spec.action is None,
        evicts=wire.spec.drain.evict,
        pods_left=wire.status.pods_left or frozenset(),
    )


OPEN_MAINTENANCES = resources.NODE_MAINTENANCES.decoded(_Maintenance, _if_open)


async def list_open_maintenances(client: Client) -> list[Maintenance]:
    try:
        return await client.list(OPEN_MAINTENANCES, complete=True)
    except NotFoundError:  # Without node-refresh, the CRD may not be installed.
        return []
