"""What is awaited after an action: the Job's pod, DaemonSets, and controllers of every kind."""

from datetime import timedelta

from msgspec.structs import replace

from node_refresh.actions import job as jobs
from node_refresh.checks import daemons
from node_refresh.cluster.daemons import DaemonSet
from node_refresh.diagnosis import explain
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    NOW,
    REBOOT,
    SETTINGS,
    a_maintenance,
    a_node,
    a_pod,
    a_refresh,
    add_nodes,
    apply_refresh,
    cordons,
    look_at,
    records_of,
    refreshed,
    run_on,
    start,
    until_job_runs,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.api.labels import check_value, is_subdomain
from nodekeeper_common.nodes.provisions import CONDITION, CSI_DRIVER, RESOURCE, Provisions
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually
from tests.forks import move_clock


def test_a_daemon_counts_only_with_a_ready_pod_that_is_not_left_over():
    old = a_pod("agent", "DaemonSet", instance="old")
    surged, new = replace(old, instance="surged"), replace(old, instance="new")

    def missing(*pods, old_boot=("old", "surged"), problem=""):
        facts = daemons.Facts({old.key: DaemonSet(Provisions(problem=problem))})
        return dict(daemons.missing(a_node("a"), pods, [old.key], facts, {old.key: old_boot}))

    assert not missing(new)
    assert not missing(old, old_boot=())
    assert "why" in missing(new, problem="why")[old.key]
    for pods in (
        [],
        [old],
        [surged],
        [replace(new, ready=False)],
        [replace(new, terminating=True)],
    ):
        assert missing(*pods)


def test_a_daemon_that_has_started_anew_must_stay_ready_by_a_clock_that_cannot_stall_it():
    def wait(ready_in, instance="new", least=0):
        since = NOW + timedelta(seconds=ready_in)
        pod = a_pod("agent", "DaemonSet", instance=instance, ready_changed=since)
        facts = daemons.Facts({pod.key: DaemonSet(Provisions(), least)})
        found = daemons.unsteady([pod], [pod.key], facts, {pod.key: ["old"]}, NOW)
        return sum((until - NOW).seconds for _, until in found)

    assert (wait(0), wait(-5), wait(0, instance="old"), wait(-20, least=60)) == (5, 0, 0, 40)
    assert (wait(5), wait(3600)) == (10, 0)


def test_a_job_says_whose_it_is_and_knows_its_node():
    own = {"name": "NODE_NAME", "value": "mine"}
    template = objects.pod_template("patch", initContainers=[{"name": "init", "env": [own]}])

    def made(node):
        it = a_maintenance(node, of=a_refresh(action=JOB))
        return jobs.manifest(template, it, jobs.next_job(it, JOBS), it.spec.action)

    job, labels = made("a"), {"nodekeeper.io/node": "a", "nodekeeper.io/refresh": "workers"}
    pod = job["spec"]["template"]
    assert labels.items() <= job["metadata"]["labels"].items()
    assert pod["metadata"]["labels"] == {"app": "patch", **labels}
    assert pod["spec"]["containers"][0]["env"] == [{"name": "NODE_NAME", "value": "a"}]
    assert pod["spec"]["initContainers"][0]["env"] == [own]
    long = [made("a." * 100 + last)["metadata"] for last in "xy"]
    assert len({check_value(it["labels"]["nodekeeper.io/node"]) for it in long}) == 2
    assert all(is_subdomain(it["name"]) and len(it["name"]) <= 58 for it in long)


async def test_a_rebooted_node_waits_for_its_daemons_and_a_broken_one_costs_one_node(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    a, b, _ = await add_nodes(sandbox, "a", "b", "c")
    kubelets = sandbox.kubelets
    kubelets.decree(Fate.READY)  # A Job runs until its reboot.
    kubelets.decree(Fate.UNREADY, lambda pod: "never-" in pod.name)
    for name in ("storage", "retired", "never"):
        daemon_set = objects.daemon_set(name)
        daemon_set["spec"]["minReadySeconds"] = 120
        await sandbox.apply(daemon_set)
    await eventually(lambda: sum(pod.ready for pod in kubelets.find()) == 6)
    replica = await start(sandbox)
    await apply_refresh(sandbox, action=REBOOT)
    await until_job_runs(sandbox, "a")

    # The patch restarts the runtime before it reboots, and the reboot leaves that status behind.
    silent = kubelets.decree(Fate.IGNORED, lambda pod: pod.labels["app"] != "patch")
    before = (await until_step(sandbox, "a", "Acting")).status.daemons

    async def noted():
        return (await records_of(sandbox, "a"))[-1].status.daemons != before

    (pod,) = kubelets.find(node="a", app="storage")
    container = {"name": "app", "image": "x", "imageID": "", "ready": True, "restartCount": 1}
    restarted = {"status": {"containerStatuses": [container]}}
    await kubelets.pods.patch(pod, restarted, subresource="status", how=Patch.STRATEGIC)
    await eventually(noted)
    lingering = kubelets.decree(Fate.IGNORED, lambda pod: pod.labels["app"] == "patch")
    await a.reboot()
    await sandbox.delete(objects.daemon_set("retired"))

    await until_step(sandbox, "a", "Verifying", naming="nodekeeper-jobs/refresh-a-")
    lingering.lift()
    waiting = "waiting for DaemonSet default/storage to be ready in this boot"
    await until_step(sandbox, "a", "Verifying", naming=waiting)
    (explanation,) = await explain(await look_at(sandbox), SETTINGS, "a")
    assert (explanation.state, "default/storage" in explanation.held_by) == ("acting", True)
    silent.lift()
    await until_step(sandbox, "a", "Verifying", naming="default/storage to stay ready")
    move_clock(replica, seconds=120)
    await a.until(refreshed)

    await until_job_runs(sandbox, "b")
    kubelets.decree(Fate.CRASH_LOOP, lambda pod: "storage-" in pod.name and pod.node == "b")
    await b.reboot()
    await until_step(sandbox, "b", "Verifying", naming="default/storage")
    move_clock(replica, minutes=30)
    await until_step(sandbox, "b", "Failed", naming="default/storage")
    assert (cordons(replica), (await b.get()).cordoned) == (["a", "b"], True)


async def test_a_node_that_is_back_with_seven_of_eight_gpus_stops_the_rollout(sandbox):
    async def has_gpus(machine, count):
        status = {"status": {"allocatable": {"nvidia.com/gpu": count}}}
        await sandbox.client.patch(resources.NODES, machine.name, status, subresource="status")

    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    a, b, c = await add_nodes(sandbox, "a", "b", "c")
    for machine in (a, b, c):
        await has_gpus(machine, "8")
        drivers = {"drivers": [{"name": "a.io", "nodeID": machine.name}]}
        csi_node = {"metadata": {"name": machine.name}, "spec": drivers}
        await sandbox.client.create(resources.CSI_NODES, csi_node)
    plugin = objects.daemon_set("gpu")
    provides = {RESOURCE: "nvidia.com/gpu=8", CSI_DRIVER: "a.io", CONDITION: "Ready=True"}
    plugin["metadata"]["annotations"] = provides
    await sandbox.apply(plugin)
    sandbox.kubelets.decree(Fate.READY)  # A Job runs until its reboot.
    await eventually(lambda: sum(pod.ready for pod in sandbox.kubelets.find()) == 3)
    replica = await start(sandbox)
    await apply_refresh(sandbox, action=REBOOT)

    await until_job_runs(sandbox, "a")
    move_clock(replica, seconds=10)
    await a.reboot()
    await a.until(refreshed)

    await until_job_runs(sandbox, "b")
    await has_gpus(b, "7")
    await b.reboot()
    lack = "DaemonSet default/gpu to provide the resource nvidia.com/gpu=8 (it has 7)"
    await until_step(sandbox, "b", "Verifying", naming=lack)
    move_clock(replica, minutes=30)
    await until_step(sandbox, "b", "Failed", naming=lack)
    assert (cordons(replica), (await b.get()).cordoned) == (["a", "b"], True)


async def test_controllers_of_any_kind_are_awaited_unless_they_want_no_replacement(sandbox):
    a, b = await add_nodes(sandbox, "a", "b")
    bare = {**objects.deployment("bare"), "kind": "ReplicaSet"}
    await run_on(sandbox, a, bare)

    async def operate(name, owner, node):
        """As an operator would, whose kind node-refresh may not read."""
        made = await sandbox.apply(objects.manifest("v1", "ConfigMap", owner))
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "controller": True}
        pod = objects.bare_pod(name, nodeName=node)
        pod["metadata"]["ownerReferences"] = [{**reference, "uid": made["metadata"]["uid"]}]
        await sandbox.apply(pod)

    for each in (("db-0", "db", "a"), ("db-1", "db", "b"), ("shrunk-0", "shrunk", "a")):
        await operate(*each)
    await eventually(lambda: sum(pod.ready for pod in sandbox.kubelets.find()) == 4)
    (old,) = sandbox.kubelets.find(app="bare")
    slow = sandbox.kubelets.decree(Fate.UNREADY, lambda it: "bare" in it.name and it.uid != old.uid)
    starting = sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.name == "db-2")
    replica = await start(sandbox)

    await apply_refresh(sandbox)
    await until_step(sandbox, "a", "Recovering", naming="ReplicaSet default/bare has 0 of 1 ready")
    await operate("db-2", "db", "a")
    slow.lift()
    await until_step(sandbox, "a", "Recovering", naming="ConfigMap default/db has 1 of 2 ready")
    move_clock(replica, minutes=3)
    starting.lift()
    await until_step(sandbox, "a", "Recovering", naming="ConfigMap default/shrunk has 0 of 1 ready")
    assert cordons(replica) == ["a"]

    move_clock(replica, minutes=2)
    await sandbox.event("workers", "NoReplacement", "default/shrunk")
    await b.until(refreshed)
