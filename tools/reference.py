"""The tables of docs/reference, from the CRDs, the settings classes and the metrics."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.core import Metric

from nodekeeper_common import SERVICES
from nodekeeper_common.clock import utc_now
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.settings import NodeSettings, Setting

Schema = dict[str, Any]
Row = tuple[str, ...]

# The other fields of a status are the controller's own memory, and are not public.
_PUBLIC_STATUS = {
    "NodeRefresh": "phase currentNode progress nodes due lastRefreshTimestamp nextRefreshTimestamp",
    "NodeMaintenance": "phase step steps cause result outcome runs workloads podsLeft bootID",
    "MyApp": "state replicas url",
}
_CRDS = ("node-refresh/crd.yaml", "node-refresh/maintenance-crd.yaml", "myapp-operator/crd.yaml")


def tables(chart: Path) -> Iterator[tuple[str, str]]:
    """Each table, with the name by which a page asks for it."""
    for path in _CRDS:
        yield from _field_tables(yaml.safe_load((chart / "charts" / path).read_text())["spec"])
    shared = NodeSettings.describe()
    yield "shared settings", _settings_table(shared)
    for name in SERVICES:
        own = (it for it in settings_of(name) if it not in shared)
        yield f"{name} settings", _settings_table(own)
    for name, rows in _metrics():
        yield f"{name} metrics", _table(["Metric", "Type", "Labels", "Meaning"], rows)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headers, ["---"] * len(headers), *rows)
    return "".join(f"| {' | '.join(it.replace('|', '&#124;') for it in row)} |\n" for row in lines)


def _code(words: Iterable[object]) -> str:
    return ", ".join(f"`{it}`" for it in words)


def settings_of(service: str) -> list[Setting]:
    return list(import_module(f"{service.replace('-', '_')}.settings").Settings.describe())


def _settings_table(settings: Iterable[Setting]) -> str:
    rows = []
    for it in settings:
        default = _code(it.default.split(",")) if it.default else ""
        rows.append((_code([it.name]), _code([it.chart_value]), default, it.meaning))
    return _table(["Setting", "Chart value", "Default", "Meaning"], rows)


def _field_tables(crd: Schema) -> Iterator[tuple[str, str]]:
    kind, parts = crd["names"]["kind"], crd["versions"][0]["schema"]["openAPIV3Schema"]
    spec, status = parts["properties"]["spec"], parts["properties"]["status"]["properties"]
    yield f"{kind} spec", _table(["Field", "Type", "Default", "Meaning"], _fields(kind, "", spec))
    public = _PUBLIC_STATUS[kind].split()
    rows = ((_code([name]), _description(kind, name, status[name])) for name in public)
    yield f"{kind} status", _table(["Field", "Meaning"], rows)


def _fields(kind: str, prefix: str, parent: Schema) -> Iterator[Sequence[str]]:
    for name, field in parent.get("properties", {}).items():
        path, default = prefix + name, field.get("default")
        if name in parent.get("required", ()):
            shown = "required"
        elif default is None or isinstance(default, dict):
            shown = ""
        else:
            shown = _code([default if isinstance(default, str) else json.dumps(default)])
        yield _code([path]), _type(field), shown, _description(kind, path, field)
        # An escalation's entries are actions, and only the controller writes `refresh`.
        if path not in {"escalation", "refresh"}:
            inner = f"{path}[]." if "items" in field else f"{path}."
            yield from _fields(kind, inner, field.get("items", field))


def _type(field: Schema) -> str:
    if "enum" in field:
        return _code(field["enum"])
    if "like" in field:
        return "object"
    if "additionalProperties" in field:
        return "map"
    return str(field.get("type", "number or string")).replace("array", "list")


def _description(kind: str, path: str, field: Schema) -> str:
    if "description" not in field:
        sys.exit(f"the field {path} of {kind} needs a description in its CRD")
    return str(field["description"])


def _metrics() -> Iterator[tuple[str, list[Row]]]:
    """Most metrics register themselves on import, so each module adds those of its service."""
    seen = {it.name for it in REGISTRY.collect() if it.name.startswith(("python_", "process_"))}

    def new(*more: Metric) -> list[Row]:
        found = [it for it in (*REGISTRY.collect(), *more) if it.name not in seen]
        seen.update(it.name for it in found)
        return sorted(_metric_row(it, REGISTRY) for it in found)

    import_module("nodekeeper_common.service.host")
    import_module("nodekeeper_common.service.pause_watch").paused_gauge()
    yield "shared", new()

    import_module("taint_preserver.metrics")
    yield "taint-preserver", new()

    gate = import_module("ds_taint_manager.metrics")
    yield "ds-taint-manager", new(*gate.Metrics([], list, utc_now).collect())

    oos = import_module("oos_operator.metrics")
    nodes = oos.NodeHealth(Store([]), oos.Transitions(), oos.Withheld, utc_now)
    yield "oos-operator", new(*nodes.collect(), *oos.BmcHealth(dict, str).collect())

    own = import_module("node_refresh.metrics").Metrics().registry
    yield "node-refresh", sorted(_metric_row(it, own) for it in own.collect())

    apps = import_module("myapp_operator.metrics")
    apps.certificate_expiry()
    apps.Inventory(Store([]), {}, bool)
    yield "myapp-operator", new()


def _metric_row(family: Metric, registry: CollectorRegistry) -> Row:
    # prometheus_client has no public way to ask for the labels of a metric without samples.
    collector = registry._names_to_collectors.get(family.name)
    labels = getattr(family, "_labelnames", None) or getattr(collector, "_labelnames", ())
    name = family.name + "_total" * (family.type == "counter")
    return _code([name]), family.type, _code(labels), family.documentation
