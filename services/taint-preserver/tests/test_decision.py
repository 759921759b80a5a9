from datetime import UTC, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nodekeeper_common.errors import UsageError
from taint_preserver.policy.decision import (
    Expire,
    FinishDeletion,
    NoChange,
    Restore,
    Save,
    SetFinalizer,
    SetGoneSince,
    Unreadable,
    contents_of,
    decide,
    decide_last_save,
)
from taint_preserver.resources.record import as_manifest, as_patch
from taint_preserver_builders import (
    FINALIZER,
    GPU,
    NOW,
    RESTORED,
    decoded,
    new_node,
    record,
    running_node,
    settings,
)

HOUR, SECOND = timedelta(hours=1), timedelta(seconds=1)
POOL = "cloud.google.com/gke-nodepool"
STARTUP = "node.vanstee.github.io/daemonset-not-ready"
KOPS = "kops.k8s.io/instancegroup"
ROLE = "node-role.kubernetes.io/infra"


def verdict(node, stored, now=NOW, **env):
    return decide(node, stored, now, settings(**env))


def record_of(node, gone_since=None, **env):
    contents, version = contents_of(node, settings(**env)), node.resource_version
    patch = as_patch("worker", contents, node_version=version, gone_since=gone_since)
    return decoded(as_manifest("worker", patch))


def test_the_defaults_are_the_documented_ones():
    defaults = settings(CONFIGMAP_NAMESPACE="")
    assert (defaults.configmap_namespace, defaults.use_finalizer) == ("default", True)
    assert (defaults.finalizer_timeout, defaults.record_ttl) == (HOUR, timedelta(days=30))
    assert defaults.identity_labels == (
        "eks.amazonaws.com/nodegroup",
        POOL,
        "kubernetes.azure.com/agentpool",
        "alpha.eksctl.io/nodegroup-name",
        KOPS,
    )


@pytest.mark.parametrize(
    "name",
    ["CONFIGMAP_NAMESPACE", "USE_FINALIZER", "FINALIZER_TIMEOUT", "IDENTITY_LABELS", "RECORD_TTL"],
)
def test_a_bad_setting_is_refused_by_name(name):
    with pytest.raises(UsageError, match=f"{name}='no idea'"):
        settings(**{name: "no idea"})


@pytest.mark.parametrize(
    ("key", "env", "kept"),
    [
        ("gpu", {}, True),
        ("karpenter.sh/controller", {}, True),
        ("cloud.google.com/maintenance-window-started", {}, False),
        ("a.io/sick", {"TEMPORARY_TAINTS": "a.io/"}, False),
        ("kubevirt.io/drain", {"LASTING_TAINTS": "kubevirt.io/drain"}, True),
        ("CriticalAddonsOnlyForUs", {}, True),
        ("CriticalAddonsOnly", {}, False),
        (ROLE, {}, False),
        (STARTUP, {}, False),
        ("node.kubernetes.io/unschedulable", {}, False),
        ("example.com/gate", {"TAINT_KEY": "example.com/gate"}, False),
        ("b.io/x", {"EXTRA_PROTECTED_TAINT_PREFIXES": "a.io/, b.io/,"}, False),
        ("gpu", {"EXTRA_PROTECTED_TAINT_PREFIXES": "a.io/,,"}, True),
        ("gpu", {"PRESERVE_TAINT_PREFIXES": "a.io/"}, False),
        (ROLE, {"PRESERVE_TAINT_PREFIXES": "node-role.kubernetes.io/"}, True),
        ("CriticalAddonsOnly", {"PRESERVE_TAINT_PREFIXES": "CriticalAddonsOnly"}, True),
        ("karpenter.sh/disrupted", {"PRESERVE_TAINT_PREFIXES": "karpenter.sh/"}, False),
        ("ab", {"PRESERVE_TAINT_PREFIXES": "a", "EXTRA_PROTECTED_TAINT_PREFIXES": "ab"}, False),
    ],
)
def test_protection_filters_both_ways(key, env, kept):
    taint = f"{key}:NoSchedule"
    assert bool(verdict(running_node(taint), None, **env).contents.taints) == kept
    assert bool(verdict(new_node(), record(taint), **env).change.taints) == kept


def test_labels_are_filtered_both_ways():
    env, labels = {"PRESERVE_LABEL_PREFIXES": "a/"}, {"a/x": "1", "b/x": "2"}
    assert verdict(running_node(labels=labels), None, **env).contents.labels == {"a/x": "1"}
    wider = record_of(running_node(labels=labels), PRESERVE_LABEL_PREFIXES="a/,b/")
    assert verdict(new_node(uid="next"), wider, **env).change.labels == {"a/x": "1"}
    assert verdict(new_node(uid="next"), wider).change.labels == {}


@pytest.mark.parametrize(("mark", "done"), [("present", True), ("1", True), ("earlier", False)])
def test_a_restore_counts_only_for_the_uid_that_it_names(mark, done):
    node = running_node(annotations={RESTORED: mark})
    assert isinstance(verdict(node, record(GPU)), Save if done else Restore)


def test_the_event_names_five_keys_and_counts_the_rest():
    stored = record(*(f"{key}:NoSchedule" for key in "abcdefg"), "a:NoExecute")
    assert "a, b, c, d, e, ... (7 " in verdict(new_node(), stored).reason


def test_a_record_without_a_uid_is_restored_only_in_a_nodes_first_hour():
    original = record(GPU, uid=None)
    assert verdict(new_node(age=HOUR - SECOND), original).event == "TaintsRestored"

    late = verdict(new_node(age=HOUR), original)
    assert (late.event, late.warning, late.change.taints) == ("RestoreSkipped", True, None)
    assert GPU in late.reason
    assert verdict(late.change.applied_to(new_node(age=HOUR)), original).contents.empty

    assert not verdict(new_node(GPU, age=HOUR), original).warning
    assert verdict(new_node(age=99 * HOUR), record(GPU)).event == "TaintsRestored"


@pytest.mark.parametrize(
    ("before", "after", "matches"),
    [
        ({POOL: "a"}, {POOL: "a"}, True),
        ({}, {}, True),
        ({POOL: "a"}, {POOL: "b"}, False),
        ({POOL: "a"}, {}, False),
        ({}, {POOL: ""}, False),
    ],
)
def test_identity_labels_must_be_as_they_were(before, after, matches):
    stored = record_of(running_node(GPU, labels=before))
    event = verdict(new_node(uid="next", labels=after), stored).event
    assert event == ("TaintsRestored" if matches else "RecordMismatch")


def test_an_identity_label_counts_only_if_it_was_set_then_and_is_set_now():
    before, after = running_node(GPU, labels={"rack": "1"}), new_node(uid="x", labels={"rack": "2"})
    assert verdict(after, record_of(before), IDENTITY_LABELS="rack").event == "TaintsRestored"
    assert verdict(after, record_of(before, IDENTITY_LABELS="rack")).event == "TaintsRestored"


def test_the_order_and_the_dates_of_taints_cause_no_save():
    node = running_node("a:NoExecute", "b:NoSchedule")
    shuffled = (node.taints[1], replace(node.taints[0], time_added="2026-01-01T00:00:00Z"))
    assert isinstance(verdict(replace(node, taints=shuffled), record_of(node)), NoChange)


def test_the_finalizer_follows_the_setting_but_never_joins_a_deletion():
    assert verdict(running_node(finalizers=("x",)), None).change.finalizers == ("x", FINALIZER)
    assert verdict(running_node(), None, USE_FINALIZER="no").change.finalizers == ()
    assert isinstance(verdict(running_node(finalizers=("x",), deleted=NOW), None), Save)
    waiting, nonsense = new_node(finalizers=(FINALIZER,)), record(text="[")
    assert isinstance(verdict(waiting, nonsense), Unreadable)
    assert isinstance(verdict(waiting, nonsense, USE_FINALIZER="no"), SetFinalizer)


def test_a_deletion_is_saved_even_if_the_record_looks_current():
    node = running_node(GPU, deleted=NOW - SECOND)
    release = verdict(node, record_of(node))
    assert (release.save.gone_since, release.deadline) == (NOW, NOW - SECOND + HOUR)
    assert verdict(node, record_of(node, NOW - SECOND)).save.gone_since == NOW - SECOND
    assert verdict(node, record_of(node, NOW - HOUR)).save.gone_since == NOW
    assert verdict(node, None, USE_FINALIZER="no").deadline == node.deleted
    assert verdict(node, None, NODE_SELECTOR="other").save is None


def test_a_departed_node_is_saved_unless_its_record_knows_better():
    node = running_node(GPU)

    def save(stored, departed=node):
        return decide_last_save(departed, stored, NOW, settings())

    assert save(record_of(node)).gone_since == NOW
    assert save(None).contents == contents_of(node, settings())
    assert save(record_of(node, NOW)) is None
    assert save(record_of(running_node(resource_version="101"))) is None
    assert save(record(text="[")) is None
    assert save(None, new_node(GPU)) is None


@pytest.mark.parametrize(
    ("taints", "ttl", "life"),
    [([GPU], "30d", 720 * HOUR), ([], "30d", HOUR), ([], "1s", SECOND)],
)
def test_a_record_expires_exactly_when_due(taints, ttl, life):
    stored = record(*taints, gone=NOW)
    assert verdict(None, stored, NOW + life - SECOND / 2, RECORD_TTL=ttl).until == NOW + life
    assert isinstance(verdict(None, stored, NOW + life, RECORD_TTL=ttl), Expire)


def test_a_record_with_only_labels_is_not_empty():
    stored = record(gone=NOW, preserved_labels_json='{"a": "b"}')
    assert verdict(None, stored).until == NOW + 720 * HOUR


def test_a_ttl_of_zero_keeps_every_record_untouched():
    for stored in (record(GPU), record(GPU, gone=NOW), record(gone=NOW)):
        rest = verdict(None, stored, NOW + 9999 * HOUR, RECORD_TTL="0")
        assert (type(rest), rest.until) == (NoChange, None)


TAINT_LISTS = st.dictionaries(
    st.tuples(
        st.sampled_from(["a", "b", "c", ROLE, STARTUP]),
        st.sampled_from(["NoSchedule", "NoExecute"]),
    ),
    st.sampled_from(["", "=x"]),
).map(lambda taints: [f"{key}{value}:{effect}" for (key, effect), value in taints.items()])
NODES = st.builds(
    lambda taints, **fields: new_node(*taints, **fields),
    TAINT_LISTS,
    annotations=st.sampled_from([{}, {RESTORED: "present"}, {RESTORED: "earlier"}]),
    finalizers=st.lists(st.sampled_from([FINALIZER, "x", "y"]), unique=True).map(tuple),
    labels=st.sampled_from([{}, {"karpenter.sh/nodepool": "a"}]),
    deleted=st.sampled_from([None, NOW]),
)
RECORDS = st.sampled_from([None, record(text="[")]) | st.builds(
    lambda taints, **more: record(*taints, **more),
    TAINT_LISTS,
    uid=st.sampled_from([None, "earlier", "present"]),
    gone=st.sampled_from([None, NOW - 9999 * HOUR]),
)


@given(TAINT_LISTS, TAINT_LISTS)
def test_the_new_nodes_keys_win_and_every_other_key_returns_whole(had, has):
    node = new_node(*has, uid="next")
    after = verdict(node, record_of(running_node(*had))).change.applied_to(node)
    returning = {"a", "b", "c"} - {taint.key for taint in node.taints}
    assert sorted(map(str, after.taints)) == sorted(
        has + [str(taint) for taint in new_node(*had).taints if taint.key in returning]
    )
    assert after.restored


@given(NODES, RECORDS, st.sampled_from(["true", "false"]))
def test_every_state_comes_to_rest_without_breaking_a_promise(node, stored, use_finalizer):
    for _ in range(4):
        step = verdict(node, stored, USE_FINALIZER=use_finalizer)
        assert not isinstance(step, Expire)
        if isinstance(step, NoChange | Unreadable):
            return
        if isinstance(step, Save) or (isinstance(step, FinishDeletion) and step.save):
            assert node.restored or stored is None
            assert not node.labels
            stored = record_of(node)
        if isinstance(step, SetGoneSince):
            stored = replace(stored, gone_since=step.gone_since)
        if isinstance(step, Restore | SetFinalizer | FinishDeletion):
            after = step.change.applied_to(node)
            others = [[f for f in each.finalizers if f != FINALIZER] for each in (node, after)]
            assert others[0] == others[1]
            if after.taints != node.taints:
                assert not any([node.restored, node.labels, node.deleted])
                assert stored.contents.node_uid != node.uid
            node = after
    pytest.fail(f"it is still writing: {step}")


def test_a_node_is_not_judged_until_karpenter_has_labelled_it():
    assert isinstance(
        verdict(new_node("karpenter.sh/unregistered:NoExecute"), record(GPU)), NoChange
    )
    labelled = verdict(new_node(labels={"karpenter.sh/nodepool": "a"}), record(GPU))
    assert (labelled.change.taints, labelled.change.finalizers) == (None, None)


def test_the_pool_label_of_kops_is_given_time_to_arrive():
    stored = record_of(running_node(GPU, labels={KOPS: "gpu"}))
    waiting = verdict(new_node(uid="next"), stored)
    assert waiting.until == NOW + 119 * SECOND
    assert verdict(new_node(uid="next", labels={KOPS: "gpu"}), stored).event == "TaintsRestored"
    assert verdict(new_node(uid="next", labels={KOPS: "cpu"}), stored).event == "RecordMismatch"
    assert verdict(new_node(uid="next"), stored, waiting.until).event == "RecordMismatch"
    assert verdict(new_node(uid="next", age=-HOUR), stored).event == "RecordMismatch"


@given(st.datetimes(timezones=st.just(UTC)) | st.integers(-9, 9).map(lambda n: NOW + n * HOUR / 2))
def test_a_wrong_date_at_worst_doubles_a_wait(date):
    assert verdict(running_node(GPU, deleted=date), None).deadline <= NOW + 2 * HOUR
    expiry = verdict(None, record(GPU, gone=date), RECORD_TTL="1h")
    if isinstance(expiry, NoChange):
        assert expiry.until <= NOW + 2 * HOUR
    else:
        assert isinstance(expiry, Expire) or expiry.gone_since == NOW
