"""MyApps, and the status that is stored on them."""

from itertools import islice

import msgspec

from myapp_operator.resources.rules import faults, read_spec
from myapp_operator.resources.spec import Spec
from nodekeeper_common.api import resources
from nodekeeper_common.api.conditions import StatusCondition, condition_in
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.runtime.finalizers import Finalizable

FINALIZER = "myapps.example.com/finalizer"
MANAGER = "myapp-controller"


class Adjustment(Wire):
    """A field of a child to which admission gives its own value, which we therefore leave alone."""

    child: str = ""
    field: str = ""
    digest: str = ""


class Status(Wire):
    """The status without `lastUpdated`, which only says when the other fields last changed."""

    state: str | None = None
    observed_generation: int | None = None
    replicas: int | None = None
    ready_replicas: int | None = None
    selector: str | None = None
    url: str | None = None
    conditions: tuple[StatusCondition, ...] | None = None
    adjustments: tuple[Adjustment, ...] | None = None

    def condition(self, kind: str) -> StatusCondition:
        return condition_in(self.conditions, kind)


class MyApp(Finalizable, frozen=True, kw_only=True):
    generation: int = 1
    terminating: bool = False
    spec: Spec | None
    """The spec, or None if it is invalid. `invalid` then says why."""
    invalid: str = ""
    status: Status = Status()
    unreadable_status: str = ""
    """Why the stored status can't be read, in which case `status` is blank."""


class _MyApp(Wire):
    metadata: Metadata
    spec: msgspec.Raw = msgspec.Raw()
    status: msgspec.Raw = msgspec.Raw(b"null")


_decode_status = msgspec.json.Decoder(Status | None).decode


def _from_wire(app: _MyApp) -> MyApp:
    metadata, spec = app.metadata, read_spec(app.spec)
    found = list(islice(faults(metadata.name, spec), 5)) if isinstance(spec, Spec) else [spec]
    try:
        status, unreadable = _decode_status(app.status), ""
    except ValueError as cause:
        status, unreadable = None, str(cause).replace("`$", "`status")
    return MyApp(
        **metadata.identity(),
        generation=metadata.generation,
        finalizers=metadata.finalizers,
        terminating=metadata.deletion_timestamp is not None,
        spec=spec if isinstance(spec, Spec) and not found else None,
        invalid="; ".join(fault.message for fault in found),
        status=status or Status(),
        unreadable_status=unreadable,
    )


MY_APPS = resources.MY_APPS.decoded(_MyApp, _from_wire)


def pod_labels(name: str) -> dict[str, str]:
    """The pods' labels. They must never change, because a Deployment's selector is immutable."""
    return {"app": name, "managed-by": MANAGER}
