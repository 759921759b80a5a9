"""A cluster's objects as a file, and back. They return through etcd, with status and owners."""

import asyncio
import base64
import json
import re
import uuid
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import aiohttp
import pytest

from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_sandbox import chart
from nodekeeper_sandbox.waiting import eventually

HERE = Path(__file__).parent
# `make test` has time for the oldest only.
RELEASES = [
    pytest.param(folder.name, marks=() if folder.name == "v1" else pytest.mark.slow)
    for folder in sorted(HERE.glob("v[0-9]*"))
]

# With their folders in etcd. Owners come first, or the garbage collector would take what they own.
_KINDS = {
    resources.NODES: "minions",
    resources.NODE_REFRESHES: "stable.example.com/noderefreshes",
    resources.NODE_MAINTENANCES: "nodekeeper.io/nodemaintenances",
    resources.MY_APPS: "example.com/myapps",
    resources.DEPLOYMENTS: "deployments",
    resources.REPLICA_SETS: "replicasets",
    resources.DAEMON_SETS: "daemonsets",
    resources.JOBS: "jobs",
    resources.PODS: "pods",
    resources.DISRUPTION_BUDGETS: "poddisruptionbudgets",
    resources.SERVICES: "services/specs",
    resources.CONFIG_MAPS: "configmaps",
    resources.SECRETS: "secrets",
}
_SYSTEM = re.compile("kubernetes|kube-.*|extension-apiserver-.*")
_UID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SECOND = re.compile(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d")


async def save(sandbox, path):
    """One object to a line, after a line with the time."""
    lines = [{"capturedAt": utc_now().isoformat()}]
    for resource in _KINDS:
        for each in await sandbox.client.list(resource):
            if not _SYSTEM.fullmatch(each["metadata"]["name"]):
                del each["metadata"]["resourceVersion"]
                each["metadata"].pop("managedFields", None)
                lines.append({"apiVersion": resource.api_version, "kind": resource.kind, **each})
    path.write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in lines))


async def load(sandbox, release, scene):
    """Put a scene back as if it had been saved just now, and return its objects by kind/name."""
    head, *lines = (HERE / release / f"{scene}.jsonl").read_text().splitlines()
    age = utc_now() - datetime.fromisoformat(json.loads(head)["capturedAt"])

    def rejuvenate(found):
        return (datetime.fromisoformat(found[0]) + age).isoformat(timespec="seconds")

    # The garbage collector remembers the UIDs of an earlier test as those of deleted owners.
    fresh = defaultdict(lambda: str(uuid.uuid4()))
    lines = (_UID.sub(lambda found: fresh[found[0]], line) for line in lines)
    objects = [json.loads(_SECOND.sub(rejuvenate, line)) for line in lines]
    folders = {resource.kind: folder for resource, folder in _KINDS.items()}
    # Or a controller would replace a child that is yet to be put back.
    with sandbox.plane.controllers_paused():
        async with aiohttp.ClientSession(raise_for_status=True) as etcd:
            puts = [{"requestPut": _entry(each, folders[each["kind"]])} for each in objects]
            await etcd.post(f"{sandbox.plane.etcd_url}/v3/kv/txn", json={"success": puts})
        for each in objects:
            await eventually(lambda each=each: _is_cached(sandbox, each))
    nodes = (each["metadata"]["name"] for each in objects if each["kind"] == "Node")
    await asyncio.gather(*map(sandbox.kubelets.adopt, nodes))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def _entry(manifest, folder):
    metadata = manifest["metadata"]
    key = "/".join(filter(None, ["/registry", folder, metadata.get("namespace"), metadata["name"]]))
    texts = {"key": key, "value": json.dumps(manifest)}
    return {field: base64.b64encode(text.encode()).decode() for field, text in texts.items()}


async def _is_cached(sandbox, manifest):
    found = await sandbox.client.list(chart.resource_of(manifest), cached=True)
    return any(each["metadata"]["uid"] == manifest["metadata"]["uid"] for each in found)
