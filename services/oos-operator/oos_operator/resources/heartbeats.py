"""What a node's Lease says about its kubelet, without a look at the node's own clock."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from nodekeeper_common.api.leases import Lease, LeaseSpec

NAMESPACE = "kube-node-lease"

_USUAL_SECONDS = 40
# The API server rounds its dates down to this.
_STEP = timedelta(seconds=1)


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    read_at: datetime
    """When the request was sent, so that a slow answer can't make a live Lease look expired."""
    renewed: datetime | None = None
    """The latest possible time of the last renewal, by our clock."""
    assumed: bool = False
    """The API server gave no date for the renewal, so `renewed` is when we first read it."""
    renew_time: str | None = None
    """The kubelet's own stamp, which serves only to tell one renewal from the next."""
    term: timedelta = timedelta(seconds=_USUAL_SECONDS)
    renewed_for: timedelta = timedelta()
    """How long we have seen the Lease being renewed without its ever expiring."""

    @classmethod
    def of(
        cls, lease: Lease | None, read_at: datetime, clock_lead: timedelta = timedelta()
    ) -> "Heartbeat":
        """`clock_lead` is how far our clock is ahead of the API server's."""
        spec = lease.spec if lease else LeaseSpec()
        term = timedelta(seconds=spec.lease_duration_seconds or _USUAL_SECONDS)
        heartbeat = cls(read_at=read_at, renew_time=spec.renew_time, term=term)
        if not (lease and spec.renew_time):
            return heartbeat
        received = lease.renewal_received
        if received and received + clock_lead <= read_at + term:
            return replace(heartbeat, renewed=received + clock_lead + _STEP)
        return replace(heartbeat, renewed=read_at, assumed=True)

    @property
    def expires(self) -> datetime | None:
        return self.renewed + self.term if self.renewed else None

    @property
    def live(self) -> bool:
        return self.expires is not None and self.read_at <= self.expires

    def following(self, last: "Heartbeat | None") -> "Heartbeat":
        """Combine this read with the previous one."""
        if not (last and last.renewed and self.renewed):
            return self
        if self.renew_time == last.renew_time:
            known = replace(last, read_at=self.read_at) if self.assumed else self
            return replace(known, renewed_for=last.renewed_for)
        gained = self.renewed - last.renewed
        unbroken = last.live and self.live and timedelta() <= gained <= last.term
        run = last.renewed_for + gained if unbroken else timedelta()
        return replace(self, assumed=False, renewed_for=run)
