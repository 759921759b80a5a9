"""Wrong clocks, stale views, undone writes and edits by hand."""

import json
import time
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_refresh.checks.holds import Wait
from node_refresh.resources.pods import PODS
from node_refresh.resources.progress import (
    PROGRESS_ANNOTATION,
    Progress,
    claimant_of,
    progress_of,
)
from node_refresh.resources.refresh import REFRESHES, Claim, Cycle, Status, Step
from node_refresh.resources.request import Request
from node_refresh.scheduling.decision import decide, expected
from node_refresh.scheduling.stored_times import corrected
from node_refresh.scheduling.survey import Survey, survey
from node_refresh.turn.decision import decide_drain, drain_deadline

from node_refresh.diagnosis import checkup, explain, refreshes
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    NOW,
    SETTINGS,
    a_node,
    a_pod,
    a_refresh,
    add_nodes,
    apply_refresh,
    at_step,
    cordons,
    hold_drain,
    look_at,
    refreshed,
    released,
    run_on,
    start,
    status_of,
    uncordon,
    until_status,
    view_of,
)
from nodekeeper_common.api import resources
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Fail, Rewrite
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock

MARK = "nodekeeper.io/refreshing"
ABSURD = "9999-12-31T23:59:59Z"
moments = st.one_of(
    st.sampled_from([datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]),
    st.datetimes(),
    st.integers(-(10**6), 10**6).map(lambda seconds: NOW + timedelta(seconds=seconds)),
).map(lambda moment: moment.replace(tzinfo=UTC))
maybe = st.none() | moments


@given(began=moments, ended=maybe, cooldown=maybe, retry=maybe, settled=maybe, last=moments)
def test_no_stored_time_more_than_doubles_a_wait(began, ended, cooldown, retry, settled, last):
    claims = (Claim("a", "uid-a", "1", Step.SETTLING, ended=settled),) if settled else ()
    cycle = Cycle("c", began, ended, retry_at=retry, cooldown_from=cooldown)
    status = Status(cycle=cycle, nodes=claims, last_refresh_timestamp=last.isoformat())
    refresh = corrected(a_refresh(status=status, window={"start": "0:00", "end": "0:00"}), NOW)
    view = view_of([a_node("a"), a_node("b")], refresh)

    found = survey(refresh, refresh.cycle, view) if refresh.cycle else Survey()
    verdict = decide(refresh, found, view)

    longest = {"Scheduled": timedelta(days=6), "NodesLeft": timedelta(hours=1)}
    if isinstance(verdict, Wait) and verdict.until:
        assert verdict.until - NOW <= longest.get(verdict.reason, timedelta(minutes=10))
    assert expected(refresh, NOW) <= NOW + timedelta(days=6)
    assert corrected(refresh, NOW + timedelta(seconds=1)) == refresh


@given(since=moments, deadline=moments)
def test_no_stored_time_stretches_a_drain_or_an_action(since, deadline):
    stored = Progress(Step.ACTING, since, deadline=deadline, timeout_seconds=60)
    progress = stored.corrected(NOW)
    assert progress.deadline <= NOW + timedelta(seconds=60)
    request = Request.of(a_refresh(), a_node("a"))
    assert drain_deadline(request, progress) <= NOW + timedelta(seconds=900)
    assert progress.corrected(NOW + timedelta(seconds=1)) == progress


def test_times_that_can_be_true_are_left_as_they_are():
    day = timedelta(days=1)
    first_release = Progress(Step.ACTING, NOW - day, deadline=NOW + day)
    assert first_release.corrected(NOW) == first_release
    cycle = Cycle("c", NOW - day, retry_at=NOW + timedelta(hours=1), cooldown_from=NOW)
    refresh = a_refresh(status=Status(cycle=cycle, last_refresh_timestamp="2026-03-01T00:00:00Z"))
    assert corrected(refresh, NOW) == refresh


@pytest.mark.parametrize("date", [ABSURD, "0000-01-01T00:00:00Z"])
def test_a_pod_is_read_whatever_its_nodes_clock_says(date):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": date}
    pod = {"metadata": {"name": "a"}, "status": {"startTime": date, "conditions": [ready]}}
    assert PODS.decode(msgspec.json.encode(pod)).ready


@pytest.mark.parametrize(
    ("status", "held"),
    [
        ({"nodes": [{"name": "a", "uid": "u", "id": "1", "step": "Levitating"}]}, ["a"]),
        ({"nodes": [{"name": "a"}, 7, {}], "cycle": {"id": "c"}}, ["a"]),
        ({"nodes": "a"}, []),
        ("broken", []),
    ],
)
def test_an_unreadable_status_keeps_the_nodes_that_it_names(status, held):
    stored = {**objects.node_refresh("bad", {"pool": "a"}), "status": status}
    refresh = REFRESHES.decode(msgspec.json.encode(stored))
    view = view_of([], refresh)
    assert list(view.claimants) == held
    assert decide(refresh, Survey(), view).reason == "UnreadableStatus"


def test_a_stale_view_holds_cycles_and_drains_but_not_their_deadline():
    node, progress = a_node("a", cordoned=True), Progress(Step.DRAINING, NOW)
    for status in (Status(), Status(cycle=Cycle("c", NOW))):
        refresh = a_refresh(status=status)
        view = view_of([node], refresh, stale="no watch")
        assert decide(refresh, Survey(), view).reason == "StaleView"
    request = Request.of(a_refresh(action=JOB), node)
    for pods in ([], [a_pod("web")]):
        assert "stale" in decide_drain(request, progress, pods, view).reason
        late = view_of([], at=NOW + timedelta(hours=1), stale="no watch")
        assert decide_drain(request, progress, pods, late).result == "timeout"


async def patch_status(sandbox, name, **status):
    body = {"status": status}
    await sandbox.client.patch(resources.NODE_REFRESHES, name, body, subresource="status")


async def test_a_cycle_gets_past_the_year_9999_and_waits_out_a_stale_view(sandbox):
    a, b = await add_nodes(sandbox, "a", "b")
    budget = await hold_drain(sandbox, a)
    await apply_refresh(sandbox, nodeCooldownSeconds=300)
    cycle = {"id": "c", "began": ABSURD, "cooldownFrom": ABSURD}
    await patch_status(sandbox, "workers", cycle=cycle, lastRefreshTimestamp=ABSURD)
    (summary,) = await refreshes(await look_at(sandbox), SETTINGS)
    assert "9999" not in summary.blocked_by
    replica = await start(sandbox)
    await until_status(sandbox, "WaitingCooldown", "cooling down")
    move_clock(replica, seconds=300)

    def postdate(node):
        stored = json.loads(node.annotations[PROGRESS_ANNOTATION]) | {"since": ABSURD}
        return NodeChange(annotations={PROGRESS_ANNOTATION: json.dumps(stored)})

    await a.until(at_step("Draining"))
    await a.edit(postdate)
    await a.until(lambda node: progress_of(node).since.year < 9999)

    blind = replica.proxy.inject(Fail(), method="WATCH", path="/nodes")
    replica.proxy.close_watches("/nodes")
    await until_status(sandbox, "ProcessingNode", "the view of Nodes is stale")
    await sandbox.delete(budget)
    move_clock(replica, seconds=20)
    await consistently(lambda: sandbox.kubelets.find(node="a"))
    assert cordons(replica) == ["a"]

    blind.lift()
    await a.until(refreshed)
    await until_status(sandbox, "WaitingCooldown", "cooling down")
    move_clock(replica, seconds=300)
    await b.until(refreshed)


async def test_an_unreadable_status_is_reported_and_uses_only_its_own_budget(sandbox):
    a, *_ = await add_nodes(sandbox, "a", "b", "c")
    await add_nodes(sandbox, "x", "y", labels={"pool": "other"})
    await apply_refresh(sandbox, "bad", maxUnavailable=1)
    claim = {"name": "a", "uid": a.uid, "id": "1", "step": "Acting", "action": "Levitate"}
    await patch_status(sandbox, "bad", nodes=[claim])
    replica = await start(sandbox)

    await apply_refresh(sandbox, "overlapping", maxUnavailable=1)
    await apply_refresh(sandbox, "other", {"pool": "other"}, maxUnavailable=1)
    await until_status(sandbox, "Succeeded", "2 of 2", "other")
    await until_status(sandbox, "FindingNodes", "a is held by bad", "overlapping")

    await sandbox.event("bad", "UnreadableStatus", "status.nodes[0].action")
    assert await status_of(sandbox, "bad") == {"nodes": [claim]}
    assert await replica.metric("node_refresh_phase", name="bad", phase="Failed") == 1
    cluster = await look_at(sandbox)
    summary, *_ = await refreshes(cluster, SETTINGS)
    assert (summary.phase, summary.nodes, summary.degraded) == ("Failed", ("a",), True)
    (finding,) = await checkup(cluster, SETTINGS, running=True)
    assert (finding.subject, "Levitate" in finding.problem) == ("NodeRefresh bad", True)

    await patch_status(sandbox, "bad", nodes=None)
    await until_status(sandbox, "Succeeded", "3 of 3", "bad")


async def test_a_mark_set_by_hand_lifts_no_cordon_and_status_sees_an_uncordon(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    (admins,) = await add_nodes(sandbox, "admins", labels={})
    await hold_drain(sandbox, a)
    by_hand = NodeChange(cordoned=True, annotations={MARK: "workers"})
    await admins.edit(by_hand)
    replica = await start(sandbox)
    await sandbox.event("admins", "NodeReleased", "not set by node-refresh; its cordon stays")
    await apply_refresh(sandbox)
    await until_status(sandbox, "ProcessingNode", "budget guarded")
    replica.kill()

    await uncordon(a)
    cluster = await look_at(sandbox)
    told = [*await refreshes(cluster, SETTINGS), *await explain(cluster, SETTINGS)]
    assert "uncordoned" in told[0].blocked_by
    assert "draining" not in str(told)

    assert (await admins.get()).cordoned
    await admins.edit(by_hand)
    await a.edit(NodeChange(annotations={MARK: None}))
    assert (await sandbox.run("node-refresh", "cleanup")).returncode == 0
    node = await admins.get()
    assert (node.cordoned, claimant_of(node)) == (True, None)
    # Left there, it would make the next mark that is set by hand pass for ours.
    assert PROGRESS_ANNOTATION not in (await a.get()).annotations


async def test_nothing_is_evicted_on_the_word_of_a_watch_that_is_down(sandbox):
    a, _ = await add_nodes(sandbox, "a", "b")
    await hold_drain(sandbox, a)
    replica = await start(sandbox)
    await apply_refresh(sandbox, nodeCooldownSeconds=600)
    await until_status(sandbox, "ProcessingNode", "budget guarded")
    await eventually(lambda: [it for it in replica.proxy.requests if "Name%3Da&" in it.path][2:])

    blind = replica.proxy.inject(Fail(), method="WATCH", path="/pods")
    replica.proxy.close_watches("/pods")
    await eventually(lambda: blind.hits)
    (pod,) = sandbox.kubelets.find(app="guarded")
    await sandbox.kubectl("annotate", "pod", pod.name, "nodekeeper.io/do-not-disrupt=true")
    move_clock(replica, seconds=10)
    await sandbox.event("a", "NodeBlocked", "do-not-disrupt", within=10)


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
        assert not stored.annotations
    suspending.lift()

    await sandbox.event("c", "WriteUndone", "the cordon")
    status = await until_status(sandbox, "ProcessingNode", "admission undid our change")
    assert status["progress"] == "0/4"
    assert not await sandbox.events("c", "NodeRefreshed")
    assert suspending.hits + cordoning.hits < 12
    cordoning.lift()

    await until_status(sandbox, "Failed", "2 of 4")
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
