"""The metrics of taint-preserver. The three counters keep the original's names."""

from collections.abc import Iterable

from prometheus_client import Counter, Gauge

from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint

_RESTORED = Counter("taints_restored_total", "Taints put back on a node.", ["node", "key"])
RECONCILED = Counter("nodes_reconciled_total", "Passes over a node.", ["phase"])
ERRORS = Counter("errors_total", "Failures, by kind of object and cause.", ["kind", "reason"])
UNREADABLE = Gauge("nodekeeper_unreadable_records", "Records that wait for someone to fix them.")

_restored_keys: dict[str, set[str]] = {}

# Each series starts at 0, because an alert on an increase would miss a series that starts at 1.
for _phase in ("apply", "cleanup"):
    RECONCILED.labels(_phase)
for _reason in ("request_failed", "unreadable"):
    ERRORS.labels("configmap", _reason)
for _reason in ("request_failed", "finalizer_timeout"):
    ERRORS.labels("node", _reason)


def count_restored(node: Node, taints: Iterable[Taint]) -> None:
    for taint in taints:
        _RESTORED.labels(node.name, taint.key).inc()
        _restored_keys.setdefault(node.name, set()).add(taint.key)


def forget_if_gone(old: Node | None, new: Node | None) -> None:
    if old and not new:
        for key in _restored_keys.pop(old.name, ()):
            _RESTORED.remove(old.name, key)
