"""MyApps as records, and the status that is stored on them."""

from itertools import islice

import msgspec

from myapp_operator.spec import Spec, faults, read_spec
from nodekeeper_common import resources
from nodekeeper_common.records import Metadata, Record, Wire

FINALIZER = "myapps.example.com/finalizer"
MANAGER = "myapp-controller"


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    observed_generation: int | None = None
    last_transition_time: str | None = None


class Status(Wire):
    """All but `lastUpdated`, which says when the rest changed."""

    state: str | None = None
    observed_generation: int | None = None
    replicas: int | None = None
    ready_replicas: int | None = None
    selector: str | None = None
    conditions: tuple[Condition, ...] | None = None

    def condition(self, kind: str) -> Condition:
        return next((each for each in self.conditions or () if each.type == kind), Condition())


class MyApp(Record, frozen=True, kw_only=True):
    generation: int = 1
    finalizers: tuple[str, ...] = ()
    terminating: bool = False
    spec: Spec | None
    """None if it can't be run, for the reason in `invalid`."""
    invalid: str = ""
    status: Status = Status()


class _MyApp(Wire):
    metadata: Metadata
    spec: msgspec.Raw = msgspec.Raw()
    status: Status | None = None


def _record(app: _MyApp) -> MyApp:
    metadata, spec = app.metadata, read_spec(app.spec)
    found = list(islice(faults(metadata.name, spec), 5)) if isinstance(spec, Spec) else [spec]
    return MyApp(
        **metadata.identity(),
        generation=metadata.generation,
        finalizers=metadata.finalizers,
        terminating=metadata.deletion_timestamp is not None,
        spec=spec if isinstance(spec, Spec) and not found else None,
        invalid="; ".join(fault.message for fault in found),
        status=app.status or Status(),
    )


MY_APPS = resources.MY_APPS.decoded(_MyApp, _record)


def pod_labels(name: str) -> dict[str, str]:
    """Also the selector of existing Deployments, so it can never change."""
    return {"app": name, "managed-by": MANAGER}
