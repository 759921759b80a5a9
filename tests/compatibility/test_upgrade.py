"""node-refresh carries on from every step in which a release left it.

No node is drained twice, no Job runs twice, and the loop guard remembers. That also holds if the
new leader is killed after each write of its conversion.
"""

import json
from dataclasses import dataclass, field

import pytest

from node_refresh.api.maintenance_status import Result, Step
from node_refresh.upgrade import formats
from node_refresh_builders import records_of, released, until_status, until_step
from nodekeeper_common.api import resources
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import After
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.compatibility import scenes, stored
from tests.compatibility.scenes import nodekeeper
from tests.forks import move_clock

CONVERTED = ("v1", "v2")
REFRESH = objects.node_refresh("workers", {})
_OLD_DATA = "/nodes/|/noderefreshes|/nodemaintenances|/node-refresh-runs"


def since(first, *, quick=False):
    """From this release on. With `quick`, the first of them runs in `make test`."""
    releases = [each.values[0] for each in stored.RELEASES if each.values[0] >= first]
    cases = [(each, False) for each in releases]
    cases += [(each, True) for each in releases if each in CONVERTED]
    params = [
        pytest.param(
            (release, killed),
            id=release + "-killed" * killed,
            marks=() if quick and (release, killed) == cases[0] else pytest.mark.slow,
        )
        for release, killed in cases
    ]
    return pytest.mark.parametrize("cluster", params, indirect=True)


@dataclass
class Cluster:
    sandbox: object
    release: str
    killed: bool
    before: dict = field(default_factory=dict)
    replica: object = None

    async def load(self, scene):
        self.before = await stored.load(self.sandbox, self.release, scene)

    async def upgrade(self, scene=None):
        if scene:
            await self.load(scene)
        sandbox, proxy, env = self.sandbox, await self.sandbox.proxy(), {"LEADER_ELECT": "false"}

        async def kill():
            sandbox.replicas[-1].kill()

        while self.killed and await self.has_old_data():
            assert len(sandbox.replicas) < 20, "the conversion makes no progress"
            proxy.inject(After(kill), method="POST|PATCH|DELETE", path=_OLD_DATA, times=1)
            doomed = await sandbox.start("node-refresh", env=env, proxy=proxy, wait=False)
            await eventually(lambda doomed=doomed: doomed.status is not None)
        self.replica = await sandbox.start("node-refresh", env=env, proxy=proxy)

        async def converted():
            return not await self.has_old_data()

        await eventually(converted, "the old data to go")

    async def has_old_data(self):
        client = self.sandbox.client
        config_maps = await client.list(resources.CONFIG_MAPS)
        return (
            any(each["metadata"]["name"] == formats.RUNS_CONFIG_MAP for each in config_maps)
            or any(
                formats.has_old_mark(node) or formats.OUTCOMES_ANNOTATION in node.annotations
                for node in await client.list(NODES)
            )
            or any(status.nodes for _, status in await client.list(formats.REFRESHES))
            or await client.list(formats.MAINTENANCES)
        )

    def work(self):
        """The nodes that were cordoned since the upgrade, and those that got a new Job."""
        posts = (each for each in self.replica.proxy.writes("/jobs") if each.method == "POST")
        jobs = [each.json()["spec"]["template"]["spec"]["nodeName"] for each in posts]
        # The write that adds an action's deadline to the mark repeats the cordon.
        cordons = [
            each.path.rpartition("/")[2]
            for each in self.replica.proxy.writes("/nodes/")
            if each.status == 200 and b"deadline" not in each.body
            if each.json().get("spec", {}).get("unschedulable")
        ]
        return cordons, jobs

    async def stays_idle(self):
        await consistently(lambda: self.work() == ([], []), seconds=0.5)

    async def results(self):
        """One pair for each record, once all have finished."""

        async def finished():
            found = await records_of(self.sandbox)
            assert all(it.finished for it in found), [(it.name, it.step) for it in found]
            return sorted((it.node_name, it.result) for it in found)

        return await eventually(finished)

    async def completes(self, *, cordoning, jobs=""):
        """The cycle that the old release began does every node exactly once."""
        status = await until_status(self.sandbox, "Succeeded", progress="3/3")
        assert status["cycle"]["id"] == self.before["NodeRefresh/workers"]["status"]["cycle"]["id"]
        assert self.work() == (list(cordoning), list(jobs))
        assert await self.results() == [(name, Result.SUCCEEDED) for name in "abc"]
        assert all(map(released, await self.sandbox.client.list(NODES)))


@pytest.fixture
async def cluster(sandbox, request):
    await sandbox.install(scenes.VALUES)
    await sandbox.namespace("nodekeeper-jobs")
    return Cluster(sandbox, *request.param)


def keep_running(sandbox, node):
    return sandbox.kubelets.decree(Fate.READY, lambda pod: pod.node == node)


@since("v1", quick=True)
async def test_a_drain_goes_on(sandbox, cluster):
    await cluster.upgrade("mid_drain")
    await eventually(lambda: cluster.replica.proxy.writes("/eviction"))

    await sandbox.delete(cluster.before["PodDisruptionBudget/web"])

    await cluster.completes(cordoning="c")


@since("v1")
async def test_a_job_that_was_never_started_runs_once(cluster):
    await cluster.upgrade("job_suspended")

    await cluster.completes(cordoning="bc", jobs="bc")


@since("v1", quick=True)
async def test_a_reboot_is_awaited(sandbox, cluster):
    keep_running(sandbox, "a")
    await cluster.upgrade("mid_reboot")
    await until_step(sandbox, "a", Step.ACTING, "Acting")
    assert (await sandbox.kubelets.nodes["a"].get()).cordoned
    await cluster.stays_idle()

    await sandbox.kubelets.nodes["a"].reboot()

    await eventually(lambda: sandbox.kubelets.find(node="b", app="patch"))
    assert cluster.work() == (["b"], ["b"])
    assert [it.result for it in await records_of(sandbox, "a")] == [Result.SUCCEEDED]


@since("v1")
@pytest.mark.parametrize("scene", ["mid_reboot", "rebooted"])
async def test_a_reboot_that_no_new_replica_saw_counts(sandbox, cluster, scene):
    keep_running(sandbox, "a")
    await cluster.load(scene)
    await sandbox.kubelets.nodes["a"].reboot()

    await cluster.upgrade()

    await eventually(lambda: sandbox.kubelets.find(node="b", app="patch"))
    assert cluster.work() == (["b"], ["b"])
    assert [it.result for it in await records_of(sandbox, "a")] == [Result.SUCCEEDED]


@since("v2")
async def test_an_old_replica_that_leads_once_more_makes_no_job_run_twice(sandbox, cluster):
    keep_running(sandbox, "a")
    await cluster.upgrade("mid_reboot")
    record = await until_step(sandbox, "a", Step.ACTING)
    await cluster.replica.terminate()
    # This is what 37e7d44 writes to a record that it takes for a new request.
    status = {"phase": "Pending", "cycle": {"id": "0a1b2c", "began": record.created.isoformat()}}
    await sandbox.client.patch(
        resources.NODE_MAINTENANCES, record.name, {"status": status}, subresource="status"
    )

    await cluster.upgrade()
    await sandbox.kubelets.nodes["a"].reboot()

    await eventually(lambda: sandbox.kubelets.find(node="b", app="patch"))
    assert cluster.work() == (["b"], ["b"])


@since("v1")
async def test_a_node_that_was_deleted_under_its_job_stops_the_cycle(sandbox, cluster):
    keep_running(sandbox, "a")
    await cluster.load("mid_reboot")
    await sandbox.kubelets.nodes["a"].delete()

    await cluster.upgrade()
    move_clock(cluster.replica, hours=1)

    await until_step(sandbox, "a", Step.FAILED, "NodeGone")
    await cluster.stays_idle()


@since("v1")
async def test_the_workloads_that_left_are_still_awaited(sandbox, cluster):
    unready = sandbox.kubelets.decree(Fate.UNREADY)
    await cluster.upgrade("recovering")
    await until_step(sandbox, "a", Step.RECOVERING, "WaitingForWorkloads")
    await cluster.stays_idle()

    unready.lift()

    await cluster.completes(cordoning="bc")


@since("v1", quick=True)
async def test_a_failure_stops_the_cycle_until_its_node_is_uncordoned(sandbox, cluster):
    await cluster.upgrade("failed_action")
    await until_step(sandbox, "a", Step.FAILED)
    await cluster.stays_idle()

    await sandbox.kubectl("uncordon", "a")

    await until_status(sandbox, "Succeeded", progress="2/3")
    assert cluster.work() == (["b", "c"], ["b", "c"])
    assert (await cluster.results())[0] == ("a", Result.FAILED)


@since("v1")
async def test_a_failure_can_be_retried(sandbox, cluster):
    await cluster.upgrade("failed_action")
    await until_step(sandbox, "a", Step.FAILED)

    await nodekeeper(sandbox, "retry a")

    await cluster.completes(cordoning="bc", jobs="abc")


@since("v1")
async def test_a_cycle_that_has_ended_is_not_run_again(sandbox, cluster):
    await cluster.upgrade("cycle_done")

    async def up_to_date():
        conditions = (await sandbox.read(REFRESH))["status"]["conditions"]
        return ("UpToDate", "True") in [(it["type"], it["status"]) for it in conditions]

    await eventually(up_to_date)
    await cluster.stays_idle()


@since("v1")
@pytest.mark.parametrize(
    ("scene", "goes"), [("mid_delete", "before"), ("mid_delete", "after"), ("cooling_down", "")]
)
async def test_a_deleted_node_counts_and_its_cooldown_goes_on(sandbox, cluster, scene, goes):
    await cluster.load(scene)
    if goes == "before":
        await scenes.let_go(sandbox, "a")
    await cluster.upgrade()
    if goes == "after":
        await scenes.let_go(sandbox, "a")

    await until_status(sandbox, "WaitingCooldown", "CoolingDown", progress="1/3")
    await cluster.stays_idle()
    move_clock(cluster.replica, hours=1)
    await sandbox.kubelets.nodes["b"].until(lambda node: node.deleted)


@since("v2", quick=True)
async def test_an_escalation_goes_on_and_its_runs_are_remembered(sandbox, cluster):
    running = keep_running(sandbox, "b")
    await cluster.upgrade("mid_repair")
    sick = sandbox.kubelets.nodes["b"]

    await sick.set_condition("KernelDeadlock", False)
    running.lift()

    await until_status(sandbox, "Succeeded")
    await sick.set_condition("KernelDeadlock", True)
    move_clock(cluster.replica, seconds=60)
    await until_step(sandbox, "b", Step.FAILED, naming="no action is left")
    assert cluster.work() == (["b"], [])


@since("v2")
@pytest.mark.parametrize("recreated", [False, True])
async def test_the_loop_guard_remembers_earlier_cycles(sandbox, cluster, recreated):
    """With `recreated`, the NodeRefresh is away during the upgrade, and `a` registers again."""
    await cluster.load("guarded")
    spec = cluster.before["NodeRefresh/workers"]["spec"]
    if recreated:
        await sandbox.delete(REFRESH)
        await sandbox.kubelets.nodes["a"].delete()
        await sandbox.kubelets.add("a", labels={"pool": "a"})
    await cluster.upgrade()
    await scenes.label(sandbox, "b", None)
    await sandbox.kubelets.nodes["b"].until(released)
    (record,) = await records_of(sandbox, "b")
    assert [str(run.action) for run in record.status.runs] == ["Job patch"]
    await sandbox.apply({**REFRESH, "spec": spec})

    for name in "abc":
        await scenes.label(sandbox, name, "yes")
    await until_step(sandbox, "c", Step.VERIFYING, "StillDue")
    await scenes.label(sandbox, "c", None)

    await scenes.until_status(sandbox, REFRESH, "DueAgain")
    assert cluster.work() == (["c"], ["c"])
    move_clock(cluster.replica, days=1)
    await eventually(lambda: cluster.work()[1] == ["c", "a"])


@since("v2")
async def test_a_soak_goes_on_and_its_approval_counts(sandbox, cluster):
    await cluster.upgrade("mid_soak")
    await eventually(lambda: cluster.replica.metric("node_refresh_phase", phase="WaitingCooldown"))
    await cluster.stays_idle()

    move_clock(cluster.replica, hours=1)

    await cluster.completes(cordoning="bc")


@since("v2")
async def test_a_cycle_still_waits_for_its_approval(sandbox, cluster):
    await cluster.upgrade("awaiting_approval")
    await eventually(lambda: cluster.replica.metric("node_refresh_phase", phase="WaitingCooldown"))
    await cluster.stays_idle()
    await until_status(sandbox, "WaitingCooldown", "AwaitingApproval", progress="1/3")

    await nodekeeper(sandbox, "approve workers")

    await cluster.completes(cordoning="bc", jobs="bc")


@since("v2")
async def test_requests_that_are_done_running_or_waiting_each_run_once(sandbox, cluster):
    running = keep_running(sandbox, "b")
    await cluster.upgrade("requests")
    await until_step(sandbox, "b", Step.ACTING, "Acting")
    await cluster.stays_idle()

    running.lift()

    assert await cluster.results() == [(name, Result.SUCCEEDED) for name in "abc"]
    assert cluster.work() == (["c"], ["c"])


@since("v2")
async def test_a_failed_node_that_is_held_is_still_failed_after_its_release(sandbox, cluster):
    await cluster.upgrade("held_after_failure")
    await until_step(sandbox, "a", Step.HELD, "Drained")

    await sandbox.delete(objects.node_maintenance("a", "a"))

    async def only_the_failure():
        return [it.step for it in await records_of(sandbox)] == [Step.FAILED]

    await eventually(only_the_failure)
    await cluster.stays_idle()
    assert (await sandbox.kubelets.nodes["a"].get()).cordoned


@since("v2", quick=True)
async def test_a_pause_and_a_hold_last_until_they_are_lifted(sandbox, cluster):
    await sandbox.declare("node-refresh")
    await cluster.upgrade("on_call")
    await until_step(sandbox, "a", Step.HELD, "Drained")
    status = json.loads(await nodekeeper(sandbox, "status"))
    (held,) = status["maintenances"]
    assert (status["pause"]["reason"], held["reason"], held["phase"]) == ("fire", "disk", "Held")
    assert (await sandbox.kubelets.nodes["a"].get()).cordoned
    await cluster.stays_idle()

    await nodekeeper(sandbox, "release a")
    await nodekeeper(sandbox, "resume")

    await until_status(sandbox, "Succeeded", progress="3/3")
