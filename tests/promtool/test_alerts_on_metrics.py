"""The series that the alerts' cases assume are those that node-refresh exports."""

from datetime import timedelta

from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    add_nodes,
    apply_refresh,
    records_of,
    refreshed,
    start,
    status_of,
    uncordon,
    until_step,
)
from nodekeeper_common.clock import utc_now
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually
from tests.forks import move_clock


async def until_metric(replica, name, check=lambda value: value, **labels):
    async def passes():
        value = await replica.metric(f"node_refresh_{name}", name="workers", **labels)
        assert check(value), value
        return [value]

    return (await eventually(passes, name))[0]


async def test_a_node_that_was_uncordoned_after_a_failure_still_counts(sandbox):
    await sandbox.install(ALL_SWITCHES)
    a, b = await add_nodes(sandbox, "a", "b")
    sandbox.kubelets.decree(Fate.FAIL, lambda pod: pod.node == "a")
    replica = await start(sandbox)
    await apply_refresh(sandbox, action=JOB, nodeCooldownSeconds=0)
    await until_step(sandbox, "a", "Failed")
    await uncordon(a)
    await b.until(refreshed)

    await until_metric(replica, "pool_nodes", lambda it: it == 1, state="Done")
    assert all(it.finished for it in await records_of(sandbox, "a"))
    await until_metric(replica, "nodes_failed", lambda it: it == 1)
    await until_metric(replica, "up_to_date", lambda it: it == 0)
    await until_metric(replica, "nodes_total", lambda it: it == 1, result="success")


async def test_a_wait_for_the_window_counts_and_the_deadline_outlasts_the_leader(sandbox):
    await add_nodes(sandbox, "a", "b")
    first = await start(sandbox)
    freeze = {"except": [f"{utc_now():%F}/{utc_now() + timedelta(days=20):%F}"]}
    await apply_refresh(sandbox, window=freeze, deadlineSeconds=3600)
    since = await until_metric(first, "due_since_timestamp_seconds")
    await until_metric(first, "deadline_timestamp_seconds", lambda it: it == since + 3600)
    await until_metric(first, "deadline_seconds", lambda it: it == 3600)

    async def stored():
        return "dueSince" in await status_of(sandbox)

    await eventually(stored)
    first.kill()
    second = await start(sandbox)
    move_clock(second, days=9)
    await until_metric(second, "due_since_timestamp_seconds", lambda it: it == since)
    await until_metric(second, "deadline_timestamp_seconds", lambda it: it == since + 3600)
    await apply_refresh(sandbox, nodeCooldownSeconds=0, deadlineSeconds=3600)
    await until_metric(second, "up_to_date")
    for name in ("due_since_timestamp_seconds", "deadline_timestamp_seconds"):
        await until_metric(second, name, lambda it: not it)
