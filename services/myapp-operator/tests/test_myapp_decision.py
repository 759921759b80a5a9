"""The decision and the status, without a cluster."""

import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from myapp_operator.policy.decision import Delete, Halt, Ignore, RemoveFinalizer, Run
from myapp_operator.policy.status import status_for
from myapp_operator.resources.children import Kind
from myapp_operator.resources.pods import TROUBLED_PODS
from myapp_operator_builders import FINALIZER, app_record, child_record, container, decide
from nodekeeper_sandbox.objects import IMAGE

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
NOTHING = dict.fromkeys(Kind)


def children_of(app, **metadata):
    writes = decide(app, NOTHING).writes
    return NOTHING | {
        each.kind: child_record(each.kind, each.manifest, **metadata) for each in writes
    }


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    target = target or {}
    changed = {key: merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (target | changed).items() if value is not None}


def repaired(app, children):
    verdict = decide(app, children)
    after = children | {child.kind: None for child in verdict.removals}
    for write in verdict.writes:
        stored = children[write.kind]
        manifest = merged(stored.manifest(), write.patch) if stored else write.manifest
        after[write.kind] = child_record(write.kind, manifest)
    return after


def optional(**fields):
    return st.fixed_dictionaries({}, optional={k: st.none() | v for k, v in fields.items()})


PAIRS = st.dictionaries(st.sampled_from("abc"), st.sampled_from(["", "x", "y"]))
WORDS = st.lists(st.sampled_from("ab"), max_size=2)
SOURCES = st.sampled_from([{"secret": "a"}, {"configMap": "a"}])
SPECS = optional(
    port=st.sampled_from([80, 8080]),
    healthPath=st.sampled_from(["", "/a", "/b"]),
    envVars=PAIRS,
    command=WORDS,
    args=WORDS,
    envFrom=st.lists(SOURCES, max_size=2),
    files=st.lists(SOURCES.map(lambda source: source | {"path": "/etc/a"}), max_size=1),
    scratch=st.sampled_from([[], ["/a"], ["/a", "/b"]]),
    imagePullSecrets=WORDS,
    serviceAccountName=st.sampled_from(["", "a"]),
    security=optional(restricted=st.booleans(), runAsUser=st.just(7)),
    ingress=st.fixed_dictionaries(
        {"host": st.sampled_from(["a.test", "b.test"])},
        optional={"className": st.just("c"), "tlsSecret": st.just("t")},
    ),
    drainSafe=st.booleans(),
    resources=optional(
        cpu=st.sampled_from(["1", "250m"]),
        memory=st.just("1Mi"),
        memoryLimit=st.just("1Gi"),
        cpuLimit=st.just(1.5),
    ),
    scheduling=optional(
        nodeSelector=PAIRS,
        priorityClass=st.just("p"),
        schedulerName=st.just("s"),
        tolerations=st.lists(st.just({"key": "k", "value": ""}), max_size=1),
    ),
)


@given(SPECS, SPECS)
def test_one_write_takes_the_children_from_any_spec_to_any_other(before, after):
    app = app_record(**after)

    children = repaired(app, children_of(app_record(**before)))

    assert decide(app, children) == Run(writes=())
    for kind, fresh in children_of(app).items():
        assert (children[kind] and children[kind].manifest()) == (fresh and fresh.manifest())


def test_the_stored_claims_tell_a_removed_field_from_one_that_another_set():
    app = app_record(
        healthPath="/up", resources={"cpu": 1}, scheduling={"nodeSelector": {"a.io/disk": "ssd"}}
    )
    children = children_of(app)
    manifest = children[Kind.DEPLOYMENT].manifest()
    assert manifest["metadata"]["annotations"] == {
        "myapps.example.com/claimed-fields": (
            "livenessProbe,nodeSelector.a.io/disk,readinessProbe,requests.cpu,startupProbe"
        )
    }
    manifest["spec"]["template"]["spec"]["nodeSelector"]["zone"] = "a"
    children[Kind.DEPLOYMENT] = child_record(Kind.DEPLOYMENT, manifest)

    result = repaired(app_record(), children)[Kind.DEPLOYMENT].manifest()

    assert result["spec"]["template"]["spec"]["nodeSelector"] == {"zone": "a"}
    assert container(result).keys() == {"name", "image", "ports", "resources"}


def test_the_children_of_an_earlier_myapp_of_the_same_name_are_not_ours():
    earlier = children_of(app_record(metadata={"uid": "earlier"}))

    verdict = decide(app_record(replicas=2), earlier)

    assert (verdict.writes, verdict.obstacle.reason) == ((), "NameClash")


def test_only_what_a_myapp_could_want_is_kept_in_memory():
    manifest = {"spec": {"large": "x" * 1000}}
    assert child_record(Kind.DEPLOYMENT, manifest, name="coredns") is None
    assert child_record(Kind.DEPLOYMENT, manifest).manifest() == {}
    assert pod({"state": {"running": {}}}) is None
    assert pod({"state": {"waiting": {"reason": "ContainerCreating"}}}) is None


def test_a_deletion_goes_from_the_children_to_the_finalizer():
    when = {"deletionTimestamp": "2026-03-01T12:00:00Z"}
    ours, ending = children_of(app_record()), children_of(app_record(), **when)

    def leaving(*finalizers):
        return app_record(metadata={**when, "finalizers": finalizers}, image="not valid")

    assert decide(leaving(FINALIZER), ours) == Delete((ours[Kind.DEPLOYMENT], ours[Kind.SERVICE]))
    assert isinstance(decide(leaving(FINALIZER), ending), Halt)
    assert isinstance(decide(leaving(FINALIZER), NOTHING), RemoveFinalizer)
    assert isinstance(decide(leaving(FINALIZER, "orphan"), ours), RemoveFinalizer)
    assert isinstance(decide(leaving("other"), NOTHING), Ignore)
    assert decide(app_record(), ending).obstacle.reason == "ChildTerminating"


def pod(status, image=IMAGE, replica_set="new"):
    owner = {"name": replica_set, "controller": True}
    whole = {
        "metadata": {"name": "web-1", "labels": {"app": "web"}, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "app", "image": image}]},
        "status": {"containerStatuses": [{"name": "app", "image": image, **status}]},
    }
    return TROUBLED_PODS.decode(json.dumps(whole).encode())


def waiting(reason, message="", **more):
    return {"state": {"waiting": {"reason": reason, "message": message}}, **more}


def status_of(before=None, *, wanted=4, pods=(), now=NOW, generation=1, **rollout):
    """By default all the wanted pods exist, are up to date and are ready."""
    stored = before if isinstance(before, dict) else msgspec.to_builtins(before)
    app = app_record(replicas=wanted, status=stored, metadata={"generation": generation})
    ready, progress = rollout.get("ready", wanted), rollout.get("progress", "ReplicaSetUpdated")
    conditions = [
        {"type": "Available", "status": str(ready >= wanted * 0.75)},
        {
            "type": "Progressing",
            "status": str(progress != "ProgressDeadlineExceeded"),
            "reason": progress,
            "message": 'ReplicaSet "new" is on its way',
        },
    ]
    status = {
        "observedGeneration": rollout.get("observed", 1),
        "replicas": rollout.get("total", wanted),
        "updatedReplicas": rollout.get("updated", wanted),
        "readyReplicas": ready,
        "availableReplicas": ready,
        "conditions": conditions,
    }
    manifest = children_of(app)[Kind.DEPLOYMENT].manifest()
    return status_for(app, child_record(Kind.DEPLOYMENT, manifest, status=status), pods, None, now)


def summary(status):
    ready, progressing = status.conditions
    return status.state, ready.status, ready.reason, progressing.status


SETTLED = {"progress": "NewReplicaSetAvailable"}
UPDATING = {"generation": 2, "total": 5, "updated": 2, "ready": 3}
MISTYPED = pod(waiting("ErrImagePull"), image="typo:1", replica_set="old")
MISCONFIGURED = pod(waiting("CrashLoopBackOff"), replica_set="old")
MIRRORED = pod(waiting("ErrImagePull"), image=f"mirror.test/{IMAGE}")


@pytest.mark.parametrize(
    ("rollout", "expected"),
    [
        ({}, ("Running", "True", "RolledOut", "False")),
        ({"generation": 2, "observed": 0}, ("Running", "False", "RollingOut", "True")),
        ({"generation": 2, "total": 5}, ("Running", "False", "RollingOut", "True")),
        (UPDATING, ("Running", "False", "RollingOut", "True")),
        ({**UPDATING, "ready": 1}, ("Degraded", "False", "RollingOut", "True")),
        ({**UPDATING, "pods": [MISTYPED]}, ("Running", "False", "RollingOut", "True")),
        ({**UPDATING, "pods": [MISCONFIGURED]}, ("Running", "False", "RollingOut", "True")),
        ({**UPDATING, "pods": [MIRRORED]}, ("Degraded", "False", "ImagePullBackOff", "True")),
        (
            {**UPDATING, "progress": "ProgressDeadlineExceeded"},
            ("Degraded", "False", "ProgressDeadlineExceeded", "False"),
        ),
        (
            {**SETTLED, "generation": 2, "wanted": 9, "ready": 4},
            ("Running", "False", "RollingOut", "True"),
        ),
        ({**SETTLED, "ready": 3}, ("Degraded", "False", "PodsNotReady", "False")),
    ],
)
def test_after_the_first_rollout_only_lost_pods_or_a_fault_degrade(rollout, expected):
    status = status_of(status_of(), **rollout)

    assert summary(status) == expected
    assert status_of(status, now=NOW + timedelta(hours=1), **rollout) == status


def test_a_myapp_is_pending_until_all_its_pods_have_been_ready():
    assert status_of(status_of(ready=3), ready=1).state == "Pending"


def test_the_original_controllers_running_counts_only_if_the_deployment_agrees():
    stored = {"state": "Running", "observedGeneration": None, "conditions": None}
    assert status_of(stored, ready=0).state == "Pending"
    assert status_of(stored, ready=0, **SETTLED).state == "Degraded"


def test_the_stored_status_keeps_its_form():
    common = {"observedGeneration": 1, "lastTransitionTime": "2026-03-01T12:00:00Z"}
    assert json.loads(msgspec.json.encode(status_of())) == {
        "state": "Running",
        "observedGeneration": 1,
        "url": None,
        "adjustments": None,
        "replicas": 4,
        "readyReplicas": 4,
        "selector": "app=web,managed-by=myapp-controller",
        "conditions": [
            {"type": kind, "status": holds, "reason": "RolledOut", "message": message, **common}
            for kind, holds, message in (
                ("Ready", "True", "4 of 4 pods are ready"),
                ("Progressing", "False", "Generation 1 has rolled out"),
            )
        ],
    }


def test_the_kubelets_retries_do_not_change_what_is_said_of_a_pod():
    assert pod(waiting("ErrImagePull", "not found")) == pod(waiting("ImagePullBackOff", "Back-off"))
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    backing_off = pod(waiting("CrashLoopBackOff", "back-off 20s", lastState=killed))
    assert backing_off == pod({"state": killed, "restartCount": 3})
    assert "(OOMKilled, exit code 137)" in backing_off.trouble
    assert "no such Secret" in pod(waiting("CreateContainerConfigError", "no such Secret")).trouble


@pytest.mark.parametrize(
    ("complaint", "hinted"),
    [
        ("container has runAsNonRoot and image will run as root (pod: web-1)", True),
        ("container has runAsNonRoot and image has non-numeric user (www), cannot verify", True),
        ('secret "db" not found', False),
        ('configmap "settings" not found', False),
    ],
)
def test_the_status_says_what_keeps_a_container_from_being_made(complaint, hinted):
    stuck = pod(waiting("CreateContainerConfigError", complaint))
    message = status_of(ready=0, pods=[stuck]).condition("Ready").message
    assert complaint in message
    assert ("spec.security.runAsUser" in message) == hinted
