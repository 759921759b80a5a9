"""What a dry run and a pause leave undone."""

from dataclasses import dataclass

from nodekeeper_common.holds import Hold
from oos_operator.policy.verdicts import AddTaint, Adopt, ClearMark, Fence, Guard, Verdict
from oos_operator.settings import Settings


@dataclass(frozen=True)
class Rehearse:
    verdict: Fence | AddTaint | Adopt | ClearMark


def unless_paused(verdict: Verdict, pause: Hold | None) -> Verdict:
    """Recoveries go on."""
    if pause and isinstance(verdict, Fence | AddTaint):
        return Guard.PAUSED.holds(pause.message, pause.until)
    return verdict


def applied(verdict: Verdict, settings: Settings) -> Verdict | Rehearse:
    """A removal goes through: even a dry run must not strand a taint that an earlier run added."""
    if settings.dry_run and isinstance(verdict, Fence | AddTaint | Adopt | ClearMark):
        return Rehearse(verdict)
    return verdict


def stores_outages(settings: Settings) -> bool:
    return not settings.dry_run
