"""The checker's rules for writes that cross each other, which no seed provokes for certain."""

import msgspec
import pytest

from nodekeeper_common.nodes import marks
from tests.chaos.promises import Promises
from tests.chaos.timeline import KINDS, Timeline, Write

TIME = "2026-01-01T00:00:00Z"


def pod(name, owner):
    owners = [{"kind": owner, "name": name, "uid": name, "controller": True}]
    metadata = {"namespace": "default", "ownerReferences": owners, "labels": {"job-name": name}}
    return "pods", name, {"metadata": metadata, "spec": {"nodeName": "a"}}


def record(step, drained):
    status = {"step": step, "conditions": [{"type": "Drained", "status": drained}]}
    return "records", "work", {"spec": {"nodeName": "a"}, "status": status}


CORDON = "nodes", "a", {"spec": {"unschedulable": True}}
DRAINING, DRAINED = record("Draining", "False"), record("Held", "True")
BOUND, GONE, JOB = pod("web", "ReplicaSet"), ("pods", "default/web", None), pod("patch", "Job")


def timeline_of(writes):
    timeline = Timeline(client=None)
    timeline._lost.clear()
    for version, (kind, name, body) in enumerate(writes, 1):
        new = None
        if body:
            metadata = {"name": name, "uid": name, "resourceVersion": str(version)}
            metadata["creationTimestamp"] = TIME
            body = body | {"metadata": body.get("metadata", {}) | metadata}
            new = KINDS[kind].decode(msgspec.json.encode(body))
        timeline._writes.append(Write(version, kind, new.key if new else name, new, heard=0))
    return timeline


@pytest.mark.parametrize(
    ("writes", "violations"),
    [
        ([DRAINING, BOUND, DRAINED, GONE, JOB], []),
        ([DRAINING, BOUND, DRAINED, JOB], ["a Job began beside ['web']: patch"]),
        ([BOUND, DRAINING, DRAINED], ["Drained turned true too soon: work, with ['web']"]),
    ],
    ids=["it goes before the Job", "it stays beside the Job", "there was time to see it"],
)
def test_a_pod_that_is_bound_after_the_cordon(writes, violations):
    assert Promises(timeline_of([CORDON, *writes])).violations == violations


def repair(node, step, result=None):
    origin = {"name": "need", "uid": "need", "cause": "conditions"}
    status = {"step": step, "cordonTime": TIME}
    if result:
        status["outcome"] = {
            "result": result,
            "reason": "ActionFailed",
            "message": "",
            "time": TIME,
        }
    return "records", node, {"spec": {"nodeName": node, "refresh": origin}, "status": status}


def cordon_for_repair(node):
    mark = msgspec.json.encode({"maintenance": node, "nodeUid": node}).decode()
    annotations = {marks.REFRESHING_ANNOTATION: "need", marks.PROGRESS_ANNOTATION: mark}
    return "nodes", node, {"metadata": {"annotations": annotations}} | CORDON[2]


ADMITTED, FAILED = repair("need-2", "Admitted"), repair("need-0", "Failed", "Failed")
UNCORDONED = repair("need-0", "Recovering", "Failed")
OVERDRAWN = ["too many repairs at once: ['need-0', 'need-1', 'need-2']"]


@pytest.mark.parametrize(
    ("writes", "violations"),
    [
        ([FAILED, ADMITTED, UNCORDONED], []),
        ([FAILED, UNCORDONED, ADMITTED], []),
        ([repair("need-0", "Recovering", "Succeeded"), ADMITTED], OVERDRAWN),
        ([repair("need-0", "Draining"), ADMITTED], OVERDRAWN),
    ],
    ids=["uncordoned after", "uncordoned before", "its pods still recover", "it is drained"],
)
def test_a_third_repair_may_begin_only_beside_a_failure(writes, violations):
    writes = [repair("need-1", "Draining"), *writes, cordon_for_repair("need-2")]
    assert Promises(timeline_of(writes)).violations == violations
