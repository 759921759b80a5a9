from datetime import UTC, datetime

import pytest

from nodekeeper_common.api.labels import Selector
from nodekeeper_common.errors import ConflictError, UsageError
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange, write_node
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.service.settings import NodeSettings

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def node(*taints, **fields):
    taints = tuple(Taint(key=key, effect="NoSchedule") for key in taints)
    return Node(
        **{"name": "n", "uid": "u", "ready_status": "True", **fields}, created=NOW, taints=taints
    )


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (node("dedicated"), None),
        (node(ready_status=None), "not Ready"),
        (node(cordoned=True), "cordoned"),
        (node(deleted=NOW), "terminating"),
        (node(marks.OUT_OF_SERVICE_TAINT), "out of service"),
        (node("example.com/starting"), "behind the startup taint"),
        (node("ToBeDeletedByClusterAutoscaler"), "marked for removal by an autoscaler"),
        (node("karpenter.sh/disrupted"), "marked for removal by an autoscaler"),
    ],
)
def test_an_unavailable_node_says_why(subject, reason):
    assert subject.why_unavailable("example.com/starting") == reason


@pytest.mark.parametrize(
    ("key", "temporary"),
    [
        ("node.kubernetes.io/not-ready", True),
        ("status-taint.cluster-autoscaler.kubernetes.io/x", True),
        ("node.cilium.io/agent-not-ready", True),
        ("DeletionCandidateOfClusterAutoscaler", True),
        (marks.STARTUP_TAINT, True),
        ("example.com/starting", True),
        ("nvidia.com/gpu", False),
        ("my.node.kubernetes.io/x", False),
        ("karpenter.sh/unregistered", True),
        ("karpenter.sh/controller", False),
        ("cloud.google.com/maintenance-window-started", True),
        ("cloud.google.com/gke-spot", False),
        ("vxflexos.podmon.storage.dell.com", True),
        ("node.kubernetes.io/role", False),
    ],
)
def test_temporary_taints_include_the_configured_startup_key(key, temporary):
    assert NodeSettings(taint_key="example.com/starting").is_temporary(key) is temporary


def test_users_correct_the_list_and_a_key_outranks_its_prefix():
    settings = NodeSettings.from_env(
        {
            "TEMPORARY_TAINTS": "a.io/, b.io/busy, sick, node.kubernetes.io/role",
            "LASTING_TAINTS": "a.io/pool, b.io/, karpenter.sh/, node.kubernetes.io/",
        }
    )
    temporary = ["a.io/x", "b.io/busy", "sick", "node.kubernetes.io/role"]
    temporary += ["node.kubernetes.io/not-ready", marks.OUT_OF_SERVICE_TAINT]
    lasting = ["a.io/pool", "b.io/agent-not-ready", "sicker", "karpenter.sh/disrupted"]
    lasting += ["node.kubernetes.io/mine", "aa.io/x"]
    assert [*filter(settings.is_temporary, temporary + lasting)] == temporary


@pytest.mark.parametrize(
    "entry", ["both", "node.kubernetes.io/not-ready", marks.STARTUP_TAINT, "a.io/*", "a:NoSchedule"]
)
def test_a_lasting_taint_that_cannot_be_one_is_refused(entry):
    with pytest.raises(UsageError, match="LASTING_TAINTS"):
        NodeSettings.from_env({"TEMPORARY_TAINTS": "both", "LASTING_TAINTS": entry})


def test_an_ignored_node_is_not_selected():
    settings = NodeSettings(node_selector=Selector.parse("pool=a"))
    assert settings.selects(node(labels={"pool": "a"}))
    assert not settings.selects(node(labels={"pool": "b"}))
    assert not settings.selects(node(labels={"pool": "a", marks.IGNORE_LABEL: "true"}))


async def test_a_write_decided_on_an_old_version_is_refused_and_the_cache_is_fresh(sandbox):
    machine = await sandbox.kubelets.add("worker", taints=["y:NoSchedule"])
    await machine.until(lambda node: len(node.taints) == 1)
    nodes = Informer(sandbox.client, NODES)
    await nodes.load()
    ours = Taint.parse("ours:NoSchedule")
    read = nodes.get("worker")
    await machine.taint("x:NoSchedule", remove=["y"])

    with pytest.raises(ConflictError):
        await write_node(nodes, read, NodeChange(taints=(*read.taints, ours)))

    fresh = nodes.get("worker")
    change = NodeChange(taints=(*fresh.taints, ours), labels={"a": "", "kubernetes.io/os": None})
    written = await write_node(nodes, fresh, change)
    assert [taint.key for taint in (await machine.get()).taints] == ["x", "ours"]
    assert nodes.get("worker") == written
    assert written.labels == change.applied_to(fresh).labels


async def test_a_write_never_lands_on_another_node_of_the_same_name(sandbox):
    machine = await sandbox.kubelets.add("worker")
    nodes = Informer(sandbox.client, NODES)
    await nodes.load()
    old = nodes.get("worker")
    await machine.delete()
    with pytest.raises(ConflictError):
        await write_node(nodes, old, NodeChange(cordoned=True))
    await machine.register()
    with pytest.raises(ConflictError):
        await write_node(nodes, old, NodeChange(cordoned=True))
    assert not (await machine.get()).cordoned
