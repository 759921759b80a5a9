"""The chart's admission policies, on the real API server and with each account's own token."""

import json

import pytest

from nodekeeper_common.api.client import connect
from nodekeeper_common.errors import ApiError, NodekeeperError
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import binaries, chart, objects, policies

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


async def test_nobody_writes_the_name_of_another(sandbox):
    async def refused(who, manifest, name):
        """Applies it with this name in it, as this user."""
        if manifest["kind"] == "ConfigMap":
            manifest = manifest | {"data": {"reason": who} | ({"by": name} if name else {})}
        else:
            marked = {"who": who} | ({"nodekeeper.io/requested-by": name} if name else {})
            manifest = manifest | {"metadata": manifest["metadata"] | {"annotations": marked}}
        flags = (f"--as={who}", "--as-group=system:masters", "-n", chart.NAMESPACE)
        done = await sandbox.kubectl(
            "apply", "--server-side", *flags, "-f-", stdin=json.dumps(manifest)
        )
        assert not done.returncode or f"must be your own name, {who}" in done.stderr, done.stderr
        return bool(done.returncode)

    controller = f"system:serviceaccount:{chart.NAMESPACE}:node-refresh"
    pause = objects.manifest("v1", "ConfigMap", "nodekeeper-pause")
    for it in (pause, objects.node_maintenance("m", "a"), objects.node_refresh("r", {})):
        assert await refused("ann", it, "bob")
        assert not await refused("ann", it, "ann")
        assert not await refused("bob", it, "ann")  # It is unchanged.
        assert await refused("bob", it, "cy")
        assert await refused(controller, it, "cy") == (it is pause)
        assert not await refused("bob", it, None)
    assert not await refused("ann", objects.manifest("v1", "ConfigMap", "other"), "bob")


async def test_myapp_operator_may_write_only_its_children_and_its_ca(sandbox):
    def service(name, **spec):
        return objects.manifest("v1", "Service", name, spec={"ports": [{"port": 80}], **spec})

    def child(**spec):
        found = service("shop-service", **spec)
        found["metadata"]["labels"] = {"managed-by": "myapp-controller"}
        return found

    def webhook(name="validate.myapps.example.com", **fields):
        return (
            "patch",
            "validatingwebhookconfiguration/myapp-validator",
            "-p",
            json.dumps({"webhooks": [{"name": name, **fields}]}),
        )

    async def said(*arguments, manifest=None):
        account = f"--as=system:serviceaccount:{chart.NAMESPACE}:myapp-operator"
        return (await sandbox.kubectl(account, *arguments, stdin=json.dumps(manifest))).stderr

    await sandbox.apply(service("theirs"))
    await sandbox.aim_webhooks(1)
    assert await said("create", "-f-", manifest=child()) == ""
    assert "externalIPs" in await said("apply", "-f-", manifest=child(externalIPs=["192.0.2.1"]))
    for change in (("create", "-f-"), ("label", "svc/theirs", "managed-by=myapp-controller")):
        assert "only the children" in await said(*change, manifest=service("new"))
    assert "only the children" in await said("delete", "svc/theirs")
    assert await said(*webhook(clientConfig={"caBundle": "YQ=="})) == ""
    for change in (
        webhook(clientConfig={"url": "https://127.0.0.1:2"}),
        webhook(failurePolicy="Ignore"),
        webhook(**{"$patch": "delete"}),
    ):
        assert "only the caBundle" in await said(*change)


async def test_the_policies_are_rendered_where_they_can_work():
    async def rendered(*flags, **values):
        found = await chart.render(
            await binaries.kubernetes(), {"admissionPolicies": values}, *flags
        )
        return [each for each in found if each["kind"] == policies.KINDS[0]]

    old, sees_kinds = "--kube-version=1.29.4", "--api-versions=v1/ConfigMap"
    served = f"--api-versions={policies.API}/{policies.KINDS[0]}"
    assert await rendered(old) == await rendered(sees_kinds) == await rendered(enabled=False) == []
    assert await rendered() == await rendered(sees_kinds, served) != []
    assert await rendered("--kube-version=1.30.2-gke.1") == await rendered(old, enabled=True) != []
    with pytest.raises(NodekeeperError, match="needs ValidatingAdmissionPolicy"):
        await rendered(old, guardTaints={"enabled": True})
    with pytest.raises(NodekeeperError, match="needs groups"):
        await rendered(guardTaints={"enabled": True, "prefixes": ["a/"]})
