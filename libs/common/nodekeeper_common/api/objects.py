"""The small, frozen objects that caches hold, and the wire types that they are decoded from.

A wire type mirrors the API's JSON but names only the fields that we need, so no memory is spent on
the rest of an object.
"""

from datetime import datetime
from sys import intern
from typing import Any, TypedDict, dataclass_transform

from msgspec import Raw, Struct, field, json

Json = dict[str, Any]


def key_of(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


class ApiObject(Struct, frozen=True, kw_only=True, gc=False):
    """An object in a cache. Handlers are called when any field but `resource_version` changes."""

    name: str
    namespace: str = ""
    uid: str
    resource_version: str = ""

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)


class Identity(TypedDict):
    name: str
    namespace: str
    uid: str
    resource_version: str


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Wire(Struct, frozen=True, rename="camel", gc=False):
    """Base of the types that mirror the API's JSON."""


class Name(Wire):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)


class _Named(Wire):
    metadata: Name = Name()


def name_in(raw: bytes | Raw) -> Name:
    """Read only the name and version, which works even if the rest is unreadable."""
    return json.decode(raw, type=_Named).metadata


class Owner(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()

    def identity(self) -> Identity:
        """The fields that every ApiObject has, for use as in `Pod(**metadata.identity(), ...)`."""
        return {
            "name": self.name,
            "namespace": intern(self.namespace),
            "uid": self.uid,
            "resource_version": self.resource_version,
        }

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class ConfigMap(Wire):
    metadata: Metadata
    data: dict[str, str] = {}


class Condition(Wire):
    type: str = ""
    status: str = "Unknown"
    reason: str = ""
    # This stays text, because a node's clock can report any date, and the year 0 would make the
    # whole object unreadable.
    last_transition_time: str | None = None


def find_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)
