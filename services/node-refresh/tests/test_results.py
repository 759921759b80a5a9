"""Success needs evidence, and a Job never runs on an open node. In virtual time."""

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
    cluster.api.edit("pods", cluster.job_pod("a").name, {"metadata": {"finalizers": ["kubelet"]}})
    cluster.reboot("a")
    await cluster.settle()
    name = cluster.job_pod("a").name
    if reported:
        cluster.end_job("a", 255)
    cluster.api.edit("pods", name, {"metadata": {"finalizers": None}})
    await cluster.settle()

    assert cluster.record("a").status.result == result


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
        cluster.apply(name, when={"olderThanDays": 7}, action=action, suspend=True)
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
