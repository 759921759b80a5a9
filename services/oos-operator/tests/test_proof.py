"""What may be powered off or on, in virtual time. `at(0)` is now."""

from dataclasses import replace

import msgspec
import pytest

from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.taints import Taint
from oos_operator.policy.decision import decide
from oos_operator.policy.dry_run import DryRun, unless_dry_run
from oos_operator.policy.situation import Situation
from oos_operator.policy.transitions import Transition
from oos_operator.policy.verdicts import (
    AddTaint,
    DropFence,
    Fence,
    Guard,
    NothingToFailOver,
    PowerOn,
    ReadWorkloads,
    RemoveTaint,
    Wait,
)
from oos_operator.resources.out_of_service import FENCING_ANNOTATION, POWERED_ON_ANNOTATION, Grounds
from oos_operator.resources.workloads import PODS, Pod, Workloads
from oos_operator_builders import (
    BOOT,
    CLOUD,
    EXCLUDED,
    KEY,
    LONG,
    MARK,
    NOW,
    TAINT,
    TIMER,
    a_heartbeat,
    a_node,
    at,
    configured,
)

REDFISH = {"FENCE_REDFISH_FILE": "/etc/bmc/redfish.yaml"}
URL = {"FENCE_URL": "http://127.0.0.1/"}
POWER_ON = REDFISH | {"FENCE_POWER_ON": "true"}
LIVE, DAY = a_heartbeat(-5), 86400


def verdict(node, env, **known):
    situation = Situation(transition=Transition.of(node, NOW), heartbeat=a_heartbeat(-9999))
    return decide(node, replace(situation, **known), NOW, configured(**env))


def fenced_node(grounds="fenced", powered_on=None, **fields):
    taint = Taint(key=KEY, value="shutdown", effect="NoExecute", time_added=format_time(at(-100)))
    before = {POWERED_ON_ANNOTATION: format_time(at(powered_on))} if powered_on else {}
    return a_node(taints=[taint], annotations={MARK: grounds, **before}, **fields)


def test_a_node_without_a_bmc_goes_to_the_endpoint_or_is_withheld():
    assert isinstance(verdict(a_node(), REDFISH, has_bmc=True), Fence)
    assert isinstance(verdict(a_node(), REDFISH | URL), Fence)
    assert verdict(a_node(), REDFISH).reason is Guard.FENCING
    assert verdict(a_node(taints=[CLOUD]), REDFISH).grounds is Grounds.CLOUD


def test_by_default_only_fencing_or_the_clouds_report_leads_to_a_taint():
    busy = {"workloads": Workloads(pods=(Pod("default/db-0"),))}
    assert verdict(a_node(), {}, **busy).reason is Guard.NO_PROOF
    assert verdict(a_node(), {"REQUIRE_STALE_LEASE": "false"}, **busy).reason is Guard.NO_PROOF
    assert isinstance(verdict(a_node(), {}, workloads=Workloads()), NothingToFailOver)
    assert verdict(a_node(taints=[CLOUD]), {}).grounds is Grounds.CLOUD
    assert verdict(a_node(), URL, fenced=True).grounds is Grounds.FENCED
    assert verdict(a_node(), TIMER).grounds is Grounds.UNFENCED


@pytest.mark.parametrize("grounds", Grounds)
@pytest.mark.parametrize("env", [{}, {"REQUIRE_STALE_LEASE": "false"}, TIMER | URL])
def test_a_taint_is_removed_only_in_a_new_boot_unless_the_timer_is_chosen(grounds, env):
    def back(boot, stored="old", status="True"):
        annotations = {MARK: grounds} | ({} if stored is None else {BOOT: stored})
        return a_node(status=status, taints=[TAINT], annotations=annotations, boot_id=boot)

    for boot in ("old", ""):
        assert verdict(back(boot), env).reason is Guard.OLD_BOOT
    assert isinstance(verdict(back("new"), env), RemoveTaint)
    assert isinstance(verdict(back("first", stored=""), env), RemoveTaint)
    assert isinstance(verdict(back("old", stored=None), env), RemoveTaint)
    assert isinstance(verdict(back("old"), TIMER), RemoveTaint)

    renewing = {"heartbeat": a_heartbeat(-5, renewed_for=LONG)}
    assert verdict(back("old", status="False"), {}, **renewing).reason is Guard.OLD_BOOT
    assert type(verdict(back("old", status="Unknown"), {}, **renewing)) is Wait
    assert isinstance(verdict(back("new", status="False"), {}, **renewing), RemoveTaint)


@pytest.mark.parametrize("env", [REDFISH, URL])
def test_a_cordoned_node_is_powered_off_only_if_it_has_something_to_fail_over(env):
    node = a_node(cordoned=True)
    assert verdict(node, env, has_bmc=True) == ReadWorkloads()
    assert "nothing to fail over" in verdict(node, env, has_bmc=True, workloads=Workloads()).reason
    for workloads in (Workloads(pods=(Pod("default/db-0"),)), Workloads(volumes=("csi-1",))):
        assert isinstance(verdict(node, env, has_bmc=True, workloads=workloads), Fence)
    assert isinstance(verdict(node, TIMER), AddTaint)


@pytest.mark.parametrize(
    ("metadata", "rest", "moves"),
    [
        ({}, {}, True),
        ({"labels": {"nodekeeper.io/node": "n"}, "deletionTimestamp": format_time(NOW)}, {}, False),
        ({"ownerReferences": [{"kind": "DaemonSet", "controller": True}]}, {}, False),
        ({"annotations": {"kubernetes.io/config.mirror": "x"}}, {}, False),
        ({}, {"status": {"phase": "Succeeded"}}, False),
        ({"deletionTimestamp": format_time(NOW)}, {"status": {"phase": "Failed"}}, True),
        ({}, {"spec": {"tolerations": [{"operator": "Exists"}]}}, False),
        ({}, {"spec": {"tolerations": [{"operator": "Exists", "tolerationSeconds": 9}]}}, True),
        ({}, {"spec": {"tolerations": [{"key": "other", "operator": "Exists"}]}}, True),
    ],
)
def test_which_pods_a_failover_would_move(metadata, rest, moves):
    pod = {"metadata": {"name": "p", "namespace": "n", **metadata}, **rest}
    workloads = Workloads(pods=tuple(filter(None, [PODS.decode(msgspec.json.encode(pod))])))
    assert [each.key for each in workloads.applications] == (["n/p"] if moves else [])


def test_the_volumes_of_a_pod_that_stays_are_not_stranded():
    volumes = [
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "b", "ephemeral": {"volumeClaimTemplate": {}}},
        {"name": "c", "emptyDir": {}},
    ]
    pod = PODS.decode(
        msgspec.json.encode({"metadata": {"name": "p"}, "spec": {"volumes": volumes}})
    )
    assert not Workloads(pods=(pod,), volumes=("1", "2")).has_stranded_volumes
    assert Workloads(pods=(pod,), volumes=("1", "2", "3")).has_stranded_volumes


def test_a_stored_fence_is_dropped_only_on_a_sign_of_life():
    stored = {"annotations": {FENCING_ANNOTATION: "x"}}
    assert isinstance(verdict(a_node(status="True", **stored), URL), DropFence)
    assert isinstance(verdict(a_node(**stored), URL, heartbeat=LIVE), DropFence)
    assert not isinstance(verdict(a_node(labels=EXCLUDED, **stored), URL), DropFence)
    assert verdict(a_node(**stored), URL, disconnected=True).reason is Guard.STALE_VIEW


def test_a_machine_is_switched_on_once_its_pods_and_volumes_are_gone():
    def given(**known):
        return verdict(fenced_node(), POWER_ON, has_bmc=True, **known)

    assert given() == ReadWorkloads()
    assert "default/db-0" in given(workloads=Workloads(pods=(Pod("default/db-0"),))).reason
    assert given(workloads=Workloads(volumes=("csi-1",))).until <= at(8)
    assert isinstance(given(workloads=Workloads()), PowerOn)
    assert isinstance(
        unless_dry_run(given(workloads=Workloads()), configured(DRY_RUN="true")), DryRun
    )
    assert isinstance(verdict(fenced_node(status="True"), POWER_ON, powering_on=True), RemoveTaint)


@pytest.mark.parametrize(
    ("node", "env", "known", "expected"),
    [
        (fenced_node(), REDFISH, {}, Wait),
        (fenced_node(), POWER_ON, {"has_bmc": False}, Wait),
        (fenced_node(), POWER_ON, {"heartbeat": LIVE}, Wait),
        (fenced_node(), POWER_ON, {"disconnected": True}, Wait),
        (fenced_node("adopted"), POWER_ON, {}, Wait),
        (fenced_node("cloud-shutdown"), POWER_ON, {}, Wait),
        (fenced_node(labels=EXCLUDED), POWER_ON, {}, Wait),
        (fenced_node(powered_on=-50), POWER_ON, {}, Wait),
        (fenced_node(powered_on=-50), POWER_ON, {"powering_on": True}, PowerOn),
        (fenced_node(powered_on=1 - DAY), POWER_ON, {}, Wait),
        (fenced_node(powered_on=-DAY), POWER_ON, {}, PowerOn),
        (fenced_node(powered_on=10**10), POWER_ON, {}, PowerOn),
    ],
)
def test_only_what_we_fenced_is_switched_on_and_at_most_once_a_day(node, env, known, expected):
    assert (
        type(verdict(node, env, **{"has_bmc": True, "workloads": Workloads()} | known)) is expected
    )
