"""Objects in memory behind the client's interface, so that decisions can run in virtual time."""

import copy
from itertools import count

import msgspec

from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import format_time
from nodekeeper_common.errors import ConflictError, NotFoundError
from nodekeeper_common.runtime.informer import Informer


def merged(stored, patch):
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    result = dict(stored) if isinstance(stored, dict) else {}
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


class VirtualApi(Client):
    """It has versions, preconditions and finalizers. Informers hear of each write at once."""

    def __init__(self, clock):
        self._clock, self._versions = clock, count(1)
        self.objects = {}
        self._informers = {}
        self.before_write = self.after_write = lambda *_: None
        """Called for the controller's writes, with the plural, the old object and the new one."""
        self.evict = None

    def informer(self, resource):
        informer = self._informers[resource.plural] = Informer(self, resource)
        return informer

    def all(self, plural):
        return list(self.objects.get(plural, {}).values())

    def one(self, plural, name):
        return self.objects.get(plural, {}).get(name)

    def put(self, plural, new, old=None):
        """Stores an object as any client's write would. Names are unique across namespaces."""
        new = msgspec.json.decode(msgspec.json.encode(new))
        metadata, version = new["metadata"], str(next(self._versions))
        metadata["resourceVersion"] = version
        if not old:
            metadata.setdefault("creationTimestamp", format_time(self._clock()))
            metadata |= {"uid": f"uid-{version}", "generation": 1}
        elif old.get("spec") != new.get("spec"):
            metadata["generation"] += 1
        gone = metadata.get("deletionTimestamp") and not metadata.get("finalizers")
        stored = self.objects.setdefault(plural, {})
        stored[metadata["name"]] = new
        if gone:
            del stored[metadata["name"]]
        if (informer := self._informers.get(plural)) is not None:
            informer._position = int(version)
            informer._apply(msgspec.json.encode(new), deleted=bool(gone))
        return new

    def edit(self, plural, name, patch):
        if old := self.one(plural, name):
            self.put(plural, merged(old, patch), old)

    def remove(self, plural, name):
        self.edit(plural, name, {"metadata": {"deletionTimestamp": format_time(self._clock())}})

    async def request(self, method, path, *, query=None, body=None, content_type=""):
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        namespace = parts[1] if parts[0] == "namespaces" and len(parts) > 2 else None
        plural, name, subresource = (*parts[2 if namespace else 0 :], None, None)[:3]
        if plural == "selfsubjectaccessreviews":
            return b'{"status": {"allowed": true}}'
        body = msgspec.json.decode(msgspec.json.encode(body))
        old = self.one(plural, name or body["metadata"]["name"])
        if name and not old:
            raise NotFoundError(f"{plural} {name} not found", status=404)
        if method == "GET":
            return msgspec.json.encode(old)
        if subresource == "eviction":
            self.evict(old)
            return b"{}"
        new = self._written(method, old, body, namespace)
        self.before_write(plural, old, new)
        new = self.put(plural, new, old)
        self.after_write(plural, old, new)
        return msgspec.json.encode(new)

    def _written(self, method, old, body, namespace):
        if method == "POST":
            if old:
                raise ConflictError("it exists already", status=409)
            return merged(body, {"metadata": {"namespace": namespace}})
        expected = body.get("preconditions") or body.get("metadata") or {}
        for key in ("uid", "resourceVersion"):
            if expected.get(key) not in {None, old["metadata"][key]}:
                raise ConflictError(f"its {key} has changed", status=409)
        if method == "DELETE":
            body = {"metadata": {"deletionTimestamp": format_time(self._clock())}}
        return merged(copy.copy(old), body)

    async def list(self, resource, *, fields=None, **_):
        node = fields and fields.removeprefix("spec.nodeName=")
        found = (
            it for it in self.all(resource.plural) if not node or it["spec"].get("nodeName") == node
        )
        return [it for each in found if (it := resource.decode(msgspec.json.encode(each)))]
