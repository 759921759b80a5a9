"""Writes a MyApp's children, and checks whether admission changed each write.

If admission gives a field a value of its own, we call the field adjusted, and accept it. If the
field comes back with its old value, the write was undone.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from myapp_operator.control.app_state import AppState
from myapp_operator.policy.decision import Create, Update
from myapp_operator.policy.diffs import FieldDiff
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

    async def write(self, app: MyApp, write: Create | Update, state: AppState) -> None:
        """Create or update one child. After an UndoneError, the cache shows what was stored."""
        if isinstance(write, Create):
            done, left = "Created", await self._create(app, write, state)
        else:
            done, left = "Updated", await self._update(app, write, state)
        kind, name = write.kind, write.kind.name_for(app)
        undone = state.undone.pop(kind, ())
        accepted = [diff.accepted() for diff in left if diff not in undone]
        if news := [each.field for each in accepted if each not in state.adjustments]:
            message = f"Admission changed {listing(news)} of {kind.label} {name}"
            self.events.emit(MY_APPS, app, "Adjusted", message)
        state.adjustments = (*(it for it in state.adjustments if it.child != kind), *accepted)
        if undone:
            state.undone[kind] = undone
            raise _undone(app, kind, undone)
        if isinstance(write, Create) and not app.status.state:
            # This is routine for a new MyApp, so it is logged without the cost of an Event.
            log.info("created", myapp=app.key, **{kind.value: name})
        elif isinstance(write, Update) and write.child.orphan:
            self.events.emit(MY_APPS, app, "Adopted", f"Adopted {kind.label} {name}")
        elif isinstance(write, Create) or not _none_resolved(write.diffs, left):
            self.events.emit(MY_APPS, app, done, f"{done} {kind.label} {name}")

    async def delete(self, child: Child) -> None:
        cache = self.caches[child.kind]
        try:
            # Delete only this version. A deletion with `--cascade=orphan` may have removed our
            # owner reference since we read it.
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

    async def _create(self, app: MyApp, write: Create, state: AppState) -> tuple[FieldDiff, ...]:
        """Create the child, and return how the stored object differs from what we asked for."""
        cache, name = self.caches[write.kind], write.kind.name_for(app)
        # If admission renames the child, we would never find it, and would create one after
        # another.
        misnamed = (FieldDiff(write.kind, "metadata.name", None, name),)
        try:
            if state.undone.get(write.kind) == misnamed:
                reply = await self._post(app, write.kind, write.manifest, dry=True)
                if _name_in(reply) != name:
                    raise _undone(app, write.kind, misnamed)
            reply = await self._post(app, write.kind, write.manifest, dry=False)
        except ConflictError:
            await cache.refresh(name, app.namespace)
            raise
        if _name_in(reply) != name:
            state.undone[write.kind] = misnamed
            await self.client.delete(cache.resource, _name_in(reply), namespace=app.namespace)
            raise _undone(app, write.kind, misnamed)
        state.undone.pop(write.kind, None)
        cache.absorb(cache.resource.decode(reply))
        return write.desired.diffs(editable(reply))

    async def _update(self, app: MyApp, write: Update, state: AppState) -> tuple[FieldDiff, ...]:
        """Patch the child, and return the remaining differences. `state` notes the undone ones."""
        child, cache = write.child, self.caches[write.kind]
        if state.undone.get(write.kind) == write.diffs:
            # Try a dry run first. Admission may also change other fields, so a real retry could
            # restart the pods.
            path = cache.resource.path(child.namespace, child.name)
            reply = await self.client.request(
                "PATCH", path, query=_DRY_RUN, body=write.patch, content_type=Patch.MERGE.value
            )
            if _none_resolved(write.diffs, write.desired.diffs(editable(reply))):
                raise _undone(app, write.kind, write.diffs)
        stored = await cache.patch(child, write.patch, undone=lambda _: ())
        # The cache keeps no manifest of a child whose labels and owner admission has removed.
        left = write.desired.diffs(stored.manifest()) if stored.manifest() else write.diffs
        stuck = tuple(diff for diff in write.diffs if diff in left)
        # A field that admission always rewrites also comes back with its old value. To tell that
        # from an undone change, we check whether a new child would get the same value.
        adjusted = {each.field for each in state.adjustments if each.child == write.kind}
        doubtful = [diff for diff in stuck if has_taken_effect(app) or diff.field in adjusted]
        if doubtful and stored.owner_uid == app.uid:
            always_adjusted = await self._diffs_of_a_new_child(app, write)
            stuck = tuple(
                diff for diff in stuck if not (diff in doubtful and diff in always_adjusted)
            )
        state.undone[write.kind] = stuck
        return left

    async def _diffs_of_a_new_child(self, app: MyApp, write: Update) -> tuple[FieldDiff, ...]:
        manifest = write.desired.new()
        manifest["metadata"]["generateName"] = manifest["metadata"].pop("name")
        try:
            reply = await self._post(app, write.kind, manifest, dry=True)
        except ApiError as cause:
            if not cause.refused:
                raise
            return ()
        return write.desired.diffs(editable(reply))

    async def _post(self, app: MyApp, kind: Kind, manifest: Json, *, dry: bool) -> bytes:
        resource = self.caches[kind].resource
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **manifest}
        path = resource.path(app.namespace)
        return await self.client.request("POST", path, query=_DRY_RUN if dry else None, body=body)


def _none_resolved(asked: tuple[FieldDiff, ...], left: tuple[FieldDiff, ...]) -> bool:
    return all(diff in left for diff in asked)


def _name_in(reply: bytes) -> str:
    return str(msgspec.json.decode(reply)["metadata"]["name"])


def _undone(app: MyApp, kind: Kind, diffs: tuple[FieldDiff, ...]) -> UndoneError:
    return UndoneError(
        f"admission undid our change to {listing(diff.field for diff in diffs)} of {kind.label} "
        f"{kind.name_for(app)}: "
        "exempt this service from the mutating webhook or policy that does so",
        status=200,
    )
