import asyncio

from nodekeeper_common.api.resources import CONFIG_MAPS
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.proxy import Before, Drop, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from taint_preserver_builders import (
    FINALIZER,
    GONE_SINCE,
    GPU,
    NAMESPACE,
    NODE_NAME,
    TAINTS,
    WRITES,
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

OTHER = "example.com/other"

RECORD = "configmaps(?!/nodekeeper-history)"


async def deleted(sandbox, node):
    async def absent():
        return await stored(sandbox, node) is None

    await eventually(absent, f"the record of {node} to be deleted")


async def test_a_deletion_waits_out_an_outage_and_spares_other_finalizers(sandbox):
    replica = await start(sandbox)
    changed, emptied = [await joined(sandbox, name, GPU) for name in ("changed", "emptied")]
    shared = await joined(sandbox, "shared", finalizers=[OTHER])
    replica.kill()
    await changed.taint("late:NoExecute", remove=["gpu"])
    await emptied.taint(remove=["gpu"])
    for machine in (changed, emptied, shared):
        await machine.delete(wait=False)
        assert FINALIZER in (await machine.get()).finalizers

    await start(sandbox)

    await changed.gone()
    assert custom(await returned(sandbox, "changed")) == {"late:NoExecute"}
    assert (await saved(sandbox, emptied, gone=True))["data"][TAINTS] == "[]"
    await shared.until(lambda node: node.finalizers == (OTHER,))
    await shared.taint(GPU)
    await saved(sandbox, shared, GPU, gone=False)
    await shared.edit(NodeChange(finalizers=()))
    await saved(sandbox, shared, GPU, gone=True)


async def test_a_deletion_before_the_restore_starts_a_record_but_replaces_none(sandbox):
    first, second = [
        await sandbox.kubelets.add(name, taints=[GPU], finalizers=[FINALIZER])
        for name in ("first", "second")
    ]
    earlier = await store(sandbox, config_map("second", "kept:NoSchedule"))
    for machine in (first, second):
        await machine.delete(wait=False)

    await start(sandbox)

    for machine in (first, second):
        await machine.gone()
    await saved(sandbox, first, GPU, gone=True)
    assert (await stored(sandbox, "second"))["data"] == earlier["data"]


async def test_a_failing_save_holds_a_deletion_until_the_timeout(sandbox):
    replica = await start(sandbox, FINALIZER_TIMEOUT="3s")
    machine = await joined(sandbox, "worker", GPU)
    replica.proxy.inject(Fail(), method=WRITES, path="configmaps")
    await machine.taint("unsaved:NoSchedule", remove=["gpu"])
    began = utc_now().replace(microsecond=0)

    await machine.delete()

    assert (utc_now() - began).total_seconds() >= 3
    assert (await sandbox.event("worker", "FinalizerTimeout", "injected 500"))["type"] == "Warning"
    assert await replica.metric("errors_total", reason="finalizer_timeout") == 1
    assert await replica.metric("errors_total", kind="configmap", reason="request_failed")
    # The record is out of date, but the leader remembers the Node's last taints.
    assert custom(await returned(sandbox, "worker")) == {"unsaved:NoSchedule"}


async def test_a_held_deletion_says_why_and_ends_when_the_save_works(sandbox):
    replica = await start(sandbox)
    machine = await joined(sandbox, "worker")
    refusal = replica.proxy.inject(Fail(503), method=WRITES, path=RECORD)
    await machine.taint(GPU)
    await machine.delete(wait=False)

    await sandbox.event("worker", "SaveFailed", "holds the deletion until")
    assert FINALIZER in (await machine.get()).finalizers
    refusal.lift()

    await machine.gone()
    await saved(sandbox, machine, GPU, gone=True)


async def test_the_save_is_tried_even_when_the_timeout_is_long_past(sandbox):
    replica = await start(sandbox)
    machine = await joined(sandbox, "worker")
    replica.kill()
    await machine.taint(GPU)
    await machine.delete(wait=False)

    await start(sandbox, FINALIZER_TIMEOUT="0")

    await machine.gone()
    await saved(sandbox, machine, GPU, gone=True)


async def test_writes_whose_answers_are_lost_do_no_harm(sandbox):
    replica = await start(sandbox)
    replica.proxy.inject(Fail(), method="WATCH", path="configmaps")
    replica.proxy.silence_watches("configmaps")

    def lose_answers():
        for path in ("configmaps", "/nodes/"):
            replica.proxy.inject(Drop(applied=True), method=WRITES, path=path, times=1)

    lose_answers()
    machine = await joined(sandbox, "worker", GPU)
    lose_answers()
    await machine.taint("late:NoSchedule", remove=["gpu"])
    await machine.delete()
    lose_answers()

    assert custom(await returned(sandbox, "worker")) == {"late:NoSchedule"}
    await saved(sandbox, sandbox.kubelets.nodes["worker"], "late:NoSchedule")


async def test_without_the_finalizer_a_change_just_before_the_deletion_is_kept(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=[GPU], finalizers=[FINALIZER, OTHER])
    replica = await start(sandbox, USE_FINALIZER="false")
    await saved(sandbox, machine, GPU)
    assert (await machine.get()).finalizers == (OTHER,)
    await machine.edit(NodeChange(finalizers=()))
    resume = asyncio.Event()
    stall = replica.proxy.inject(Before(resume.wait), method=WRITES, path=RECORD, times=1)
    await machine.taint("first:NoSchedule")
    await eventually(lambda: stall.hits)

    await machine.taint("last:NoSchedule", remove=["gpu", "first"])
    await machine.delete()
    await (await sandbox.kubelets.add("worker")).delete()
    machine = await sandbox.kubelets.add("worker")
    resume.set()

    node = await restored(machine)
    assert (custom(node), node.finalizers) == ({"last:NoSchedule"}, ())


async def test_a_leader_whose_node_cache_lags_keeps_its_predecessors_newer_record(sandbox):
    first = await sandbox.start("taint-preserver")
    await eventually(first.leads)
    machine = await joined(sandbox, "worker", "removed:NoExecute")
    second = await sandbox.start("taint-preserver")
    second.proxy.inject(Fail(), method="WATCH", path="/nodes")
    second.proxy.silence_watches("/nodes")
    await machine.taint(GPU, remove=["removed"])
    await machine.delete()
    last = await saved(sandbox, machine, GPU, gone=True)
    assert not second.proxy.writes()

    await first.terminate()

    await eventually(lambda: any("/nodes/worker" in each.path for each in second.proxy.requests))
    await consistently(lambda: not second.proxy.writes("configmaps"))
    assert await stored(sandbox, "worker") == last


async def test_a_running_nodes_record_is_written_again_whatever_happens_to_it(sandbox):
    await start(sandbox)
    machine = await joined(sandbox, "worker", GPU)
    good = config_map("worker", GPU, uid=machine.uid)
    nameless = {**good, "metadata": {"name": name_of("worker")}}
    misnamed = {**good, "metadata": {**good["metadata"], "annotations": {NODE_NAME: "other"}}}
    from_another_cluster = config_map("worker", uid="elsewhere")
    from_another_cluster["metadata"]["annotations"]["nodekeeper.io/node-version"] = str(10**12)
    for altered in (
        from_another_cluster,
        config_map("worker", "forged:NoExecute", uid=machine.uid),
        config_map("worker", text="nonsense"),
        config_map("worker", GPU, uid=machine.uid, gone=ago(days=99)),
        config_map("worker") | {"binaryData": {TAINTS: "//4="}},
        nameless,
        misnamed,
    ):
        await store(sandbox, altered)
        await saved(sandbox, machine, GPU)

    await discard(sandbox, "worker")
    await saved(sandbox, machine, GPU)


async def test_only_records_whose_nodes_are_long_gone_expire(sandbox):
    long_ago = {"gone": ago(days=31)}
    await sandbox.kubelets.add("unselected", labels={"nodekeeper.io/ignore": "true"})
    lookalikes = [config_map("x", GPU, **long_ago) for _ in range(2)]
    lookalikes[0]["metadata"]["name"] = "node-taints-settings"
    del lookalikes[1]["metadata"]["annotations"][NODE_NAME]
    kept = [
        await store(sandbox, manifest)
        for manifest in (
            config_map("recent", GPU, gone=ago(days=29)),
            config_map("recent-empty", gone=ago(minutes=5)),
            config_map("unreadable", text="[", **long_ago),
            objects.manifest("v1", "ConfigMap", "other", data={"a": "b"}),
            *lookalikes,
        )
    ]
    await store(sandbox, config_map("old", GPU, **long_ago))
    await store(sandbox, config_map("old-empty", gone=ago(minutes=61)))
    await store(sandbox, config_map("unselected", GPU, **long_ago))
    await store(sandbox, config_map("undated", GPU))
    began = utc_now().replace(microsecond=0)

    await start(sandbox)

    async def date_of(node):
        return parse_time((await stored(sandbox, node))["metadata"]["annotations"].get(GONE_SINCE))

    async def clock_stopped():
        return await date_of("unselected") is None

    await deleted(sandbox, "old")
    await deleted(sandbox, "old-empty")
    assert await eventually(lambda: date_of("undated")) >= began
    await eventually(clock_stopped)
    for manifest in kept:
        name = manifest["metadata"]["name"]
        assert await sandbox.client.get(CONFIG_MAPS, name, namespace=NAMESPACE) == manifest


async def test_a_record_expires_by_a_timer_unless_its_node_is_back_unseen(sandbox):
    replica = await start(sandbox, RECORD_TTL="2s")
    await (await joined(sandbox, "gone", GPU)).delete()
    await deleted(sandbox, "gone")

    replica.proxy.inject(Fail(), method="WATCH", path="/nodes")
    replica.proxy.silence_watches("/nodes")
    machine = await sandbox.kubelets.add("back")
    await store(sandbox, config_map("back", GPU, uid="earlier", gone=ago(days=1)))

    assert custom(await restored(machine)) == {GPU}
    assert not [each for each in replica.proxy.writes(name_of("back")) if each.method == "DELETE"]
