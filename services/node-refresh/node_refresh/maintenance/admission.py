"""The one admission. It goes through the pending NodeMaintenances in order, one at a time."""

from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.api.maintenance import FINALIZER, MAINTENANCES, Maintenance
from node_refresh.api.maintenance_status import Step
from node_refresh.api.status_writes import write_maintenance_status
from node_refresh.blockers import Blocker, Risk
from node_refresh.checks import ADMISSION, POOL_CHECKS
from node_refresh.checks.check import Findings, first_blocker, run_checks
from node_refresh.checks.view import View
from node_refresh.context import Context
from node_refresh.maintenance.decisions import Rest
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.report import reported
from node_refresh.maintenance.steps import decide
from node_refresh.maintenance.transitions import taking, with_status
from node_refresh.maintenance.withdrawal import why_withdrawn
from node_refresh.pools.standing import retry_delay
from node_refresh.stalls import StallTimer, next_look
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.errors import ApiError, ConflictError, NotFoundError
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.runtime.finalizers import add_finalizer
from nodekeeper_common.text import listing

KEY = "pending"
_LONGEST_RETRY = timedelta(minutes=15)


class Admission:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._stalls: dict[str, StallTimer] = {}

    async def reconcile(self, _: str) -> datetime | None:
        context, wakes, errors = self._context, [], []
        unhealthy = context.view().unhealthy

        def place(it: Maintenance) -> tuple[bool, bool, bool, datetime, str]:
            repair = it.routine and it.node_name in unhealthy
            return not it.spec.urgent, not repair, it.routine, it.created, it.name

        waiting = sorted(context.caches.pending, key=place)
        self._stalls = {it.uid: self._stalls.get(it.uid) or StallTimer() for it in waiting}
        for each in waiting:
            it = context.maintenances.get(each.name)
            if not it or it.uid != each.uid or it.step is not Step.PENDING or it.deleting:
                continue
            try:
                wakes.append(await self._consider(it))
            except ApiError as cause:
                errors.append(cause)
        if errors:
            raise errors[0]
        return earliest(*wakes)

    async def _consider(self, it: Maintenance) -> datetime | None:
        context = self._context
        f = Facts(it, context.view())
        if decide(f) != Rest():
            return None  # The step table has something to do first, such as a skip.
        if context.settings.dry_run:
            context.events.would(MAINTENANCES, it, f"cordon and drain {it.node_name}")
            return None
        it = await add_finalizer(context.maintenances, it, FINALIZER)
        began, found = context.clock(), await self._check(it)
        f = Facts(it, context.view())
        if f.node and not found.blockers:
            await self._admit(with_status(f, taking(f, f.node, Step.ADMITTED)), it, found.risks)
        elif it.routine:
            # Its NodeRefresh makes one only when there is a place, and will make another.
            with suppress(NotFoundError, ConflictError):
                await context.client.delete(
                    MAINTENANCES, it.name, uid=it.uid, resource_version=it.resource_version
                )
            context.reader.forget()
        elif found.blockers:
            return earliest(
                await self._report(f, found.blockers[0]), next_look(began, context.clock())
            )
        return None

    async def _check(self, it: Maintenance) -> Findings:
        context = self._context
        if blocker := blocker_from_caches(it, context.view()):
            return Findings([blocker])
        await context.read_pause()
        f, reader = Facts(it, context.view()), context.fresh_reader()
        found = Findings()
        if f.owner and it.routine:
            found = await run_checks(POOL_CHECKS, f.owner, f.view, context.reader)
        if f.node and not found.blockers:
            found = await run_checks(ADMISSION, f.request(f.node), f.view, reader)
        # Anything in the caches may have changed during those reads.
        if not found.blockers and (blocker := blocker_from_caches(it, context.view())):
            return Findings([blocker])
        return found

    async def _admit(self, f: Facts, stored: Maintenance, risks: list[Risk]) -> None:
        context = self._context
        it = await write_maintenance_status(context.maintenances, stored, reported(f))
        if it.by_hand and not stored.status.phase:
            context.announce(it, "MaintenanceRequested", it.purpose)
        for reason in dict.fromkeys(each.reason for each in risks):
            what = listing(each.message for each in risks if each.reason == reason)
            context.announce(
                it, reason, f"{what}; trying all the same", warning=True, audience=Audience.HISTORY
            )

    async def _report(self, f: Facts, blocker: Blocker) -> datetime | None:
        context, stored = self._context, f.it
        f = with_status(f, replace(f.status, queued=blocker.keeps_place))
        it = await write_maintenance_status(context.maintenances, stored, reported(f, blocker))
        if not stored.status.phase:
            context.announce(it, "MaintenanceRequested", it.purpose)
        if stored.status.condition("Progressing").reason != blocker.reason:
            context.events.emit(
                MAINTENANCES,
                it,
                blocker.reason,
                blocker.text,
                node=it.node_name,
                audience=blocker.audience,
            )
        context.tell_pod(blocker, it.mark_name)
        stalled, stalls_at = self._stalls[it.uid].note(blocker, it.step, f.now)
        if stalled:
            context.announce(it, "Stalled", f"blocked for an hour: {blocker.text}", warning=True)
        return earliest(blocker.until, stalls_at)


def blocker_from_caches(it: Maintenance, view: View) -> Blocker | None:
    """What blocks a pending NodeMaintenance, as far as that takes no request to find."""
    f = Facts(it, view)
    if it.problem:
        return Blocker("InvalidSpec", it.problem, f"kubectl edit nodemaintenance {it.name}")
    if not f.node:
        return Blocker("NodeNotFound", f"there is no Node {it.node_name}")
    if it.routine and (why := why_withdrawn(f, f.node)):
        return Blocker("Withdrawn", why)
    status = it.status
    # Any change to the spec ends the wait after a drain that was undone.
    if status.outcome and status.attempts and it.generation == status.observed_generation:
        retry_at = status.outcome.time + retry_delay(status.attempts, _LONGEST_RETRY)
        if view.now < retry_at:
            message = f"{status.outcome.message}; trying again at {format_time(retry_at)}"
            return Blocker("DrainUndone", message, until=retry_at, audience=Audience.EVENT)
    return first_blocker(ADMISSION, f.request(f.node), view)
