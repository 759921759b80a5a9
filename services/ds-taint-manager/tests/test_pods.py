"""The pod record, from what real kubelets report."""

import json
import tracemalloc
import uuid

from ds_taint_manager.resources.pods import PODS
from ds_taint_manager_builders import at
from nodekeeper_common.clock import format_time
from nodekeeper_common.runtime.store import Store

OWNER = {"kind": "DaemonSet", "uid": "6f1c1c5e-7a52-4d0c-9f4e-0b8f6a3f2d11", "controller": True}


def running(seconds):
    return {"name": "c", "state": {"running": {"startedAt": format_time(at(seconds))}}}


def read(*containers, ready="True", owners=(OWNER,), node="worker", name="cni-x", **status):
    conditions = [
        {"type": "Ready", "status": ready, "lastProbeTime": None},
        {"type": "PodScheduled", "status": "True"},
    ]
    pod = {
        "metadata": {
            "name": name,
            "namespace": "kube-system",
            "uid": str(uuid.uuid4()),
            "resourceVersion": "1234567890",
            "creationTimestamp": format_time(at(0)),
            "ownerReferences": [{"kind": "ConfigMap", "uid": "other"}, *owners],
        },
        "spec": {"nodeName": node},
        "status": {
            "conditions": [
                each | {"lastTransitionTime": format_time(at(9))} for each in conditions
            ],
            "containerStatuses": containers,
            **status,
        },
    }
    return PODS.decode(json.dumps(pod))


def test_a_pod_has_started_only_since_all_of_its_containers_have():
    assert read(running(7), running(3)).started == at(3)
    assert read(running(7), {"state": {"terminated": {"exitCode": 255}}}).started is None


def test_an_unready_pod_carries_the_kubelets_reason():
    waiting = [{"state": {"waiting": {"reason": each}}} for each in ("ErrImagePull", "PodInit")]
    pod = read(waiting[1], ready="False", initContainerStatuses=waiting[:1])
    assert (pod.ready_since, pod.trouble) == (None, "ErrImagePull")
    assert read(ready="False", reason="Evicted").trouble == "Evicted"


def test_pods_of_other_owners_and_pods_on_their_way_to_a_node_are_not_kept():
    assert read(owners=[OWNER | {"kind": "StatefulSet"}]) is None
    assert read(node="") is None


def test_a_pod_without_a_controller_belongs_to_the_daemon_set_that_owns_it():
    plain = {"kind": "DaemonSet", "uid": "plain"}
    assert read(owners=[plain]).owner_uid == "plain"
    for owners in ([plain, OWNER], [OWNER, plain]):
        assert read(owners=owners).owner_uid == OWNER["uid"]
    assert read(owners=[plain, OWNER | {"kind": "Job"}]) is None
    assert read(owners=[]) is None


def test_the_pods_of_the_largest_cluster_fit_in_60_mib():
    tracemalloc.start()
    try:
        pods = Store()
        pods.index(lambda pod: (pod.node,))
        for number in range(1500):
            node = f"ip-10-0-0-{number // 15}.eu-west-1.compute.internal"
            pod = read(running(1), node=node, name=f"ebs-csi-node-{number:05}")
            pods.put(pod.key, pod)
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size / len(pods) * 75_000 < 60 * 2**20
