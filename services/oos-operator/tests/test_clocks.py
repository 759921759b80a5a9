"""Alive or dead never rests on a node's own clock. `at(0)` is now."""

from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_common.api import client, resources
from nodekeeper_common.api.client import Patch
from nodekeeper_common.api.leases import LEASES
from nodekeeper_common.clock import format_time, utc_now
from oos_operator.control.lease_reader import LeaseReader
from oos_operator.policy.decision import decide
from oos_operator.policy.situation import Situation
from oos_operator.policy.transitions import Transitions
from oos_operator.policy.verdicts import AddTaint, ReadLease, RemoveTaint
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator_builders import (
    LONG,
    MARK,
    TAINT,
    TIMER,
    UNGUARDED,
    a_node,
    add,
    add_dead,
    at,
    configured,
    is_tainted,
    start_on_timer,
    stay_untainted,
    withheld,
)
from tests.forks import move_clock

skews = st.sampled_from([0, -600, 600, -(10**9), 10**11]) | st.integers(-1000, 1000)


def a_lease(received, *, skew=0, dated=True):
    def entry(second, fields):
        return {"time": format_time(at(second)), "fieldsV1": fields}

    managers = [entry(received, {"f:spec": {"f:renewTime": {}}}), entry(0, {"f:metadata": {}})]
    lease = {
        "metadata": {"managedFields": managers if dated else []},
        "spec": {"renewTime": format_time(at(received + skew)), "leaseDurationSeconds": 40},
    }
    return LEASES.decode(msgspec.json.encode(lease))


def first_change(node, lease_at, *, begin=0, watching=True, **env):
    """Follow the verdicts from `begin`, as the reconciler does. When does one write, if ever?"""
    transitions, now, last, settings = Transitions(), at(begin), None, configured(**TIMER, **env)
    transitions.note(None, node, now, watching=watching)
    while now < at(3000):
        transition = transitions.of(node, now)
        verdict = decide(node, Situation(transition=transition), now, settings)
        if verdict == ReadLease():
            last = Heartbeat.of(lease_at((now - at(0)).total_seconds()), now).following(last)
            verdict = decide(node, Situation(transition=transition, heartbeat=last), now, settings)
        if isinstance(verdict, AddTaint | RemoveTaint):
            return (now - at(0)).total_seconds()
        now = max(verdict.until, now + timedelta(seconds=1))
    return None


@given(skews, st.booleans(), st.booleans())
def test_a_kubelet_that_renews_is_never_tainted(skew, watching, dated):
    def lease_at(second):
        return a_lease(second // 10 * 10, skew=skew, dated=dated)

    assert first_change(a_node(status="False", since=skew), lease_at, watching=watching) is None


@given(skews, st.integers(0, 600), st.none() | st.integers(0, 1200))
def test_the_threshold_is_for_silence_and_a_restart_costs_one_lease_at_most(skew, cut, restart):
    def lease_at(second):
        return a_lease(min(second, cut), skew=skew)

    node, begin = a_node(status="False", since=skew), restart or 0
    tainted = first_change(node, lease_at, begin=begin, watching=restart is None)
    assert cut + 300 <= tainted <= max(cut + 301, begin + 40)


def test_a_restart_costs_nothing_once_the_control_plane_has_called_the_node_silent():
    node = a_node(status="Unknown", since=-299)
    assert first_change(node, lambda _: a_lease(-350, skew=600), watching=False) == 1
    assert first_change(node, lambda _: None, watching=False) == 1


def test_a_lease_that_the_server_has_not_dated_must_be_seen_to_stand_still():
    node = a_node(status="Unknown", since=-999)
    assert first_change(node, lambda _: a_lease(-999, dated=False), watching=False) == 41
    assert first_change(node, lambda _: a_lease(10**9), watching=False) == 41


@pytest.mark.parametrize(("skew", "due"), [(0, 300), (-200, 100), (10**11, 300)])
def test_the_bare_timer_takes_the_conditions_date_unless_that_is_still_to_come(skew, due):
    node = a_node(status="False", since=skew)
    assert first_change(node, None, REQUIRE_STALE_LEASE="false") == due


@given(skews)
def test_a_recovery_counts_from_when_it_was_seen(skew):
    node = a_node(status="True", since=skew, taints=[TAINT], annotations={MARK: "fenced"})
    assert first_change(node, lambda _: None) == 60
    assert first_change(node, lambda _: None, watching=False) <= 60


async def test_wrong_clocks_and_absurd_dates_taint_no_live_node_and_spare_no_dead_one(sandbox):
    behind, ahead, year_0, year_9999 = await add(sandbox, "behind", "ahead", "year-0", "year-9999")
    replica = await start_on_timer(sandbox, **UNGUARDED)
    behind.clock_skew, ahead.clock_skew = -LONG, LONG

    await behind.revive(ready=False)
    await ahead.die(ago=LONG)
    for machine, date in ((year_0, "0000-01-01T00:00:00Z"), (year_9999, "9999-12-31T23:59:59Z")):
        await machine.die(ago=timedelta(seconds=1))
        odd = [{"type": kind, "lastTransitionTime": date} for kind in ("Ready", "DiskPressure")]
        body, how = {"status": {"conditions": odd}}, Patch.STRATEGIC
        await sandbox.client.patch(
            resources.NODES, machine.name, body, subresource="status", how=how
        )
        await machine.backdate_lease(LONG)

    await withheld(sandbox, behind, "live-lease")
    await ahead.until(is_tainted)
    await stay_untainted([behind])
    assert await replica.metric("nodehealth_node_not_ready_seconds_total", node="behind") < 600
    move_clock(replica, seconds=300)
    for machine in (year_0, year_9999):
        await machine.until(is_tainted)
    assert not replica.logs("cannot read an object")


async def test_the_operators_own_clock_does_not_age_a_lease(sandbox, monkeypatch):
    def ahead():
        return utc_now() + 2 * LONG

    await add(sandbox, "alive")
    await add_dead(sandbox, "dead", ago=timedelta(minutes=1))
    monkeypatch.setattr(client, "utc_now", ahead)
    reader = LeaseReader(sandbox.client, ahead, lambda: None)
    assert (await reader.read(a_node("alive"))).live
    assert not (await reader.read(a_node("dead"))).live
