"""Connects the parts, and says which change wakes which nodes."""

import asyncio

from nodekeeper_common import log
from nodekeeper_common.clock import format_time
from nodekeeper_common.controller import Controller
from nodekeeper_common.nodes import NODES, Node
from nodekeeper_common.runtime import Runtime
from oos_operator import outage_record
from oos_operator.fence_endpoint import FenceEndpoint
from oos_operator.fencing import Fencer
from oos_operator.lease_reader import LeaseReader
from oos_operator.limits import Limits, holds_control_plane
from oos_operator.outage_record import OUTAGE_RECORDS, OutageRecorder
from oos_operator.outages import Outage, Outages, zones_of
from oos_operator.reconciler import Reconciler
from oos_operator.settings import Settings
from oos_operator.verdicts import Hold
from oos_operator.withheld import Withheld
from oos_operator.writer import Writer


class Operator:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        client, events, clock = runtime.client, runtime.events, runtime.clock
        self._clock = clock
        self.nodes, self.withheld = runtime.watch(NODES), Withheld()
        self._outages, self._limits = Outages(settings), Limits(settings)
        self._leases = LeaseReader(client, clock, on_recovery=lambda: self._wake(Hold.STALE_VIEW))
        self._writer = Writer(
            self.nodes, events, on_void=lambda: self._wake(Hold.CONTROL_PLANE, Hold.PACE)
        )
        self._fencer = Fencer(
            FenceEndpoint(settings.fence_url, settings) if settings.fence_url else None,
            events,
            clock,
            wake=lambda name: self._controller.enqueue(name),
            on_control_plane_free=lambda: self._wake(Hold.CONTROL_PLANE),
        )
        reconciler = Reconciler(
            nodes=self.nodes,
            leases=self._leases,
            outages=self._outages,
            limits=self._limits,
            withheld=self.withheld,
            fencer=self._fencer,
            writer=self._writer,
            events=events,
            clock=clock,
            settings=settings,
        )
        # Declared ahead of the controllers, so that it has caught up before the first decision.
        runtime.while_leading(self._term)
        self._controller: Controller = runtime.control(
            "oos-operator",
            reconciler.reconcile,
            keys=lambda: [*self.nodes.keys(), *self._writer.unsettled()],
        )
        self._recorder = self._record_outages(runtime, settings)
        runtime.spawn("Lease retries", self._leases.run)
        runtime.ready_unless(lambda: self._leases.problem)
        self.nodes.on_change(self._node_changed)
        self.nodes.on_recovery(self._catch_up)
        self._outages.on_change(self._outage_changed)

    def _record_outages(self, runtime: Runtime, settings: Settings) -> OutageRecorder:
        namespace, only_ours = settings.pod_namespace, f"metadata.name={outage_record.NAME}"
        records = runtime.watch(OUTAGE_RECORDS, namespace=namespace, fields=only_ours)
        recorder = OutageRecorder(runtime.client, records, namespace, self._outages, self._clock)
        if not settings.dry_run:
            controller = runtime.control(
                "outage-record", recorder.reconcile, keys=lambda: [recorder.key], workers=1
            )
            records.on_change(controller.enqueue_changed)
            self._outages.on_change(lambda _: controller.enqueue_all())
        return recorder

    async def _term(self) -> None:
        self._catch_up()
        try:
            await asyncio.Event().wait()
        finally:
            self._fencer.forget_all()
            self._leases.forget_all()
            self.withheld.clear()

    def _catch_up(self) -> None:
        self._outages.catch_up(list(self.nodes), self._recorder.stored(), self._clock())
        self._wake(Hold.STALE_VIEW)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._outages.count(old, new)
        self._limits.count(old, new)
        self._controller.enqueue_changed(old, new)
        now = self._clock()
        # Half of a first list can look like any outage.
        if self.nodes.synced.is_set():
            self._outages.review({z for node in (old, new) if node for z in zones_of(node)}, now)
        if old and holds_control_plane(old) and not (new and holds_control_plane(new)):
            self._wake(Hold.CONTROL_PLANE)
        slot = old and self._limits.slot_of(old)
        if slot and slot > now and not (new and self._limits.slot_of(new) == slot):
            self._wake(Hold.PACE)

    def _outage_changed(self, outage: Outage) -> None:
        if not outage.ended:
            log.warning("a mass outage began", place=outage.place)
            return
        log.info("a mass outage ended", place=outage.place, at=format_time(outage.ended))
        for name in self.withheld[Hold.MASS_OUTAGE]:
            if (node := self.nodes.get(name)) and outage.zone in zones_of(node):
                self._controller.enqueue(name, backlog=True)

    def _wake(self, *holds: Hold) -> None:
        for hold in holds:
            for name in self.withheld[hold]:
                self._controller.enqueue(name, backlog=True)
