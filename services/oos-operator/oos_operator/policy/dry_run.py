"""What a dry run leaves undone."""

from dataclasses import dataclass

from oos_operator.policy.verdicts import AddTaint, Adopt, ClearMark, Fence, Verdict
from oos_operator.settings import Settings


@dataclass(frozen=True)
class Rehearse:
    verdict: Fence | AddTaint | Adopt | ClearMark


def applied(verdict: Verdict, settings: Settings) -> Verdict | Rehearse:
    """A removal goes through: even a dry run must not strand a taint that an earlier run added."""
    if settings.dry_run and isinstance(verdict, Fence | AddTaint | Adopt | ClearMark):
        return Rehearse(verdict)
    return verdict


def stores_outages(settings: Settings) -> bool:
    return not settings.dry_run
