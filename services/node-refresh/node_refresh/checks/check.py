"""What a check is, and how a list of them is asked."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from node_refresh.checks.holds import Caution, NodeHold, Wait
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.request import Request
from nodekeeper_common.blockers import Blocker

Subject = TypeVar("Subject")
Facts = TypeVar("Facts")
H = TypeVar("H", bound=Blocker)


@dataclass(frozen=True)
class ReadingCheck(Generic[Subject, Facts, H]):
    """One that needs more than the caches hold. `gather` only reads, and `judge` is pure."""

    gather: Callable[[Subject, View, Reader], Awaitable[Facts]]
    judge: Callable[[Subject, Facts, View], Iterable[H | Caution]]


Check = Callable[[Subject, View], Iterable[H | Caution]] | ReadingCheck[Subject, Any, H]
PoolCheck = Check[Refresh, Wait]
NodeCheck = Check[Request, NodeHold]


@dataclass
class Assessment(Generic[H]):
    holds: list[H] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)


async def assess(
    checks: Sequence[Check[Subject, H]],
    subject: Subject,
    view: View,
    reader: Reader,
    *,
    stop: bool = False,
) -> Assessment[H]:
    """With `stop`, the checks after the first that holds are not asked."""
    found = Assessment[H]()
    for check in checks:
        if isinstance(check, ReadingCheck):
            answers = check.judge(subject, await check.gather(subject, view, reader), view)
        else:
            answers = check(subject, view)
        for answer in answers:
            if isinstance(answer, Caution):
                found.cautions.append(answer)
            else:
                found.holds.append(answer)
        if stop and found.holds:
            break
    return found


def first_hold(checks: Sequence[Check[Subject, H]], subject: Subject, view: View) -> H | None:
    """As far as the caches can tell."""
    for check in checks:
        for answer in () if isinstance(check, ReadingCheck) else check(subject, view):
            if not isinstance(answer, Caution):
                return answer
    return None
