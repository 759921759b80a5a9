"""What a NodeMaintenance means for a node that is down, in virtual time. `at(0)` is now."""

from dataclasses import replace
from itertools import product

import msgspec
import pytest

from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.marks import REFRESHING_ANNOTATION, RELEASED_ANNOTATION
from oos_operator.policy.decision import decide
from oos_operator.policy.situation import Situation
from oos_operator.policy.transitions import Transition
from oos_operator.policy.verdicts import AddTaint, Fence, Guard, NothingToFailOver, PowerOn, Wait
from oos_operator.resources.maintenances import OPEN_MAINTENANCES
from oos_operator.resources.out_of_service import FENCING_ANNOTATION
from oos_operator.resources.workloads import Pod, Workloads
from oos_operator_builders import (
    CLOUD,
    MARK,
    NOW,
    TAINT,
    TIMER,
    a_heartbeat,
    a_node,
    at,
    configured,
)

URL = {"FENCE_URL": "http://127.0.0.1/"}
REFRESHING = {REFRESHING_ANNOTATION: "pool"}
ACTION = {"action": {"type": "Job"}}
DB, JOB = Pod("default/db-0", created=at(-9000)), Pod("jobs/firmware", runs_action=True)


def maintenance(spec=None, status=None, created=-7200):
    metadata = {"name": "m", "creationTimestamp": format_time(at(created))}
    wire = {"metadata": metadata, "spec": {"nodeName": "n", **(spec or {})}}
    return OPEN_MAINTENANCES.decode(msgspec.json.encode(wire | {"status": status or {}}))


def verdict(node, *maintenances, pods=(), volumes=(), env=URL, now=NOW, **known):
    situation = Situation(
        transition=Transition.of(node, now),
        heartbeat=replace(a_heartbeat(0), renewed=node.status_since - (at(50) - NOW)),
        maintenances=maintenances,
        workloads=Workloads(pods=pods, volumes=volumes),
        **known,
    )
    return decide(node, situation, now, configured(**env))


def released(second, **fields):
    annotations = {RELEASED_ANNOTATION: format_time(at(second))} | fields.pop("annotations", {})
    return a_node(annotations=annotations, **fields)


@pytest.mark.parametrize(
    ("status", "is_open"),
    [
        ({}, True),
        *(({"phase": phase}, True) for phase in ("Pending", "Held", "Acting", "Failed")),
        ({"phase": "Failed", "releaseTime": format_time(NOW)}, False),
        ({"phase": "Complete"}, False),
    ],
)
def test_a_maintenance_is_open_until_its_node_is_given_back(status, is_open):
    assert bool(maintenance(status=status)) == is_open


def test_in_maintenance_a_node_fails_over_exactly_if_it_has_a_pod_that_was_meant_to_leave():
    keeps_all = maintenance({"drain": {"evict": False}})
    keeps_db = maintenance(ACTION, {"podsLeft": [DB.key]})
    web = Pod("default/web")
    for cordoned, annotations, (env, taints), open_one, pods in product(
        [False, True],
        [{}, REFRESHING],
        [(URL, []), (TIMER, []), ({}, [CLOUD])],
        [maintenance(), maintenance(ACTION), keeps_all, keeps_db],
        [(), (JOB,), (DB,), (DB, JOB), (DB, web)],
    ):
        node = a_node(cordoned=cordoned, annotations=annotations, taints=taints)
        outcome = verdict(node, open_one, pods=pods, env=env)
        excused = (
            [JOB] + [DB] * (open_one in (keeps_all, keeps_db)) + [web] * (open_one == keeps_all)
        )
        if set(pods) - set(excused):
            assert isinstance(outcome, Fence if env == URL else AddTaint)
        elif pods:
            assert outcome.reason is Guard.MAINTENANCE
        else:
            assert isinstance(outcome, NothingToFailOver)


def test_the_nodes_annotation_counts_as_an_open_maintenance():
    assert isinstance(verdict(a_node(annotations=REFRESHING)), NothingToFailOver)
    assert isinstance(verdict(a_node()), Fence)


def test_a_volume_that_a_drain_left_attached_fails_over_unless_a_left_pod_may_use_it():
    assert isinstance(verdict(a_node(), maintenance(), volumes=("csi-1",)), Fence)
    keeps_all = maintenance({"drain": {"evict": False}})
    assert verdict(a_node(), keeps_all, pods=(DB,), volumes=("csi-1",)).reason is Guard.MAINTENANCE


def test_a_hold_that_came_after_the_failure_does_not_delay_the_failover():
    node = a_node(since=-300, annotations=REFRESHING)
    assert isinstance(verdict(node, maintenance(created=-100), pods=(DB,)), Fence)
    assert verdict(node, maintenance(created=-400), pods=(DB,)).until == at(600)


def test_a_machine_gets_its_grace_to_boot_after_the_release():
    assert verdict(released(-899)).until == at(1)
    assert isinstance(verdict(released(-900)), Fence)
    assert verdict(a_node(), maintenance_closed=at(-899)).until == at(1)
    assert verdict(released(-5000), maintenance_closed=at(-1)).until == at(899)


def test_a_release_that_is_dated_wrongly_does_not_stop_failovers():
    assert verdict(released(60)).until == at(960)
    assert isinstance(verdict(released(10**8)), Fence)
    assert isinstance(verdict(a_node(annotations={RELEASED_ANNOTATION: "soon"})), Fence)


def test_after_the_release_only_pods_that_may_have_been_left_wait_for_the_grace():
    assert verdict(released(-600), pods=(DB,)).reason is Guard.MAINTENANCE
    assert isinstance(verdict(released(-600), pods=(DB,), now=at(300)), Fence)
    assert isinstance(verdict(released(-600), pods=(replace(DB, created=at(-599)),)), Fence)
    assert isinstance(verdict(released(-600, since=-300), pods=(DB,)), Fence)
    begun = released(-600, annotations={FENCING_ANNOTATION: "x"})
    assert isinstance(verdict(begun, pods=(DB,)), Fence)


@pytest.mark.parametrize("powering_on", [False, True])
@pytest.mark.parametrize(
    ("annotations", "maintenances", "expected"),
    [
        ({}, [], PowerOn),
        (REFRESHING, [maintenance(ACTION)], PowerOn),
        ({}, [maintenance()], Wait),
        (REFRESHING, [maintenance(ACTION), maintenance()], Wait),
        (REFRESHING, [], Wait),
    ],
)
def test_a_held_machine_is_never_powered_on(annotations, maintenances, expected, powering_on):
    node = a_node(taints=[TAINT], annotations={MARK: "fenced", **annotations})
    env = {"FENCE_REDFISH_FILE": "/f", "FENCE_POWER_ON": "true"}
    outcome = verdict(node, *maintenances, env=env, has_bmc=True, powering_on=powering_on)
    assert type(outcome) is expected
