"""Finds other tools that do the same job as one of our services, by their names and images."""

import re

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.service.diagnosis import Finding

_PATTERNS = {
    "taint-preserver": "vestige|node-taint-preserver",
    "ds-taint-manager": "node-taint-manager|nidhogg|node-readiness-controller",
    "oos-operator": "node-oos-operator|node-healthcheck|self-node-remediation|fence-agents",
    "node-refresh": "kured|node-refresh-operator|stevenplatt/k8s-controller",
    "myapp-operator": "myapp-controller|kubernetes-resource-app",
}


class _Container(Wire):
    image: str = ""


class _PodSpec(Wire):
    containers: tuple[_Container, ...] = ()


class _Template(Wire):
    spec: _PodSpec


class _Spec(Wire):
    template: _Template
    replicas: int = 1


class _Workload(Wire):
    metadata: Metadata
    spec: _Spec


def _if_foreign_and_running(workload: _Workload) -> _Workload | None:
    ours = workload.metadata.labels.get("app.kubernetes.io/part-of") == "nodekeeper"
    return None if ours or not workload.spec.replicas else workload


async def find(client: Client) -> dict[str, list[Finding]]:
    """Return the findings, grouped by the service of ours that each tool competes with."""
    found: dict[str, list[Finding]] = {}
    for resource in (resources.DEPLOYMENTS, resources.DAEMON_SETS):
        for workload in await client.list(resource.decoded(_Workload, _if_foreign_and_running)):
            metadata, containers = workload.metadata, workload.spec.template.spec.containers
            names = " ".join([metadata.name, *(container.image for container in containers)])
            for service, pattern in _PATTERNS.items():
                if tool := re.search(rf"\b({pattern})\b", names):
                    found.setdefault(service, []).append(
                        Finding(
                            subject=f"{resource.kind} {metadata.namespace}/{metadata.name}",
                            problem=f"It looks like {tool[0]}, which does the job of {service}.",
                            fix="Run one of the two, or give them different nodes.",
                        )
                    )
    return found
