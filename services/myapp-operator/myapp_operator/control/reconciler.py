"""Gathers a MyApp's children, decides, and writes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from myapp_operator import metrics
from myapp_operator.policy.decision import (
    Cause,
    Create,
    Delete,
    Halt,
    LetGo,
    Run,
    Update,
    decide,
    owned,
)
from myapp_operator.policy.status import ROLLED_OUT, ROLLING_OUT, refusal, status_for
from myapp_operator.resources.apps import FINALIZER, MY_APPS, MyApp
from myapp_operator.resources.children import Child, Kind
from myapp_operator.resources.pods import TroubledPod
from nodekeeper_common import log
from nodekeeper_common.api import phrases
from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import Clock, format_time
from nodekeeper_common.errors import ApiError, ConflictError, NotFoundError
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.finalizers import add_finalizer, remove_finalizer
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Index


@dataclass(frozen=True)
class Reconciler:
    client: Client
    apps: Informer[MyApp]
    children: Mapping[Kind, Informer[Child]]
    troubled_pods: Index[str, TroubledPod]
    events: Events
    clock: Clock

    async def reconcile(self, key: str) -> None:
        if app := self.apps.get(key):
            with metrics.reconciling(app, self.apps):
                await self._reconcile(app)

    async def _reconcile(self, app: MyApp) -> None:
        found = {kind: cache.get(kind.key_for(app)) for kind, cache in self.children.items()}
        verdict = decide(app, found)
        if isinstance(verdict, LetGo):
            # The caches may not show a child yet whose creation was never answered.
            for kind, cache in self.children.items():
                found[kind] = await cache.refresh(kind.name_for(app), app.namespace)
            verdict = decide(app, found)
        match verdict:
            case Run():
                await self._run(app, verdict, found[Kind.DEPLOYMENT])
            case Halt(obstacle):
                await self._report(app, found[Kind.DEPLOYMENT], obstacle)
            case Delete(children):
                for child in children:
                    await self._delete(child)
            case LetGo(reason):
                await remove_finalizer(self.apps, app, FINALIZER)
                log.info("released", myapp=app.key, reason=reason)

    async def _run(self, app: MyApp, verdict: Run, deployment: Child | None) -> None:
        decided_on = app.generation
        app = await add_finalizer(self.apps, app, FINALIZER)
        if app.generation != decided_on:
            return  # A webhook changed the spec in passing, which has queued another look.
        refused: ApiError | None = None
        for write in verdict.writes:
            try:
                child = await self._write(app, write)
            except ApiError as cause:
                if not _is_refusal(cause):
                    raise
                refused = refused or cause
            else:
                deployment = child if child and child.kind is Kind.DEPLOYMENT else deployment
        await self._report(app, deployment, refusal(str(refused)) if refused else verdict.obstacle)
        if refused:
            raise refused

    async def _write(self, app: MyApp, write: Create | Update) -> Child | None:
        if isinstance(write, Update):
            kind, done = write.child.kind, "Updated"
            child: Child | None = await self.children[kind].patch(
                write.child, write.patch, undone=lambda _: ()
            )
            if child and child.resource_version == write.child.resource_version:
                return child  # An admission policy put its own values back.
        else:
            kind, done, cache = write.kind, "Created", self.children[write.kind]
            try:
                child = await self.client.create(
                    cache.resource, write.manifest, namespace=app.namespace
                )
            except ConflictError:
                await cache.refresh(kind.name_for(app), app.namespace)
                raise
            cache.absorb(child)
            if not app.status.state:  # Routine for a new MyApp, so not worth a further write.
                log.info("created", myapp=app.key, **{kind.value: kind.name_for(app)})
                return child
        self.events.emit(MY_APPS, app, done, f"{done} {kind.title()} {kind.name_for(app)}")
        return child

    async def _delete(self, child: Child) -> None:
        cache = self.children[child.kind]
        try:
            # Only this version: an orphaning delete may have taken our owner reference off since.
            with suppress(NotFoundError):
                await self.client.delete(
                    cache.resource,
                    child.name,
                    namespace=child.namespace,
                    uid=child.uid,
                    resource_version=child.resource_version,
                )
                log.info("deleted", myapp=child.app_key, **{child.kind.value: child.name})
        except ConflictError:
            await cache.refresh(child.name, child.namespace)
            raise

    async def _report(self, app: MyApp, deployment: Child | None, why: Cause | None) -> None:
        now = self.clock()
        status = status_for(app, owned(app, deployment), self.troubled_pods[app.key], why, now)
        if status == app.status:
            return
        body = {**msgspec.to_builtins(status), "lastUpdated": format_time(now)}
        await self.apps.patch(app, {"status": body}, subresource="status")
        ready = status.condition("Ready")
        if ready.reason not in {app.status.condition("Ready").reason, ROLLING_OUT}:
            reason, message = str(ready.reason), str(ready.message)
            self.events.emit(MY_APPS, app, reason, message, warning=reason != ROLLED_OUT)


def _is_refusal(cause: ApiError) -> bool:
    """Whether it will last, so that the status must show it and not go on saying Ready."""
    return cause.refused or phrases.is_from_a_webhook(str(cause))
