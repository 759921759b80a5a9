"""Admission that undoes or adjusts a write which succeeds."""

import itertools

from nodekeeper_sandbox.mutation import mutating
from nodekeeper_sandbox.waiting import consistently, eventually
from taint_preserver_builders import (
    config_map,
    custom,
    decoded,
    joined,
    restored,
    saved,
    start,
    store,
    stored,
)


async def test_an_undone_restore_keeps_its_record_and_an_adjusted_one_settles(sandbox):
    def admit(_, node):
        name, taints = node["metadata"]["name"], node["spec"].get("taints", [])
        if name == "undone":
            node["spec"]["taints"] = [each for each in taints if each["key"] != "gpu"]
        elif name == "adjusted":
            for each in taints:
                each |= {"value": "theirs"} if each["key"] == "gpu" else {}
        else:
            node["metadata"]["finalizers"] = []

    for name in ("undone", "adjusted"):
        await store(sandbox, config_map(name, "gpu=ours:NoSchedule", uid="earlier"))
    replica = await start(sandbox)
    async with mutating(sandbox, "nodes", admit):
        undone, adjusted = [await sandbox.kubelets.add(name) for name in ("undone", "adjusted")]
        unheld = await sandbox.kubelets.add("unheld", taints=["team:NoSchedule"])
        event = await sandbox.event("undone", "WriteUndone", "the taint gpu:NoSchedule")
        await sandbox.event("unheld", "WriteUndone", "the finalizer")
        await saved(sandbox, adjusted, "gpu=theirs:NoSchedule")
        await saved(sandbox, unheld, "team:NoSchedule")
        await undone.until(lambda node: not node.restored)
        assert event["type"] == "Warning"
        assert not await sandbox.events("undone", "TaintsRestored")
        assert decoded(await stored(sandbox, "undone")).contents.node_uid == "earlier"
        assert len([each for each in replica.proxy.writes("/nodes/") if each.status == 200]) < 15
    assert custom(await restored(undone)) == {"gpu=ours:NoSchedule"}
    await sandbox.event("undone", "TaintsRestored")


async def test_a_record_that_is_rewritten_anew_each_time_is_not_called_saved(sandbox):
    numbers = itertools.count()

    def admit(_, record):
        taints = f'[{{"key": "other-{next(numbers)}", "effect": "NoSchedule"}}]'
        record["data"]["preserved_taints_json"] = taints

    replica = await start(sandbox)
    machine = await joined(sandbox, "worker")
    await eventually(lambda: replica.logs("saved"))
    async with mutating(sandbox, "configmaps", admit):
        await machine.taint("gpu:NoSchedule")
        await sandbox.event("worker", "SaveFailed", "admission")
        await consistently(lambda: len(replica.proxy.writes("configmaps")) < 8)
        assert len(replica.logs("saved")) == 1
    await saved(sandbox, machine, "gpu:NoSchedule")


async def test_a_version_from_before_a_restore_of_etcd_is_replaced(sandbox):
    await start(sandbox)
    await joined(sandbox, "worker", "gpu:NoSchedule")
    record = await stored(sandbox, "worker")
    record["metadata"]["annotations"]["nodekeeper.io/node-version"] = str(10**12)
    await store(sandbox, record)

    async def replaced():
        return decoded(await stored(sandbox, "worker")).node_version < 10**12

    await eventually(replaced)
