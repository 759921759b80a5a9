"""The running service: what opens a gate, what holds it, and what is reported."""

import itertools
import math

import pytest
import yaml

from ds_taint_manager.policy.needs import Need, WaitReason
from ds_taint_manager_builders import (
    EXAMPLES,
    GATE,
    KEY,
    MEMO,
    SERVICE,
    agent,
    is_closed,
    is_open,
    metric_becomes,
    pod_ready,
    requiring,
    start,
    stays_closed,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import parse_time
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.nodes.marks import IGNORE_LABEL, RESTORED_ANNOTATION
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import consistently, eventually


async def test_a_node_stays_closed_while_one_of_two_daemon_sets_has_no_pod_yet(sandbox):
    await sandbox.apply(yaml.safe_load((EXAMPLES / "daemonset.yaml").read_text()))
    await sandbox.apply(agent("storage", serviceAccountName="storage"))
    await sandbox.apply(objects.daemon_set("intolerant"))
    replica = await start(sandbox, CUSTOM_LABELS="example.com/ready=true, empty=")
    taints = [GATE, f"{KEY}=x:NoExecute", "soft=1:PreferNoSchedule"]
    labels = {"zone": "a", IGNORE_LABEL: "true"}
    machine = await sandbox.kubelets.add("worker", taints=taints, labels=labels)
    bystander = await sandbox.kubelets.add("bystander")

    await pod_ready(sandbox, machine, "log-agent")
    event = await stays_closed(sandbox, machine, str(Need("default/storage", WaitReason.NO_POD)))
    assert (event["type"], event["involvedObject"]["uid"]) == ("Normal", machine.uid)
    await metric_becomes(replica, "nodes_waiting", 1, daemonset="default/storage")
    await metric_becomes(replica, "nodes_waiting", 1)
    assert await replica.metric("node_taint_manager_longest_wait_seconds") > 0
    before = await machine.get()

    await sandbox.apply(agent("storage", serviceAccountName="default"))

    after = await machine.until(is_open)
    assert "soft=1:PreferNoSchedule" in map(str, after.taints)
    assert after.labels == {**before.labels, "example.com/ready": "true", "empty": ""}
    await sandbox.event("worker", "StartupTaintRemoved", "default/log-agent, default/storage")
    assert [write.status for write in replica.proxy.writes("/nodes/")].count(200) == 1
    assert not replica.proxy.writes("/nodes/bystander")
    assert not (await bystander.get()).annotations
    assert await replica.metric("node_taint_manager_nodes_waiting") is None
    assert await replica.metric("node_taint_manager_longest_wait_seconds") == 0
    pod_reads = [each.path for each in replica.proxy.requests if "/pods" in each.path]
    assert pod_reads
    unselected = {path for path in pod_reads if "Selector=controller-revision-hash" not in path}
    assert unselected <= {"/api/v1/pods?limit=1"}  # It asks only for the present version.


async def test_a_node_needs_the_daemon_sets_that_kubernetes_would_run_there(sandbox):
    def where(key, operator, *values, part="matchExpressions"):
        term = {part: [{"key": key, "operator": operator, "values": values}]}
        return {"affinity": requiring(term), "tolerations": [{"operator": "Exists"}]}

    placements = {
        "plain": {},
        "dedicated": {"tolerations": objects.tolerating(KEY, "gpu")},
        "selected": {"nodeSelector": {"cores": "8"}},
        "pinned": {"nodeName": "small"},
        "many-cores": where("cores", "Gt", "16"),
        "few-cores": where("cores", "Lt", "16"),
        "not-small": where("metadata.name", "NotIn", "small", part="matchFields"),
        "unlabelled": where("cores", "DoesNotExist"),
    }
    for name, pod in placements.items():
        await sandbox.apply(agent(name, **pod))
    sandbox.kubelets.decree(Fate.UNREADY)
    add = sandbox.kubelets.add
    await add("small", taints=[GATE], labels={"cores": "8"})
    await add("large", taints=[GATE, "gpu=a100:NoSchedule"], labels={"cores": "64"})
    replica = await start(sandbox)

    async def agrees_with_the_daemon_set_controller():
        for node, count in {"small": 5, "large": 3}.items():
            apps = sorted(pod.labels["app"] for pod in sandbox.kubelets.find(node=node))
            said = [e["detail"] for e in replica.logs("WaitingForDaemonSets") if e["node"] == node]
            expected = ", ".join(str(Need(f"default/{app}", WaitReason.NOT_READY)) for app in apps)
            assert len(apps) == count
            assert said
            assert said[-1].endswith(expected)
            assert said[-1].count("default/") == count
        return True

    await eventually(agrees_with_the_daemon_set_controller)


async def test_each_kind_of_wait_is_named_and_a_quiet_wait_causes_no_writes(sandbox):
    big = [{"name": "app", "image": objects.IMAGE, "resources": {"requests": {"cpu": "999"}}}]
    await sandbox.apply(agent("cni"))
    await sandbox.apply(agent("huge", containers=big, nodeSelector={"huge": "yes"}))
    sandbox.kubelets.decree(Fate.CRASH_LOOP, lambda pod: pod.node == "crashing")
    add = sandbox.kubelets.add
    crashing = await add("crashing", taints=[GATE])
    full = await add("full", taints=[GATE], labels={"huge": "yes"})
    silent = await add("silent", taints=[GATE])
    await pod_ready(sandbox, silent, "cni")
    await pod_ready(sandbox, full, "cni")
    await silent.die()
    # No pod can come here yet, and that must not be mistaken for needing none.
    unready = await add("unready", taints=[GATE], ready=False)
    replica = await start(sandbox)

    await stays_closed(
        sandbox, crashing, str(Need("default/cni", WaitReason.NOT_READY, "CrashLoopBackOff"))
    )
    await stays_closed(sandbox, full, str(Need("default/huge", WaitReason.UNSCHEDULABLE)))
    await stays_closed(sandbox, silent, str(Need("default/cni", WaitReason.NODE_SILENT)))
    await stays_closed(sandbox, unready, str(Need("default/cni", WaitReason.NO_POD)))
    writes = len(replica.proxy.writes())
    await crashing.edit(NodeChange(labels={"poke": "1"}))
    await consistently(lambda: len(replica.proxy.writes()) == writes, seconds=2.5)
    assert not replica.proxy.writes("/nodes/")

    await crashing.delete()
    await metric_becomes(replica, "nodes_waiting", 2, daemonset="default/cni")
    ignored = {"metadata": {"labels": {IGNORE_LABEL: "true"}}}
    await sandbox.client.patch(resources.DAEMON_SETS, "huge", ignored, namespace="default")
    await full.until(is_open)
    await silent.revive()
    await silent.until(is_open)
    await sandbox.delete(agent("cni"))
    await unready.until(is_open)


async def test_a_wait_whose_reasons_keep_changing_is_recorded_at_a_measured_pace(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    await sandbox.apply(agent("agent-0", serviceAccountName="absent"))
    replica = await start(sandbox)
    await stays_closed(sandbox, machine, "agent-0")

    for number in range(1, 6):
        await sandbox.apply(agent(f"agent-{number}", serviceAccountName="absent"))

    await stays_closed(sandbox, machine, "agent-5")
    times = [parse_time(entry["time"]) for entry in replica.logs("WaitingForDaemonSets")]
    assert all((b - a).total_seconds() > 1 for a, b in itertools.pairwise(times))


async def test_a_taint_added_again_is_lifted_again_but_timed_only_once(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    await sandbox.kubelets.add("bystander")
    first = await start(sandbox)
    await machine.until(is_open)
    await sandbox.event("worker", "StartupTaintRemoved", "needs no DaemonSet")
    await machine.taint(f"{KEY}=again:PreferNoSchedule")
    await machine.until(is_open)

    await metric_becomes(first, "nodes_untainted", 2)
    assert "\nnode_taint_manager_nodes_untainted 2.0\n" in (await first.get("/metrics"))[1]
    assert await first.metric("node_taint_manager_nodes_monitored") == 2
    assert await first.metric("node_taint_manager_time_to_ready_count") == 1
    assert await first.metric("node_taint_manager_time_to_ready_sum") > 0
    buckets = [s for s in await first.samples() if s.name.endswith("time_to_ready_bucket")]
    assert [float(each.labels["le"]) for each in buckets] == [
        *(0.1, 1, 2, 3, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60),
        *(70, 80, 90, 100, 110, 120, math.inf),
    ]

    first.kill()
    await machine.taint(GATE)
    second = await start(sandbox)
    await metric_becomes(second, "nodes_untainted", 1)
    assert await second.metric("node_taint_manager_time_to_ready_count") == 0


async def test_required_daemon_sets_replace_discovery(sandbox):
    await sandbox.apply(agent("tenant", serviceAccountName="absent"))
    await sandbox.apply(agent("gpu", nodeSelector={"gpu": "yes"}))
    chosen = objects.daemon_set("chosen")
    chosen["metadata"]["labels"] = {"tier": "node"}
    await sandbox.apply(chosen)
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    await start(
        sandbox,
        REQUIRED_DAEMONSETS="default/cni,default/gpu",
        REQUIRED_DAEMONSET_SELECTOR="tier=node",
    )

    event = await stays_closed(sandbox, machine, "")
    assert event["message"] == (
        "Waiting for default/chosen (does not tolerate the startup taint), "
        "default/cni (does not exist)"
    )
    await sandbox.apply(agent("cni"))
    await sandbox.apply({**agent("chosen"), "metadata": chosen["metadata"]})
    await sandbox.event("worker", "StartupTaintRemoved", ": default/chosen, default/cni ")


async def test_a_long_wait_becomes_a_warning_and_other_namespaces_are_not_awaited(sandbox):
    await sandbox.apply(agent("cni", serviceAccountName="absent"))
    await sandbox.apply(
        agent("toy", serviceAccountName="absent"), await sandbox.namespace("tenant")
    )
    await start(sandbox, MAX_WAIT="3s", DAEMONSET_NAMESPACES="default,kube-system")
    machine = await sandbox.kubelets.add("worker", taints=[GATE])

    event = await stays_closed(sandbox, machine, "over 3s")
    assert event["type"] == "Warning"
    assert ("default/cni" in event["message"], "tenant/" in event["message"]) == (True, False)


async def test_a_node_is_released_after_the_longest_wait_but_never_before_its_restore(sandbox):
    await sandbox.apply(
        agent("broken", nodeSelector={"broken": "yes"}, serviceAccountName="absent")
    )
    await start(sandbox, WAIT_FOR_RESTORE="true", MAX_WAIT="2s", RELEASE_AFTER_MAX_WAIT="true")
    add, broken = sandbox.kubelets.add, {"broken": "yes"}
    by_original = {RESTORED_ANNOTATION: "1"}
    restored = await add("restored", taints=[GATE], labels=broken, annotations=by_original)
    copied = await add("copied", taints=[GATE], annotations={RESTORED_ANNOTATION: "another-uid"})

    await restored.until(is_open)
    gave_up = await sandbox.event("restored", "StartupTaintRemoved", "default/broken")
    overdue = await sandbox.event("restored", "WaitingForDaemonSets", "over 2s")
    assert gave_up["type"] == overdue["type"] == "Warning"
    await stays_closed(sandbox, copied, "over 2s for taint-preserver", "WaitingForRestore")
    await copied.edit(NodeChange(annotations={RESTORED_ANNOTATION: copied.uid}))
    await copied.until(is_open)


async def test_a_dry_run_and_an_unselected_node_change_nothing(sandbox):
    key = "example.com/starting"
    taints = [f"{key}:NoSchedule"]
    await sandbox.kubelets.add("other", taints=taints)
    await sandbox.kubelets.add("default-key", taints=[GATE], labels={"pool": "a"})
    replica = await start(sandbox, DRY_RUN="true", NODE_SELECTOR="pool=a", TAINT_KEY=key)
    machine = await sandbox.kubelets.add("worker", taints=taints, labels={"pool": "a"})

    await sandbox.event("worker", "DryRun")
    assert MEMO not in (await machine.get()).annotations
    assert not replica.proxy.writes("/nodes/")
    assert [entry["node"] for entry in replica.logs("DryRun")] == ["worker"]
    assert await replica.metric("node_taint_manager_nodes_untainted") == 0


async def test_a_dry_run_still_lifts_a_taint_that_an_earlier_run_put_back(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=[GATE])
    mark = f'{{"uid":"{machine.uid}","released":true,"rearmed":true}}'
    await machine.edit(NodeChange(annotations={MEMO: mark}))
    await start(sandbox, DRY_RUN="true")
    await machine.until(lambda node: not node.has_taint(KEY))


async def test_cleanup_lists_the_startup_taints_and_leaves_them(sandbox):
    machine = await sandbox.kubelets.add("gated", taints=[GATE])
    await sandbox.kubelets.add("bystander")

    done = await sandbox.run(SERVICE, "cleanup")

    assert done.returncode == 0
    assert f"kubectl taint node gated {KEY}-" in done.stdout
    assert "bystander" not in done.stdout
    assert is_closed(await machine.get())


async def test_a_bad_label_is_refused_in_one_line_before_anything_is_touched(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=[GATE])

    done = await sandbox.run(SERVICE, env={"CUSTOM_LABELS": "a=b,ready=not valid"})

    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert "CUSTOM_LABELS" in line
    assert "'not valid' is not a valid value" in line
    assert is_closed(await machine.get())


async def test_the_example_values_reach_the_service(sandbox):
    await sandbox.install(yaml.safe_load((EXAMPLES / "values-strict.yaml").read_text()))
    restored = {RESTORED_ANNOTATION: "1"}
    machine = await sandbox.kubelets.add("worker", taints=[GATE], annotations=restored)
    await sandbox.start(SERVICE)

    await stays_closed(
        sandbox, machine, f"{Need('kube-system/cilium', WaitReason.MISSING)}, kube-system/ebs"
    )
    assert (
        machine.boot_id in (await machine.until(lambda n: MEMO in n.annotations)).annotations[MEMO]
    )


@pytest.mark.parametrize(
    ("preserver", "waits"),
    [
        ({}, "true"),
        ({"enabled": False}, "false"),
        ({"replicas": 0}, "false"),
        ({"config": {"dryRun": "Yes"}}, "false"),
    ],
)
async def test_the_chart_waits_only_for_a_preserver_that_restores(shared_sandbox, preserver, waits):
    binaries, values = shared_sandbox.plane.binaries, {"taint-preserver": preserver}
    assert chart.env_of(await chart.render(binaries, values), SERVICE)["WAIT_FOR_RESTORE"] == waits
    if preserver:
        with pytest.raises(NodekeeperError, match="no node would ever open"):
            await chart.render(binaries, {**values, SERVICE: {"config": {"waitForRestore": True}}})
