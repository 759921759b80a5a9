"""Builders for the tests of ds-taint-manager: records in virtual time, and sandbox objects."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ds_taint_manager.policy.decision import decide
from ds_taint_manager.policy.view import View, note_stamps
from ds_taint_manager.resources.daemon_sets import DAEMON_SETS
from ds_taint_manager.resources.pods import Pod
from ds_taint_manager.settings import Settings
from nodekeeper_common.nodes.marks import STARTUP_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually

SERVICE = "ds-taint-manager"
EXAMPLES = Path(__file__).parents[3] / "examples" / SERVICE
KEY = STARTUP_TAINT
GATE = f"{KEY}:NoSchedule"
MEMO = "nodekeeper.io/startup-gate"
BIRTH = datetime(2026, 1, 1, 12, tzinfo=UTC)


def at(seconds):
    """The time this long after the Node's creation."""
    return BIRTH + timedelta(seconds=seconds)


def a_node(*taints, **fields):
    usual = {"name": "worker", "uid": "node-uid", "created": BIRTH, "ready_status": "True"}
    return Node(**usual | fields, taints=tuple(map(Taint.parse, taints)))


def agent(name, **pod):
    """The manifest of a DaemonSet that tolerates the startup taint."""
    return objects.daemon_set(name, **{"tolerations": objects.tolerating(KEY), **pod})


def a_daemon_set(name, metadata=None, **pod):
    manifest = agent(name, **pod)
    manifest["metadata"] |= {"namespace": "system", "uid": name, **(metadata or {})}
    return DAEMON_SETS.decode(json.dumps(manifest))


def a_pod(owner, **fields):
    usual = {"name": owner, "uid": "pod-uid", "created": at(1), "ready_since": at(2)}
    return Pod(**usual | fields, node="worker", owner_uid=owner)


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"nodeAffinity": required}


def verdict_on(
    node,
    daemon_sets=(),
    pods=(),
    *,
    now=10,
    seen=None,
    stale=False,
    tainted_at=None,
    restricted=(),
    csi_node=None,
    **env,
):
    """`seen` is when the controller first saw all this."""
    first_seen = note_stamps(node, pods, {}, at(seen)) if seen is not None else {}
    view = View(
        daemon_sets=daemon_sets,
        pods=pods,
        csi_node=csi_node,
        restricted_namespaces=restricted,
        stale=stale,
        tainted_at=tainted_at,
        first_seen=first_seen,
    )
    return decide(node, view, at(now), Settings.from_env(env))


def wait_reasons(verdict):
    return {need.daemon_set: need.wait_reason for need in verdict.awaited}


async def start(sandbox, *, proxy=None, **env):
    usual = {"WAIT_FOR_RESTORE": "false", "LEADER_ELECT": "false"}
    return await sandbox.start(SERVICE, env=usual | env, proxy=proxy)


def is_open(node):
    return not node.has_taint(KEY)


def is_closed(node):
    return node.has_taint(KEY)


async def stays_closed(sandbox, machine, saying, reason="WaitingForDaemonSets"):
    """Wait until the controller says that it waits for this, and see that it does."""
    event = await sandbox.event(machine.name, reason, saying)
    assert is_closed(await machine.get())
    return event


async def pod_ready(sandbox, machine, app, *, ready=True):
    def found():
        pods = sandbox.kubelets.find(node=machine.name, app=app)
        return next((pod for pod in pods if pod.ready == ready), None)

    return await eventually(found, f"the pod of {app} on {machine.name}")


async def metric_becomes(replica, name, value, **labels):
    async def reached():
        assert await replica.metric(f"node_taint_manager_{name}", **labels) == value
        return True

    await eventually(reached, f"{name} to be {value}")
