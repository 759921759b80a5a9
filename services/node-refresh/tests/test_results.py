"""Success needs evidence, and a Job never runs on an open node. In virtual time."""

from datetime import timedelta

import pytest

from node_refresh.api.mark import LAST_REFRESHED_ANNOTATION
from node_refresh_builders import JOB, KARPENTER, REBOOT
from virtual_cluster import VirtualCluster

ON_NEED = {"when": {"rebootRequired": True}, "action": REBOOT}


async def acting_on_a(**spec):
    """Three nodes that are due, with the first one's Job started and its pod not yet running."""
    cluster = VirtualCluster(*"abc")
    for node in "abc":
        cluster.set_condition(node, "RebootRequired")
    cluster.apply(**spec or ON_NEED)
    await cluster.settle()
    assert cluster.started == ["a"]
    return cluster


async def failed_on_a(**spec):
    cluster = await acting_on_a(**spec)
    cluster.end_job("a", 3)
    await cluster.settle()
    return cluster


async def test_the_record_of_a_reboot_has_its_evidence():
    cluster = VirtualCluster("a", "b")
    cluster.add_pod("web-1", "a")
    cluster.set_condition("a", "RebootRequired")
    cluster.apply(**ON_NEED)
    before = cluster.node("a").boot_id
    await cluster.settle()
    await cluster.patch("a")
    assert not cluster.up_to_date()

    cluster.add_pod("web-2", "b")
    await cluster.settle()

    status = cluster.record("a").status
    assert (status.phase, status.cause, status.result) == (
        "Complete",
        "rebootRequired",
        "Succeeded",
    )
    steps = "Admitted Draining Detaching Acting Verifying Recovering Finished"
    assert [it.name for it in status.steps] == steps.split()
    (run,) = status.runs
    assert (run.boot_id, run.new_boot_id) == (before, cluster.node("a").boot_id)
    assert (run.job.namespace, [it.name for it in status.workloads]) == ("nodekeeper-jobs", ["web"])
    assert cluster.up_to_date()


@pytest.mark.parametrize("code", [1, 127])
@pytest.mark.parametrize("seen_before_the_reboot", [True, False])
async def test_a_job_that_exits_badly_has_failed_even_if_the_node_reboots(
    code, seen_before_the_reboot
):
    cluster = await acting_on_a()
    cluster.end_job("a", code)
    if seen_before_the_reboot:
        await cluster.settle()
    cluster.reboot("a")

    assert await cluster.reason() == "ActionFailed"
    status = cluster.record("a").status
    assert (status.result, status.runs[0].exit_code) == ("Failed", code)
    assert status.condition("Stalled").status == "True"
    assert status.runs[0].job.logs_command in status.outcome.message
    assert (cluster.node("a").cordoned, cluster.started) == (True, ["a"])
    assert cluster.api.all("jobs")


async def test_a_job_that_is_deleted_early_has_failed_and_is_not_made_again():
    cluster = await acting_on_a()
    cluster.start_job("a")
    cluster.delete_job("a")
    cluster.reboot("a")

    assert await cluster.reason() == "ActionFailed"
    assert cluster.started == ["a"]


async def test_a_pod_that_cannot_start_is_named_and_a_chance_reboot_is_no_success():
    cluster = await acting_on_a(action=REBOOT)
    cluster.hold_up_job("a", "ImagePullBackOff")
    await cluster.settle(seconds=2)
    assert "ImagePullBackOff" in cluster.record("a").status.condition("Progressing").message

    cluster.reboot("a")
    assert await cluster.reason() == "ActionFailed"


@pytest.mark.parametrize(
    ("spec", "reported", "result"),
    [
        ({"action": REBOOT}, False, "Failed"),
        ({"action": REBOOT}, True, "Succeeded"),
        (ON_NEED, False, "Succeeded"),
    ],
)
async def test_a_reboot_before_the_kubelets_report_needs_other_evidence(spec, reported, result):
    cluster = await acting_on_a(**spec)
    cluster.keep_pod(name := cluster.job_pod("a").name)
    cluster.reboot("a")
    await cluster.settle()
    if reported:
        cluster.end_job("a", 255)
    cluster.keep_pod(name, False)
    await cluster.settle()

    assert cluster.record("a").status.result == result


@pytest.mark.parametrize(("job_first", "result"), [(True, "Succeeded"), (False, "Failed")])
async def test_a_leader_that_saw_neither_knows_whether_the_job_or_the_reboot_came_first(
    job_first, result
):
    cluster = await acting_on_a(action=REBOOT)

    def boot():
        cluster.reboot("a")
        cluster.set_condition("a", "Ready")

    for happen in [lambda: cluster.end_job("a"), boot][:: 1 if job_first else -1]:
        cluster.now += timedelta(seconds=30)
        happen()
    cluster.elect()
    await cluster.settle()

    assert cluster.record("a").status.result == result
    assert cluster.node("a").cordoned is not job_first


@pytest.mark.parametrize("action", [JOB, REBOOT])
async def test_an_init_container_is_no_evidence_that_the_job_ran(action):
    cluster = await acting_on_a(action=action)
    pod, ended = cluster.job_pod("a"), {"terminated": {"startedAt": "2026-03-04T12:00:00Z"}}
    cluster.api.edit("pods", pod.name, {"status": {"initContainerStatuses": [{"state": ended}]}})
    cluster.hold_up_job("a", "ImagePullBackOff")
    await cluster.settle()
    assert cluster.record("a").status.runs[0].waiting == "ImagePullBackOff"

    cluster.api.edit("pods", pod.name, {"status": {"phase": "Failed"}})
    cluster.conclude_job(pod, "Failed")
    cluster.reboot("a")
    assert await cluster.reason() == "ActionFailed"


async def test_a_script_that_exits_with_0_when_its_pod_is_deleted_has_failed():
    cluster = await acting_on_a(action=JOB)
    cluster.keep_pod(name := cluster.job_pod("a").name)
    cluster.api.remove("pods", name)
    cluster.end_job("a", 0)

    assert await cluster.reason() == "ActionFailed"


async def test_an_exit_status_that_is_reported_after_the_new_boot_still_counts():
    cluster = await acting_on_a()
    cluster.start_job("a")
    cluster.keep_pod(cluster.job_pod("a").name)
    cluster.api.edit("nodes", "a", {"status": {"nodeInfo": {"bootID": "new"}}})
    cluster.set_condition("a", "RebootRequired", False)
    await cluster.settle()
    cluster.end_job("a", 3)

    assert await cluster.reason() == "ActionFailed"
    assert cluster.record("a").status.runs[0].exit_code == 3


async def test_a_new_leader_knows_that_a_pod_which_is_gone_had_never_started():
    cluster = await acting_on_a(action=REBOOT)
    pod = cluster.job_pod("a")
    cluster.api.remove("nodes", "a")
    cluster.api.remove("pods", pod.name)
    cluster.conclude_job(pod, "Failed")
    cluster.elect()
    cluster.add_node("a", new=True)

    assert await cluster.reason() == "ActionFailed"


@pytest.mark.parametrize("status", ["Unknown", None])
async def test_a_node_about_which_nothing_reports_is_not_up_to_date(status):
    cluster = VirtualCluster("b")
    cluster.add_node("a", new=True)
    reported = [{"type": "Ready", "status": "True"}, {"type": "RebootRequired", "status": status}]
    cluster.api.edit("nodes", "a", {"status": {"conditions": reported[: 2 if status else 1]}})
    cluster.apply(**ON_NEED)
    await cluster.settle()
    assert cluster.up_to_date()

    await cluster.settle(minutes=15)
    assert (cluster.states(), cluster.up_to_date()) == ({"Skipped": "a", "Done": "b"}, False)


async def test_a_node_that_had_only_an_earlier_action_is_not_done():
    cluster = await acting_on_a(action=JOB)
    await cluster.patch("a")
    cluster.start_job("b")
    cluster.apply(action={**JOB, "template": "reimage"})
    for node in "bcab":
        await cluster.settle(seconds=1)
        await cluster.patch(node)

    assert [cluster.record(it).last_action.template for it in "abc"] == ["reimage"] * 3
    assert cluster.up_to_date()


async def test_a_failure_counts_against_its_node_even_once_its_record_is_deleted():
    cluster = await failed_on_a()
    cluster.set_condition("a", "RebootRequired", False)
    cluster.api.remove("nodemaintenances", cluster.record("a").name)
    await cluster.settle()
    assert (cluster.record("a"), cluster.states()["Failed"]) == (None, "a")
    for node in "bc":
        await cluster.patch(node)

    cluster.ask("a", action=REBOOT)
    await cluster.settle()
    await cluster.patch("a")
    assert cluster.up_to_date()


async def test_a_failure_after_the_records_deletion_stops_the_pool_until_someone_sees_it():
    cluster = VirtualCluster(*"abc")
    cluster.set_condition("b", "RebootRequired")
    cluster.ask("a", action=REBOOT)
    cluster.apply(**ON_NEED)
    await cluster.settle()
    cluster.start_job("a")
    cluster.api.remove("nodemaintenances", "on-a")
    await cluster.settle()
    cluster.end_job("a", 3)
    assert (await cluster.reason(), cluster.started) == ("ActionFailed", ["a"])

    cluster.skip("a")
    await cluster.settle()
    assert cluster.started == ["a", "b"]


async def test_a_job_that_overruns_keeps_its_place_whatever_max_failures_allows():
    cluster = await acting_on_a(**ON_NEED, maxFailures=1)
    cluster.start_job("a")
    await cluster.settle(seconds=1800)
    await cluster.settle(hours=1)
    assert cluster.started == ["a"]

    cluster.end_job("a", 137)
    await cluster.settle()
    assert cluster.started == ["a", "b"]


async def test_a_node_that_vanishes_under_its_job_stops_the_cycle_until_its_record_is_deleted():
    cluster = await acting_on_a(**ON_NEED, maxFailures=3, canary={"approval": True})
    cluster.start_job("a")
    await cluster.settle()
    cluster.api.remove("nodes", "a")
    await cluster.settle(seconds=1799)
    assert (cluster.doing("a"), cluster.started) == (("Acting", "NodeGone"), ["a"])

    await cluster.settle(seconds=1)
    await cluster.settle(days=2)
    assert (await cluster.reason(), cluster.status().phase) == ("ActionFailed", "Failed")
    assert (cluster.states(), cluster.started) == ({"Failed": "a", "Due": "bc"}, ["a"])

    cluster.api.remove("nodemaintenances", cluster.record("a").name)
    await cluster.settle()
    assert cluster.started == ["a", "b"]


async def test_a_node_that_registers_again_is_verified_and_soaks_like_any_other():
    canary = {"soakSeconds": 600, "approval": True}
    cluster = await acting_on_a(**ON_NEED, canary=canary, nodeCooldownSeconds=60)
    cluster.start_job("a")
    await cluster.settle()
    cluster.api.remove("nodes", "a")
    await cluster.settle(seconds=60)
    cluster.end_job("a", 137)
    cluster.add_node("a", new=True)
    cluster.set_condition("a", "Ready", False)
    await cluster.settle()
    assert (cluster.node("a").cordoned, cluster.record("a").step) == (True, "Verifying")

    cluster.set_condition("a", "Ready")
    assert await cluster.reason() == "CoolingDown"
    assert cluster.record("a").status.result == "Succeeded"
    for seconds, reason in ((60, "Soaking"), (600, "AwaitingApproval")):
        await cluster.settle(seconds=seconds)
        assert await cluster.reason() == reason
    assert cluster.started == ["a"]

    cluster.annotate("noderefreshes", "workers", approved_cycle=cluster.status().cycle.id)
    await cluster.settle()
    assert cluster.started == ["a", "b"]


@pytest.mark.parametrize(
    ("version", "reason"), [("v1", "ReplacementDue"), ("v2", "ProcessingNode")]
)
async def test_delete_stops_when_a_replacement_is_due_for_the_same_cause(version, reason):
    cluster = VirtualCluster()
    for node in "abc":
        cluster.add_node(node, finalizers=[KARPENTER], kernelVersion="v1")
    when = {"nodeInfoDiffers": {"kernelVersion": "v2"}}
    cluster.apply(when=when, action={"type": "Delete"}, nodeCooldownSeconds=60)
    await cluster.settle()
    cluster.api.edit("nodes", "a", {"metadata": {"finalizers": None}})
    await cluster.settle(seconds=30)
    cluster.add_node("other", new=True, finalizers=[KARPENTER], kernelVersion=version)
    await cluster.settle(seconds=120)

    assert await cluster.reason() == reason
    assert bool(cluster.node("b").deleted) == (version == "v2")


async def test_a_reboot_does_not_make_a_node_less_due_for_a_patch():
    cluster = await acting_on_a()
    for node in "abc":
        await cluster.patch(node)
    assert LAST_REFRESHED_ANNOTATION in cluster.node("a").annotations

    for name, template in (("same", "patch"), ("other", "reimage")):
        action = {**JOB, "template": template}
        escalation = [REBOOT] if name == "other" else []
        cluster.apply(
            name, when={"olderThanDays": 7}, action=action, escalation=escalation, suspend=True
        )
    await cluster.settle()
    assert (cluster.states("same"), cluster.states("other")) == ({"Done": "abc"}, {"Due": "abc"})


@pytest.mark.parametrize("spec", [ON_NEED, {"action": JOB}])
async def test_a_node_uncordoned_after_a_failure_counts_until_its_action_succeeds(spec):
    cluster = await failed_on_a(**spec)
    cluster.cordon("a", False)
    cluster.set_condition("a", "RebootRequired", False)
    await cluster.settle()
    for node in "bc":
        await cluster.patch(node)
    await cluster.settle(days=2)
    assert (cluster.states(), cluster.up_to_date()) == ({"Failed": "a", "Done": "bc"}, False)

    cluster.retry("a")
    await cluster.settle()
    await cluster.patch("a")
    assert (cluster.states(), cluster.up_to_date()) == ({"Done": "abc"}, True)


@pytest.mark.parametrize("interrupt", ["uncordon", "pause"])
@pytest.mark.parametrize("running", [False, True])
async def test_an_uncordon_or_a_pause_cancels_a_job_or_else_its_node_stays_out(interrupt, running):
    cluster = await acting_on_a(action=JOB)
    if running:
        cluster.start_job("a")
    if interrupt == "pause":
        cluster.set_paused(True)
    else:
        cluster.cordon("a", False)
    await cluster.settle()

    assert cluster.node("a").cordoned == bool(cluster.job_pod("a")) == running
    assert ("b" in cluster.started) == (interrupt == "uncordon" and not running)
    if running:
        cluster.end_job("a")
        await cluster.settle()
    assert cluster.record("a").status.result == ("Succeeded" if running else "Skipped")


async def test_a_job_that_overruns_keeps_its_node_cordoned_through_an_uncordon_and_a_skip():
    cluster = await acting_on_a(action=JOB)
    cluster.start_job("a")
    await cluster.settle(seconds=1800)
    cluster.cordon("a", False)
    cluster.skip("a")
    await cluster.settle()
    assert (cluster.node("a").cordoned, cluster.started) == (True, ["a"])

    cluster.end_job("a", 137)
    await cluster.settle()
    assert (cluster.node("a").cordoned, cluster.started) == (False, ["a", "b"])


async def test_a_retry_runs_the_action_in_place_past_the_loop_guard_with_todays_template():
    cluster = await failed_on_a()
    mended = {"template": {"spec": {"containers": [{"name": "app", "image": "mended"}]}}}
    cluster.api.edit("podtemplates", "patch", mended)
    cluster.retry("a")
    await cluster.settle()

    assert (cluster.started, cluster.cordoned) == (["a", "a"], ["a"])
    pod = cluster.api.one("pods", cluster.job_pod("a").name)
    assert pod["spec"]["containers"][0]["image"] == "mended"
    await cluster.patch("a")
    assert (cluster.states()["Done"], cluster.started[2:]) == ("a", ["b"])


async def test_a_skipped_node_is_given_back_and_stays_visibly_skipped():
    cluster = await failed_on_a()
    cluster.skip("a")
    await cluster.settle()
    for node in "bc":
        await cluster.patch(node)
    await cluster.settle(days=30)

    assert (cluster.node("a").cordoned, cluster.started) == (False, [*"abc"])
    assert (cluster.states(), cluster.up_to_date()) == ({"Skipped": "a", "Done": "bc"}, False)


async def undone_on_a():
    """A drain that has timed out, and whose evicted pod has no ready replacement yet."""
    cluster = VirtualCluster(*"abc")
    cluster.add_pod("db-1", "a")
    cluster.add_pod("web-1", "a")
    cluster.refuses = lambda pod: pod == "db-1"
    cluster.set_condition("a", "RebootRequired")
    cluster.apply(**ON_NEED)
    await cluster.settle()
    cluster.add_pod("web-2", "b", ready=False)
    await cluster.settle(seconds=900)
    assert cluster.record("a").step == "Recovering"
    return cluster


async def test_a_skip_counts_while_the_workloads_of_an_undone_drain_recover():
    cluster = await undone_on_a()
    cluster.skip("a")
    cluster.refuses = lambda _: False
    cluster.set_ready("web-2")
    await cluster.settle()
    await cluster.settle(hours=2)

    assert (cluster.states()["Skipped"], cluster.started) == ("a", [])


async def test_a_retry_that_is_blocked_holds_no_other_node_back():
    cluster = await undone_on_a()
    cluster.set_ready("web-2")
    await cluster.settle()
    cluster.annotate("pods", "db-1", do_not_disrupt="true")
    cluster.retry("a")
    cluster.set_condition("c", "RebootRequired")
    await cluster.settle(seconds=5)

    assert (cluster.record("a").step, cluster.started) == ("Pending", ["c"])


async def test_a_retry_that_names_nobody_is_told_in_words():
    cluster = await failed_on_a()
    cluster.retry("a")
    await cluster.settle()

    assert cluster.told("a", "Retrying") == ["workers: retried by someone"]


async def test_a_skip_that_names_nobody_is_told_in_words():
    cluster = await failed_on_a()
    cluster.skip("a")
    await cluster.settle()

    said = cluster.record("a").status.outcome.message
    assert said.startswith("skipped by someone: it is known to be broken; it had failed: ")


async def test_a_retry_waits_while_someone_holds_the_node():
    cluster = await failed_on_a()
    failed = cluster.record("a").name
    cluster.ask("a")
    await cluster.settle()
    cluster.annotate("nodemaintenances", failed, retry="1")
    await cluster.settle()
    assert cluster.started == ["a"]

    cluster.api.remove("nodemaintenances", "on-a")
    await cluster.settle()
    assert (cluster.started, cluster.cordoned) == (["a", "a"], ["a"])


async def test_the_loop_guard_outlasts_pruning_its_node_and_its_owner():
    cluster = await acting_on_a()
    for node in "abc":
        await cluster.patch(node)
    cluster.api.remove("noderefreshes", "workers")
    cluster.api.remove("nodes", "a")
    await cluster.settle(hours=23)
    cluster.add_node("a", new=True)
    cluster.set_condition("a", "RebootRequired")
    cluster.apply("renamed", **ON_NEED)

    assert await cluster.reason("renamed") == "DueAgain"
    await cluster.settle(hours=1)
    assert cluster.started == [*"abca"]


async def test_finished_records_are_pruned_by_age_and_by_number():
    cluster = VirtualCluster("a", "b")
    cluster.apply(refreshScheduleDays=30)
    for cycle in range(55):
        cluster.annotate("noderefreshes", "workers", refresh_now=str(cycle))
        await cluster.settle(minutes=1)
    await cluster.settle(minutes=1)
    assert len(cluster.caches.maintenances) == 100 + 2

    await cluster.settle(days=8)
    assert (len(cluster.caches.maintenances), cluster.states()) == (2, {"Done": "ab"})
