"""The chart's admission policies, on the real API server and with each account's own token."""

import pytest

from nodekeeper_common.api.client import connect
from nodekeeper_common.errors import ApiError, NodekeeperError
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import binaries, chart, policies

GATE = "example.com/starting:NoSchedule"
OUT_OF_SERVICE = f"{marks.OUT_OF_SERVICE_TAINT}=shutdown:NoExecute"
VALUES = {
    "taint-preserver": {"config": {"preserveLabelPrefixes": ["rack"]}},
    "ds-taint-manager": {
        "config": {"taintKey": "example.com/starting", "customLabels": "open = yes, empty="}
    },
}


def adding(taint):
    return lambda node: NodeChange(taints=(*node.taints, Taint.parse(taint))).as_patch()


def removing(taint):
    return lambda node: NodeChange(
        taints=tuple(t for t in node.taints if str(t) != taint)
    ).as_patch()


def metadata(**fields):
    return lambda _: {"metadata": fields}


OWNER = {"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": "1"}
# Each change, and the one account that may make it.
CHANGES = {
    "add a custom taint": (adding("ssd:NoExecute"), "taint-preserver"),
    "remove a custom taint": (removing("gpu:NoSchedule"), None),
    "close the gate": (adding("example.com/starting=again:NoExecute"), None),
    "open the gate": (removing(GATE), "ds-taint-manager"),
    "mark out of service": (adding(OUT_OF_SERVICE), "oos-operator"),
    "add another's out-of-service": (adding(f"{marks.OUT_OF_SERVICE_TAINT}=x:NoExecute"), None),
    "cordon": (lambda _: {"spec": {"unschedulable": True}}, "node-refresh"),
    "set a pod CIDR": (lambda _: {"spec": {"podCIDR": "10.0.0.0/24"}}, None),
    "add a kept label": (metadata(labels={"rack-row": "1"}), "taint-preserver"),
    "change a kept label": (metadata(labels={"rack": "2"}), None),
    "set a custom label": (metadata(labels={"open": "yes", "empty": ""}), "ds-taint-manager"),
    "set it to something else": (metadata(labels={"open": "no"}), None),
    "remove a label": (metadata(labels={"rack": None}), None),
    "become a control plane": (
        metadata(labels={"node-role.kubernetes.io/control-plane": ""}),
        None,
    ),
    "mark as restored": (metadata(annotations={marks.RESTORED_ANNOTATION: "1"}), "taint-preserver"),
    "mark as refreshing": (
        metadata(annotations={marks.REFRESHING_ANNOTATION: "a"}),
        "node-refresh",
    ),
    "remove an annotation": (metadata(annotations={"theirs": None}), None),
    "remove a finalizer": (metadata(finalizers=[]), None),
    "have it collected": (metadata(ownerReferences=[OWNER]), None),
}


@pytest.fixture
async def sandbox(sandbox):
    if not await policies.are_served(sandbox):
        pytest.skip("Kubernetes 1.29 has no ValidatingAdmissionPolicy")
    return sandbox


async def refusal(client, node, change):
    try:
        await client.request(
            "PATCH",
            NODES.path(name=node.name),
            query={"dryRun": "All"},
            body=change(node),
            content_type="application/merge-patch+json",
        )
    except ApiError as cause:
        return str(cause)
    return None


async def test_each_account_may_make_its_own_changes_and_no_others(sandbox):
    await sandbox.install(VALUES)
    machine = await sandbox.kubelets.add(
        "worker",
        taints=["gpu:NoSchedule", GATE],
        labels={"rack": "1"},
        annotations={"theirs": "1"},
        finalizers=["example.com/theirs"],
    )
    node = await machine.until(lambda node: len(node.taints) == 2)
    for service in ("taint-preserver", "ds-taint-manager", "oos-operator", "node-refresh"):
        async with connect("test", str(await sandbox.kubeconfig(service))) as client:
            for name, (change, allowed) in CHANGES.items():
                said = await refusal(client, node, change)
                assert (said is None) == (service == allowed), (service, name, said)
                if said and name != "have it collected":  # RBAC refuses that one first.
                    assert f"{service} may not " in said, (name, said)
    assert await refusal(sandbox.client, node, removing("gpu:NoSchedule")) is None


async def test_guarded_taints_are_refused_with_what_to_do(sandbox):
    guard = {"enabled": True, "prefixes": ["dedicated/", "node.vanstee"], "groups": ["sre's"]}
    await sandbox.install({"admissionPolicies": {"guardTaints": guard}})
    taints = ["dedicated/gpu:NoSchedule", "other:NoSchedule", f"{marks.STARTUP_TAINT}:NoSchedule"]
    machine = await sandbox.kubelets.add("worker", taints=taints)

    async def taint(argument, group="developers"):
        who = ("--as=someone", "--as-group=system:masters", f"--as-group={group}")
        return (await sandbox.kubectl(*who, "taint", "node", "worker", argument)).stderr

    assert "Drain it instead" in await taint(OUT_OF_SERVICE)
    assert "ask a member of sre's" in await taint("dedicated/gpu-")
    assert await taint("other-") == await taint("dedicated/gpu-", "sre's") == ""
    node = await machine.until(lambda node: len(node.taints) == 1)
    async with connect("test", str(await sandbox.kubeconfig("ds-taint-manager"))) as gate:
        assert await refusal(gate, node, removing(taints[2])) is None
    await machine.die()
    assert await taint(OUT_OF_SERVICE) == ""


async def test_the_policies_are_rendered_where_they_can_work():
    async def rendered(*flags, **values):
        found = await chart.render(
            await binaries.kubernetes(), {"admissionPolicies": values}, *flags
        )
        return [each for each in found if each["kind"] == policies.KINDS[0]]

    served = f"--api-versions={policies.API}/{policies.KINDS[0]}"
    assert await rendered() == await rendered(served, enabled=False) == []
    assert await rendered(served) == await rendered(enabled=True) != []
    with pytest.raises(NodekeeperError, match="needs ValidatingAdmissionPolicy"):
        await rendered(guardTaints={"enabled": True})
    with pytest.raises(NodekeeperError, match="needs groups"):
        await rendered(served, guardTaints={"enabled": True, "prefixes": ["a/"]})
