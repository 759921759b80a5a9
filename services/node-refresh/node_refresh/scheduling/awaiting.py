"""Keeps each claim until the controllers that lost a pod on its node have recovered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from node_refresh.leader import Leader
from node_refresh.resources.refresh import Claim, Moved, Refresh, Status
from node_refresh.resources.replicas import Lag, Tally, is_readable, pods_of, subject_of
from node_refresh.resources.workloads import WORKLOADS
from nodekeeper_common.clock import earliest
from nodekeeper_common.text import listing

# Only the first that lags is watched, and its status can hide a pod that came and went.
_RECOUNT = timedelta(seconds=15)
# For a controller that we may not read, to replace a pod. An operator may have to elect a leader.
_TO_REPLACE = timedelta(minutes=2)
_BATCH = 5


@dataclass
class _Recovery:
    """What the last look at one claim found. A new leader looks again."""

    lags: dict[Moved, Lag] = field(default_factory=dict)
    next_look: datetime | None = None
    cleared: set[Moved] = field(default_factory=set)
    doubted_since: datetime | None = None

    @property
    def watched(self) -> Moved | None:
        return next(map(subject_of, self.lags), None)


class Awaiting:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._recoveries: dict[str, dict[str, _Recovery]] = {}
        self._watched: dict[str, set[Moved]] = {}
        self._changed: dict[str, set[Moved]] = {}

    async def follow(self, name: str, status: Status) -> Status:
        """The status without the claims whose workloads have recovered."""
        known, tally = self._recoveries.get(name, {}), Tally(self._leader.client)
        claims = [claim for claim in status.nodes if claim.ended]
        recoveries = {claim.id: known.get(claim.id) or _Recovery() for claim in claims}
        self._recoveries[name], now = recoveries, self._leader.clock()
        changed = self._changed.pop(name, ())
        for recovery in recoveries.values():
            if recovery.watched in changed:
                recovery.next_look = None
        for claim in claims:
            recovery = recoveries[claim.id]
            if not (recovery.next_look and now < recovery.next_look <= now + _RECOUNT):
                await _look(claim, recovery, tally)
                recovery.next_look = earliest(now + _RECOUNT, self._doubt(name, claim, recovery))
            if recovery.lags:
                detail = listing(lag.message for lag in recovery.lags.values())
                status = status.with_claim(replace(claim, detail=detail))
            else:
                status = status.without_claim(claim)
        self._watch(name, {each.watched for each in recoveries.values() if each.watched})
        return status

    def next_look(self, refresh: Refresh) -> datetime | None:
        recoveries = self._recoveries.get(refresh.by, {}).values()
        return earliest(*(each.next_look for each in recoveries if each.lags))

    def forget(self, name: str) -> None:
        self._watch(name, set())
        for memory in (self._recoveries, self._watched, self._changed):
            memory.pop(name, None)

    def _doubt(self, name: str, claim: Claim, recovery: _Recovery) -> datetime | None:
        """Stop waiting for pods that nothing has set out to replace. Returns when that will be."""
        leader, lags = self._leader, recovery.lags.values()
        if not lags or any(lag.certain for lag in lags):
            recovery.doubted_since = None
            return None
        now, refresh = leader.clock(), leader.pools.maker(name)
        recovery.doubted_since = since = min(recovery.doubted_since or now, now)
        until = earliest(since + _TO_REPLACE, refresh.recovery_deadline(claim) if refresh else None)
        if not refresh or (until and now < until):
            return until
        what = listing(lag.message for lag in lags)
        message = f"{claim.name}: {what}, and no other pod; taking it as scaled down or deleted"
        kind = leader.cache_of(name).resource
        leader.events.emit(kind, refresh, "NoReplacement", message, warning=True)
        recovery.lags = {}
        return None

    def _watch(self, name: str, subjects: set[Moved]) -> None:
        watches = self._leader.watches
        for each in self._watched.get(name, set()) - subjects:
            watches.close((name, each))
        for each in subjects:
            keep = partial(watches.keep, (name, each), partial(self._wake, name, each))
            if is_readable(each):
                fields = f"metadata.name={each.name}"
                keep(WORKLOADS[each.kind], namespace=each.namespace, fields=fields)
            else:
                keep(pods_of(each), namespace=each.namespace, fields="")
        self._watched[name] = subjects

    def _wake(self, name: str, subject: Moved) -> None:
        self._changed.setdefault(name, set()).add(subject)
        self._leader.wake_refresh(name)


async def _look(claim: Claim, recovery: _Recovery, tally: Tally) -> None:
    """One that lags is enough to go on waiting, so those that were seen ready are read last."""
    moved, lags = (*claim.workloads, *claim.controllers), dict[Moved, Lag]()
    open_ = [each for each in moved if each not in recovery.cleared]
    cleared = [each for each in moved if each in recovery.cleared]
    for batch in (*_batches(open_), *_batches(cleared)):
        lags |= await tally.lagging(batch)
        recovery.cleared = recovery.cleared.union(batch) - lags.keys()
        if any(lag.certain for lag in lags.values()):
            break
    recovery.lags = dict(sorted(lags.items(), key=lambda each: not each[1].certain))


def _batches(moved: Sequence[Moved]) -> Iterator[Sequence[Moved]]:
    return (moved[start : start + _BATCH] for start in range(0, len(moved), _BATCH))
