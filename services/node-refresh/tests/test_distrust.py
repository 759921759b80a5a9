"""Wrong clocks, stale views, undone writes and edits by hand."""

import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_refresh.api.maintenance import MAINTENANCES
from node_refresh.api.maintenance_status import Run, Step
from node_refresh.api.mark import has_traces
from node_refresh.api.refresh import Cycle, Status
from node_refresh.api.spec import ActionRules
from node_refresh.blockers import Blocker
from node_refresh.cluster.pods import PODS
from node_refresh.diagnosis import checkup, explain
from node_refresh.refresh.decision import decide, expected
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    NOW,
    SETTINGS,
    a_node,
    a_refresh,
    add_nodes,
    apply_refresh,
    at,
    cordons,
    hold_drain,
    look_at,
    records_of,
    refreshed,
    released,
    run_on,
    start,
    status_of,
    uncordon,
    until_status,
    until_step,
    view_of,
)
from nodekeeper_common.api import resources
from nodekeeper_common.nodes.marks import PROGRESS_ANNOTATION
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Fail, Rewrite
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock
from virtual_cluster import VirtualCluster

MARK = "nodekeeper.io/refreshing"
ABSURD = "9999-12-31T23:59:59Z"
moments = st.one_of(
    st.sampled_from([datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]),
    st.datetimes(),
    st.integers(-(10**6), 10**6).map(lambda seconds: NOW + timedelta(seconds=seconds)),
).map(lambda moment: moment.replace(tzinfo=UTC))
maybe = st.none() | moments


@given(began=moments, ended=maybe, last=moments)
def test_no_stored_time_more_than_doubles_a_wait(began, ended, last):
    status = Status(cycle=Cycle("c", began, ended), last_refresh_timestamp=last.isoformat())
    refresh = a_refresh(status=status, window={"start": "0:00", "end": "0:00"}).with_possible_times(
        NOW
    )

    verdict = decide(refresh, view_of([a_node("a"), a_node("b")], refresh))

    if isinstance(verdict, Blocker) and verdict.until:
        assert verdict.until <= NOW + timedelta(days=6)
    assert expected(refresh, NOW) <= NOW + timedelta(days=6)
    assert refresh.with_possible_times(NOW + timedelta(seconds=1)) == refresh


def test_the_longest_schedule_keeps_the_end_of_its_last_cycle():
    status = Status(cycle=Cycle("c", NOW, NOW), last_refresh_timestamp=NOW.isoformat())
    refresh = a_refresh(status=status, refreshScheduleDays=36500).with_possible_times(NOW)

    assert expected(refresh, NOW) == NOW + timedelta(days=36500)


@given(since=moments, began=moments)
def test_no_stored_time_stretches_a_drain_or_an_action(since, began):
    stored = at(Step.ACTING, since=since, runs=(Run(ActionRules(timeout_seconds=60), began),))
    status = stored.with_possible_times(NOW)

    assert status.runs[0].deadline <= NOW + timedelta(seconds=60)
    assert status.since <= NOW
    assert status.with_possible_times(NOW + timedelta(seconds=1)) == status
    assert (status.since == since) == (NOW - timedelta(days=20000) < since <= NOW)


@pytest.mark.parametrize("date", [ABSURD, "0000-01-01T00:00:00Z"])
def test_a_pod_is_read_whatever_its_nodes_clock_says(date):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": date}
    pod = {"metadata": {"name": "a"}, "status": {"startTime": date, "conditions": [ready]}}
    assert PODS.decode(msgspec.json.encode(pod)).ready


@pytest.mark.parametrize("status", [{"step": "Levitating"}, {"step": "Acting"}, {"runs": 7}])
async def test_an_unreadable_record_keeps_its_budget_and_is_never_overwritten(status):
    cluster = VirtualCluster(*"abc")
    stored = objects.node_maintenance("bad", "a", action=JOB) | {"status": status}
    cluster.api.put("nodemaintenances", stored)
    cluster.apply()

    assert (await cluster.reason(), cluster.cordoned) == ("ActionFailed", [])
    assert cluster.api.one("nodemaintenances", "bad")["status"] == status
    cluster.api.remove("nodemaintenances", "bad")
    await cluster.settle()
    assert cluster.cordoned == [*"abc"]


@pytest.mark.parametrize("text", ["", "{", "[]"])
async def test_a_damaged_mark_is_written_again_and_the_node_stays_cordoned(text):
    cluster = VirtualCluster("a", "b")
    cluster.apply(action=JOB)
    await cluster.settle()
    cluster.start_job("a")
    before = cluster.node("a").annotations
    cluster.annotate("nodes", "a", refresh_progress=text)
    await cluster.settle()

    assert (cluster.node("a").annotations, cluster.node("a").cordoned) == (before, True)


async def test_a_stale_view_holds_cycles_and_drains_but_not_their_deadline():
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("web-1", "a")
    cluster.refuses = lambda _: not cluster.stale
    cluster.apply(action=JOB)
    await cluster.settle()

    cluster.stale = "no watch"
    await cluster.settle(seconds=30)
    assert cluster.doing("a") == ("Draining", "StaleView")
    await cluster.settle(minutes=15)
    assert (await cluster.reason(), cluster.record("a").status.outcome.reason) == (
        "StaleView",
        "DrainTimedOut",
    )
    assert (cluster.evicted, cluster.cordoned, cluster.node("a").cordoned) == ([], ["a"], False)


async def patch_status(sandbox, name, **status):
    body = {"status": status}
    await sandbox.client.patch(resources.NODE_REFRESHES, name, body, subresource="status")


async def test_a_cycle_gets_past_the_year_9999_and_waits_out_a_stale_view(sandbox):
    a, b = await add_nodes(sandbox, "a", "b")
    budget = await hold_drain(sandbox, a)
    await apply_refresh(sandbox)
    cycle = {"id": "c", "began": ABSURD}
    await patch_status(sandbox, "workers", cycle=cycle, lastRefreshTimestamp=ABSURD)
    replica = await start(sandbox)

    async def corrected():
        return (await records_of(sandbox, "a"))[-1].status.since.year < 9999

    it = await until_step(sandbox, "a", "Draining", naming="budget guarded")
    await sandbox.client.patch(
        MAINTENANCES, it.name, {"status": {"since": ABSURD}}, subresource="status"
    )
    await eventually(corrected)

    blind = replica.proxy.inject(Fail(), method="WATCH", path="/nodes")
    replica.proxy.close_watches("/nodes")
    await until_step(sandbox, "a", "Draining", "StaleView")
    await sandbox.delete(budget)
    move_clock(replica, seconds=20)
    await consistently(lambda: sandbox.kubelets.find(node="a"))
    assert cordons(replica) == ["a"]

    blind.lift()
    await b.until(refreshed)


async def test_an_unreadable_status_is_reported_and_stops_only_its_own_work(sandbox):
    await add_nodes(sandbox, "a", "b")
    await apply_refresh(sandbox, "bad")
    cycle = {"id": "c", "began": "0000-01-01T00:00:00Z"}
    await patch_status(sandbox, "bad", cycle=cycle)
    replica = await start(sandbox)
    await apply_refresh(sandbox)

    await until_status(sandbox, "Succeeded", progress="2/2")
    await sandbox.event("bad", "UnreadableStatus", "status.cycle.began")
    assert await status_of(sandbox, "bad") == {"cycle": cycle}
    assert await replica.metric("node_refresh_phase", name="bad", phase="Failed") == 1
    (finding,) = await checkup(await look_at(sandbox), SETTINGS, running=True)
    assert finding.subject == "NodeRefresh bad"

    await patch_status(sandbox, "bad", cycle=None)
    await until_status(sandbox, "Succeeded", name="bad", progress="2/2")


async def test_a_mark_set_by_hand_lifts_no_cordon_and_status_sees_an_uncordon(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    (admins,) = await add_nodes(sandbox, "admins", labels={})
    await hold_drain(sandbox, a)
    by_hand = NodeChange(cordoned=True, annotations={MARK: "workers"})
    await admins.edit(by_hand)
    replica = await start(sandbox)
    await sandbox.event("admins", "NodeReleased", "stays cordoned")
    await apply_refresh(sandbox)
    await until_step(sandbox, "a", "Draining", naming="budget guarded")
    replica.kill()

    await uncordon(a)
    (told,) = await explain(await look_at(sandbox), SETTINGS)
    assert (told.node, told.state) == ("a", "releasing")

    assert (await admins.get()).cordoned
    await admins.edit(by_hand)
    await a.edit(NodeChange(annotations={MARK: None}))
    assert (await sandbox.run("node-refresh", "cleanup")).returncode == 0
    node = await admins.get()
    assert (node.cordoned, has_traces(node)) == (True, False)
    # Left there, it would make the next mark that is set by hand pass for ours.
    assert PROGRESS_ANNOTATION not in (await a.get()).annotations


async def test_nothing_is_evicted_on_the_word_of_a_watch_that_is_down(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    budget = await hold_drain(sandbox, a)
    replica = await start(sandbox)
    await apply_refresh(sandbox, nodeCooldownSeconds=600)
    await until_step(sandbox, "a", "Draining", naming="budget guarded")

    blind = replica.proxy.inject(Fail(), method="WATCH", path="/pods")
    replica.proxy.close_watches("/pods")
    await eventually(lambda: blind.hits)
    (pod,) = sandbox.kubelets.find(app="guarded")
    await sandbox.kubectl("annotate", "pod", pod.name, "nodekeeper.io/do-not-disrupt=true")
    await until_step(sandbox, "a", "Draining", "StaleView")
    await sandbox.delete(budget)
    move_clock(replica, seconds=10)

    blind.lift()
    await sandbox.event("a", "NodeBlocked", "do-not-disrupt")
    assert [it.uid for it in sandbox.kubelets.find(app="guarded")] == [pod.uid]


async def test_refused_evictions_share_one_rate(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("web", 20))
    replica, times = await start(sandbox), []

    def timed(_):
        times.append(time.monotonic())
        return True

    replica.proxy.inject(Fail(429), path="/eviction", when=timed)
    await apply_refresh(sandbox)
    await eventually(lambda: len(times) >= 40)
    assert times[39] - times[0] > 1.9


def undoing(replica, path, *keys, value):
    """As admission would: each patch that sets this field to this value loses the field."""

    def parent(body):
        for key in keys[:-1]:
            body = body.get(key, {})
        return body

    def drop(body):
        del parent(body)[keys[-1]]
        return body

    def sets(request):
        return keys[-1] in (found := parent(request.json())) and found[keys[-1]] == value

    return replica.proxy.inject(Rewrite(drop), method="PATCH", path=path, when=sets)


async def test_no_write_that_admission_undoes_passes_for_done(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    a, b, c, _ = await add_nodes(sandbox, "a", "b", "c", "d")
    replica = await start(sandbox)
    undoing(replica, "/nodes/a", "spec", "unschedulable", value=True)
    undoing(replica, "/nodes/b", "metadata", "annotations", MARK, value="workers")
    suspending = undoing(replica, "/jobs/", "spec", "suspend", value=False)
    cordoning = undoing(replica, "/nodes/c", "spec", "unschedulable", value=False)

    await apply_refresh(sandbox, action=JOB)
    await sandbox.event("c", "WriteUndone", "the start of Job")
    for node in (a, b):
        await sandbox.event(node.name, "NodeBlocked", "admission undid")
        assert released(stored := await node.get())
        assert stored.annotations.keys() <= {"nodekeeper.io/released"}
    suspending.lift()

    await sandbox.event("c", "WriteUndone", "the cordon")
    await until_step(sandbox, "c", "Recovering", "RequestFailed")
    assert not await sandbox.events("c", "NodeRefreshed")
    assert suspending.hits + cordoning.hits < 12
    cordoning.lift()

    await until_status(sandbox, "Failed", progress="2/4")
    assert refreshed(await c.get())


async def test_a_job_that_admission_takes_off_its_node_is_never_started(sandbox):
    def unbind(job):
        del job["spec"]["template"]["spec"]["nodeName"]
        return job

    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    a, _ = await add_nodes(sandbox, "a", "b")
    replica = await start(sandbox)
    admission = replica.proxy.inject(Rewrite(unbind), method="POST", path="/jobs")
    await apply_refresh(sandbox, action=JOB, nodeCooldownSeconds=600)
    await sandbox.event("a", "WriteUndone", "the nodeName of Job")
    assert not [each for each in replica.proxy.writes("/jobs/") if each.method == "PATCH"]
    admission.lift()
    await a.until(refreshed)


async def test_a_restart_that_is_undone_or_reverted_ends_in_an_eviction(sandbox):
    await sandbox.install(ALL_SWITCHES)
    a, _ = await add_nodes(sandbox, "a", "b")
    await run_on(sandbox, a, objects.deployment("policed"), objects.deployment("operated"))
    sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.node == "b")
    replica = await start(sandbox)
    without_spec = Rewrite(lambda body: {"metadata": body["metadata"]})
    replica.proxy.inject(without_spec, method="PATCH", path="/deployments/policed")

    await apply_refresh(sandbox, drain={"surge": True})
    await sandbox.event("a", "CannotSurge", "policed is evicted as usual, since admission undid")
    await eventually(lambda: sandbox.kubelets.find(node="b", app="operated"))
    revert = {"spec": {"template": {"metadata": {"annotations": None}}}}
    await sandbox.client.patch(resources.DEPLOYMENTS, "operated", revert, namespace="default")

    await sandbox.event("a", "CannotSurge", "operated is evicted as usual, since its restart was")
    await a.until(refreshed)
    assert len(replica.proxy.writes("/deployments/operated")) == 1
