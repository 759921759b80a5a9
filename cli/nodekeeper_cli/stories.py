"""The stories of the demo. Each outcome is read back from the API, or the story fails."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from node_refresh.api.maintenance import MAINTENANCES
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import ApiError, NodekeeperError
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import Node
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.admin import Admin
from nodekeeper_sandbox.kubelets import Fate, Kubelets, Pod
from nodekeeper_sandbox.simulated_node import SimulatedNode
from nodekeeper_sandbox.waiting import eventually
from oos_operator.resources.out_of_service import CLOUD_SHUTDOWN_TAINT

NODE_GRACE_SECONDS = 12
_REBOOT = {"enabled": True, "templates": {"reboot": objects.pod_template("reboot")}}
SETTINGS: Json = {
    "oos-operator": {"config": {"shutdownThreshold": "2s", "recoveryThreshold": "3s"}},
    "node-refresh": {"actions": {"job": _REBOOT}},
}
"""Chart values that shorten the waits from minutes to seconds, and allow a reboot."""

_STARTUP = f"{marks.STARTUP_TAINT}:NoSchedule"
_PATIENCE = 180


@dataclass(frozen=True)
class Stage:
    admin: Admin
    kubelets: Kubelets
    say: Callable[[str], None]

    async def node(self, name: str, taints: Iterable[str] = ()) -> SimulatedNode:
        labels = {"pool": name.rpartition("-")[0]}
        return await self.kubelets.add(name, labels=labels, taints=taints, lease_seconds=8)

    def ready(self, app: str) -> list[Pod]:
        return [pod for pod in self.kubelets.find(app=app) if pod.ready and not pod.terminating]

    async def status(self, manifest: Json, field: str, *values: str) -> Json:
        async def reached() -> Json | None:
            status: Json = (await self.admin.read(manifest) or {}).get("status", {})
            return status if status.get(field) in values else None

        what = f"{manifest['kind']} to be {' or '.join(values)}"
        return await eventually(reached, what, within=_PATIENCE)


def _expect(holds: object, complaint: str) -> None:
    if not holds:
        raise NodekeeperError(complaint)


def _own_taints(node: Node) -> list[str]:
    return [str(taint) for taint in node.taints if taint.key == "gpu"]


async def taints_come_back(stage: Stage) -> None:
    machine = await stage.node("gpu-1")
    await machine.until(lambda node: node.restored)
    before = await machine.taint("gpu=a100:NoSchedule", "gpu=a100:NoExecute")
    stage.say(f"gpu-1 is tainted {' and '.join(_own_taints(before))}")
    await machine.delete()
    stage.say("Cloud maintenance deletes the Node, and it registers again without them")
    machine = await stage.node("gpu-1", [_STARTUP])
    after = await machine.until(lambda node: node.restored)
    _expect(sorted(_own_taints(after)) == sorted(_own_taints(before)), "the taints were lost")
    stage.say(f"The new Node (UID {after.uid[:8]}, was {before.uid[:8]}) has them back")
    stage.say(f"Event: {(await stage.admin.event('gpu-1', 'TaintsRestored'))['message']}")


async def a_node_opens(stage: Stage) -> None:
    tolerations = objects.tolerating(marks.STARTUP_TAINT)
    slow = stage.kubelets.decree(Fate.UNREADY, lambda pod: pod.owner_kind == "DaemonSet")
    await stage.admin.apply(
        objects.daemon_set("network", nodeSelector={"pool": "new"}, tolerations=tolerations)
    )
    await stage.admin.apply(objects.deployment("shop", nodeSelector={"pool": "new"}))
    machine = await stage.node("new-1", [_STARTUP])
    stage.say("new-1 registers with the startup taint, and a pod of `shop` wants to run there")
    waiting = await stage.admin.event("new-1", "WaitingForDaemonSets", "network (not ready)")
    await eventually(lambda: stage.kubelets.find(node="new-1", app="network"), "the network pod")
    stage.say(f"Event: {waiting['message']}")
    _expect(not stage.kubelets.find(node="new-1", app="shop"), "a pod landed before the network")
    slow.lift()
    stage.say("The network pod turns Ready")
    await machine.until(lambda node: not node.has_taint(marks.STARTUP_TAINT))
    await eventually(lambda: stage.ready("shop"), "shop to run", within=_PATIENCE)
    stage.say("The taint is gone, and only now `shop` runs on new-1")


async def a_dead_node_fails_over(stage: Stage) -> None:
    machines = {name: await stage.node(name) for name in ("db-1", "db-2")}
    await stage.admin.apply(objects.stateful_set("postgres", nodeSelector={"pool": "db"}))
    (pod,) = await eventually(lambda: stage.ready("postgres"), "postgres to run")
    machine = machines[pod.node]
    await machine.die(noticed=False)
    stage.say(f"{pod.name} runs on {pod.node}, which now loses power")
    await machine.until(lambda node: not node.ready)
    stage.say(f"Kubernetes marks {pod.node} not Ready; by itself it would never move the pod")
    await machine.taint(f"{CLOUD_SHUTDOWN_TAINT}:NoSchedule")
    stage.say("The cloud reports the instance as stopped, which proves that the pod is not running")
    await machine.until(lambda node: node.has_taint(marks.OUT_OF_SERVICE_TAINT))
    stage.say(f"Event: {(await stage.admin.event(pod.node, 'OutOfServiceTaintAdded'))['message']}")
    (moved,) = await eventually(
        lambda: [each for each in stage.ready("postgres") if each.node != pod.node],
        "postgres to move",
        within=_PATIENCE,
    )
    stage.say(f"{moved.name} runs on {moved.node}")
    await machine.reboot()
    await machine.taint(remove=[CLOUD_SHUTDOWN_TAINT])
    await machine.until(lambda node: not node.has_taint(marks.OUT_OF_SERVICE_TAINT))
    stage.say(f"{pod.node} boots, stays Ready, and the taint is gone")


async def a_pool_is_refreshed(stage: Stage) -> None:
    machines = [await stage.node(f"web-{number}") for number in (1, 2, 3)]
    await stage.admin.apply(objects.deployment("web", 4, nodeSelector={"pool": "web"}))
    await stage.admin.apply(objects.disruption_budget("web", minAvailable=3))
    await eventually(lambda: len(stage.ready("web")) == 4, "web to run")
    before, counts = {pod.uid for pod in stage.ready("web")}, [4]
    stage.kubelets.pods.on_change(lambda _old, _new: counts.append(len(stage.ready("web"))))
    stage.say("4 pods of `web` run on 3 nodes, and their budget says that 3 must stay")

    refresh = await stage.admin.apply(objects.node_refresh("web", {"pool": "web"}))
    left = {machine.name: machine for machine in machines}

    async def next_done() -> Node | None:
        nodes = [await machine.get() for machine in left.values()]
        return next((n for n in nodes if "nodekeeper.io/last-refreshed" in n.annotations), None)

    while left:
        node = await eventually(next_done, "a node to be refreshed", within=_PATIENCE)
        del left[node.name]
        stage.say(f"{node.name} was cordoned, drained and opened again")
    status = await stage.status(refresh, "phase", "Succeeded", "Failed")
    _expect(status["phase"] == "Succeeded", "the cycle failed")
    _expect(not before & {pod.uid for pod in stage.ready("web")}, "a pod was not moved")
    _expect(min(counts) >= 3, f"only {min(counts)} pods were ready")
    stage.say(
        f"The cycle succeeded: every pod moved, and never fewer than {min(counts)} were ready"
    )


async def a_sick_node_is_repaired(stage: Stage) -> None:
    machines = {name: await stage.node(name) for name in ("batch-1", "batch-2", "batch-3")}
    await stage.admin.namespace("nodekeeper-jobs")
    await stage.admin.apply(objects.deployment("worker", nodeSelector={"pool": "batch"}))
    (pod,) = await eventually(lambda: stage.ready("worker"), "worker to run")
    when = {"conditions": [{"type": "KernelDeadlock"}]}
    action = {"type": "Job", "template": "reboot", "expectReboot": True}
    refresh = objects.node_refresh("batch", {"pool": "batch"}, when=when, action=action)
    await stage.status(await stage.admin.apply(refresh), "phase", "Idle")
    stage.say("A NodeRefresh reboots any of 3 nodes that has KernelDeadlock; so far none has")

    machine = machines.pop(pod.node)
    await machine.set_condition("KernelDeadlock", True)
    stage.say(f"The problem detector reports it on {pod.node}, where `worker` runs")
    stage.say(f"Event: {(await stage.admin.event(pod.node, 'NodeCordoned'))['message']}")

    def job_has_run() -> bool:
        pods = stage.kubelets.find(node=pod.node, app="reboot")
        return any(it.phase == "Succeeded" for it in pods)

    await eventually(job_has_run, "the Job to run")
    (moved,) = await eventually(lambda: stage.ready("worker"), "worker to move", within=_PATIENCE)
    _expect(moved.node != pod.node, "the reboot began before the pod had moved")
    stage.say(f"`worker` runs on {moved.node}, and a Job reboots {pod.node}")

    await machine.reboot()

    async def action_is_over() -> bool:
        records = await stage.admin.client.list(MAINTENANCES)
        return any(
            run.done_time
            for it in records
            if it.node_name == pod.node and not it.finished
            for run in it.status.runs
        )

    await eventually(action_is_over, "the reboot to be seen")
    checking = await machine.get()
    _expect(checking.cordoned, "it was opened while it was still sick")
    stage.say(f"{pod.node} is back, and stays cordoned while the detector still reports it")
    await machine.set_condition("KernelDeadlock", False)
    await machine.until(lambda node: not node.cordoned)
    for other in machines:
        _expect(not await stage.admin.events(other, "NodeCordoned"), f"{other} was cordoned")
    stage.say("The condition clears, and it is opened again; no other node was touched")


async def an_app_rolls_out(stage: Stage) -> None:
    await stage.node("app-1")
    manifest = objects.my_app("hello", image="nginx:1.27", replicas=2)

    async def admitted() -> Json:
        try:
            return await stage.admin.apply(manifest)
        except ApiError as cause:  # The API server may not have seen the new CA yet.
            raise AssertionError(cause) from None

    app = await eventually(admitted, "the webhook to answer")
    stage.say(
        f"The webhook admits the MyApp `hello`, and adds resources {app['spec']['resources']}"
    )
    status = await stage.status(app, "state", "Running")
    stage.say(f"It is Running, with {status['readyReplicas']} pods ready")
    try:
        await stage.admin.apply(objects.my_app("hello", image="nginx:latest", replicas=2))
    except ApiError as refusal:
        _expect("Image tag 'latest' is not allowed" in str(refusal), str(refusal))
        stage.say(f"Changing it to nginx:latest fails: {refusal}")
    stored = await stage.admin.read(app) or app
    _expect(stored["spec"]["image"] == "nginx:1.27", "nginx:latest was admitted")


STORIES: dict[str, tuple[str, Callable[[Stage], Awaitable[None]]]] = {
    "taint-preserver": ("A deleted node returns with its taints", taints_come_back),
    "ds-taint-manager": ("A new node opens when its DaemonSet is ready", a_node_opens),
    "oos-operator": ("A dead node gives up its StatefulSet pod", a_dead_node_fails_over),
    "node-refresh": ("A pool is refreshed while a budget holds", a_pool_is_refreshed),
    "myapp-operator": ("A MyApp rolls out, and :latest is refused", an_app_rolls_out),
}
"""One for each service."""

TOUR = [
    *STORIES.items(),
    ("node-refresh", ("A sick node is repaired, and the cure checked", a_sick_node_is_repaired)),
]
