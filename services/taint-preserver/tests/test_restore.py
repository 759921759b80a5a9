import json
from pathlib import Path

import yaml

from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import chart
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from taint_preserver_builders import (
    FINALIZER,
    GPU,
    RESTORED,
    ago,
    config_map,
    custom,
    discard,
    joined,
    name_of,
    restored,
    returned,
    saved,
    start,
    store,
    stored,
)

EXAMPLES = Path(__file__).parents[3] / "examples/taint-preserver"


async def test_a_node_returns_with_every_effect_of_its_taints_and_no_temporary_one(sandbox):
    replica = await sandbox.start("taint-preserver")
    machine = await joined(sandbox, "worker", "removed:NoSchedule")
    await sandbox.event("worker", "NoTaintsToRestore")
    kept = ["gpu:NoSchedule", "gpu:NoExecute", "team=old:NoExecute"]
    temporary = ["ToBeDeletedByClusterAutoscaler=1:NoSchedule", "CriticalAddonsOnly:NoSchedule"]
    await machine.taint(*kept, *temporary, remove=["removed"])
    await saved(sandbox, machine, *kept)
    await machine.delete()
    replica.proxy.requests.clear()

    node = await returned(sandbox, "worker", "team=new:NoSchedule")

    assert custom(node) == {"gpu:NoSchedule", "gpu:NoExecute", "team=new:NoSchedule"}
    assert node.finalizers == (FINALIZER,)
    event = await sandbox.event("worker", "TaintsRestored")
    assert (event["message"], event["involvedObject"]["uid"]) == (
        "Restored the taints gpu",
        node.uid,
    )
    await saved(sandbox, sandbox.kubelets.nodes["worker"], *custom(node))
    landed = [each.path for each in replica.proxy.writes("nodes|configmaps") if each.status != 409]
    assert [path.split("/")[-2] for path in landed] == ["nodes", "configmaps"]
    assert await replica.metric("taints_restored_total", node="worker", key="gpu") == 2
    assert await replica.metric("nodes_reconciled_total", phase="apply")
    assert await replica.metric("nodes_reconciled_total", phase="cleanup")
    assert await replica.metric("errors_total") == 0

    writes = len(replica.proxy.writes())
    await sandbox.kubelets.nodes["worker"].edit(NodeChange(labels={"unrelated": "yes"}))
    await consistently(lambda: len(replica.proxy.writes()) == writes)

    await sandbox.kubelets.nodes["worker"].delete()

    async def series_are_gone():
        return await replica.metric("taints_restored_total") is None

    await eventually(series_are_gone)


async def test_a_rival_write_between_our_read_and_our_write_is_kept(sandbox):
    await store(sandbox, config_map("worker", GPU, uid="earlier"))
    machine = await sandbox.kubelets.add("worker", taints=["y:NoSchedule"])
    proxy = await sandbox.proxy()
    rival = Before(lambda: machine.taint("x:NoSchedule", remove=["y"]))
    proxy.inject(rival, method="PATCH", path="/nodes/", times=1)

    replica = await start(sandbox, proxy)

    assert custom(await restored(machine)) == {"x:NoSchedule", GPU}
    assert proxy.writes("/nodes/")[0].status == 409
    await sandbox.event("worker", "TaintsRestored")
    assert await replica.metric("taints_restored_total") == 1


async def test_a_node_deleted_again_before_its_restore_loses_nothing(sandbox):
    replica = await start(sandbox)
    await (await joined(sandbox, "worker", GPU)).delete()
    before = await stored(sandbox, "worker")
    refusal = replica.proxy.inject(Fail(), method="PATCH", path="/nodes/")
    second = await sandbox.kubelets.add("worker", finalizers=[FINALIZER])
    await eventually(lambda: replica.metric("errors_total", kind="node"))
    assert await replica.metric("taints_restored_total") is None

    await second.delete(wait=False)
    refusal.lift()
    await second.gone()

    assert await stored(sandbox, "worker") == before
    assert custom(await returned(sandbox, "worker")) == {GPU}


async def test_installing_beside_the_originals_records_changes_no_running_node(sandbox):
    values = yaml.safe_load((EXAMPLES / "values-from-vestige.yaml").read_text())
    await sandbox.install(values)
    marked = await sandbox.kubelets.add(
        "marked", taints=[GPU], annotations={RESTORED: "1"}, finalizers=[FINALIZER]
    )
    unmarked = await sandbox.kubelets.add("unmarked")
    dated = '[{"effect":"NoExecute","key":"gpu","timeAdded":"2024-05-01T10:00:00Z"}]'
    for manifest in (
        config_map("marked", "removed:NoSchedule"),
        config_map("unmarked", "removed:NoSchedule", uid=unmarked.uid),
        config_map("away", text=dated),
        config_map("plain"),
    ):
        await store(sandbox, manifest, "default")

    await start(sandbox)

    await saved(sandbox, marked, GPU, namespace="default")
    await saved(sandbox, unmarked, namespace="default")
    assert (custom(await marked.get()), custom(await restored(unmarked))) == ({GPU}, set())
    assert custom(await returned(sandbox, "away")) == {"gpu:NoExecute"}
    assert custom(await returned(sandbox, "plain")) == set()


async def test_nodes_that_are_not_selected_get_the_annotation_and_nothing_else(sandbox):
    labels = {
        "karpenter": {"karpenter.sh/nodepool": "a"},
        "ignored": {"nodekeeper.io/ignore": "true"},
    }
    before = await store(sandbox, config_map("ignored", GPU, uid="earlier"))
    machines = [await sandbox.kubelets.add(name, labels=labels[name]) for name in labels]
    await start(sandbox)

    for machine in machines:
        node = await restored(machine)
        assert (custom(node), node.finalizers) == (set(), ())
    leaver = await joined(sandbox, "leaver")
    await leaver.edit(NodeChange(labels=labels["ignored"]))
    await leaver.until(lambda node: not node.finalizers)
    assert (await stored(sandbox, "karpenter"), await stored(sandbox, "ignored")) == (None, before)


async def test_chosen_taints_and_labels_return_in_one_write(sandbox):
    await sandbox.install(yaml.safe_load((EXAMPLES / "values-dedicated-pools.yaml").read_text()))
    replica = await start(sandbox)
    kept = ["example.com/dedicated=ml:NoSchedule", "node-role.kubernetes.io/ingress:NoSchedule"]
    labels = {"example.com/team": "ml", "example.com/rack": "1", "other": "x"}
    dropped = [GPU, "example.com/maintenance:NoSchedule"]
    machine = await sandbox.kubelets.add("worker", taints=kept + dropped, labels=labels)
    await saved(sandbox, machine, *kept)
    await machine.delete()

    node = await returned(sandbox, "worker", labels={"example.com/rack": "2"})

    assert custom(node) == set(kept)
    assert {key: node.labels.get(key) for key in labels} == {
        "example.com/team": "ml",
        "example.com/rack": "2",
        "other": None,
    }
    write = replica.proxy.writes("/nodes/")[-1].json()
    assert {"labels", "annotations"} <= write["metadata"].keys()
    assert "taints" in write["spec"]
    await sandbox.event("worker", "TaintsRestored", "example.com/team")


async def test_a_reused_name_in_another_pool_starts_a_record_of_its_own(sandbox):
    await start(sandbox)
    pool = "eks.amazonaws.com/nodegroup"
    for name in ("same", "other"):
        await (await joined(sandbox, name, GPU, labels={pool: "gpu"})).delete()

    assert custom(await returned(sandbox, "same", labels={pool: "gpu"})) == {GPU}
    assert custom(await returned(sandbox, "other", labels={pool: "web"})) == set()

    event = await sandbox.event("other", "RecordMismatch", pool)
    assert event["type"] == "Warning"
    await saved(sandbox, sandbox.kubelets.nodes["other"])


async def test_a_record_edited_by_hand_is_read(sandbox):
    applied = await sandbox.kubectl("apply", f"-n={chart.NAMESPACE}", f"-f={EXAMPLES}/record.yaml")
    assert applied.returncode == 0, applied.stderr
    pretty = json.dumps([{"effect": "NoExecute", "key": "gpu"}], indent=4).replace("\n", "\r\n")
    await store(sandbox, config_map("windows", text=pretty + "\r\n"))
    await start(sandbox)

    assert custom(await returned(sandbox, "windows")) == {"gpu:NoExecute"}
    assert custom(await returned(sandbox, "worker-1")) == {GPU, "dedicated:NoExecute"}


async def test_an_unreadable_record_stays_and_holds_back_only_its_own_nodes_restore(sandbox):
    broken = {
        "fixed": config_map("fixed", text='[{"key": "gpu",'),
        "discarded": config_map("discarded", "gpu:NoSchedul"),
        "deleted": config_map("deleted", text="nonsense", gone=ago(days=400)),
    }
    before = {name: await store(sandbox, manifest) for name, manifest in broken.items()}
    machines = {name: await sandbox.kubelets.add(name, finalizers=[FINALIZER]) for name in broken}
    replica = await start(sandbox)

    for name in broken:
        event = await sandbox.event(name, "RecordUnreadable", name_of(name))
        assert event["type"] == "Warning"
        assert not (await machines[name].get()).restored
    await sandbox.event("discarded", "RecordUnreadable", "'NoSchedul'")
    assert await replica.metric("nodekeeper_unreadable_records") == 3
    assert await replica.metric("errors_total", kind="configmap", reason="unreadable")
    await joined(sandbox, "healthy", GPU)
    await machines["deleted"].delete()
    await sandbox.event(name_of("deleted"), "RecordUnreadable", "not valid JSON")
    assert {name: await stored(sandbox, name) for name in broken} == before

    await store(sandbox, config_map("fixed", GPU))
    await discard(sandbox, "discarded")
    assert custom(await restored(machines["fixed"])) == {GPU}
    assert custom(await restored(machines["discarded"])) == set()


async def test_a_restore_reads_past_a_cache_that_has_fallen_behind(sandbox):
    replica = await start(sandbox)
    for name in ("edited", "discarded"):
        await (await joined(sandbox, name, "old:NoExecute")).delete()
    replica.proxy.inject(Fail(), method="WATCH", path="configmaps")
    replica.proxy.silence_watches("configmaps")
    await store(sandbox, config_map("edited", GPU, uid="earlier"))
    await store(sandbox, config_map("imported", GPU, uid="earlier"))
    await discard(sandbox, "discarded")

    for name, taints in {"edited": {GPU}, "imported": {GPU}, "discarded": set()}.items():
        assert custom(await returned(sandbox, name)) == taints
        await saved(sandbox, sandbox.kubelets.nodes[name], *taints)


async def test_a_dry_run_tells_what_it_would_do_and_strands_no_node(sandbox):
    await store(sandbox, config_map("returning", GPU, uid="earlier"))
    await store(sandbox, config_map("away", GPU, gone=ago(days=31)))
    await sandbox.kubelets.add("returning")
    running = await sandbox.kubelets.add(
        "running", taints=[GPU], annotations={RESTORED: "1"}, finalizers=[FINALIZER]
    )

    replica = await start(sandbox, DRY_RUN="true")

    await sandbox.event("returning", "DryRun", "gpu")
    await sandbox.event("running", "DryRun", GPU)
    await sandbox.event(name_of("away"), "DryRun", "delete")
    assert not replica.proxy.writes("nodes|configmaps")
    await running.delete()
    assert not replica.proxy.writes("configmaps")
