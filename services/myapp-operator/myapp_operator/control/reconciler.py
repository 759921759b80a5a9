"""Reconciles one MyApp: reads its children, asks for a verdict, and writes the result."""

from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from msgspec.structs import replace

from myapp_operator import metrics
from myapp_operator.control.app_state import AppState
from myapp_operator.control.children import ChildWriter
from myapp_operator.policy import drain_safety
from myapp_operator.policy.decision import (
    Cause,
    Context,
    Delete,
    Halt,
    RemoveFinalizer,
    Run,
    Update,
    decide,
    owned,
)
from myapp_operator.policy.status import (
    ROLLED_OUT,
    ROLLING_OUT,
    UNDONE,
    refusal,
    status_for,
    undone_status,
    url_of,
)
from myapp_operator.resources.apps import FINALIZER, MY_APPS, MyApp
from myapp_operator.resources.autoscalers import Autoscaler
from myapp_operator.resources.children import Child, Kind
from myapp_operator.resources.pods import TroubledPod
from nodekeeper_common import log
from nodekeeper_common.api import phrases
from nodekeeper_common.clock import Clock, earliest, format_duration, format_time
from nodekeeper_common.errors import ApiError, MissingSubresourceError, UndoneError
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.finalizers import add_finalizer, remove_finalizer
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Index


@dataclass
class Reconciler:
    apps: Informer[MyApp]
    children: ChildWriter
    troubled_pods: Index[str, TroubledPod]
    autoscalers: Index[str, Autoscaler]
    budgets: Index[str, Child]
    events: Events
    clock: Clock
    _states: dict[str, AppState] = field(default_factory=dict)
    _kubernetes_minor: int = 0

    async def reconcile(self, key: str) -> datetime | None:
        if not (app := self.apps.get(key)):
            return None
        state = self._states.setdefault(app.uid, AppState(app.status.adjustments or ()))
        with metrics.reconciling(app, self.apps):
            now = self.clock()
            await self._reconcile(app, state, now)
        loosening = state.shortage.times_out_at if state.shortage else now
        return earliest(state.pod_events.next_look, loosening if loosening > now else None)

    def forget_deleted(self, old: MyApp | None, new: MyApp | None) -> None:
        if old and not new:
            self._states.pop(old.uid, None)

    async def _reconcile(self, app: MyApp, state: AppState, now: datetime) -> None:
        client, caches = self.children.client, self.children.caches
        await state.pod_events.follow(client, list(self.troubled_pods[app.key]), now)
        if app.spec and app.spec.drain_safe and not self._kubernetes_minor:
            self._kubernetes_minor, _ = await client.server()
        found = {kind: cache.get(kind.key_for(app)) for kind, cache in caches.items()}
        context = self._context(app, state, now)
        verdict = decide(app, found, context)
        if isinstance(verdict, RemoveFinalizer):
            # Read the children from the API server, because the caches may not yet show one whose
            # creation got no reply.
            for kind, cache in caches.items():
                found[kind] = await cache.refresh(kind.name_for(app), app.namespace)
            verdict = decide(app, found, context)
        match verdict:
            case Run():
                await self._run(app, verdict, state)
            case Halt(obstacle):
                await self._report(app, obstacle, state)
            case Delete(children):
                for child in children:
                    await self.children.delete(child)
            case RemoveFinalizer(reason):
                await remove_finalizer(self.apps, app, FINALIZER)
                log.info("released", myapp=app.key, reason=reason)

    def _context(self, app: MyApp, state: AppState, now: datetime) -> Context:
        deployment, budget = self._own(app, Kind.DEPLOYMENT), self._own(app, Kind.BUDGET)
        ready = wanted = 0
        if deployment and budget:
            ready, wanted = deployment.rollout.ready_replicas, deployment.replicas
        state.shortage = drain_safety.shortage_now(state.shortage, ready, wanted, now)
        if (most := drain_safety.most_unavailable(state.shortage, now)) > 1:
            message = (
                f"Pods have been missing for {format_duration(drain_safety.SHORTAGE_TIMEOUT)}, "
                "so a drain may take one more"
            )
            self.events.emit(MY_APPS, app, "BudgetLoosened", message, warning=True, once=True)
        return Context(
            accepted=state.adjustments,
            autoscalers=[each.name for each in self.autoscalers[app.key]],
            budgets=self.budgets[app.namespace],
            most_unavailable=most,
            kubernetes=self._kubernetes_minor,
        )

    def _own(self, app: MyApp, kind: Kind) -> Child | None:
        return owned(app, self.children.caches[kind].get(kind.key_for(app)))

    async def _run(self, app: MyApp, verdict: Run, state: AppState) -> None:
        if any(isinstance(write, Update) and write.child.orphan for write in verdict.writes):
            # The MyApp may have been deleted with `--cascade=orphan`, and only the children's
            # caches show it yet. If we adopted the children now, they would be deleted with it.
            live = await self.apps.refresh(app.name, app.namespace)
            if not live or live.uid != app.uid or live.terminating:
                return
        failure: ApiError | None = None
        try:
            held = await add_finalizer(self.apps, app, FINALIZER)
        except UndoneError as cause:  # The application can run without the finalizer.
            failure, held = cause, self.apps.get(app.key) or app
        if (held.uid, held.generation) != (app.uid, app.generation):
            if failure:
                raise failure
            return  # A webhook changed the spec during our write, which has queued the MyApp again.
        obstacle = None
        for step in (*verdict.writes, *verdict.removals):
            try:
                if isinstance(step, Child):
                    await self.children.delete(step)
                else:
                    await self.children.write(held, step, state)
            except UndoneError as cause:
                failure, obstacle = cause, Cause(UNDONE, str(cause))
            except ApiError as cause:
                if not _is_refusal(cause):
                    raise
                failure, obstacle = failure or cause, obstacle or refusal(str(cause))
        await self._report(held, obstacle or verdict.obstacle, state)
        if failure:
            raise failure

    async def _report(self, app: MyApp, why: Cause | None, state: AppState) -> None:
        now, before = self.clock(), state.as_meant(app.status)
        deployment = self._own(app, Kind.DEPLOYMENT)
        pods = state.pod_events.added_to(self.troubled_pods[app.key])
        status = status_for(replace(app, status=before), deployment, pods, why, now)
        url = url_of(app, self._own(app, Kind.INGRESS))
        status = replace(status, url=url, adjustments=state.adjustments or None)
        if app.unreadable_status:
            message = f"Replacing a status that cannot be read: {app.unreadable_status}"
            self.events.emit(MY_APPS, app, "UnreadableStatus", message, warning=True, once=True)
        if status == before:
            return
        body = {**msgspec.to_builtins(status), "lastUpdated": format_time(now)}
        try:
            stored = await self.apps.patch(
                app,
                {"status": body},
                subresource="status",
                undone=lambda stored: undone_status(app, status, stored),
            )
        except MissingSubresourceError as cause:
            self.events.emit(MY_APPS, app, "Refused", str(cause), warning=True, once=True)
            raise
        state.rewritten = None if stored.status == status else (stored.status, status)
        ready = status.condition("Ready")
        if ready.reason not in {before.condition("Ready").reason, ROLLING_OUT}:
            reason, message = str(ready.reason), str(ready.message)
            self.events.emit(MY_APPS, app, reason, message, warning=reason != ROLLED_OUT)


def _is_refusal(cause: ApiError) -> bool:
    """Whether this error will persist, so that the status must show it instead of Ready."""
    return cause.refused or phrases.is_from_a_webhook(str(cause))
