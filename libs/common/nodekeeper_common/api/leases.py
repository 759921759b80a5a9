"""A Lease, and when it was renewed by the API server's clock instead of its holder's."""

from datetime import datetime

from msgspec import field

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Wire
from nodekeeper_common.clock import parse_time


class LeaseSpec(Wire):
    holder_identity: str | None = None
    renew_time: str | None = None
    lease_duration_seconds: int | None = None


class _Fields(Wire):
    spec: dict[str, object] = field(default_factory=dict, name="f:spec")


class _Manager(Wire):
    time: str | None = None
    fields_v1: _Fields = _Fields()


class _Metadata(Wire):
    name: str = ""
    managed_fields: tuple[_Manager, ...] = ()


class Lease(Wire):
    metadata: _Metadata
    spec: LeaseSpec = LeaseSpec()

    @property
    def renewal_received(self) -> datetime | None:
        """When the API server stored the last renewal, by its own clock.

        An edit of another field, such as a label, does not count as a renewal.
        """
        managers = self.metadata.managed_fields
        dates = (parse_time(each.time) for each in managers if "f:renewTime" in each.fields_v1.spec)
        return max(filter(None, dates), default=None)


LEASES = resources.LEASES.decoded(Lease, lambda lease: lease)
