"""The checker's rules for a pod that is bound just after a cordon, which no seed can provoke."""

import msgspec
import pytest

from tests.chaos.promises import Promises
from tests.chaos.timeline import KINDS, Timeline, Write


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
            metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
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
