"""Writes a MyApp's children, and checks what admission made of each write.

A field that comes back with a value of admission's own is adjusted, and we accept it. One that
comes back as it was is undone.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from myapp_operator.control.memory import Memory
from myapp_operator.policy.decision import Create, Update
from myapp_operator.policy.gaps import Gap
from myapp_operator.policy.status import has_taken_effect
from myapp_operator.resources.apps import MY_APPS, MyApp
from myapp_operator.resources.children import Child, Kind, editable
from nodekeeper_common import log
from nodekeeper_common.api.client import Client, Patch
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import ApiError, ConflictError, NotFoundError, UndoneError
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.text import listing

_DRY_RUN = {"dryRun": "All"}


@dataclass(frozen=True)
class ChildWriter:
    client: Client
    caches: Mapping[Kind, Informer[Child]]
    events: Events

    async def write(self, app: MyApp, write: Create | Update, memory: Memory) -> None:
        """Raises UndoneError, and then the cache shows whatever was stored."""
        if isinstance(write, Create):
            done, left = "Created", await self._create(app, write, memory)
        else:
            done, left = "Updated", await self._update(app, write, memory)
        kind, name = write.kind, write.kind.name_for(app)
        undone = memory.undone.pop(kind, ())
        accepted = [gap.accepted() for gap in left if gap not in undone]
        if news := [each.field for each in accepted if each not in memory.adjustments]:
            message = f"Admission set {listing(news)} of {kind.label} {name} its own way"
            self.events.emit(MY_APPS, app, "Adjusted", message)
        memory.adjustments = (*(it for it in memory.adjustments if it.child != kind), *accepted)
        if undone:
            memory.undone[kind] = undone
            raise _undone(app, kind, undone)
        if isinstance(write, Create) and not app.status.state:
            # Routine for a new MyApp, so not worth a further write.
            log.info("created", myapp=app.key, **{kind.value: name})
        elif isinstance(write, Update) and write.child.orphan:
            self.events.emit(MY_APPS, app, "Adopted", f"Took back {kind.label} {name}")
        elif isinstance(write, Create) or not _none_closed(write.gaps, left):
            self.events.emit(MY_APPS, app, done, f"{done} {kind.label} {name}")

    async def delete(self, child: Child) -> None:
        cache = self.caches[child.kind]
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

    async def _create(self, app: MyApp, write: Create, memory: Memory) -> tuple[Gap, ...]:
        """Returns the gaps that the new child has."""
        cache, name = self.caches[write.kind], write.kind.name_for(app)
        # Under another name we would never find it, and would create one after another.
        misnamed = (Gap(write.kind, "metadata.name", None, name),)
        try:
            if memory.undone.get(write.kind) == misnamed:
                reply = await self._post(app, write.kind, write.manifest, dry=True)
                if _name_in(reply) != name:
                    raise _undone(app, write.kind, misnamed)
            reply = await self._post(app, write.kind, write.manifest, dry=False)
        except ConflictError:
            await cache.refresh(name, app.namespace)
            raise
        if _name_in(reply) != name:
            memory.undone[write.kind] = misnamed
            await self.client.delete(cache.resource, _name_in(reply), namespace=app.namespace)
            raise _undone(app, write.kind, misnamed)
        memory.undone.pop(write.kind, None)
        cache.absorb(cache.resource.decode(reply))
        return write.blueprint.gaps(editable(reply))

    async def _update(self, app: MyApp, write: Update, memory: Memory) -> tuple[Gap, ...]:
        """Returns the gaps that are left, and notes in `memory` which of them are undone."""
        child, cache = write.child, self.caches[write.kind]
        if memory.undone.get(write.kind) == write.gaps:
            # Admission may change more than it undoes, so a real retry could roll the pods.
            path = cache.resource.path(child.namespace, child.name)
            reply = await self.client.request(
                "PATCH", path, query=_DRY_RUN, body=write.patch, content_type=Patch.MERGE.value
            )
            if _none_closed(write.gaps, write.blueprint.gaps(editable(reply))):
                raise _undone(app, write.kind, write.gaps)
        stored = await cache.patch(child, write.patch, undone=lambda _: ())
        # Nothing is kept of a child that admission has made a stranger of.
        left = write.blueprint.gaps(stored.manifest()) if stored.manifest() else write.gaps
        stuck = tuple(gap for gap in write.gaps if gap in left)
        # A field that admission always rewrites also comes back as it was. We can tell it from
        # a change that was undone only if a new child would get the same value.
        adjusted = {each.field for each in memory.adjustments if each.child == write.kind}
        doubtful = [gap for gap in stuck if has_taken_effect(app) or gap.field in adjusted]
        if doubtful and stored.owner_uid == app.uid:
            habits = await self._gaps_of_a_new_child(app, write)
            stuck = tuple(gap for gap in stuck if not (gap in doubtful and gap in habits))
        memory.undone[write.kind] = stuck
        return left

    async def _gaps_of_a_new_child(self, app: MyApp, write: Update) -> tuple[Gap, ...]:
        manifest = write.blueprint.new()
        manifest["metadata"]["generateName"] = manifest["metadata"].pop("name")
        try:
            reply = await self._post(app, write.kind, manifest, dry=True)
        except ApiError as cause:
            if not cause.refused:
                raise
            return ()
        return write.blueprint.gaps(editable(reply))

    async def _post(self, app: MyApp, kind: Kind, manifest: Json, *, dry: bool) -> bytes:
        resource = self.caches[kind].resource
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **manifest}
        path = resource.path(app.namespace)
        return await self.client.request("POST", path, query=_DRY_RUN if dry else None, body=body)


def _none_closed(asked: tuple[Gap, ...], left: tuple[Gap, ...]) -> bool:
    return all(gap in left for gap in asked)


def _name_in(reply: bytes) -> str:
    return str(msgspec.json.decode(reply)["metadata"]["name"])


def _undone(app: MyApp, kind: Kind, gaps: tuple[Gap, ...]) -> UndoneError:
    return UndoneError(
        f"admission undid our change to {listing(gap.field for gap in gaps)} of {kind.label} "
        f"{kind.name_for(app)}: "
        "exempt this service from the mutating webhook or policy that does so",
        status=200,
    )
