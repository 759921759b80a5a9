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
class DryRun:
    verdict: Fence | PowerOn | Change


def unless_paused(verdict: Verdict, pause: Blocker | None) -> Verdict:
    """A pause stops new fences and taints. A node that has failed over may still recover."""
    if pause and isinstance(verdict, Fence | AddTaint):
        return Guard.PAUSED.withholds(pause.message, pause.until)
    return verdict


def unless_dry_run(verdict: Verdict, settings: Settings) -> Verdict | DryRun:
    """A removal goes through: even a dry run must not strand a taint that an earlier run added."""
    if isinstance(verdict, RemoveTaint):
        return verdict
    if settings.dry_run and isinstance(verdict, Fence | PowerOn | Change):
        return DryRun(verdict)
    return verdict


def stores_config_maps(settings: Settings) -> bool:
    return not settings.dry_run
