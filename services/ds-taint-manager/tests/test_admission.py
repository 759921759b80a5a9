"""Admission that undoes or adjusts a write which succeeds."""

import itertools

from ds_taint_manager_builders import GATE, MEMO, is_closed, is_open, start
from nodekeeper_sandbox.mutation import mutating
from nodekeeper_sandbox.waiting import consistently


async def test_a_gate_is_reported_as_open_only_if_it_is_and_nothing_loops(sandbox):
    numbers = itertools.count()

    def admit(old, node):
        metadata = node["metadata"]
        if metadata["name"] == "undone":
            node["spec"]["taints"] = old["spec"]["taints"]
        elif metadata["name"] == "unlabelled":
            metadata["labels"] = old["metadata"]["labels"]
        else:
            mark = f'{{"uid": "{metadata["uid"]}", "released": true, "bootID": "{next(numbers)}"}}'
            metadata.setdefault("annotations", {})[MEMO] = mark

    replica = await start(sandbox, CUSTOM_LABELS="example.com/ready=true")
    async with mutating(sandbox, "nodes", admit):
        names = ("undone", "unlabelled", "adjusted")
        undone, *_ = [await sandbox.kubelets.add(name, taints=[GATE]) for name in names]
        for name in names:
            await sandbox.event(name, "WriteUndone")
        for name in names[1:]:
            await sandbox.event(name, "StartupTaintRemoved")
        await consistently(lambda: len(replica.proxy.writes("/nodes/")) < 30, seconds=1.5)
        assert is_closed(await undone.get())
        assert not await sandbox.events("undone", "StartupTaintRemoved")
    await undone.until(is_open)
    await sandbox.event("undone", "StartupTaintRemoved")
