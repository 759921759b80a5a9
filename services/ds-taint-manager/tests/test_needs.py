"""Which DaemonSets a node needs, and when one counts as ready there."""

import pytest

from ds_taint_manager.policy.decision import Open, Wait
from ds_taint_manager.policy.needs import WaitReason
from ds_taint_manager_builders import (
    GATE,
    KEY,
    a_daemon_set,
    a_node,
    a_pod,
    at,
    requiring,
    verdict_on,
    wait_reasons,
)
from nodekeeper_common.nodes.marks import IGNORE_LABEL
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_sandbox.objects import tolerating

CNI = a_daemon_set("cni")
DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
IGNORED = {"labels": {IGNORE_LABEL: "true", "tier": "node"}}


def is_needed(daemon_set, *taints, **node):
    return bool(verdict_on(a_node(*taints or [GATE], **node), [daemon_set]).needs)


def lack_of(*pods, node=None, **more):
    return wait_reasons(verdict_on(node or a_node(GATE), [CNI], pods, **more)).get("system/cni")


def term(key, operator, *values, part="matchExpressions"):
    return {part: [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("toleration", "needed"),
    [
        ({"operator": "Exists"}, True),
        ({"operator": "Exists", "effect": "NoSchedule"}, True),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": KEY, "operator": "Exists"}, True),
        ({"key": KEY, "value": "5"}, True),
        ({"key": KEY, "operator": "Equal", "value": "6"}, False),
        ({"key": KEY}, False),
        ({"key": KEY, "operator": "Gt", "value": "4"}, True),
        ({"key": KEY, "operator": "Lt", "value": "4"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_a_daemon_set_is_discovered_by_its_toleration(toleration, needed):
    assert is_needed(a_daemon_set("cni", tolerations=[toleration]), f"{KEY}=5:NoSchedule") == needed


def test_a_daemon_set_that_one_of_two_startup_taints_keeps_away_is_not_discovered():
    only = [{"key": KEY, "operator": "Exists", "effect": "NoSchedule"}]
    assert not is_needed(a_daemon_set("cni", tolerations=only), GATE, f"{KEY}:NoExecute")
    assert is_needed(a_daemon_set("cni", tolerations=only), GATE, f"{KEY}:PreferNoSchedule")


def test_a_soft_startup_taint_does_not_make_every_daemon_set_needed():
    assert not is_needed(a_daemon_set("cni", tolerations=[]), f"{KEY}:PreferNoSchedule")


@pytest.mark.parametrize(
    ("terms", "needed"),
    [
        ([term("cores", "In", "4", "8")], True),
        ([term("cores", "In", "4")], False),
        ([term("cores", "NotIn", "8")], False),
        ([term("absent", "NotIn", "8")], True),
        ([term("cores", "Exists")], True),
        ([term("cores", "DoesNotExist")], False),
        ([term("cores", "Gt", "7")], True),
        ([term("cores", "Gt", "8")], False),
        ([term("cores", "Lt", "10")], True),
        ([term("metadata.name", "In", "worker", part="matchFields")], True),
        ([term("metadata.name", "NotIn", "worker", part="matchFields")], False),
        ([term("absent", "Exists"), term("cores", "Exists")], True),
        ([term("cores", "Exists") | term("metadata.name", "In", "x", part="matchFields")], False),
        ([{}], False),
    ],
)
def test_required_node_affinity_decides_where_a_daemon_set_is_needed(terms, needed):
    daemon_set = a_daemon_set("cni", affinity=requiring(*terms))
    assert is_needed(daemon_set, labels={"cores": "8"}) == needed


def test_the_node_name_and_the_node_selector_decide_too():
    assert is_needed(a_daemon_set("cni", nodeName="worker"))
    assert not is_needed(a_daemon_set("cni", nodeName="other"))
    assert is_needed(a_daemon_set("cni", nodeSelector={"gpu": ""}), labels={"gpu": "", "a": "b"})
    assert not is_needed(a_daemon_set("cni", nodeSelector={"gpu": ""}))


@pytest.mark.parametrize(
    ("taint", "needed"),
    [
        ("node.kubernetes.io/not-ready:NoSchedule", True),
        ("ebs.csi.aws.com/agent-not-ready:NoExecute", True),
        ("gpu:PreferNoSchedule", True),
        ("gpu:NoSchedule", False),
        ("karpenter.sh/controller=true:NoSchedule", False),
        ("gpu:NoExecute", False),
    ],
)
def test_only_a_lasting_taint_keeps_a_daemon_set_away(taint, needed):
    assert is_needed(CNI, GATE, taint) == needed
    key = Taint.parse(taint).key
    assert is_needed(a_daemon_set("cni", tolerations=tolerating(KEY, key)), GATE, taint)
    assert verdict_on(a_node(GATE, taint), [CNI], TEMPORARY_TAINTS=key).needs


@pytest.mark.parametrize("env", [{}, {"REQUIRED_DAEMONSET_SELECTOR": "!absent"}])
def test_deleted_ignored_and_foreign_daemon_sets_are_skipped(env):
    skipped = [
        a_daemon_set("deleting", DELETING),
        a_daemon_set("ignored", IGNORED),
        a_daemon_set("foreign", {"namespace": "tenant"}),
    ]
    verdict = verdict_on(a_node(GATE), [CNI, *skipped], DAEMONSET_NAMESPACES="system", **env)
    assert wait_reasons(verdict) == {"system/cni": WaitReason.NO_POD}


def test_a_named_daemon_set_is_awaited_wherever_it_is_meant_to_run():
    named = [
        a_daemon_set("deleting", DELETING),
        a_daemon_set("ignored", IGNORED),
        a_daemon_set("intolerant", tolerations=[]),
        a_daemon_set("elsewhere", tolerations=[], nodeSelector={"gpu": "yes"}),
    ]
    names = ",".join(["system/missing", *(each.key for each in named)])
    verdict = verdict_on(
        a_node(GATE), [CNI, *named], REQUIRED_DAEMONSETS=names, DAEMONSET_NAMESPACES="other"
    )
    assert wait_reasons(verdict) == {
        "system/deleting": WaitReason.DELETING,
        "system/ignored": WaitReason.NO_POD,
        "system/intolerant": WaitReason.INTOLERANT,
        "system/missing": WaitReason.MISSING,
    }


@pytest.mark.parametrize(
    ("pod", "wait_reason"),
    [
        (a_pod("cni"), None),
        (a_pod("uid-of-an-earlier-cni"), WaitReason.NO_POD),
        (a_pod("cni", ready_since=None), WaitReason.NOT_READY),
        (a_pod("cni", terminating=True), WaitReason.TERMINATING),
        (a_pod("cni", bound=False), WaitReason.UNSCHEDULABLE),
    ],
)
def test_only_its_own_bound_ready_and_staying_pod_counts(pod, wait_reason):
    assert lack_of(pod) == wait_reason


def test_either_of_two_pods_will_do_during_a_surge():
    ready, unready = a_pod("cni"), a_pod("cni", ready_since=None)
    assert lack_of(ready, unready) is lack_of(unready, ready) is None
    assert lack_of(a_pod("cni", terminating=True), unready) == WaitReason.NOT_READY


def test_pod_status_proves_nothing_only_while_the_node_is_unknown():
    assert (
        lack_of(a_pod("cni"), node=a_node(GATE, ready_status="Unknown")) == WaitReason.NODE_SILENT
    )
    assert lack_of(a_pod("cni"), node=a_node(GATE, ready_status="False")) is None
    assert isinstance(verdict_on(a_node(GATE, ready_status="Unknown")), Open)


@pytest.mark.parametrize(
    ("ready", "started", "wait_reason"),
    [(-1, -2, WaitReason.INHERITED), (0, -2, None), (3, -2, None), (-50, 0, None), (-50, 3, None)],
)
def test_an_inherited_pod_counts_once_it_has_turned_ready_or_started(ready, started, wait_reason):
    pod = a_pod("cni", created=at(-60), ready_since=at(ready), started=at(started))
    assert lack_of(pod) == wait_reason


def test_an_inherited_pod_is_believed_once_the_node_has_been_ready_for_the_grace():
    pod, node = (
        a_pod("cni", created=at(-60), ready_since=at(-50)),
        a_node(GATE, ready_changed=at(5)),
    )
    assert verdict_on(node, [CNI], [pod], now=64.9).until == at(65)
    assert lack_of(pod, node=node, now=65) is None
    assert lack_of(pod, node=a_node(GATE, ready_status="False"), now=500) == WaitReason.INHERITED


def test_a_node_clock_that_is_wrong_neither_holds_a_new_pod_nor_shortens_the_grace():
    assert lack_of(a_pod("cni", ready_since=at(-3600))) is None
    assert lack_of(a_pod("cni", ready_since=at(3600))) is None
    inherited = a_pod("cni", created=at(-60), ready_since=at(-3650))
    assert lack_of(inherited, node=a_node(GATE, ready_changed=at(-3600))) == WaitReason.INHERITED


def test_each_pod_must_have_stayed_ready_for_the_minimum():
    daemon_sets = [CNI, a_daemon_set("logs")]
    pods = [a_pod("cni", ready_since=at(2)), a_pod("logs", ready_since=at(8))]

    def verdict(now):
        return verdict_on(a_node(GATE), daemon_sets, pods, now=now, MIN_READY_DURATION="30s")

    assert verdict(10).until == at(32)
    assert (wait_reasons(verdict(32)), verdict(32).until) == (
        {"system/logs": WaitReason.SETTLING},
        at(38),
    )
    assert (type(verdict(37.9)), type(verdict(38))) == (Wait, Open)


def test_the_minimum_of_an_inherited_pod_starts_with_its_containers():
    pod = a_pod("cni", created=at(-600), ready_since=at(-500), started=at(4))
    assert verdict_on(a_node(GATE), [CNI], [pod], MIN_READY_DURATION="30s").until == at(34)
