"""Gathers a MyApp's children, decides, and writes."""

from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from myapp_operator import metrics
from myapp_operator.control.children import ChildWriter
from myapp_operator.control.memory import Memory
from myapp_operator.policy.decision import Cause, Delete, Halt, LetGo, Run, decide, owned
from myapp_operator.policy.status import (
    ROLLED_OUT,
    ROLLING_OUT,
    UNDONE,
    refusal,
    status_for,
    undone_status,
)
from myapp_operator.resources.apps import FINALIZER, MY_APPS, MyApp
from myapp_operator.resources.children import Kind
from myapp_operator.resources.pods import TroubledPod
from nodekeeper_common import log
from nodekeeper_common.api import phrases
from nodekeeper_common.clock import Clock, format_time
from nodekeeper_common.errors import ApiError, MissingSubresourceError, UndoneError
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.finalizers import add_finalizer, remove_finalizer
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Index


@dataclass(frozen=True)
class Reconciler:
    apps: Informer[MyApp]
    children: ChildWriter
    troubled_pods: Index[str, TroubledPod]
    events: Events
    clock: Clock
    _memories: dict[str, Memory] = field(default_factory=dict)

    async def reconcile(self, key: str) -> None:
        if app := self.apps.get(key):
            memory = self._memories.setdefault(app.uid, Memory(app.status.adjustments or ()))
            with metrics.reconciling(app, self.apps):
                await self._reconcile(app, memory)

    def forget_deleted(self, old: MyApp | None, new: MyApp | None) -> None:
        if old and not new:
            self._memories.pop(old.uid, None)

    async def _reconcile(self, app: MyApp, memory: Memory) -> None:
        caches = self.children.caches
        found = {kind: cache.get(kind.key_for(app)) for kind, cache in caches.items()}
        verdict = decide(app, found, memory.adjustments)
        if isinstance(verdict, LetGo):
            # The caches may not show a child yet whose creation was never answered.
            for kind, cache in caches.items():
                found[kind] = await cache.refresh(kind.name_for(app), app.namespace)
            verdict = decide(app, found, memory.adjustments)
        match verdict:
            case Run():
                await self._run(app, verdict, memory)
            case Halt(obstacle):
                await self._report(app, obstacle, memory)
            case Delete(children):
                for child in children:
                    await self.children.delete(child)
            case LetGo(reason):
                await remove_finalizer(self.apps, app, FINALIZER)
                log.info("released", myapp=app.key, reason=reason)

    async def _run(self, app: MyApp, verdict: Run, memory: Memory) -> None:
        failure: ApiError | None = None
        try:
            held = await add_finalizer(self.apps, app, FINALIZER)
        except UndoneError as cause:  # The application can run without it.
            failure, held = cause, self.apps.get(app.key) or app
        if (held.uid, held.generation) != (app.uid, app.generation):
            if failure:
                raise failure
            return  # A webhook changed the spec in passing, which has queued another look.
        obstacle = None
        for write in verdict.writes:
            try:
                await self.children.write(held, write, memory)
            except UndoneError as cause:
                failure, obstacle = cause, Cause(UNDONE, str(cause))
            except ApiError as cause:
                if not _is_refusal(cause):
                    raise
                failure, obstacle = failure or cause, obstacle or refusal(str(cause))
        await self._report(held, obstacle or verdict.obstacle, memory)
        if failure:
            raise failure

    async def _report(self, app: MyApp, why: Cause | None, memory: Memory) -> None:
        now, before = self.clock(), memory.as_meant(app.status)
        deployment = self.children.caches[Kind.DEPLOYMENT].get(Kind.DEPLOYMENT.key_for(app))
        pods = self.troubled_pods[app.key]
        status = status_for(replace(app, status=before), owned(app, deployment), pods, why, now)
        status = replace(status, adjustments=memory.adjustments or None)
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
        memory.rewritten = None if stored.status == status else (stored.status, status)
        ready = status.condition("Ready")
        if ready.reason not in {before.condition("Ready").reason, ROLLING_OUT}:
            reason, message = str(ready.reason), str(ready.message)
            self.events.emit(MY_APPS, app, reason, message, warning=reason != ROLLED_OUT)


def _is_refusal(cause: ApiError) -> bool:
    """Whether it will last, so that the status must show it and not go on saying Ready."""
    return cause.refused or phrases.is_from_a_webhook(str(cause))
