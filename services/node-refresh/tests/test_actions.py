"""Jobs, reboots, deletion, the handover and surge, on the sandbox."""

from datetime import timedelta

import pytest

from node_refresh.cluster.pods import PODS
from node_refresh.diagnosis import explain, plan
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    KARPENTER,
    REBOOT,
    SETTINGS,
    add_nodes,
    apply_refresh,
    cordons,
    hold_drain,
    look_at,
    message_of,
    refreshed,
    released,
    run_on,
    start,
    uncordon,
    until_job_runs,
    until_status,
    until_step,
    watching,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import format_time, utc_now
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import kubelets, objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock


@pytest.fixture
async def cluster(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    return sandbox


def jobs_on(cluster, fate, *nodes):
    return cluster.kubelets.decree(fate, lambda pod: pod.owner_kind == "Job" and pod.node in nodes)


async def jobs(cluster):
    found = await cluster.client.list(resources.JOBS, namespace=JOBS)
    return {job["spec"]["template"]["spec"]["nodeName"]: job for job in found}


async def test_a_job_that_fails_stops_the_cycle_until_its_node_is_uncordoned_by_hand(cluster):
    a, b, c = await add_nodes(cluster, "a", "b", "c")
    await run_on(cluster, a, objects.deployment("web"))
    jobs_on(cluster, Fate.FAIL, "a")
    replica = await start(cluster)

    await apply_refresh(cluster, action=JOB, maxUnavailable=1)
    await until_status(cluster, "Failed", "ActionFailed")
    await apply_refresh(cluster, action=JOB, maxUnavailable=3)
    await cluster.event("a", "ActionFailed", "kubectl logs -n nodekeeper-jobs job/")
    await consistently(lambda: cordons(replica) == ["a"])

    assert (await a.get()).cordoned
    job = (await jobs(cluster))["a"]
    pod = job["spec"]["template"]["spec"]
    assert job["spec"]["backoffLimit"] == 0
    assert (pod["restartPolicy"], pod["automountServiceAccountToken"]) == ("Never", False)
    await replica.until_metric("node_refresh_nodes_total", 1, result="action_failed")

    await apply_refresh(cluster, action=JOB)
    await uncordon(a)
    await until_status(cluster, "Succeeded", progress="2/3")
    assert cordons(replica) == ["a", "b", "c"]
    assert not refreshed(await a.until(released))
    assert all([refreshed(await node.get()) for node in (b, c)])
    assert len(cluster.kubelets.find(app="patch")) == 3


async def test_a_failure_undoes_the_drains_beside_it_and_a_deleted_job_is_not_made_again(cluster):
    a, b, _ = await add_nodes(cluster, "a", "b", "c")
    await hold_drain(cluster, b)
    jobs_on(cluster, Fate.READY, "a")
    replica = await start(cluster)
    await apply_refresh(cluster, action=JOB, maxUnavailable=2)
    await eventually(lambda: cluster.kubelets.find(node="a", app="patch"))
    await until_step(cluster, "b", "Draining")

    replica.kill()
    await cluster.delete({"apiVersion": "batch/v1", "kind": "Job", **(await jobs(cluster))["a"]})
    await start(cluster)

    await until_status(cluster, "Failed", "ActionFailed")
    await b.until(lambda node: released(node) and not refreshed(node))
    assert (await a.get()).cordoned
    assert not await jobs(cluster)


async def test_only_a_new_boot_and_a_ready_node_end_a_reboot_even_with_the_refresh_gone(cluster):
    a, b = await add_nodes(cluster, "a", "b")
    jobs_on(cluster, Fate.READY, "a")
    replica = await start(cluster)
    manifest = await apply_refresh(cluster, action=REBOOT)

    await until_job_runs(cluster, "a")
    await a.die()
    a.boot_id = "second"
    await a.revive(ready=False)
    await until_step(cluster, "a", "Verifying", "Acting")
    await a.set_ready(True)
    await a.until(refreshed)

    async def completed():
        return (await jobs(cluster)).get("b", {}).get("status", {}).get("succeeded")

    async def still_held():
        return (await b.get()).cordoned

    await eventually(completed)
    await cluster.delete(manifest)
    await consistently(still_held)
    await b.reboot()
    await b.until(refreshed)

    await apply_refresh(cluster, action=REBOOT)
    await until_job_runs(cluster, "a")
    move_clock(replica, minutes=30)
    await until_status(cluster, "Failed", "ActionFailed")
    assert (await a.get()).cordoned


async def test_a_job_counts_as_run_although_the_watch_reports_its_start_after_the_reboot(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    jobs_on(cluster, Fate.IGNORED, "a")
    replica = await start(cluster)
    await apply_refresh(cluster, action=REBOOT)
    await eventually(lambda: cluster.kubelets.find(node="a"))

    replica.proxy.silence_watches("/pods")
    jobs_on(cluster, Fate.READY, "a")
    await eventually(lambda: [pod for pod in cluster.kubelets.find(node="a") if pod.ready])
    lingering = jobs_on(cluster, Fate.IGNORED, "a")
    await a.reboot()
    await until_step(cluster, "a", "Verifying")
    replica.proxy.close_watches("/pods")
    lingering.lift()

    await a.until(refreshed)


async def test_a_reboot_before_the_job_is_no_success_although_the_watch_reports_it_later(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    frozen = jobs_on(cluster, Fate.IGNORED, "a")
    replica = await start(cluster)
    await apply_refresh(cluster, action=REBOOT)
    (pod,) = await eventually(lambda: cluster.kubelets.find(node="a"))

    replica.proxy.silence_watches("/nodes")
    a.clock_skew = timedelta(seconds=5)  # Timestamps have whole seconds.
    await a.reboot()
    running = {"running": {"startedAt": format_time(utc_now() + 2 * a.clock_skew)}}
    status = {"phase": "Running", "containerStatuses": [{"name": "app", "state": running}]}
    await cluster.client.patch(
        resources.PODS, pod.name, {"status": status}, namespace=JOBS, subresource="status"
    )

    await until_step(cluster, "a", "Verifying")
    replica.proxy.close_watches("/nodes")
    frozen.lift()
    await until_step(cluster, "a", "Failed", naming="nothing shows that Job")


async def test_delete_is_only_for_nodes_whose_machine_ends_with_them(cluster):
    (a,) = await add_nodes(cluster, "a", finalizers=[KARPENTER])
    await add_nodes(cluster, "b", "c")
    await run_on(cluster, a, objects.deployment("web"))
    replica = await start(cluster)

    await apply_refresh(cluster, action={"type": "Delete"})
    await a.until(lambda node: node.deleted)
    assert not cluster.kubelets.find(node="a")
    assert (await a.get()).cordoned
    await a.halt()
    await a.edit(NodeChange(finalizers=()))

    status = await until_status(cluster, "Failed", progress="1/3")
    assert f"b (it lacks the finalizer {KARPENTER}" in message_of(status)
    assert cordons(replica) == ["a"]
    await replica.until_metric("node_refresh_nodes_total", 1, result="success")


async def test_without_its_switch_or_template_no_node_is_touched_and_the_status_says_so(sandbox):
    await add_nodes(sandbox, "a", "b", finalizers=[KARPENTER])
    replica = await start(sandbox)

    for name, spec in {
        "actions.job": {"action": JOB},
        "actions.delete": {"action": {"type": "Delete"}},
        "surge": {"drain": {"surge": True}},
    }.items():
        await apply_refresh(sandbox, name, **spec)
        status = await until_status(sandbox, "Failed", "NotEnabled", name)
        assert f"node-refresh.{name}.enabled=true" in message_of(status)
        await apply_refresh(sandbox, name, suspend=True)
    await sandbox.install(ALL_SWITCHES)
    await apply_refresh(sandbox, action={**JOB, "template": "typo"})
    assert "nodekeeper-jobs/typo" in message_of(await until_status(sandbox, "Failed", "NotEnabled"))

    assert not replica.proxy.writes("/nodes/")


async def test_the_controllers_own_node_goes_last_and_only_after_a_handover(cluster):
    a, *_ = await add_nodes(cluster, "a", "b", "c")

    async def replica_on(name, node):
        pod = objects.bare_pod(name, nodeName=node)
        pod["metadata"]["labels"] = {"app.kubernetes.io/name": "node-refresh"}
        await cluster.apply(pod, "nodekeeper")
        await eventually(
            lambda: (it := cluster.kubelets.pods.get(f"nodekeeper/{name}")) and it.ready
        )
        return await cluster.start("node-refresh", env={"POD_NAME": name})

    leader = await replica_on("leader", "a")
    manifest = await apply_refresh(cluster, action=JOB)
    await until_status(cluster, "Failed", "NodesLeft")
    assert cordons(leader) == ["b", "c"]
    (explanation,) = await explain(await look_at(cluster), SETTINGS, "a")
    assert "no standby" in explanation.held_by
    made = await plan(await look_at(cluster), SETTINGS, manifest)
    assert (made.done, [turn.state for turn in made.nodes]) == (2, ["blocked"])

    # The leader's pod is bare, and the standby's is all that the leader waits for.
    await apply_refresh(cluster, action=JOB, drain={"evictBarePods": True})
    standby = await replica_on("standby", "b")
    await until_status(cluster, "Succeeded", progress="3/3")

    await cluster.event("a", "HandingOver", "standby")
    assert (cordons(leader), cordons(standby)) == (["b", "c", "a"], [])
    assert refreshed(await a.get())
    assert not cluster.kubelets.pods.get("nodekeeper/leader")
    assert await leader.metric("node_refresh_phase") is None


async def test_surge_moves_a_single_replica_without_a_gap_and_says_where_it_cannot(cluster):
    a, _ = await add_nodes(cluster, "a", "b")
    cannot = {
        "recreate": {"strategy": {"type": "Recreate"}},
        "no-surge": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}},
        "hasty": {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}},
        "paused": {},
    }
    apps = {name: objects.deployment(name) for name in ("web", *cannot)}
    for name, spec in cannot.items():
        apps[name]["spec"] |= spec
    await run_on(cluster, a, *apps.values(), objects.deployment("pair", 2))
    await cluster.apply(objects.disruption_budget("web", minAvailable=1))
    apps["paused"]["spec"]["paused"] = True
    await cluster.apply(apps["paused"])
    slow = cluster.kubelets.decree(Fate.UNREADY, lambda it: it.node == "b" and "web-" in it.name)
    first, serving = await start(cluster), []

    def count(pods):
        serving.append(sum(it.ready and not it.terminating for it in pods if "web-" in it.name))

    async with watching(cluster, kubelets.PODS, count):
        serving.clear()
        await apply_refresh(cluster, drain={"surge": True}, nodeCooldownSeconds=600)
        await until_step(cluster, "a", "Draining", naming="its replacement")
        for name, why in zip(cannot, ("Recreate", "maxSurge", "maxUnav", "paused"), strict=True):
            assert why in (await cluster.event("a", "CannotSurge", name))["message"]
        first.kill()
        second = await start(cluster)
        slow.lift()
        await until_status(cluster, "WaitingCooldown", "CoolingDown")

    assert min(serving) == 1
    assert not first.proxy.writes("/pods/web-") + second.proxy.writes("/pods/web-|/deployments")
    restarted = {each.path.rpartition("/")[2] for each in first.proxy.writes("/deployments")}
    assert restarted == {"web"}
    assert not cluster.kubelets.find(node="a")


@pytest.mark.parametrize("new_leader", [False, True])
async def test_a_surge_that_ends_just_after_the_pods_were_listed_is_left_alone(cluster, new_leader):
    a, _ = await add_nodes(cluster, "a", "b")
    await run_on(cluster, a, web := objects.deployment("web"))
    slow = cluster.kubelets.decree(Fate.UNREADY, lambda pod: pod.node == "b")
    replica = await start(cluster)
    await apply_refresh(cluster, drain={"surge": True}, nodeCooldownSeconds=600)
    await until_step(cluster, "a", "Draining", naming="its replacement")
    await eventually(lambda: cluster.kubelets.find(node="b"))

    async def rolled_out():
        replicas = (await cluster.read(web))["status"]["replicas"]
        return replicas == 1 and not cluster.kubelets.find(node="a")

    async def finish():
        slow.lift()
        await eventually(rolled_out)

    proxy = await cluster.proxy() if new_leader else replica.proxy
    race = proxy.inject(Before(finish), method="GET", path="/deployments/web", times=1)
    if new_leader:
        replica.kill()
        await cluster.start("node-refresh", env={"LEADER_ELECT": "false"}, proxy=proxy)

    await a.until(refreshed)
    assert race.hits == 1
    assert not proxy.writes("/pods/web-")
    assert len(proxy.writes("/deployments")) == (0 if new_leader else 1)


async def test_a_crashing_pod_or_a_refused_restart_does_not_hold_a_surging_drain(cluster):
    (a,) = await add_nodes(cluster, "a")
    cluster.kubelets.decree(Fate.UNREADY, lambda pod: "crashing-" in pod.name)
    await cluster.apply(objects.deployment("crashing"))
    await run_on(cluster, a, objects.deployment("policed"))
    await eventually(lambda: cluster.kubelets.find(node="a", app="crashing"))
    await add_nodes(cluster, "b")

    async def reported_unready():
        pods = await cluster.client.list(PODS, namespace="default")
        return [pod.unready for pod in pods] == [True, False]

    await eventually(reported_unready)
    replica = await start(cluster)
    replica.proxy.inject(Fail(400), method="PATCH", path="/deployments/policed")

    await apply_refresh(cluster, drain={"surge": True}, nodeCooldownSeconds=600)

    await a.until(refreshed)
    await cluster.event("a", "CannotSurge", "crashing is evicted as usual, since its pod is not")
    await cluster.event("a", "CannotSurge", "its restart was refused: injected 400")


async def test_a_deployment_with_a_read_write_once_volume_is_evicted_as_usual(cluster):
    await add_nodes(cluster, "a", "b")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await cluster.apply(objects.manifest("v1", "PersistentVolumeClaim", "data", spec=spec))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    # No volume is bound here, so only a pod that skips the scheduler runs.
    await cluster.apply(objects.deployment("db", nodeName="a", volumes=volumes))
    await eventually(lambda: cluster.kubelets.find(app="db"))
    replica = await start(cluster)

    await apply_refresh(cluster, drain={"surge": True})

    await cluster.event("a", "CannotSurge", "its volume data is ReadWriteOnce")
    await eventually(lambda: replica.proxy.writes("/eviction"))
    assert not replica.proxy.writes("/deployments")
