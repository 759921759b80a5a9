"""`cleanup`, and what the `nodekeeper` command is told, on the sandbox."""

from datetime import timedelta

import msgspec
import pytest

from node_refresh.api.refresh import KOPF_FINALIZER, REFRESHES
from node_refresh.diagnosis import checkup, explain, plan, summaries
from node_refresh_builders import (
    ALL_SWITCHES,
    JOB,
    JOBS,
    POOL,
    SETTINGS,
    add_nodes,
    apply_refresh,
    hold_drain,
    look_at,
    released,
    run_on,
    start,
    until_status,
    until_step,
)
from nodekeeper_cli.manifests import read_manifests
from nodekeeper_common.api import resources
from nodekeeper_common.errors import UsageError
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.waiting import eventually

FILE = """
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata: {name: workers}
spec:
  targetNodeLabels: {pool: a}
  maxUnavailable:
  drain: {surge: true}
  window: {start: 22:00, end: 04:00}
"""


async def about(sandbox, node, **when):
    (explanation,) = await explain(await look_at(sandbox, **when), SETTINGS, node)
    assert explanation.sees
    assert bool(explanation.held_by) == bool(explanation.way_out)
    return explanation


async def problems(sandbox, *, running):
    findings = await checkup(await look_at(sandbox), SETTINGS, running=running)
    return "\n".join(f"{each.subject}: {each.problem}: {each.fix}" for each in findings)


async def test_held_nodes_are_explained_with_no_controller_and_cleanup_frees_the_idle(sandbox):
    await sandbox.install(ALL_SWITCHES)
    await sandbox.namespace(JOBS)
    a, b, _, admins = await add_nodes(sandbox, "a", "b", "c", "z")
    await admins.edit(NodeChange(cordoned=True))
    await hold_drain(sandbox, b)
    sandbox.kubelets.decree(Fate.READY)
    replica = await start(sandbox)
    assert await explain(await look_at(sandbox), SETTINGS) == []
    await apply_refresh(sandbox, action=JOB, maxUnavailable=2)
    await until_step(sandbox, "a", "Acting", naming="to complete")
    await until_step(sandbox, "b", "Draining", naming="guarded")
    await until_status(sandbox, "ProcessingNode")
    replica.kill()

    held = await explain(await look_at(sandbox), SETTINGS)
    assert [(each.node, each.state) for each in held] == [("a", "acting"), ("b", "draining")]
    assert "to complete" in held[0].held_by
    assert "guarded" in held[1].held_by
    assert "nodekeeper skip b" in held[1].way_out
    assert (await about(sandbox, "c")).state == "waiting"
    assert (await about(sandbox, "z")).state == "passed-over"
    assert all(each.at for each in held)
    (summary,), _ = await summaries(await look_at(sandbox), SETTINGS)
    assert (summary.phase, summary.nodes, summary.progress) == ("ProcessingNode", ("a", "b"), "0/4")
    assert "guarded" in summary.blocked_by
    assert not await problems(sandbox, running=True)

    body = {"metadata": {"finalizers": [KOPF_FINALIZER]}}
    await sandbox.client.patch(REFRESHES, "workers", body)
    found = await problems(sandbox, running=False)
    assert "Node b: NodeMaintenance workers-b-" in found
    assert KOPF_FINALIZER in found

    rehearsal = await sandbox.run("node-refresh", "cleanup", env={"DRY_RUN": "true"})
    assert "would remove" in rehearsal.stdout
    assert (await b.get()).cordoned
    done = await sandbox.run("node-refresh", "cleanup")
    assert done.returncode == 0, done.stderr
    assert "kubectl uncordon a" in done.stdout
    assert released(await b.get())
    assert (await a.get()).cordoned
    assert (await admins.get()).cordoned
    assert not (await sandbox.client.get(REFRESHES, "workers")).finalizers


async def test_a_node_that_awaits_its_turn_is_told_what_holds_it(sandbox):
    _, _, down = await add_nodes(sandbox, "a", "b", "down")
    await add_nodes(sandbox, "outside", labels={})
    await sandbox.apply(objects.bare_pod("precious", nodeName="b"))
    await down.set_ready(False)

    await apply_refresh(sandbox, suspend=True)
    assert (await about(sandbox, "outside")).state == "ok"
    assert (await about(sandbox, "a")).held_by == "suspended"
    assert "precious has no controller" in (await about(sandbox, "b")).held_by
    assert (await about(sandbox, "down")).held_by == "down is not Ready"

    await apply_refresh(sandbox)
    assert "down is not Ready" in (await about(sandbox, "a", later=timedelta(hours=1))).held_by

    await apply_refresh(sandbox, action=JOB)
    await apply_refresh(sandbox, "typo", {"pool": "b"})
    assert "actions.job.enabled" in (await about(sandbox, "a")).way_out
    found = await problems(sandbox, running=True)
    assert "NodeRefresh typo: no selected node" in found
    assert "actions.job.enabled=true" in found


async def test_a_plan_lists_nodes_pods_and_blockers_and_changes_nothing(sandbox):
    await sandbox.install(ALL_SWITCHES)
    a, _, c, admins = await add_nodes(sandbox, "a", "b", "c", "z")
    await admins.edit(NodeChange(cordoned=True))
    await c.edit(NodeChange(annotations={"nodekeeper.io/last-refreshed": "2020-01-01T00:00:00Z"}))
    await run_on(sandbox, a, objects.deployment("web"), objects.stateful_set("db"))
    await sandbox.apply(objects.disruption_budget("web", minAvailable=1))
    await sandbox.apply(objects.bare_pod("precious", nodeName="b"))
    await c.until(lambda node: not node.taints)  # A new Node's not-ready taint leaves no room.
    cluster = await look_at(sandbox)

    made = await plan(cluster, SETTINGS, read_manifests(FILE.encode(), "-")[0].body)

    states = [(turn.name, turn.state) for turn in made.nodes]
    assert states == [("c", "ready"), ("a", "ready"), ("b", "blocked"), ("z", "passed-over")]
    assert [move.how for move in made.nodes[1].pods] == ["evict", "surge"]
    assert "budget default/web" in made.nodes[1].warnings[0]
    assert "default/precious" in made.nodes[2].blockers[0]
    assert made.starts == (made.window_opens or cluster.now)
    assert made.starts.hour in {22, 23, 0, 1, 2, 3}
    assert (made.budget, made.blockers) == (1, ())
    assert "windowOpens" in msgspec.to_builtins(made)
    assert not await sandbox.client.list(REFRESHES)

    await apply_refresh(sandbox, suspend=True, action={**JOB, "template": "typo"})
    stored = await sandbox.client.get(resources.NODE_REFRESHES, "workers")
    made = await plan(cluster, SETTINGS, stored)
    assert made.starts is None
    assert made.blockers[0] == "suspended"
    assert "no PodTemplate" in made.blockers[1]

    await add_nodes(sandbox, *(f"n{number}" for number in range(25)))
    await eventually(lambda: len(sandbox.kubelets.find()) == 3)
    large = await plan(await look_at(sandbox), SETTINGS, stored)
    assert large.nodes[:3] == made.nodes[:3]

    for manifest, hint in (
        (objects.node_refresh("workers", POOL, maxUnavailible=2), "unknown field `maxUnavailible`"),
        (objects.node_refresh("workers", POOL, drain={"surge": "yes"}), r"spec\.drain\.surge"),
        (objects.node_refresh("Workers!", POOL), "not a valid name"),
        (objects.deployment("web"), "kind is 'Deployment'"),
        ({}, "not NodeRefresh"),
    ):
        with pytest.raises(UsageError, match=hint):
            await plan(cluster, SETTINGS, manifest)
