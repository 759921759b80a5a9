"""The Helm chart, rendered. Services in the sandbox get their RBAC and settings from it."""

import copy
import json
from pathlib import Path

import yaml

from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.resources import Resource, resource
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_sandbox import processes

NAMESPACE = "nodekeeper"

_HERE = Path(__file__).parent
PATH = _HERE / "helm" if (_HERE / "helm").is_dir() else _HERE.parents[2] / "helm/nodekeeper"

_CLUSTER_SCOPED = {
    "CSINode",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "NodeMaintenance",
    "NodeRefresh",
    "PersistentVolume",
    "PriorityClass",
    "RuntimeClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
}


def resource_of(manifest: Json) -> Resource[Json]:
    kind = manifest["kind"]
    word = kind.lower()
    plural = word + ("es" if word.endswith(("s", "sh")) else "s")
    plural = word[:-1] + "ies" if word.endswith("y") else plural
    return resource(manifest["apiVersion"], kind, plural, namespaced=kind not in _CLUSTER_SCOPED)


async def render(binaries: Path, values: Json | None = None, *flags: str) -> list[Json]:
    """Raises NodekeeperError with Helm's message if it refuses the values."""
    command = ("template", "nodekeeper", str(PATH), f"-n={NAMESPACE}", "--values=-", *flags)
    done = await processes.run(binaries / "helm", *command, stdin=json.dumps(values or {}))
    if done.returncode:
        raise NodekeeperError(" ".join(done.stderr.split()))
    return [manifest for manifest in yaml.load_all(done.stdout, yaml.CSafeLoader) if manifest]


def find(manifests: list[Json], kind: str, name: str) -> Json:
    for manifest in manifests:
        if (manifest["kind"], manifest["metadata"]["name"]) == (kind, name):
            return manifest
    raise NodekeeperError(f"the chart has no {kind} {name} with these values")


def container_of(manifests: list[Json], service: str) -> Json:
    pod = find(manifests, "Deployment", service)["spec"]["template"]["spec"]
    container: Json = pod["containers"][0]
    return container


def env_of(manifests: list[Json], service: str) -> dict[str, str]:
    env = container_of(manifests, service)["env"]
    return {each["name"]: each["value"].replace("$$", "$") for each in env if "value" in each}


def webhooks_at(manifests: list[Json], port: int) -> list[Json]:
    """The webhook configurations, aimed at loopback: the sandbox has no Service network."""
    found = copy.deepcopy([each for each in manifests if "webhooks" in each])
    for configuration in found:
        for webhook in configuration["webhooks"]:
            path = webhook["clientConfig"]["service"]["path"]
            webhook["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}"}
    return found
