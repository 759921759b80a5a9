"""What a dry run and a pause leave undone."""

from dataclasses import dataclass

from nodekeeper_common.blockers import Blocker
from oos_operator.policy.verdicts import (
    AddTaint,
    Change,
    Fence,
    Guard,
    PowerOn,
    RemoveTaint,
    Verdict,
)
from oos_operator.settings import Settings


@dataclass(frozen=True)
class Rehearse:
    verdict: Fence | PowerOn | Change


def unless_paused(verdict: Verdict, pause: Blocker | None) -> Verdict:
    """Recoveries go on."""
    if pause and isinstance(verdict, Fence | AddTaint):
        return Guard.PAUSED.holds(pause.message, pause.until)
    return verdict


def applied(verdict: Verdict, settings: Settings) -> Verdict | Rehearse:
    """A removal goes through: even a dry run must not strand a taint that an earlier run added."""
    if isinstance(verdict, RemoveTaint):
        return verdict
    if settings.dry_run and isinstance(verdict, Fence | PowerOn | Change):
        return Rehearse(verdict)
    return verdict


def stores_config_maps(settings: Settings) -> bool:
    return not settings.dry_run
