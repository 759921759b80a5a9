"""The standings of all nodes of a NodeRefresh. Only a node that has changed is judged again."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

from node_refresh.actions import removes_node
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Result
from node_refresh.api.refresh import Cycle, Refresh
from node_refresh.blockers import Severity
from node_refresh.cluster.caches import Caches
from node_refresh.pools.due_times import DueTimes
from node_refresh.pools.standing import UPCOMING, Question, Standing, State, standing_of
from node_refresh.settings import Settings
from node_refresh.triggers.schedule import next_cycle
from nodekeeper_common.clock import earliest


def cycle_to_judge_by(refresh: Refresh, now: datetime) -> Cycle | None:
    """The open cycle, or the one that is due, or the last. Under `when` none is needed."""
    if refresh.spec.when:
        return None
    if not refresh.cycle and next_cycle(refresh, now).at <= now:
        return UPCOMING
    return refresh.status.cycle


def _place(standing: Standing) -> tuple[tuple[object, ...], str]:
    return standing.rank, standing.name


class Pool:
    def __init__(
        self,
        refresh: Refresh,
        cycle: Cycle | None,
        caches: Caches,
        settings: Settings,
        due_times: DueTimes,
    ) -> None:
        self._refresh, self._cycle, self._caches, self._settings = refresh, cycle, caches, settings
        self.due_times = due_times
        self.members: set[str] = set()
        """The nodes that have the pool's labels. The budget is a share of these."""
        self.standings: dict[str, Standing] = {}
        self.states = Counter[State]()
        self.candidates: dict[str, Standing] = {}
        self.stuck: dict[str, Standing] = {}
        """The nodes that are due, and wait for a retry or for the loop guard."""
        self.passed_over: dict[str, Standing] = {}
        self.unreported: dict[str, Standing] = {}
        self.unhealthy: dict[str, Standing] = {}
        self.done = defaultdict[str, dict[str, Standing]](dict)
        """By the id of the cycle in which they were done."""
        self.deletions: dict[str, Maintenance] = {}
        """For each node's name, the latest record in which this NodeRefresh deleted it."""
        self.last_finished: Maintenance | None = None
        """The record from whose end the cooldown counts."""
        self.next_change: datetime | None = None
        self._changed = {*caches.nodes.keys(), *(it.node_name for it in caches.maintenances)}
        self._queue: list[Standing] = []

    def note_change(self, node: str) -> None:
        self._changed.add(node)

    def update(self, now: datetime) -> None:
        if self.next_change and now >= self.next_change:
            times = {name: it.until for name, it in self.standings.items() if it.until}
            self._changed.update(name for name, until in times.items() if until <= now)
            self.next_change = earliest(*(until for until in times.values() if until > now))
        while self._changed:
            self._judge(self._changed.pop(), now)
        self.due_times.stored_times_were_used()

    @property
    def queue(self) -> list[Standing]:
        """The candidates, in the order in which they start. A copy, which outlasts an await."""
        return self._queue.copy()

    @property
    def up_to_date(self) -> bool:
        return bool(self.members) and self.states[State.DONE] == len(self.standings) > 0

    def progress(self, cycle: Cycle) -> tuple[int, int]:
        """How many nodes this cycle has done, and out of how many."""
        done = self.done.get(cycle.id, {})
        unfinished = sum(it.state is not State.DONE and not it.unreported for it in done.values())
        count = len(done) + cycle.deleted
        left = len(self.standings) - self.states[State.DONE] - len(self.unreported)
        return count, count + left - unfinished

    def question(self, name: str, now: datetime) -> Question:
        node, records = self._caches.nodes.get(name), self._caches.records_of(name)
        return Question(self._refresh, self._cycle, name, node, records, now, self._settings)

    def _judge(self, name: str, now: datetime) -> None:
        asked = self.question(name, now)
        member = asked.node and self._refresh.spec.matches(asked.node)
        (self.members.add if member else self.members.discard)(name)
        self._note_records(asked)
        old, new = self.standings.get(name), standing_of(asked)
        if old == new:
            return
        if old:
            self.states[old.state] -= 1
            for group in self._groups(old):
                del group[name]
            if old.done_in and not self.done[old.done_in]:
                del self.done[old.done_in]
        if new:
            self.states[new.state] += 1
            self.next_change = earliest(self.next_change, new.until)
            for group in self._groups(new):
                group[name] = new
        if old and old.action:
            del self._queue[bisect_left(self._queue, _place(old), key=_place)]
        if new and new.action:
            insort(self._queue, new, key=_place)
        self.due_times.note(name, new, now)

    def _groups(self, standing: Standing) -> Iterator[dict[str, Standing]]:
        yield self.standings
        if standing.action:
            yield self.candidates
        elif standing.unreported:
            yield self.unreported
        elif blocker := standing.blocker:
            yield self.passed_over if blocker.severity is Severity.PASSED_OVER else self.stuck
        if standing.unhealthy:
            yield self.unhealthy
        if standing.done_in:
            yield self.done[standing.done_in]

    def _note_records(self, asked: Question) -> None:
        self.deletions.pop(asked.name, None)
        for record in filter(asked.is_own, asked.records):
            if record.result is Result.SUCCEEDED and removes_node(record.last_action):
                self.deletions[asked.name] = record
            ran = record.result in {Result.SUCCEEDED, Result.FAILED}
            if ran and not (self.last_finished and self.last_finished.order >= record.order):
                self.last_finished = record


class Pools:
    """Keeps the Pool of each NodeRefresh. Tell it of each Node and NodeMaintenance that changes."""

    def __init__(self, caches: Caches, settings: Settings) -> None:
        self._caches, self._settings = caches, settings
        self._pools: dict[str, tuple[object, Pool]] = {}

    def note_change(self, node: str) -> None:
        for _, pool in self._pools.values():
            pool.note_change(node)

    def forget(self, refresh: Refresh) -> None:
        self._pools.pop(refresh.uid, None)

    def of(self, refresh: Refresh, now: datetime) -> Pool:
        cycle = cycle_to_judge_by(refresh, now)
        of_cycle = cycle and (cycle.id, cycle.began, cycle.ended)
        key = (refresh.spec, refresh.generation, refresh.refresh_now, refresh.abort, of_cycle)
        known, pool = self._pools.get(refresh.uid, (None, None))
        if not pool or known != key:
            due_times = pool.due_times if pool else DueTimes(refresh.status)
            earlier: Mapping[str, Standing] = pool.standings if pool else {}
            pool = Pool(refresh, cycle, self._caches, self._settings, due_times)
            pool.update(now)
            for name in earlier.keys() - pool.standings.keys():
                due_times.note(name, None, now)
            self._pools[refresh.uid] = key, pool
        pool.update(now)
        return pool

    def upcoming(self, refresh: Refresh, now: datetime) -> Pool:
        """As `of`, but between two scheduled cycles it shows the next one. This is for `plan`."""
        if refresh.spec.when or refresh.cycle:
            return self.of(refresh, now)
        pool = Pool(refresh, UPCOMING, self._caches, self._settings, DueTimes(refresh.status))
        pool.update(now)
        return pool
