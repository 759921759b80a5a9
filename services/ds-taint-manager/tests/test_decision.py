"""The policy, in virtual time."""

from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ds_taint_manager.policy.decision import Leave, Open, Rearm, Wait, change_for
from ds_taint_manager.policy.needs import WaitReason
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager.settings import Settings
from ds_taint_manager_builders import (
    GATE,
    KEY,
    MEMO,
    a_daemon_set,
    a_node,
    a_pod,
    at,
    verdict_on,
    wait_reasons,
)
from nodekeeper_common.errors import UsageError
from nodekeeper_common.nodes.marks import IGNORE_LABEL, RESTORED_ANNOTATION
from nodekeeper_common.nodes.taints import Taint

CNI = a_daemon_set("cni")
REARM = {"REARM_ON_REBOOT": "true"}
DAY = 86400


def step(node, daemon_sets=(), pods=(), *, now=10, tainted_at=None, **env):
    """The verdict, and the node as its write leaves it."""
    verdict = verdict_on(node, daemon_sets, pods, now=now, tainted_at=tainted_at, **env)
    change = change_for(node, verdict, Settings.from_env(env))
    return verdict, change.applied_to(node) if change else node


def released(**env):
    return step(a_node(GATE, boot_id="first", labels={"pool": "a"}), **env)[1]


def tainted(node):
    return replace(node, taints=(Taint.parse(GATE),))


@pytest.mark.parametrize(
    ("node", "env"),
    [
        (a_node("gpu:NoSchedule", boot_id="first"), {"CUSTOM_LABELS": "a=b"}),
        (a_node(boot_id="first", labels={IGNORE_LABEL: "true"}), REARM),
        (a_node(boot_id="first"), REARM | {"NODE_SELECTOR": "pool=a"}),
        (a_node(GATE), {"NODE_SELECTOR": "pool=a"}),
        (a_node(GATE), {"TAINT_KEY": "example.com/starting"}),
        (a_node(GATE, deleted=at(5)), {}),
    ],
)
def test_an_untainted_unselected_or_dying_node_is_not_touched(node, env):
    verdict, after = step(node, **env)
    assert isinstance(verdict, Leave)
    assert after is node


def test_an_ordinary_wait_writes_nothing_and_becomes_overdue_on_time():
    node = a_node(GATE, boot_id="first")
    early, after = step(node, [CNI], now=599.9)
    assert (early.overdue, early.until, after is node) == (False, at(600), True)
    late = verdict_on(node, [CNI], now=600)
    assert (type(late), late.overdue, late.until) == (Wait, True, None)


def test_giving_up_opens_the_node_and_names_what_is_missing():
    verdict = verdict_on(a_node(GATE), [CNI], now=600, RELEASE_AFTER_MAX_WAIT="true")
    assert isinstance(verdict, Open)
    assert [need.daemon_set for need in verdict.awaited] == ["system/cni"]


def test_a_wait_for_the_restore_and_a_daemon_set_names_both():
    verdict = verdict_on(a_node(GATE), [CNI], WAIT_FOR_RESTORE="true")
    assert (verdict.for_restore, len(verdict.awaited)) == (True, 1)
    assert all(name in verdict.reason for name in ("taint-preserver", "system/cni"))


@pytest.mark.parametrize(("node", "tainted_at"), [(tainted(released()), None), (a_node(GATE), DAY)])
def test_a_taint_added_to_an_old_node_gets_a_full_wait_that_outlasts_a_restart(node, tainted_at):
    env = {"RELEASE_AFTER_MAX_WAIT": "true"}
    _, node = step(node, [CNI], now=DAY, tainted_at=tainted_at and at(tainted_at), **env)
    assert verdict_on(node, [CNI], now=DAY + 599, **env).until == at(DAY + 600)
    assert isinstance(verdict_on(node, [CNI], now=DAY + 600, **env), Open)


def test_a_reboot_closes_the_node_and_old_pods_are_judged_from_when_it_was_seen():
    pods = [a_pod("cni")]
    verdict, node = step(replace(released(**REARM), boot_id="second"), now=DAY + 0.5, **REARM)
    assert (type(verdict), [*map(str, node.taints)]) == (Rearm, [GATE])

    waiting = verdict_on(node, [CNI], pods, now=DAY + 59, **REARM)
    assert (wait_reasons(waiting), waiting.until) == (
        {"system/cni": WaitReason.INHERITED},
        at(DAY + 60),
    )
    assert (waiting.since, waiting.overdue) == (at(DAY), False)

    verdict, node = step(node, [CNI], pods, now=DAY + 60, **REARM)
    assert (type(verdict), verdict.first) == (Open, False)
    assert step(node, [CNI], now=DAY + 61, **REARM)[1] is node


def test_a_reboot_behind_the_taint_discredits_the_pods_that_were_ready_before_it():
    daemon_sets = [CNI, a_daemon_set("driver")]
    _, node = step(a_node(GATE, boot_id="first"), daemon_sets, [a_pod("cni")], **REARM)
    pods = [a_pod("cni"), a_pod("driver", ready_since=at(100))]
    verdict, _ = step(replace(node, boot_id="second"), daemon_sets, pods, now=100, **REARM)
    assert (wait_reasons(verdict), verdict.since) == ({"system/cni": WaitReason.INHERITED}, at(0))


@pytest.mark.parametrize(
    ("boot_id", "env"),
    [("second", {}), ("", REARM), ("second", REARM | {"NODE_SELECTOR": "pool=b"})],
)
def test_nothing_is_rearmed_without_the_setting_a_new_boot_and_the_selector(boot_id, env):
    assert isinstance(verdict_on(replace(released(**REARM), boot_id=boot_id), **env), Leave)


def test_turning_rearm_on_closes_no_node_for_an_earlier_reboot():
    _, node = step(released(**REARM))
    verdict, node = step(replace(node, boot_id="second"), **REARM)
    assert isinstance(verdict, Leave)
    assert isinstance(verdict_on(replace(node, boot_id="third"), **REARM), Rearm)


def test_a_node_that_was_open_before_we_came_is_closed_by_its_next_reboot():
    env = REARM | {"CUSTOM_LABELS": "a=b"}
    verdict, node = step(a_node(boot_id="first"), [CNI], now=DAY, **env)
    assert (type(verdict), node.taints, node.labels) == (Leave, (), {})
    assert step(node, [CNI], now=DAY, **env)[1] is node
    assert step(node)[1].annotations == {}
    rebooted = replace(node, boot_id="second")
    assert isinstance(verdict_on(replace(rebooted, labels={IGNORE_LABEL: "true"}), **env), Leave)

    verdict, node = step(rebooted, [CNI], now=DAY, **env)
    assert isinstance(verdict, Rearm)
    assert verdict_on(node, [CNI], now=DAY, **env).until == at(DAY + 600)
    verdict = verdict_on(node, [CNI], [a_pod("cni", ready_since=at(DAY))], now=DAY, **env)
    assert (type(verdict), verdict.first) == (Open, False)


def test_our_own_taint_is_lifted_even_after_the_node_left_the_selector():
    _, node = step(replace(released(**REARM), boot_id="second"), **REARM)
    assert isinstance(verdict_on(node, NODE_SELECTOR="pool=b"), Open)


def test_a_rearmed_node_that_someone_opens_by_hand_stays_open():
    _, node = step(replace(released(**REARM), boot_id="second"), **REARM)
    _, node = step(replace(node, taints=()), [CNI], **REARM)
    assert node.taints == ()
    assert GateMark.of(node) == GateMark(uid=node.uid, released=True, boot_id="second")


def test_the_stored_memo_keeps_its_format():
    stored = (
        '{"uid":"node-uid","released":true,"bootID":"second","closedAt":"2026-01-01T12:00:10Z",'
        '"rebootedAt":"2026-01-01T12:00:10Z","rearmed":true}'
    )
    assert released().annotations == {MEMO: '{"uid":"node-uid","released":true}'}
    verdict, node = step(replace(released(**REARM), boot_id="second"), **REARM)
    assert node.annotations == {MEMO: stored}
    from_a_later_release = stored.replace("{", '{\r\n "more": 1,')
    assert GateMark.of(a_node(annotations={MEMO: from_a_later_release})) == verdict.mark


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"uid":"another","released":true}',
        '{"uid":"node-uid","released":true,"closedAt":"2026-01-01T12:00:00"}',
        '{"uid":"node-uid","released":true,"closedAt":"9999-12-31T23:59:59Z"}',
    ],
)
def test_a_memo_that_is_nonsense_or_another_nodes_counts_as_none(text):
    assert verdict_on(a_node(GATE, annotations={MEMO: text})).first


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CUSTOM_LABELS", "ready"),
        ("CUSTOM_LABELS", "a/b/c=d"),
        ("REQUIRED_DAEMONSETS", "kube-system/cni,cilium"),
        ("REQUIRED_DAEMONSET_SELECTOR", "a in b"),
        ("DAEMONSET_NAMESPACES", "Kube_System"),
        ("MAX_WAIT", "0"),
        ("MIN_READY_DURATION", "soon"),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match=f"{name}='{value}'"):
        Settings.from_env({name: value})


NAMES = st.sampled_from(["cni", "logs", "storage"])
MOMENTS = st.integers(-100, 100).map(at)
SWITCH = st.sampled_from(["true", "false"])
PODS = st.builds(
    a_pod,
    NAMES,
    created=MOMENTS,
    ready_since=st.none() | MOMENTS,
    started=st.none() | MOMENTS,
    terminating=st.booleans(),
)
NODES = st.builds(
    lambda others, **fields: a_node(GATE, *sorted(others), **fields),
    st.sets(
        st.sampled_from(
            [f"{KEY}=x:NoExecute", "a:PreferNoSchedule", "karpenter.sh/disrupted:NoExecute"]
        )
    ),
    labels=st.dictionaries(st.sampled_from(["zone", "ready"]), st.just("old")),
    annotations=st.dictionaries(st.just(RESTORED_ANNOTATION), st.sampled_from(["node-uid", "x"])),
    ready_status=st.sampled_from(["True", "False", "Unknown", None]),
    boot_id=st.just("first"),
)
SITUATIONS = {
    "node": NODES,
    "daemon_sets": st.sets(NAMES).map(lambda names: [*map(a_daemon_set, sorted(names))]),
    "pods": st.lists(PODS, max_size=6),
    "now": st.integers(0, 200),
    "env": st.fixed_dictionaries(
        {
            "WAIT_FOR_RESTORE": SWITCH,
            "RELEASE_AFTER_MAX_WAIT": SWITCH,
            "REARM_ON_REBOOT": SWITCH,
            "MIN_READY_DURATION": st.sampled_from(["0", "20"]),
            "MAX_WAIT": st.just("150"),
            "CUSTOM_LABELS": st.just("ready=new"),
        }
    ),
}


@given(**SITUATIONS, stale=st.booleans())
def test_no_gate_opens_early(node, daemon_sets, pods, now, env, stale):
    if isinstance(verdict_on(node, daemon_sets, pods, now=now, stale=stale, **env), Open):
        assert not stale
        assert node.restored or env["WAIT_FOR_RESTORE"] == "false"
        if now < 150 or env["RELEASE_AFTER_MAX_WAIT"] == "false":
            proven = {
                pod.owner_uid
                for pod in pods
                if pod.ready_since and not pod.terminating and node.ready_status != "Unknown"
                if now >= 60 or max(pod.created, pod.ready_since, pod.started or at(-1)) >= at(0)
            }
            assert {each.uid for each in daemon_sets} <= proven


@given(**SITUATIONS)
def test_a_write_changes_only_what_is_ours_and_needs_no_second(node, daemon_sets, pods, now, env):
    verdict, after = step(node, daemon_sets, pods, now=now, **env)
    opened = isinstance(verdict, Open)
    assert after.taints == tuple(t for t in node.taints if not (opened and t.key == KEY))
    assert after.labels == {**node.labels, **({"ready": "new"} if opened else {})}
    assert step(after, daemon_sets, pods, now=now, **env)[1] is after


@given(**SITUATIONS)
def test_a_wait_never_sleeps_through_its_end(node, daemon_sets, pods, now, env):
    verdict = verdict_on(node, daemon_sets, pods, now=now, seen=now, **env)
    if isinstance(verdict, Wait):
        wake = (verdict.until - at(0)).total_seconds() if verdict.until else DAY
        assert wake > now
        later = verdict_on(node, daemon_sets, pods, now=wake - 0.001, seen=now, **env)
        assert (type(later), later.overdue) == (Wait, verdict.overdue)


WRONG = st.datetimes(timezones=st.just(UTC)) | MOMENTS


@given(created=WRONG, ready=WRONG, stored=st.none() | WRONG, pod=st.tuples(WRONG, WRONG, WRONG))
def test_no_clock_makes_a_wait_outlast_its_length_from_when_we_first_look(
    created, ready, stored, pod
):
    mark = GateMark(uid="node-uid", closed_at=stored, rebooted_at=stored)
    memo = {MEMO: mark.as_annotation()[MEMO] or ""}
    node = a_node(GATE, created=created, ready_changed=ready, annotations=memo)
    pods = [a_pod("cni", created=pod[0], ready_since=pod[1], started=pod[2])]
    assert isinstance(verdict_on(node, [CNI], pods, seen=0, now=60, MIN_READY_DURATION="60"), Open)
    assert verdict_on(node, [CNI], seen=0, now=600).overdue


def test_a_clock_that_runs_ahead_does_not_skip_the_minimum_either():
    pods = [a_pod("cni", ready_since=at(DAY))]
    assert verdict_on(a_node(GATE), [CNI], pods, seen=5, MIN_READY_DURATION="30").until == at(35)


def test_nothing_opens_a_node_whose_labels_are_still_to_come():
    node = a_node(GATE, "karpenter.sh/unregistered:NoExecute")
    verdict = verdict_on(node, now=DAY, RELEASE_AFTER_MAX_WAIT="true")
    assert (type(verdict), verdict.overdue) == (Wait, True)
    assert "karpenter.sh/unregistered" in verdict.reason
