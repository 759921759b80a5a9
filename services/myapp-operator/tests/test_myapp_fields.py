"""What the spec's fields make of the children, without a cluster."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from myapp_operator.policy.drain_safety import most_unavailable, shortage_now
from myapp_operator.resources.children import Kind
from myapp_operator.resources.variables import in_order
from myapp_operator.webhooks.admission import review, validate
from myapp_operator_builders import app_record, child_record, container, decide, pod_spec, review_of
from nodekeeper_sandbox.objects import my_app

NOTHING = dict.fromkeys(Kind)
EVERYTHING = {"drainSafe": True, "ingress": {"host": "a.test"}}


def new(kind, app, **context):
    return next(it.manifest for it in decide(app, NOTHING, **context).writes if it.kind is kind)


def merged_into(stored, **context):
    def with_spec(**spec):
        children = NOTHING | {Kind.DEPLOYMENT: child_record(Kind.DEPLOYMENT, stored)}
        writes = decide(app_record(**spec), children, **context).writes
        update = next((each for each in writes if each.kind is Kind.DEPLOYMENT), None)
        return update.desired.merged_into(stored) if update else stored

    return with_spec


def expanded(env, order):
    """As the kubelet does it."""
    known = {}
    for name in order:
        known[name] = re.sub(r"\$\((\w)\)", lambda it: known.get(it[1], it[0]), env[name])
    return known


@given(st.permutations("ABCDEF"), st.data())
def test_every_variable_is_expanded_and_an_order_that_worked_stays(names, data):
    env = {
        name: "".join(f"$({it})" for it in names[:number] if data.draw(st.integers(0, 3)) == 3)
        for number, name in enumerate(names)
    }

    order = in_order(env)

    assert expanded(env, order) == expanded(env, names)
    assert (order == sorted(env)) == (expanded(env, sorted(env)) == expanded(env, names))


@pytest.mark.parametrize("value", ["$$(B)", "$(A)", "$(OTHER)", "$(B", "$B", "$(x$(B)"])
def test_what_the_kubelet_takes_for_no_reference_to_another_moves_nothing(value):
    assert in_order({"B": "", "A": value}) == ["A", "B"]


def test_a_circle_moves_nothing_and_a_long_chain_is_ordered():
    assert in_order({"A": "$(B)", "B": "$(A)", "C": ""}) == ["A", "B", "C"]
    assert in_order({"A": "$$$(B)", "B": ""}) == ["B", "A"]
    chain = {f"V{number:05}": f"$(V{number + 1:05})" for number in range(5000)}
    assert in_order(chain) == sorted(chain, reverse=True)


@pytest.mark.parametrize("recorded", [True, False])
def test_what_was_patched_in_by_hand_stays_until_the_myapp_sets_that_field(recorded):
    stored = new(Kind.DEPLOYMENT, app_record())
    pod_spec(stored).update(
        serviceAccountName="theirs",
        imagePullSecrets=[{"name": "theirs"}],
        tolerations=[{"operator": "Exists"}],
        securityContext={"runAsUser": 5, "fsGroup": 5},
        volumes=[{"name": "theirs", "emptyDir": {}}],
        topologySpreadConstraints=[{"topologyKey": "rack"}],
    )
    container(stored).update(
        command=["theirs"],
        securityContext={},
        resources={"limits": {"cpu": "2"}},
        lifecycle={"preStop": {"exec": {"command": ["quit"]}}},
        volumeMounts=[{"name": "theirs", "mountPath": path} for path in ("/tmp", "/data")],
    )
    if not recorded:
        del stored["metadata"]["annotations"]
    assert merged_into(stored)()["spec"] == stored["spec"]

    ours = {"security": {"runAsUser": 6}, "scheduling": {"tolerations": []}, "scratch": ["/tmp"]}
    after = merged_into(stored)(command=["ours"], drainSafe=True, **ours)

    pod, main = pod_spec(after), container(after)
    assert (main["command"], pod["securityContext"]) == (["ours"], {"runAsUser": 6, "fsGroup": 5})
    assert "tolerations" not in pod
    mounts = {each["mountPath"]: each["name"] == "theirs" for each in main["volumeMounts"]}
    assert mounts == {"/data": True, "/tmp": False}
    assert main["lifecycle"] == container(stored)["lifecycle"]
    assert pod["topologySpreadConstraints"] == [{"topologyKey": "rack"}]


def test_a_pod_lingers_in_a_way_that_its_cluster_and_its_grace_period_allow():
    app = app_record(drainSafe=True)
    old, recent = (new(Kind.DEPLOYMENT, app, kubernetes=minor) for minor in (29, 34))
    assert container(old)["lifecycle"] == {"preStop": {"exec": {"command": ["sleep", "10"]}}}
    assert container(recent)["lifecycle"] == {"preStop": {"sleep": {"seconds": 10}}}
    assert merged_into(old, kubernetes=34)(drainSafe=True) == old

    pod_spec(recent)["terminationGracePeriodSeconds"] = 6
    shorter = container(merged_into(recent, kubernetes=34)(drainSafe=True))
    assert shorter["lifecycle"] == {"preStop": {"sleep": {"seconds": 3}}}


def test_the_budget_lets_one_more_pod_go_for_each_quarter_of_an_hour_without_recovery():
    shortage, start, allowed = None, datetime(2026, 3, 1, tzinfo=UTC), []
    for minute, ready in ((0, 3), (14, 3), (15, 3), (16, 2), (20, 3), (25, 2), (31, 2), (32, 4)):
        now = start + timedelta(minutes=minute)
        shortage = shortage_now(shortage, ready, 4, now)
        allowed.append(most_unavailable(shortage, now))

    assert allowed == [1, 1, 2, 1, 1, 1, 3, 1]


@pytest.mark.parametrize("kind", Kind)
def test_only_a_marked_child_without_a_controller_is_taken_back(kind):
    app = app_record(**EVERYTHING)
    manifest = new(kind, app)

    def taken(**metadata):
        child = child_record(kind, manifest, **{"ownerReferences": []} | metadata)
        verdict = decide(app, NOTHING | {kind: child})
        written = kind in {each.kind for each in verdict.writes}
        assert written == (verdict.obstacle is None)
        assert not decide(app_record(), NOTHING | {kind: child}).removals
        return written

    other = {"apiVersion": "v1", "kind": "Other", "uid": "other"}
    assert taken()
    assert taken(ownerReferences=[other])
    assert not taken(ownerReferences=[other | {"controller": True}])
    assert not taken(annotations={})
    assert not taken(labels={"app": "other", "managed-by": "myapp-controller"})


@pytest.mark.parametrize(
    "spec",
    [
        {"envFrom": [{"secret": "a"}]},
        {"files": [{"path": "/a", "secret": "a"}]},
        {"imagePullSecrets": ["a"]},
        {"serviceAccountName": "a"},
        {"ingress": {"host": "a.test", "tlsSecret": "a"}},
    ],
)
def test_each_new_reference_to_a_secret_or_an_account_needs_the_users_right(spec):
    def needs_it(old):
        return bool(review(validate, review_of(my_app("web", **spec), old))[1].new_credentials)

    assert needs_it(None)
    assert needs_it(my_app("web", envFrom=[{"configMap": "a"}, {"secret": "b"}]))
    assert not needs_it(my_app("web", replicas=2, **spec))
