"""Builders for this service's tests. Stored names are spelt out, so that a rename fails a test."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

import msgspec

from nodekeeper_common.api.resources import CONFIG_MAPS
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_sandbox.waiting import eventually
from taint_preserver.resources.record import RECORDS
from taint_preserver.settings import Settings

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
NAMESPACE = "nodekeeper"
FINALIZER = "nodetaintpreserver.example.com/finalizer"
RESTORED = "nodetaintpreserver.example.com/taints-restored"
NODE_NAME = "nodetaintpreserver.example.com/node-name"
NODE_UID = "nodekeeper.io/node-uid"
GONE_SINCE = "nodekeeper.io/node-gone-since"
TAINTS = "preserved_taints_json"
WRITES = "POST|PATCH|DELETE"
GPU = "gpu=a100:NoSchedule"


def settings(**env):
    return Settings.from_env(env)


def name_of(node):
    return "node-taints-" + hashlib.sha256(node.encode()).hexdigest()


def config_map(node, *taints, text=None, uid=None, gone=None, **data):
    """Without `uid`, a record as the original controller wrote it."""
    annotations = {NODE_NAME: node, NODE_UID: uid, GONE_SINCE: gone and format_time(gone)}
    if taints:
        text = json.dumps(msgspec.to_builtins([Taint.parse(taint) for taint in taints]))
    if text is not None:
        data[TAINTS] = text
    metadata = {"name": name_of(node), "annotations": {k: v for k, v in annotations.items() if v}}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    return manifest | ({"data": data} if data else {})


def decoded(manifest):
    return RECORDS.decode(json.dumps(manifest).encode())


def record(*taints, uid="earlier", **more):
    return decoded(config_map("worker", *taints, uid=uid, **more))


def new_node(*taints, uid="present", age=timedelta(seconds=1), **fields):
    fields = {"resource_version": "100", "taints": tuple(map(Taint.parse, taints)), **fields}
    return Node(name="worker", uid=uid, created=NOW - age, **fields)


def running_node(*taints, **fields):
    fields = {"annotations": {RESTORED: "present"}, "finalizers": (FINALIZER,), **fields}
    return new_node(*taints, **fields)


def ago(**span):
    return utc_now() - timedelta(**span)


def custom(node):
    """Leaves out the taints that the control plane sets and lifts in its own time."""
    return {str(t) for t in node.taints if not t.key.startswith("node.kubernetes.io/")}


async def start(sandbox, proxy=None, **env):
    return await sandbox.start("taint-preserver", env={"LEADER_ELECT": "false", **env}, proxy=proxy)


async def stored(sandbox, node, namespace=NAMESPACE):
    return await sandbox.client.find(CONFIG_MAPS, name_of(node), namespace=namespace)


async def store(sandbox, manifest, namespace=NAMESPACE):
    """Create or replace, as an administrator would."""
    manifest = {**manifest, "metadata": {**manifest["metadata"], "namespace": namespace}}
    if await sandbox.read(manifest):
        return await sandbox.client.replace(CONFIG_MAPS, manifest)
    return await sandbox.client.create(CONFIG_MAPS, manifest)


async def discard(sandbox, node):
    await sandbox.client.delete(CONFIG_MAPS, name_of(node), namespace=NAMESPACE)


async def saved(sandbox, machine, *taints, gone=False, namespace=NAMESPACE):
    """Wait until the record is this Node's own, and holds exactly these taints."""

    async def current():
        found = await stored(sandbox, machine.name, namespace)
        assert found
        read = decoded(found)
        assert read.contents, found
        assert (read.node, read.contents.node_uid) == (machine.name, machine.uid)
        assert set(map(str, read.contents.taints)) == set(taints)
        assert bool(read.gone_since) == gone
        return found

    return await eventually(current, f"the record of {machine.name}")


async def restored(machine):
    return await machine.until(lambda node: node.annotations.get(RESTORED) == node.uid)


async def joined(sandbox, name, *taints, **more):
    """A new node, once it is restored and has a record of its own."""
    machine = await sandbox.kubelets.add(name, taints=taints, **more)
    await saved(sandbox, machine, *custom(await restored(machine)))
    return machine


async def returned(sandbox, name, *taints, **more):
    """Register the node again, and give it as it is once restored."""
    return await restored(await sandbox.kubelets.add(name, taints=taints, **more))
