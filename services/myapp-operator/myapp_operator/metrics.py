"""The metrics of myapp-operator, under the original controller's names."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from myapp_operator.resources.apps import MyApp
from myapp_operator.resources.children import Child, Kind
from nodekeeper_common import __version__
from nodekeeper_common.errors import ApiError, ConflictError, MissingPermissionError
from nodekeeper_common.runtime.store import Store

RECONCILES = Counter(
    "myapp_reconcile_total", "Reconciles by result.", ["namespace", "name", "result"]
)
RECONCILE_TIME = Histogram(
    "myapp_reconcile_duration_seconds",
    "Time per reconcile.",
    ["namespace", "name"],
    buckets=(0.01, 0.05, 0.25, 1, 5),  # There are few buckets, because each MyApp has its own.
)
ERRORS = Counter("myapp_errors_total", "Failed reconciles by cause.", ["error_type", "namespace"])
ACTIVE = Gauge("myapp_active_reconciles", "Reconciles under way.", ["namespace"])
WEBHOOK_REQUESTS = Counter(
    "myapp_webhook_requests_total", "Admission reviews by result.", ["webhook_type", "result"]
)
WEBHOOK_TIME = Histogram(
    "myapp_webhook_duration_seconds",
    "Time per admission review.",
    ["webhook_type"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
INFO = Gauge("myapp_controller_info", "The build.", ["version", "build_date", "git_commit"])

_ERROR_TYPES = _FORBIDDEN, _REFUSED, _UNAVAILABLE, _INTERNAL = (
    "forbidden",
    "refused",
    "unavailable",
    "internal",
)


def export_build() -> None:
    stamps = (os.environ.get(name) or "unknown" for name in ("BUILD_DATE", "GIT_COMMIT"))
    INFO.labels(__version__, *stamps).set(1)


def certificate_expiry() -> Gauge:
    """Create the gauge only once there is a certificate, because a zero would fire the alert."""
    return Gauge(
        "myapp_webhook_certificate_expiry_timestamp_seconds",
        "When the certificate that this replica serves expires.",
    )


@contextmanager
def reconciling(app: MyApp, apps: Store[MyApp]) -> Iterator[None]:
    started, failure = time.monotonic(), None
    try:
        with ACTIVE.labels(app.namespace).track_inprogress():
            yield
    except Exception as cause:
        failure = cause
        raise
    finally:
        # A conflict is not counted, because the same work is retried. A MyApp that was deleted
        # meanwhile is not counted either, because that would bring back its series.
        if not isinstance(failure, ConflictError) and apps.get(app.key):
            RECONCILES.labels(app.namespace, app.name, "error" if failure else "success").inc()
            RECONCILE_TIME.labels(app.namespace, app.name).observe(time.monotonic() - started)
            if failure:
                ERRORS.labels(_error_type(failure), app.namespace).inc()


def _error_type(cause: Exception) -> str:
    if isinstance(cause, MissingPermissionError):
        return _FORBIDDEN
    if not isinstance(cause, ApiError):
        return _INTERNAL
    refused = cause.refused or (400 <= cause.status < 500 and cause.status != 429)
    return _REFUSED if refused else _UNAVAILABLE


class Inventory(Collector):
    """Counts the children, and drops the series of MyApps and namespaces that have gone."""

    def __init__(
        self, apps: Store[MyApp], children: Mapping[Kind, Store[Child]], leading: Callable[[], bool]
    ) -> None:
        self._leading = leading
        self._apps = apps.index(lambda app: [app.namespace])
        self._children = {
            kind: store.index(lambda child: [child.namespace] if child.owner_uid else [])
            for kind, store in children.items()
        }
        apps.on_change(self._forget)
        REGISTRY.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(
            "myapp_managed_resources_total",
            "Children that MyApps own.",
            labels=["resource_type", "namespace"],
        )
        # Only the leader reports this, so that a sum over the replicas is the true count.
        for namespace in self._apps if self._leading() else ():
            for kind, index in self._children.items():
                family.add_metric([kind.value, namespace], len(index[namespace]))
        yield family

    def _forget(self, old: MyApp | None, new: MyApp | None) -> None:
        if new or not old:
            return
        RECONCILE_TIME.remove(old.namespace, old.name)
        for result in ("success", "error"):
            RECONCILES.remove(old.namespace, old.name, result)
        if not self._apps[old.namespace]:
            ACTIVE.remove(old.namespace)
            for error_type in _ERROR_TYPES:
                ERRORS.remove(error_type, old.namespace)
