"""What a check is, and how a list of them is run."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from node_refresh.blockers import Blocker, Risk
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View

S = TypeVar("S")


@dataclass(frozen=True)
class Check(Generic[S]):
    """`judge` is pure. `gather` reads its third input, if it needs more than the caches."""

    judge: Callable[..., Iterable[Blocker | Risk]]
    gather: Callable[[S, View, Reader], Awaitable[Any]] | None = None


@dataclass
class Findings:
    blockers: list[Blocker] = field(default_factory=list)
    risks: list[Risk] = field(default_factory=list)


async def run_checks(
    checks: Sequence[Check[S]], subject: S, view: View, reader: Reader, *, all_: bool = False
) -> Findings:
    """Stops after the first check that blocks, unless `all_`."""
    found = Findings()
    for check in checks:
        gathered = [await check.gather(subject, view, reader)] if check.gather else []
        for answer in check.judge(subject, view, *gathered):
            if isinstance(answer, Risk):
                found.risks.append(answer)
            else:
                found.blockers.append(answer)
        if found.blockers and not all_:
            break
    return found


def first_blocker(checks: Sequence[Check[S]], subject: S, view: View) -> Blocker | None:
    """Runs only the checks that have nothing to gather."""
    answers = (it for check in checks if not check.gather for it in check.judge(subject, view))
    return next((it for it in answers if isinstance(it, Blocker)), None)
