"""A survey that is kept in step, against one that is made afresh."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from node_refresh.resources.refresh import Claim, Cycle, Status, Step
from node_refresh.scheduling import survey as survey_module
from node_refresh.scheduling.survey import Surveyor, survey

from node_refresh.checks.view import View
from node_refresh.triggers import needs as needs_module
from node_refresh_builders import NOW, POOL, SETTINGS, a_node, a_refresh, conditions, pools_of

CYCLE = Cycle("cycle", NOW - timedelta(minutes=1))
WHEN = {"labels": {"due": "yes"}, "conditions": [{"type": "Sick", "forSeconds": 60}]}
MASTER = POOL | {"node-role.kubernetes.io/control-plane": "", "due": "yes"}
STATES = [
    None,
    {},
    {"uid": "new"},
    {"labels": {}},
    {"cordoned": True},
    {"ready_status": "False"},
    {"labels": POOL | {"due": "yes"}},
    {"labels": POOL | {"due": "yes"}, "cordoned": True},
    {"labels": MASTER},
    {"labels": MASTER, "ready_status": "False"},
    {"labels": {"node-role.kubernetes.io/etcd": ""}, "ready_status": "False"},
    {"conditions": conditions("Sick")},
    {"conditions": conditions("Sick", since=NOW)},
]
NAMES = st.sampled_from("abcde")
STEPS = st.tuples(
    st.dictionaries(NAMES, st.sampled_from(STATES), max_size=3),
    st.sets(NAMES, max_size=2),
    st.sampled_from([0, 0, 0, 45]),
)


def running(claimed=(), **spec):
    claims = tuple(Claim(name, f"uid-{name}", name, Step.DRAINING) for name in sorted(claimed))
    return a_refresh(status=Status(cycle=CYCLE, nodes=claims), **spec)


@pytest.mark.parametrize("spec", [{}, {"when": WHEN}])
@given(steps=st.lists(STEPS))
def test_it_agrees_with_a_fresh_one_whatever_changes(spec, steps):
    pools, surveyor, now = pools_of(map(a_node, "abc"), running(**spec)), Surveyor(), NOW
    for nodes, claimed, seconds in steps:
        refresh, now = running(claimed, **spec), now + timedelta(seconds=seconds)
        pools.refreshes.put(refresh.name, refresh)
        for name, fields in nodes.items():
            pools.nodes.put(name, None if fields is None else a_node(name, **fields))
        kept = surveyor.survey(refresh, CYCLE, View(pools, now, SETTINGS), {})
        fresh = survey(refresh, CYCLE, View(pools_of(pools.nodes, refresh), now, SETTINGS))
        assert replace(kept, until=fresh.until) == fresh
        assert not fresh.until or now < kept.until <= fresh.until


@pytest.mark.parametrize(("changed", "looked_at"), [(1, 1), (200, 300)])
def test_it_looks_only_at_what_changed_if_it_can_tell(monkeypatch, changed, looked_at):
    due, refresh, surveyor, seen = POOL | {"due": "yes"}, running(when=WHEN), Surveyor(), set()
    pools = pools_of((a_node(f"n{number}", labels=due) for number in range(300)), refresh)
    surveyor.survey(refresh, CYCLE, View(pools, NOW, SETTINGS), {})
    for module, name in ((survey_module, "remedy_for"), (needs_module, "needs_of")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *it, real=real: seen.add(it[1].name) or real(*it))

    for name in pools.nodes.keys()[:changed]:
        pools.nodes.put(name, a_node(name, labels=due, ready_status="False"))
    found = surveyor.survey(refresh, CYCLE, View(pools, NOW, SETTINGS), {})
    assert (len(found.holds), len(found.queue), len(seen)) == (changed, 300 - changed, looked_at)
