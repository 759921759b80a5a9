"""States in which a release is caught, so that later ones can be tested against what it stored."""

import json
import sys
from datetime import timedelta

from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import objects, processes
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually

STARTUP = f"{marks.STARTUP_TAINT}:NoSchedule"
_TEMPLATES = {name: objects.pod_template(name) for name in ("patch", "reimage")}
VALUES = {"node-refresh": {"actions": {"job": {"enabled": True, "templates": _TEMPLATES}}}}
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


async def _cycle(sandbox, **spec):
    for name in "abc":
        await sandbox.kubelets.add(name, labels={"pool": "a"})
    await start(sandbox, "node-refresh")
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
    action = {"type": "Job", "template": "patch", "expectReboot": True}
    await until_status(sandbox, await _cycle(sandbox, action=action), "waiting for a reboot")
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(app="patch") if pod.ready])


async def failed_action(sandbox):
    sandbox.kubelets.decree(Fate.FAIL)
    refresh = await _cycle(sandbox, action={"type": "Job", "template": "patch"})
    await until_status(sandbox, refresh, "ActionFailed")


async def mid_repair(sandbox):
    """`patch` failed on the sick node `b`, and `reimage` is running there."""
    sandbox.kubelets.decree(Fate.FAIL, lambda pod: pod.labels.get("app") == "patch")
    sandbox.kubelets.decree(Fate.READY, lambda pod: pod.labels.get("app") == "reimage")
    await _cycle(
        sandbox,
        when={"conditions": [{"type": "KernelDeadlock", "forSeconds": 60}]},
        action={"type": "Job", "template": "patch"},
        escalation=[{"type": "Job", "template": "reimage"}],
    )
    await sandbox.kubelets.nodes["b"].set_condition("KernelDeadlock", True, ago=timedelta(hours=1))
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(app="reimage") if pod.ready])


async def mid_soak(sandbox):
    """The canary `a` is done, and the cycle was approved ahead of the soak's end."""
    refresh = await _cycle(sandbox, canary={"soakSeconds": 3600, "approval": True})
    await until_status(sandbox, refresh, "Soaking")
    await nodekeeper(sandbox, "approve workers")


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
    *(mid_drain, mid_reboot, failed_action, mid_repair, mid_soak, on_call),
]
