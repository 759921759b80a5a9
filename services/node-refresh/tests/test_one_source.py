"""`plan` and `explain` foretell what the reconcilers then do."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from node_refresh.explain.nodes import explain_wait
from node_refresh.explain.outlook import Outlook
from node_refresh.explain.plan import plan_of
from node_refresh_builders import JOB
from virtual_cluster import VirtualCluster

NODES = "abcd"
PROTECT = "nodekeeper.io/do-not-disrupt"
BIG = [{"name": "app", "resources": {"requests": {"cpu": "9"}}}]
ODDITIES = {
    "none": lambda it, node: None,
    "down": lambda it, node: it.set_condition(node, "Ready", False),
    "sick": lambda it, node: it.set_condition(node, "KernelDeadlock"),
    "not due": lambda it, node: it.set_condition(node, "RebootRequired", False),
    "cordoned": lambda it, node: it.cordon(node),
    "protected": lambda it, node: it.annotate("nodes", node, do_not_disrupt="true"),
    "held": lambda it, node: it.ask(node, urgent=True),
    "bare pod": lambda it, node: it.add_pod(node, node, None),
    "big pod": lambda it, node: it.add_pod(node, node, containers=BIG),
    "protected pod": lambda it, node: it.add_pod(node, node, annotations={PROTECT: "2h"}),
    "awaited pod": lambda it, node: it.add_pod(f"backup-{node}", node, "Job"),
    "etcd": lambda it, node: it.api.edit(
        "nodes", node, {"metadata": {"labels": {"node-role.kubernetes.io/etcd": ""}}}
    ),
}
SPECS = st.fixed_dictionaries(
    {"action": st.just(JOB), "maxUnavailable": st.sampled_from([1, 2, 9])},
    optional={
        "when": st.just({"rebootRequired": True, "conditions": [{"type": "KernelDeadlock"}]}),
        "canary": st.just({}),
        "window": st.sampled_from(
            [{"start": "11:00", "end": it} for it in ("13:00", "13:30", "11:30")]
        ),
        "drain": st.sampled_from([{"requireRoom": "None"}, {"waitForPods": "app=backup"}]),
    },
)


async def compare(oddities, spec):
    cluster = VirtualCluster(*NODES)
    for node, oddity in zip(NODES, oddities, strict=True):
        cluster.set_condition(node, "RebootRequired")
        ODDITIES[oddity](cluster, node)
    await cluster.settle()
    cluster.cordoned.clear()
    cluster.apply(**spec)
    context, refresh = cluster.context, cluster.caches.refreshes.get("workers")

    outlook = await Outlook.of(refresh, context.view(), context.reader)
    plan = await plan_of(outlook)
    ready = [] if plan.holds else [it.name for it in plan.nodes if it.state == "ready"]
    for each in plan.nodes:
        explained = await explain_wait(cluster.node(each.name), outlook)
        assert bool(explained.held_by) == bool(explained.way_out) == (each.name not in ready)
        assert {it.message for it in (*each.holds, *plan.holds)} <= set(explained.sees)

    await cluster.settle()
    assert cluster.cordoned[:1] == ready[:1]
    return {it.reason for each in (plan, *plan.nodes) for it in each.holds}


def test_the_node_that_plan_calls_ready_is_the_one_that_starts():
    seen = set()

    @settings(max_examples=80)
    @given(st.tuples(*[st.sampled_from(list(ODDITIES))] * len(NODES)), SPECS)
    def agree(oddities, spec):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            seen.update(runner.run(compare(oddities, spec)))

    agree()
    assert seen >= {"BudgetUsed", "DoNotDisrupt", "NodeBlocked", "NoRoom", "OutsideWindow"}
