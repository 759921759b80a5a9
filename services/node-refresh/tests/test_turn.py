"""What happens to a held node, in virtual time, and the formats that it is stored in."""

from dataclasses import replace as with_settings
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from node_refresh.actions.verdicts import CarryOut, Fail, Release, Stop
from node_refresh.resources.jobs import Job, job_name
from node_refresh.resources.progress import (
    JobRef,
    Progress,
    Result,
    cordon,
    outcomes_of,
    progress_of,
    release,
)
from node_refresh.resources.refresh import REFRESHES, Claim, Moved, Status, Step
from node_refresh.resources.request import Request
from node_refresh.turn.decision import BeginAction, decide_action, decide_drain, decide_turn

from node_refresh_builders import (
    JOB,
    KARPENTER,
    NOW,
    REBOOT,
    SETTINGS,
    a_node,
    a_pod,
    a_refresh,
    view_of,
)
from nodekeeper_common.api.labels import is_subdomain

HOUR = timedelta(hours=1)
NODE = a_node("a", cordoned=True)
DRAINING = Progress(Step.DRAINING, NOW, NODE.uid, "c0ffee", "beef")
RUN = Job(name="job", namespace="jobs", uid="uid-job", started=True)
ACTING = replace(DRAINING, step=Step.ACTING, action="Job", deadline=NOW + HOUR, job=RUN.ref)
CLAIMED = Status(nodes=(Claim("a", NODE.uid, "beef", Step.DRAINING),))


def drain(*pods, at=NOW, node=NODE, **spec):
    return decide_drain(Request.of(a_refresh(**spec), node), DRAINING, pods, view_of([], at=at))


@pytest.mark.parametrize(
    ("change", "result"),
    [
        ({}, None),
        ({"node": replace(NODE, uid="another")}, Result.GONE),
        ({"node": replace(NODE, deleted=NOW)}, Result.ABANDONED),
        ({"node": replace(NODE, labels={})}, Result.INTERRUPTED),
        ({"refresh": a_refresh()}, Result.INTERRUPTED),
        ({"refresh": a_refresh(status=CLAIMED, action=JOB)}, Result.INTERRUPTED),
        ({"refresh": a_refresh(status=CLAIMED, suspend=True)}, None),
        ({"settings": with_settings(SETTINGS, dry_run=True)}, Result.INTERRUPTED),
    ],
)
def test_when_a_drain_is_given_up(change, result):
    given = {"node": NODE, "refresh": a_refresh(status=CLAIMED), "settings": SETTINGS} | change
    node = cordon("workers", DRAINING).applied_to(given["node"])
    verdict = decide_turn(
        node, DRAINING, with_settings(view_of([], given["refresh"]), settings=given["settings"])
    )
    assert getattr(verdict, "result", None) == result


def test_a_drain_waits_for_a_terminating_pod_until_its_timeout():
    ending = a_pod("bare", None, terminating=True)
    assert drain(ending).until == NOW + timedelta(seconds=900)
    assert drain(ending, at=NOW + timedelta(seconds=900)).result is Result.TIMEOUT
    assert drain(at=NOW + HOUR).result is Result.SUCCESS


def test_a_pod_that_tolerates_the_cordon_is_evicted_once_and_not_chased():
    assert drain(a_pod("old", ignores_cordon=True, created=NOW - HOUR)).pods
    assert drain(a_pod("new", ignores_cordon=True, created=NOW + HOUR)).result is Result.SUCCESS


def test_a_protected_daemon_blocks_only_an_action_that_would_end_it():
    daemon = a_pod("agent", "DaemonSet", protection="nodekeeper.io/do-not-disrupt")
    assert drain(daemon).result is Result.SUCCESS
    assert drain(daemon, action=JOB).result is Result.BLOCKED


def test_an_action_begins_only_on_a_node_where_it_can_work():
    assert drain(action=REBOOT) == BeginAction()
    assert "bootID" in drain(node=replace(NODE, boot_id=""), action=REBOOT).reason
    assert KARPENTER in drain(action={"type": "Delete"}).reason
    deleting = replace(ACTING, action="Delete", job=None)
    assert isinstance(decide_action(NODE, deleting, None, NOW), Fail)
    assert decide_action(replace(NODE, finalizers=(KARPENTER,)), deleting, None, NOW) == CarryOut()


def test_a_job_of_the_same_name_is_not_ours_and_a_late_one_is_not_started():
    assert isinstance(decide_action(NODE, ACTING, replace(RUN, uid="x", complete=True), NOW), Fail)
    assert decide_action(NODE, ACTING, replace(RUN, started=False), NOW) == CarryOut()
    assert isinstance(decide_action(NODE, ACTING, replace(RUN, started=False), NOW + HOUR), Fail)


def test_a_brake_keeps_a_job_that_is_ready_from_starting():
    brake = with_settings(SETTINGS, dry_run=True).brake
    assert "DRY_RUN" in decide_action(NODE, ACTING, replace(RUN, started=False), NOW, brake).reason
    done = decide_action(NODE, ACTING, replace(RUN, complete=True), NOW, brake)
    assert done.result is Result.SUCCESS


def test_a_reboot_that_the_job_cannot_have_caused_is_no_success():
    node, waiting = replace(NODE, boot_id="second"), replace(ACTING, boot_id="first")
    assert isinstance(decide_action(node, waiting, replace(RUN, started=False), NOW), Fail)


@given(
    job=st.sampled_from([None, RUN, replace(RUN, complete=True), replace(RUN, failure="x")]),
    step=st.sampled_from([Step.ACTING, Step.FAILED]),
    reboot=st.booleans(),
    boot=st.sampled_from(["first", "second", ""]),
    ready=st.sampled_from(["True", "False", "Unknown"]),
    hours=st.integers(0, 2),
)
def test_once_an_action_has_begun_only_its_success_uncordons(job, step, reboot, boot, ready, hours):
    node = replace(NODE, boot_id=boot, ready_status=ready, labels={})
    progress = replace(ACTING, step=step, boot_id="first" if reboot else None)
    worked = boot == "second" if reboot else bool(job and job.complete)

    assert decide_turn(node, progress, view_of([])) is None
    verdict = decide_action(node, progress, job, NOW + hours * HOUR)
    left_over = reboot and job and not job.complete
    assert isinstance(verdict, Stop) == bool(worked and left_over and step is Step.ACTING)
    done = worked and node.ready and not left_over and step is Step.ACTING
    assert isinstance(verdict, Release) == done


@pytest.mark.parametrize("name", ["a", "ip-10-0-0-1.eu-west-1.compute.internal", "a." * 120 + "b"])
def test_a_job_has_a_valid_name_for_each_node_and_cycle(name):
    first = job_name(a_node(name), DRAINING)
    assert is_subdomain(first)
    assert len(first) <= 58
    assert first != job_name(a_node(name), replace(DRAINING, cycle="next"))


STORED_PROGRESS = (
    '{"step":"Acting","since":"2026-03-04T12:00:00Z","nodeUid":"uid-a","cycle":"c0ffee",'
    '"claim":"beef","retries":1,"action":"Job","deadline":"2026-03-04T13:00:00Z",'
    '"job":{"namespace":"jobs","name":"job","uid":"uid-job"},"bootId":"first"}'
)
STORED_OUTCOMES = (
    '{"workers":{"cycle":"c0ffee","claim":"beef","result":"timeout","retries":1,"detail":"why"}}'
)
STORED_REFRESH = b"""{
  "metadata": {"name": "workers", "uid": "u", "resourceVersion": "1"},
  "spec": {"targetNodeLabels": {"pool": "a"}},
  "status": {
    "cycle": {"id": "c0ffee", "began": "2026-03-04T12:00:00Z", "request": "1", "retries": 2,
      "retryAt": "2026-03-04T13:00:00Z", "cooldownFrom": "2026-03-04T12:00:00Z", "deleted": 3},
    "nodes": [{"name": "a", "uid": "uid-a", "id": "beef", "step": "Settling", "action": "Delete",
      "ended": "2026-03-04T12:00:00Z",
      "workloads": [{"kind": "Deployment", "namespace": "default", "name": "web", "ready": 2}]}]
  }
}"""


def test_the_formats_on_a_node_stay_as_they_are():
    progress = replace(ACTING, retries=1, boot_id="first", job=JobRef("jobs", "job", "uid-job"))
    node = cordon("workers", progress).applied_to(NODE)
    assert node.annotations == {
        "nodekeeper.io/refreshing": "workers",
        "nodekeeper.io/refresh-progress": STORED_PROGRESS,
    }
    assert progress_of(node) == progress

    earlier = {"nodekeeper.io/refresh-outcomes": STORED_OUTCOMES.replace("workers", "deleted")}
    node = replace(node, annotations={**node.annotations, **earlier})
    node = release(node, progress, Result.TIMEOUT, "why", {"workers"}, NOW).applied_to(node)
    assert node.annotations == {"nodekeeper.io/refresh-outcomes": STORED_OUTCOMES}
    assert outcomes_of(node)["workers"].result is Result.TIMEOUT


def test_the_format_of_the_status_stays_as_it_is():
    refresh = REFRESHES.decode(STORED_REFRESH)
    cycle, claim = refresh.cycle, refresh.claim("beef")
    assert (cycle.retries, cycle.deleted, cycle.request) == (2, 3, "1")
    assert (cycle.retry_at, cycle.cooldown_from) == (NOW + HOUR, NOW)
    assert (claim.ended, claim.action) == (NOW, "Delete")
    assert claim.workloads == (Moved("Deployment", "default", "web", 2),)


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"step":"Draining","since":"2026-03-04T12:00:00"}']
)
def test_progress_that_cannot_be_read_keeps_the_cordon(text):
    annotations = {"nodekeeper.io/refreshing": "workers", "nodekeeper.io/refresh-progress": text}
    node = replace(NODE, annotations=annotations)
    assert decide_turn(node, progress_of(node), view_of([])) is None
    assert "unreadable" in decide_action(node, progress_of(node), None, NOW).reason
