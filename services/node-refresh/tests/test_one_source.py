"""The reconciler, `plan`, `explain`, `status` and a dry run never disagree."""

import asyncio
from datetime import timedelta
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from node_refresh.checks.holds import NodeHold, Wait
from node_refresh.checks.probes import Reading
from node_refresh.forecast import outlook as outlook_module
from node_refresh.forecast.explanations import explain_wait
from node_refresh.forecast.outlook import Outlook
from node_refresh.forecast.plan import plan_of
from node_refresh.forecast.rehearsal import describe
from node_refresh.forecast.summary import summary_of
from node_refresh.resources.progress import Outcome, Progress, Result, cordon, with_outcome
from node_refresh.resources.refresh import CanaryNode, Claim, Cycle, Status, Step
from node_refresh.room.scout import Room
from node_refresh.scheduling import choice as choice_module
from node_refresh.scheduling import decision as decision_module
from node_refresh.scheduling.choice import choose
from node_refresh.scheduling.decision import Start, decide
from node_refresh.scheduling.survey import survey

from node_refresh import checks
from node_refresh.checks.daemons import DaemonSet
from node_refresh.checks.reader import Reader
from node_refresh_builders import (
    KARPENTER,
    NOW,
    POOL,
    SETTINGS,
    a_node,
    a_pod,
    a_refresh,
    conditions,
    ran,
    view_of,
)
from nodekeeper_common.nodes.provisions import Provisions

MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
CYCLE = Cycle("cycle", NOW - HOUR)


def ended(result):
    outcome = Outcome(CYCLE.id, "claim", result, 0, "why")
    return lambda node: with_outcome(node, "workers", outcome, {"workers"}).applied_to(node)


def marked(by, step):
    return lambda node: cordon(by, Progress(step, NOW, node.uid, failure="x")).applied_to(node)


def mostly(usual, *others):
    return st.sampled_from([usual] * 3 * len(others) + list(others))


def having(**fields):
    return lambda node: replace(node, **fields)


NODES = mostly(
    having(),
    having(ready_status="False"),
    having(cordoned=True),
    having(finalizers=()),
    having(annotations={"karpenter.sh/do-not-disrupt": "true"}),
    having(labels={**POOL, "node-role.kubernetes.io/etcd": ""}),
    having(labels={**POOL, "node-role.kubernetes.io/etcd": ""}, ready_status="False", created=NOW),
    having(labels={**POOL, "topology.kubernetes.io/zone": "far"}),
    having(labels={**POOL, "gpu": "yes"}),
    marked("gpu", Step.DRAINING),
    marked("workers", Step.FAILED),
    *map(ended, (Result.SUCCESS, Result.TIMEOUT, Result.ABANDONED)),
)
PODS = mostly(
    [a_pod("web")],
    [a_pod("bare", None)],
    [a_pod("db", protection="do-not-disrupt")],
    [a_pod("big")],
    [a_pod("agent", "DaemonSet")],
    [a_pod("big"), a_pod("bare", None)],
    [a_pod("batch", protection="do-not-disrupt", protected_until=NOW + HOUR)],
)
SPECS = st.fixed_dictionaries(
    {
        "suspend": mostly(False, True),
        "window": mostly(None, {"start": "01:00", "end": "02:00"}),
        "maxUnavailable": st.sampled_from([None, 2, 9]),
        "canary": mostly(None, {}, {"nodes": 2}, {"soakSeconds": 0, "approval": True}),
        "zoneByZone": st.booleans(),
        "drain": st.sampled_from([{}, {"requireRoom": "LastReplica"}, {"requireRoom": "All"}]),
        "action": st.sampled_from([{}, {"type": "Delete"}]),
    }
)
STATUSES = mostly(
    Status(cycle=CYCLE),
    Status(cycle=replace(CYCLE, cooldown_from=NOW)),
    Status(cycle=replace(CYCLE, canaries=(CanaryNode("0", "uid-0", ("default/agent",), NOW),))),
    Status(cycle=replace(CYCLE, retry_at=NOW + MINUTE, summary="some are left")),
    Status(cycle=CYCLE, nodes=(Claim("0", "uid-0", "c", Step.DRAINING),)),
    Status(cycle=CYCLE, nodes=(Claim("x", "x", "c", Step.SETTLING, ended=NOW),)),
    Status(cycle=CYCLE, nodes=(Claim("x", "x", "c", Step.SETTLING, ended=NOW - HOUR),)),
)
UNHEALTHY_SOAK = Status(
    cycle=replace(CYCLE, canaries=(CanaryNode("0", "uid-0", (), NOW),), unhealthy="it is down")
)


class Gathered(Reader):
    """The facts, as if they had been read. It stands in for the client and our own pod too."""

    def __init__(self, pods, *, node=None, allowed=True, has_standby=True):
        super().__init__(self, self, SETTINGS)
        self._pods, self._budgets = pods, {"default": []}
        self.node, self._allowed, self._has_standby = node, allowed, has_standby

    def forget(self, node):
        pass

    async def bound_volumes(self):
        return []

    async def room_for(self, node, view, rules):
        big = [pod for pod in self._pods[node.name] if pod.name == "big"]
        lost = [(SimpleNamespace(key=pod.key, workload="big"), "not enough cpu") for pod in big]
        return Room(lost, {"big"})

    async def find(self, resource, name, namespace):
        return DaemonSet(Provisions())

    async def may(self, permission):
        return self._allowed

    async def standby(self):
        return self._has_standby


async def first_to_start(refresh, view, reader):
    """What the reconciler comes to, with the nodes that it sets aside on its way."""
    tried = {}
    while isinstance(
        start := decide(refresh, survey(refresh, refresh.cycle, view, tried), view), Start
    ):
        choice = await choose(refresh, start, view, reader)
        tried |= {node.uid: hold for node, hold in (*choice.blocked, *choice.waiting)}
        if not (start.candidates or choice.wait):
            return None, tried
        if choice.request or choice.wait:
            return choice.wait or choice.request.node.name, tried
    return start, tried


async def compare(refresh, view, reader):
    verdict, tried = await first_to_start(refresh, view, reader)
    outlook = await Outlook.of(refresh, view, reader)
    plan, status = await plan_of(outlook), summary_of(outlook)
    ready = [] if plan.holds else [each.name for each in plan.nodes if each.state == "ready"]

    assert ready[:1] == ([verdict] if isinstance(verdict, str) else [])
    if isinstance(verdict, str):
        assert not status.blocked_by
    elif isinstance(verdict, Wait) and verdict.way_out and not tried:
        assert status.blocked_by == verdict.text
    for each in (each for each in plan.nodes if each.state != "in-progress"):
        node = view.pools.nodes.get(each.name)
        explained = await explain_wait(node, outlook)
        assert explained.state == {"ready": "waiting"}.get(each.state, each.state)
        assert bool(explained.held_by) == bool(explained.way_out) == (each.name not in ready)
        assert {hold.message for hold in (*each.holds, *plan.holds)} <= set(explained.sees)
        assert ("would be cordoned" in describe(each, plan.action)) == (each.state == "ready")
        if node.uid in tried:
            assert each.state == tried[node.uid].standing
            assert tried[node.uid].message in explained.held_by
    return verdict, plan


@settings(max_examples=400)
@given(
    st.lists(st.tuples(NODES, PODS), min_size=1, max_size=4),
    SPECS,
    STATUSES,
    st.fixed_dictionaries(
        {
            "node": mostly(None, "0", "1"),
            "allowed": mostly(True, False),
            "has_standby": st.booleans(),
        }
    ),
)
def test_all_five_agree_on_which_node_may_start_and_why_not(drawn, spec, status, facts):
    nodes = [it(a_node(str(n), finalizers=(KARPENTER,))) for n, (it, _) in enumerate(drawn)]
    refresh = a_refresh(status=status, **spec)
    other = a_refresh("gpu", targetNodeLabels={"gpu": "yes"}, maxUnavailable=1)
    reader = Gathered({str(n): pods for n, (_, pods) in enumerate(drawn)}, **facts)
    run(compare(refresh, view_of(nodes, refresh, other, own_node=facts["node"]), reader))


SICK, PATCHED = conditions("KernelDeadlock"), conditions("RebootRequired")
NEEDS = st.sampled_from(
    [
        having(),
        having(conditions=PATCHED),
        having(conditions=PATCHED),
        having(conditions=SICK),
        having(conditions=SICK, annotations={"karpenter.sh/do-not-repair": "true"}),
    ]
)
ON_NEED = st.fixed_dictionaries(
    {
        "when": st.fixed_dictionaries(
            {
                "rebootRequired": st.just(True),
                "conditions": st.just([{"type": "KernelDeadlock"}]),
                "maxSick": st.sampled_from(["20%", 9]),
            }
        ),
        "maxUnavailable": st.sampled_from([None, 2, 9]),
        "maxFailures": st.sampled_from([0, 1]),
        "escalation": st.sampled_from([[], [{"type": "Delete"}]]),
        "canary": mostly(None, {}),
        "healthChecks": st.just([{"name": "it", "promql": "up"}]),
    }
)


def test_all_five_agree_on_nodes_that_are_due_sick_or_held_by_a_health_check():
    seen = set()

    @settings(max_examples=400)
    @given(
        st.lists(st.tuples(NODES, NEEDS, PODS, st.booleans()), min_size=2, max_size=5),
        ON_NEED,
        st.one_of(STATUSES, st.just(UNHEALTHY_SOAK)),
        mostly(None, "it is down"),
    )
    def agree(drawn, spec, status, problem):
        blank = [a_node(str(n), finalizers=(KARPENTER,)) for n in range(len(drawn))]
        nodes = [it(need(node)) for node, (it, need, *_) in zip(blank, drawn, strict=True)]
        runs = ran(**{str(n): ["Uncordon"] for n, each in enumerate(drawn) if each[3]})
        reader = Gathered({str(n): each[2] for n, each in enumerate(drawn)})

        async def read(checks):
            return [Reading(problem, NOW + MINUTE)]

        reader.probes = SimpleNamespace(read=read)
        refresh = a_refresh(status=status, **spec)
        _, plan = run(compare(refresh, view_of(nodes, refresh, runs=runs), reader))
        assert all(each.due for each in plan.nodes if each.state != "in-progress")
        seen.update(it.reason for each in (plan, *plan.nodes) for it in each.holds)

    agree()
    assert seen >= {"DueAgain", "TooManySick", "DoNotRepair", "HealthCheckFailed", "BudgetUsed"}


def run(coroutine):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(coroutine)


def test_a_plan_names_workloads_that_are_not_ready():
    claim = Claim("x", "x", "c", Step.SETTLING, detail="Deployment default/web", ended=NOW - HOUR)
    refresh = a_refresh(status=Status(cycle=CYCLE, nodes=(claim,)))
    view = view_of([a_node("a"), a_node("b")], refresh)
    _, plan = run(compare(refresh, view, Gathered({"a": [], "b": []})))
    assert (plan.holds[0].reason, "default/web" in plan.blockers[0]) == ("WorkloadsNotReady", True)


def test_one_more_line_in_the_list_reaches_all_five(monkeypatch):
    def not_a(request, view):
        if request.node.name == "a":
            yield NodeHold("New", "it is called a", "rename it")

    for module in (outlook_module, choice_module, decision_module):
        monkeypatch.setattr(module, "NODE_CHECKS", (*checks.NODE_CHECKS, not_a))
    refresh = a_refresh(status=Status(cycle=CYCLE))
    view = view_of([a_node("a"), a_node("b")], refresh)
    verdict, plan = run(compare(refresh, view, Gathered({"a": [], "b": []})))
    assert (verdict, plan.nodes[0].blockers) == ("b", ("it is called a",))
