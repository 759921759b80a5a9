"""What a node's Lease says about its kubelet."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.clock import parse_time

NAMESPACE = "kube-node-lease"

_USUAL_SECONDS = 40


class _Spec(Wire):
    renew_time: str | None = None
    lease_duration_seconds: int | None = None


class Lease(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()


LEASES = resources.LEASES.decoded(Lease, lambda lease: lease)


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    read_at: datetime
    """When the Lease was asked for. It can't have lapsed by an answer's being slow."""
    renewed: datetime | None = None
    term: timedelta = timedelta(seconds=_USUAL_SECONDS)
    unbroken_for: timedelta = timedelta()
    """From the first renewal that we saw to this one, with no lapse in between."""

    @classmethod
    def of(cls, lease: Lease | None, read_at: datetime) -> "Heartbeat":
        spec = lease.spec if lease else _Spec()
        term = timedelta(seconds=spec.lease_duration_seconds or _USUAL_SECONDS)
        return cls(read_at=read_at, renewed=parse_time(spec.renew_time), term=term)

    @property
    def expires(self) -> datetime | None:
        return self.renewed + self.term if self.renewed else None

    @property
    def live(self) -> bool:
        return self.expires is not None and self.read_at <= self.expires

    def following(self, last: "Heartbeat | None") -> "Heartbeat":
        """Carry on the run of renewals, unless the Lease may have lapsed since the last read."""
        if not (last and last.live and last.renewed and self.live and self.renewed):
            return self
        gained = self.renewed - last.renewed
        if not timedelta() <= gained <= last.term:
            return self
        return replace(self, unbroken_for=last.unbroken_for + gained)
