"""What `node-refresh cleanup` undoes and leaves, and how a later install carries on."""

import asyncio

import pytest

from node_refresh.api.maintenance_status import Result, Step
from node_refresh.api.mark import has_traces, mark_of
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    add_nodes,
    apply_refresh,
    hold_drain,
    records_of,
    refreshed,
    released,
    start,
    until_status,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually


async def clean_up(sandbox, **env):
    done = await sandbox.run("node-refresh", "cleanup", env=env)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_drains_are_undone_other_marks_stay_and_a_later_install_carries_on(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    (drained,) = await add_nodes(sandbox, "drained")
    kept = held, acting, failed = await add_nodes(sandbox, "held", "acting", "failed", labels={})
    (let_go,) = await add_nodes(sandbox, "let-go", labels={})
    budget = await hold_drain(sandbox, drained)
    running = sandbox.kubelets.decree(Fate.READY, lambda pod: pod.node == "acting")
    sandbox.kubelets.decree(Fate.FAIL, lambda pod: pod.node == "failed")
    replica = await start(sandbox)
    await apply_refresh(sandbox)
    await until_step(sandbox, "drained", Step.DRAINING)
    for name, spec, step in (
        ("held", {}, Step.HELD),
        ("let-go", {}, Step.HELD),
        ("acting", {"action": JOB}, Step.ACTING),
        ("failed", {"action": JOB}, Step.FAILED),
    ):
        await sandbox.apply(objects.node_maintenance(name, name, urgent=True, **spec))
        await until_step(sandbox, name, step)
    await eventually(lambda: [pod for pod in sandbox.kubelets.find(node="acting") if pod.ready])
    await replica.terminate()
    await sandbox.client.delete(resources.NODE_MAINTENANCES, "let-go")
    before = await records_of(sandbox)
    assert len(before) == 5
    assert all(it.finalizers for it in before)

    await clean_up(sandbox, DRY_RUN="true")
    assert await records_of(sandbox) == before
    assert (await drained.get()).cordoned

    await clean_up(sandbox)

    assert released(await drained.get())
    assert released(await let_go.get())
    for node in await asyncio.gather(*(each.get() for each in kept)):
        assert node.cordoned
        assert mark_of(node).maintenance == node.name
    after = await records_of(sandbox)
    assert {it.node_name: (it.has_node, it.finalizers) for it in after} == {
        "drained": (False, ()),
        **dict.fromkeys(("held", "acting", "failed"), (True, ())),
    }
    await clean_up(sandbox)
    assert await records_of(sandbox) == after

    await sandbox.delete(budget)
    replica = await start(sandbox)
    running.lift()

    await acting.until(refreshed)
    assert not [each for each in replica.proxy.writes("/jobs") if each.method == "POST"]
    assert not replica.proxy.writes("/nodes/held")
    assert (await failed.get()).cordoned
    await sandbox.kubectl("uncordon", "failed")
    await sandbox.client.delete(resources.NODE_MAINTENANCES, "held")
    await held.until(released)
    await until_status(sandbox, "Succeeded", progress="1/1")
    results = [it.result for it in await records_of(sandbox, "drained")]
    assert results == [Result.SKIPPED, Result.SUCCEEDED]


@pytest.mark.slow
async def test_after_a_reinstall_a_node_is_held_for_as_long_as_its_hold_exists(sandbox):
    opened, forgotten = await add_nodes(sandbox, "opened", "forgotten")
    replica = await start(sandbox)
    for name in ("opened", "forgotten"):
        await sandbox.apply(objects.node_maintenance(name, name, urgent=True))
        await until_step(sandbox, name, Step.HELD)
    await replica.terminate()
    await clean_up(sandbox)
    await sandbox.kubectl("uncordon", "opened")
    await sandbox.client.delete(resources.NODE_MAINTENANCES, "forgotten")
    assert has_traces(await forgotten.get())

    await start(sandbox)

    await opened.until(lambda node: node.cordoned)
    await forgotten.until(released)
