"""States in which a release is caught, so that later ones can be tested against what it stored."""

import json
import sys
from datetime import timedelta

from nodekeeper_common.api import resources
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects, processes
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Fail
from nodekeeper_sandbox.waiting import eventually

STARTUP = f"{marks.STARTUP_TAINT}:NoSchedule"
_TEMPLATES = {name: objects.pod_template(name) for name in ("patch", "reimage")}
_ACTIONS = {"job": {"enabled": True, "templates": _TEMPLATES}, "delete": {"enabled": True}}
VALUES = {"node-refresh": {"actions": _ACTIONS}}
KARPENTER = "karpenter.sh/termination"
PATCH = {"type": "Job", "template": "patch"}
REBOOT = {**PATCH, "expectReboot": True}
_ENV = {
    "taint-preserver": {"PRESERVE_LABEL_PREFIXES": "rack"},
    "ds-taint-manager": {"REARM_ON_REBOOT": "true", "WAIT_FOR_RESTORE": "false"},
    "oos-operator": {"RECOVERY_THRESHOLD": "0s"},
    # A certificate's dates are signed, so they can't be moved as the others are.
    "myapp-operator": {"WEBHOOK_CERT_LIFETIME": "36000d", "WEBHOOK_CA_LIFETIME": "36000d"},
}


async def start(sandbox, service, **more):
    env = {"LEADER_ELECT": "false", **_ENV.get(service, {}), **more}
    return await sandbox.start(service, env=env)


async def nodekeeper(sandbox, command, stdin=""):
    line = (sys.executable, "-m", "nodekeeper_cli", *command.split(), "-o", "json")
    env = {"KUBECONFIG": str(sandbox.plane.kubeconfig)}
    return (await processes.run(*line, env=env, stdin=stdin)).stdout


async def until_status(sandbox, manifest, saying):
    async def reached():
        status = (await sandbox.read(manifest)).get("status")
        assert saying in str(status), status
        return status

    return await eventually(reached)


async def records(sandbox):
    await start(sandbox, "taint-preserver")
    for name in ("gpu-here", "gpu-gone"):
        taints = ["gpu=a100:NoSchedule", "gpu=a100:NoExecute"]
        machine = await sandbox.kubelets.add(name, taints=taints, labels={"rack": "12"})
        await machine.until(lambda node: node.restored)
    await machine.delete()


async def _pool(sandbox, **more):
    for name in "abc":
        await sandbox.kubelets.add(name, labels={"pool": "a"}, **more)
    return await start(sandbox, "node-refresh")


async def _cycle(sandbox, **spec):
    await _pool(sandbox)
    return await _refresh(sandbox, **spec)


async def _refresh(sandbox, **spec):
    return await sandbox.apply(objects.node_refresh("workers", {"pool": "a"}, **spec))


async def mid_drain(sandbox):
    """`a` is done, and a budget keeps a pod on `b`."""
    only_b = {"kubernetes.io/hostname": "b"}
    await sandbox.apply(objects.deployment("web", nodeSelector=only_b))
    budget = await sandbox.apply(objects.disruption_budget("web", maxUnavailable=0))
    for name in "abc":
        await sandbox.kubelets.add(name, labels={"pool": "a"})
    await until_status(sandbox, budget, "'currentHealthy': 1")
    await start(sandbox, "node-refresh")
    refresh = await sandbox.apply(objects.node_refresh("workers", {"pool": "a"}))
    await until_status(sandbox, refresh, "budget web")


async def mid_reboot(sandbox):
    sandbox.kubelets.decree(Fate.READY)
    await until_status(sandbox, await _cycle(sandbox, action=REBOOT), "waiting for a reboot")
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(app="patch") if pod.ready])


async def job_suspended(sandbox):
    """The Job of `a` is stored, and has not been started."""
    replica = await _pool(sandbox)
    refused = replica.proxy.inject(Fail(), method="PATCH", path="/jobs/")
    await _refresh(sandbox, action=PATCH)
    await eventually(lambda: refused.hits)


async def rebooted(sandbox):
    """`a` has rebooted, and is not Ready yet."""
    await sandbox.apply(objects.daemon_set("cni"))
    sandbox.kubelets.decree(Fate.READY)
    await _pool(sandbox)
    await eventually(lambda: sum(pod.ready for pod in sandbox.kubelets.find(app="cni")) == 3)
    refresh = await _refresh(sandbox, action=REBOOT)
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(app="patch") if pod.ready])
    machine = sandbox.kubelets.nodes["a"]
    await machine.set_ready(False)
    status = {"status": {"nodeInfo": {"bootID": "second"}}}
    await sandbox.client.patch(resources.NODES, "a", status, subresource="status")
    await until_status(sandbox, refresh, "the node to be Ready")


async def recovering(sandbox):
    """`a` is done, and the pod that left it is not ready again."""
    only_a = {"kubernetes.io/hostname": "a"}
    web = await sandbox.apply(objects.deployment("web", nodeSelector=only_a))
    await _pool(sandbox)
    await until_status(sandbox, web, "'readyReplicas': 1")
    (first,) = sandbox.kubelets.find(app="web")
    sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.uid != first.uid)
    await until_status(sandbox, await _refresh(sandbox), "0 of 1")


async def cycle_done(sandbox):
    await until_status(sandbox, await _cycle(sandbox, action=PATCH), "CycleSucceeded")


async def mid_delete(sandbox):
    """The Node `a` is deleted, and Karpenter has yet to let it go."""
    await _pool(sandbox, finalizers=[KARPENTER])
    await _refresh(sandbox, action={"type": "Delete"}, nodeCooldownSeconds=3600)
    await sandbox.kubelets.nodes["a"].until(lambda node: node.deleted)


async def let_go(sandbox, name):
    await sandbox.kubelets.nodes[name].halt()
    await sandbox.client.patch(resources.NODES, name, {"metadata": {"finalizers": None}})


async def cooling_down(sandbox):
    """The Node `a` has gone."""
    await mid_delete(sandbox)
    await let_go(sandbox, "a")
    await until_status(sandbox, objects.node_refresh("workers", {}), "CoolingDown")


async def failed_action(sandbox):
    sandbox.kubelets.decree(Fate.FAIL)
    refresh = await _cycle(sandbox, action=PATCH)
    await until_status(sandbox, refresh, "ActionFailed")


async def mid_repair(sandbox):
    """`patch` failed on the sick node `b`, and `reimage` is running there."""
    sandbox.kubelets.decree(Fate.FAIL, lambda pod: pod.labels.get("app") == "patch")
    sandbox.kubelets.decree(Fate.READY, lambda pod: pod.labels.get("app") == "reimage")
    await _cycle(
        sandbox,
        when={"conditions": [{"type": "KernelDeadlock", "forSeconds": 60}]},
        action=PATCH,
        escalation=[{"type": "Job", "template": "reimage"}],
    )
    await sandbox.kubelets.nodes["b"].set_condition("KernelDeadlock", True, ago=timedelta(hours=1))
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(app="reimage") if pod.ready])


async def mid_soak(sandbox):
    """The canary `a` is done, and the cycle was approved ahead of the soak's end."""
    refresh = await _cycle(sandbox, canary={"soakSeconds": 3600, "approval": True})
    await until_status(sandbox, refresh, "Soaking")
    await nodekeeper(sandbox, "approve workers")


async def awaiting_approval(sandbox):
    refresh = await _cycle(sandbox, action=PATCH, canary={"soakSeconds": 0, "approval": True})
    await until_status(sandbox, refresh, "AwaitingApproval")


async def label(sandbox, name, value):
    await sandbox.kubelets.nodes[name].edit(NodeChange(labels={"stale": value}))


async def guarded(sandbox):
    """`a` was patched in an earlier cycle. The Job of `b` is done, and `b` is still due."""
    refresh = await _cycle(sandbox, action=PATCH, when={"labels": {"stale": "yes"}})
    await label(sandbox, "a", "yes")
    await until_status(sandbox, refresh, "no longer due")
    await label(sandbox, "a", None)
    await until_status(sandbox, refresh, "CycleSucceeded")
    await label(sandbox, "b", "yes")
    await until_status(sandbox, refresh, "no longer due")


async def requests(sandbox):
    """By hand: `a` is patched, the Job of `b` is running, and `c` waits for the budget."""
    await _cycle(sandbox, suspend=True)
    for name, state in zip("abc", ("'Complete'", "'Acting'", "'Pending'"), strict=True):
        request = await sandbox.apply(objects.node_maintenance(name, name, action=PATCH))
        await until_status(sandbox, request, f"'phase': {state}")
        sandbox.kubelets.decree(Fate.READY)
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(node="b") if pod.ready])


async def held_after_failure(sandbox):
    await failed_action(sandbox)
    hold = await sandbox.apply(objects.node_maintenance("a", "a", reason="looking into it"))
    await until_status(sandbox, hold, "'phase': 'Held'")


async def on_call(sandbox):
    """`a` is held, and then everything was paused."""
    for name in "abc":
        await sandbox.kubelets.add(name, labels={"pool": "a"})
    await sandbox.declare("node-refresh")
    await start(sandbox, "node-refresh")
    await nodekeeper(sandbox, "hold a --reason disk --for 2h")
    await sandbox.event("a", "NodeHeld")
    await nodekeeper(sandbox, "pause --reason fire --for 2h")
    refresh = await sandbox.apply(objects.node_refresh("workers", {"pool": "a"}))
    await until_status(sandbox, refresh, "Paused")


async def gate(sandbox):
    """`open` was released, and `rearmed` is closed again after a reboot."""
    tolerations = objects.tolerating(marks.STARTUP_TAINT)
    await sandbox.apply(objects.daemon_set("cni", tolerations=tolerations, nodeSelector={"n": "1"}))
    await start(sandbox, "ds-taint-manager")
    for name in ("open", "rearmed"):
        machine = await sandbox.kubelets.add(name, taints=[STARTUP], labels={"n": "1"})
        await machine.until(lambda node: not node.has_taint(marks.STARTUP_TAINT))
    sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.node == "rearmed")
    await eventually(lambda: not sandbox.kubelets.find(node="rearmed")[0].ready)
    await machine.reboot()
    await sandbox.event("rearmed", "StartupTaintRearmed")


async def out_of_service(sandbox):
    """`dead` is marked. `late` died in a mass outage, which ended when two Nodes were deleted."""
    names = ["dead", "late", "lost-1", "lost-2", "up-1", "up-2", "up-3"]
    machines = {name: await sandbox.kubelets.add(name) for name in names}
    await start(sandbox, "oos-operator", REQUIRE_PROOF="false")
    await machines["dead"].die(ago=timedelta(hours=1))
    await sandbox.event("dead", "OutOfServiceTaintAdded")
    for name in ("lost-1", "lost-2"):
        await machines[name].die()
    await machines["late"].die(ago=timedelta(hours=1))
    await sandbox.event("late", "OutOfServiceWithheld", "mass-outage")
    for name in ("lost-1", "lost-2"):
        await machines[name].delete()
    await sandbox.event("late", "OutOfServiceWithheld", "storm-cooldown")


async def mid_fence(sandbox):
    """Nothing answers the request to switch `dead` off."""
    machines = [await sandbox.kubelets.add(name) for name in ("dead", "up-1", "up-2")]
    await start(sandbox, "oos-operator", FENCE_URL=f"http://127.0.0.1:{processes.free_port()}")
    await machines[0].die(ago=timedelta(hours=1))
    await sandbox.event("dead", "OutOfServiceWithheld", "fencing")


async def my_app(sandbox, **more):
    await sandbox.kubelets.add("apps")
    await start(sandbox, "myapp-operator")
    manifest = objects.my_app(
        "shop",
        replicas=2,
        port=8080,
        healthPath="/up",
        envVars={"B": "2", "A": "1", "C": "$(A)"},
        resources={"cpu": "0.5", "memory": "64Mi", "memoryLimit": "1Gi"},
        scheduling={"nodeSelector": {"kubernetes.io/hostname": "apps"}},
        **more,
    )

    async def admitted():
        return not (await sandbox.kubectl("apply", "-f-", stdin=json.dumps(manifest))).returncode

    await eventually(admitted)
    await until_status(sandbox, manifest, "RolledOut")


async def drain_safe_app(sandbox):
    await my_app(sandbox, drainSafe=True)


SCENES = [
    *(records, gate, out_of_service, mid_fence, my_app, drain_safe_app),
    *(mid_drain, job_suspended, mid_reboot, rebooted, recovering, failed_action, cycle_done),
    *(mid_delete, cooling_down, mid_repair, mid_soak, awaiting_approval, guarded),
    *(requests, held_after_failure, on_call),
]
