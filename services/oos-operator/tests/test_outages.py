"""Counting outages, remembering them, and the form in which they are stored."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oos_operator.control import outage_store
from oos_operator.policy.outages import Outage, Outages, zones_of
from oos_operator.policy.transitions import Transitions
from oos_operator_builders import CLOUD, NOW, ZONE, a_node, at, configured


def cluster(down, up, *, zone=None, **fields):
    labels = {ZONE: zone} if zone else {}
    return [
        *(a_node(f"down-{zone}-{i}", labels=labels) for i in range(down)),
        *(a_node(f"up-{zone}-{i}", labels=labels, status="True", **fields) for i in range(up)),
    ]


def seen_in(nodes, stored=(), **env):
    outages = Outages(configured(**env), Transitions())
    for node in nodes:
        outages.count(None, node)
    outages.catch_up(nodes, stored, NOW)
    return outages.current(NOW)


@pytest.mark.parametrize(
    ("limit", "down", "up", "expected"),
    [
        ("49%", 1, 0, False),
        ("49%", 2, 2, True),
        ("49%", 49, 51, False),
        ("49%", 50, 52, True),
        ("33.3%", 2, 4, True),
        ("33.4%", 2, 4, False),
        ("29%", 29, 71, False),
        ("100%", 9, 0, False),
        ("0", 1, 9, False),
        ("0%", 2, 900, True),
        ("3", 3, 0, False),
        ("3", 4, 900, True),
    ],
)
def test_an_outage_takes_two_nodes_and_more_than_the_unrounded_limit(limit, down, up, expected):
    assert bool(seen_in(cluster(down, up), MAX_UNHEALTHY=limit)) is expected


def test_a_zone_is_judged_by_itself_and_nodes_without_one_form_none():
    nodes = [*cluster(2, 1, zone="a"), *cluster(1, 9, zone="b"), *cluster(2, 0)]
    assert [outage.zone for outage in seen_in(nodes)] == ["a"]


def test_an_outage_that_nobody_saw_is_read_from_when_the_nodes_returned():
    back = [a_node(f"back{since}", status="True", since=since) for since in (-5, -20, -40, -60)]
    (outage,) = seen_in([*cluster(2, 4), *back])
    assert outage.ended == at(-40)


def test_nodes_that_just_joined_or_returned_long_ago_suggest_no_outage():
    assert not seen_in(cluster(1, 9, since=-30, created=-90))
    assert not seen_in(cluster(1, 9, since=-301))


def test_machines_that_the_cloud_reports_as_shut_down_count_neither_way():
    stopped = [a_node(f"stopped-{i}", taints=[CLOUD]) for i in range(4)]
    assert not seen_in([*stopped, *cluster(1, 3)])
    assert seen_in([*stopped, *cluster(2, 2)])


def test_dates_that_are_still_to_come_neither_suggest_nor_prolong_an_outage():
    assert not seen_in(cluster(1, 9, since=600))
    (outage,) = seen_in(cluster(1, 9), [Outage(began=at(10**9), ended=at(10**10))])
    assert outage.ended == NOW


def test_a_stored_outage_keeps_its_end_and_one_without_ends_now():
    nodes, ended = cluster(1, 9), Outage(began=at(-900), ended=at(-100))
    assert seen_in(nodes, [ended]) == [ended]
    assert seen_in(nodes, [Outage(began=at(-900))]) == [Outage(began=at(-900), ended=NOW)]


def test_a_stored_outage_says_nothing_about_machines_that_came_after_it():
    assert not seen_in(cluster(0, 9, since=-10, created=-10), [Outage(began=at(-900))])


changes = st.tuples(
    st.sampled_from("abcdef"),
    st.sampled_from(["True", "False", None]),
    st.sampled_from(["", *"xy"]),
)


@given(st.lists(changes, max_size=40))
def test_the_counters_agree_with_a_recount_and_keep_nothing_of_an_empty_zone(history):
    outages, nodes = Outages(configured(), Transitions()), {}
    for name, status, zone in history:
        old, new = nodes.pop(name, None), None
        if status:
            new = nodes[name] = a_node(name, status=status, labels={ZONE: zone})
        outages.count(old, new)
        outages.review({z for node in (old, new) if node for z in zones_of(node)}, NOW)

    going_on = [outage.zone for outage in outages.current(NOW) if not outage.ended]
    assert going_on == [outage.zone for outage in seen_in(list(nodes.values()))]
    zones = {zone for node in nodes.values() for zone in zones_of(node)}
    assert outages.total.keys() == outages.not_ready.keys() == zones


def test_the_stored_form_is_pinned():
    text = (
        '[{"began":"2030-01-01T11:50:00Z","ended":"2030-01-01T11:59:59.500000Z"},'
        '{"zone":"eu-1a","began":"2030-01-01T11:50:00Z"}]'
    )
    outages = (Outage(began=at(-600), ended=at(-0.5)), Outage(zone="eu-1a", began=at(-600)))
    assert outage_store.parse(text) == outages
    assert msgspec.json.encode(outages).decode() == text


@pytest.mark.parametrize("began", ["2030-01-01T11:50:00", "9999-12-31T23:59:59Z"])
def test_a_stored_time_that_cannot_be_reckoned_with_is_refused(began):
    with pytest.raises(ValueError, match="not a plausible time"):
        outage_store.parse(f'[{{"began": "{began}"}}]')
