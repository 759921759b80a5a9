"""Builders of manifests. Workloads label their pods `app=<name>`; `**pod` extends the pod spec."""

from typing import Any

from nodekeeper_common.api.objects import Json

IMAGE = "example.test/app:1"


def manifest(api_version: str, kind: str, name: str, **fields: Any) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def pod_template(name: str, **pod: Any) -> Json:
    spec = {"containers": [{"name": "app", "image": IMAGE}], **pod}
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def _workload(kind: str, name: str, pod: Json, **spec: Any) -> Json:
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name, **pod)}
    return manifest("apps/v1", kind, name, spec=spec)


def bare_pod(name: str, **pod: Any) -> Json:
    template = pod_template(name, **pod)
    template["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **template}


def deployment(name: str, replicas: int = 1, **pod: Any) -> Json:
    return _workload("Deployment", name, pod, replicas=replicas)


def stateful_set(name: str, replicas: int = 1, **pod: Any) -> Json:
    return _workload("StatefulSet", name, pod, replicas=replicas, serviceName=name)


def daemon_set(name: str, **pod: Any) -> Json:
    return _workload("DaemonSet", name, pod)


def disruption_budget(name: str, app: str = "", **spec: Any) -> Json:
    selector = {"matchLabels": {"app": app or name}}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec={"selector": selector, **spec})


def node_refresh(name: str, labels: dict[str, str], **spec: Any) -> Json:
    spec = {"targetNodeLabels": labels, "nodeCooldownSeconds": 0, **spec}
    return manifest("stable.example.com/v1alpha1", "NodeRefresh", name, spec=spec)


def node_maintenance(name: str, node: str, **spec: Any) -> Json:
    spec = {"nodeName": node, **spec}
    return manifest("nodekeeper.io/v1alpha1", "NodeMaintenance", name, spec=spec)


def my_app(name: str, **spec: Any) -> Json:
    return manifest("example.com/v1", "MyApp", name, spec={"replicas": 1, "image": IMAGE, **spec})


def tolerating(*keys: str) -> list[Json]:
    return [{"key": key, "operator": "Exists"} for key in keys]
