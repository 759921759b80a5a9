"""When a node that is not Ready has been down for long enough."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from nodekeeper_common.clock import format_duration
from nodekeeper_common.nodes.node import Node
from oos_operator.policy.maintenance import may_be_rebooting
from oos_operator.policy.situation import Situation
from oos_operator.policy.transitions import Transition
from oos_operator.policy.verdicts import Wait
from oos_operator.resources import out_of_service
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator.settings import Settings


@dataclass(frozen=True)
class Timer:
    length: timedelta
    end: datetime


@dataclass(frozen=True, kw_only=True)
class Timers:
    failure: Timer
    shutdown: Timer | None
    """Set only while the cloud reports the machine as shut down."""
    planned: bool
    silent: bool
    """The Lease is stale, so the timers count from the kubelet's last sign of life."""
    need_lease: bool
    """The failure is dated by the node's clock, which may be wrong, so the Lease must be read."""

    @classmethod
    def of(cls, node: Node, situation: Situation, settings: Settings) -> "Timers":
        transition, heartbeat = situation.transition, situation.heartbeat
        guarded = settings.require_stale_lease
        stale = heartbeat if guarded and heartbeat and not heartbeat.live else None

        def timer(length: timedelta) -> Timer:
            end = (
                _end_of_silence(length, transition, stale) if stale else transition.stated + length
            )
            return Timer(length, end)

        usual, grace = settings.not_ready_threshold, settings.planned_reboot_grace
        planned = may_be_rebooting(node, situation) and grace > usual
        reported_off = out_of_service.is_reported_off(node)
        return cls(
            failure=timer(grace if planned else usual),
            shutdown=timer(settings.shutdown_threshold) if reported_off else None,
            planned=planned,
            silent=stale is not None,
            need_lease=guarded and not heartbeat and not transition.known,
        )

    @property
    def ends(self) -> list[datetime]:
        return [timer.end for timer in (self.failure, self.shutdown) if timer]

    def wait(self, now: datetime) -> Wait:
        down = f"has been {'not Ready and silent' if self.silent else 'not Ready'} for less than"
        if self.shutdown and now < self.shutdown.end:
            span = format_duration(self.shutdown.length)
            return Wait(f"it is reported shut down, but {down} {span}", self.shutdown.end)
        planned = ", the grace of a planned reboot" if self.planned else ""
        return Wait(f"it {down} {format_duration(self.failure.length)}{planned}", self.failure.end)


def _end_of_silence(length: timedelta, transition: Transition, stale: Heartbeat) -> datetime:
    renewed = None if stale.assumed else stale.renewed
    end = max(filter(None, (transition.known, renewed)), default=transition.stated) + length
    if transition.known or not transition.first_seen:
        return end
    # We have just started, and the control plane hasn't set Ready to Unknown. The Lease may be
    # stale only because the API server was down as well, so the kubelet gets time to renew it.
    return max(end, transition.first_seen + min(length, stale.term))
