"""The CRD, the chart, the examples, and objects that the original controller stored."""

import copy
import json
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
import yaml

from node_refresh.api.refresh import REFRESHES
from node_refresh.api.spec import Spec, read_spec
from node_refresh.settings import Settings
from node_refresh_builders import (
    JOBS,
    POOL,
    add_nodes,
    apply_refresh,
    cordons,
    start,
    status_of,
    until_status,
    until_step,
)
from nodekeeper_common.api import resources
from nodekeeper_common.clock import parse_time, utc_now
from nodekeeper_common.errors import (
    InvalidError,
    NodekeeperError,
    NotFoundError,
    UnreachableError,
    UsageError,
)
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.waiting import eventually

EXAMPLES = Path(__file__).parents[3] / "examples/node-refresh"
NIGHT = {"start": "22:00", "end": "04:00"}
REBOOT = {"type": "Job", "template": "reboot"}
BAD = [
    ({"refreshScheduleDays": 0}, "refreshScheduleDays"),
    ({"nodeCooldownSeconds": -1}, "nodeCooldownSeconds"),
    ({"workloadReadyTimeoutSeconds": 0}, "workloadReadyTimeoutSeconds"),
    ({"drain": {"timeoutSeconds": 0}}, "drain.timeoutSeconds"),
    ({"action": {"timeoutSeconds": 0}}, "action.timeoutSeconds"),
    ({"maxUnavailable": 0}, "maxUnavailable"),
    *(({"maxUnavailable": it}, "1% to 100%") for it in ("101%", "0%", "2", "ten", "1.5%")),
    ({"window": {**NIGHT, "timeZone": "Europe/Berln"}}, "IANA time zone"),
    ({"window": {**NIGHT, "timeZone": "../../etc/passwd"}}, "IANA time zone"),
    ({"window": {**NIGHT, "timeZone": "+02:00"}}, "IANA time zone"),
    ({"window": {**NIGHT, "days": ["Sat", "Caturday"]}}, "day of the week"),
    ({"window": {**NIGHT, "days": []}}, "days"),
    *(({"window": {**NIGHT, "end": it}}, "23:59") for it in ("24:00", "4pm", "04:60", "")),
    ({"window": {"start": "22:00"}}, "end"),
    ({"action": {"type": "Reboot"}}, "action.type"),
    ({"action": {"type": "Job"}}, "needs a template"),
    ({"action": {"type": "Job", "template": "../secrets"}}, "template"),
    ({"action": {"type": "Delete", "expectReboot": True}}, "need type Job"),
    ({"action": {"template": "reboot"}}, "need type Job"),
    *(({"when": it}, "when needs") for it in ({}, {"rebootRequired": False}, {"maxSick": 2})),
    *(({"when": {it: {}}}, it) for it in ("labels", "nodeInfoDiffers")),
    *(({"when": {"labels": it}}, "labels") for it in ({"a b": "c"}, {"a": "b c"})),
    ({"when": {"nodeInfoDiffers": {"kernel": "6"}}}, "nodeInfoDiffers"),
    ({"when": {"nodeInfoDiffers": {"osImage": ""}}}, "nodeInfoDiffers"),
    ({"when": {"olderThanDays": 0}}, "olderThanDays"),
    ({"when": {"olderThanDays": 1, "maxSick": "0%"}}, "1% to 100%"),
    ({"when": {"olderThanDays": 1, "minIntervalSeconds": 0}}, "minIntervalSeconds"),
    ({"when": {"conditions": []}}, "conditions"),
    ({"when": {"conditions": [{"type": "A", "status": "false"}]}}, "status"),
    ({"when": {"conditions": [{"type": "Ready"}]}}, "Ready needs status"),
    ({"when": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, "oos-operator"),
    ({"escalation": [{}]}, "needs type Job or Delete"),
    ({"escalation": [{"type": "Job"}]}, "needs a template"),
    ({"escalation": [{"type": "Delete"}] * 2}, "repeats an action"),
    ({"action": REBOOT, "escalation": [{**REBOOT, "expectReboot": True}]}, "repeats an action"),
    ({"maxFailures": -1}, "maxFailures"),
    ({"deadlineSeconds": 0}, "deadlineSeconds"),
    ({"after": ["Not A Name"]}, "after"),
    ({"targetNodeSelector": "a: b"}, "targetNodeSelector"),
    ({"drain": {"evict": False}, "action": {"type": "Delete"}}, "drain.evict"),
    ({"drain": {"evict": False}, "escalation": [{"type": "Delete"}]}, "drain.evict"),
    ({"window": {"timeZone": "UTC"}}, "except"),
    *(
        ({"window": {"except": [it]}}, "2027-04-02")
        for it in ("2.4.2027", "2027-02-30", "2027-01-04/2026-12-20")
    ),
    ({"healthChecks": [{"name": "a"}]}, "either promql or alerts"),
    ({"healthChecks": [{"name": "a", "promql": "up", "alerts": ["a=b"]}]}, "not both"),
    ({"healthChecks": [{"name": "a", "promql": " "}]}, "promql"),
    ({"healthChecks": [{"name": "a", "alerts": []}]}, "alerts"),
    ({"healthChecks": [{"name": "a", "alerts": ["critical"]}]}, "one matcher"),
    ({"healthChecks": [{"name": "a", "promql": "up"}] * 2}, "name of its own"),
    ({"canary": {"nodes": 0}}, "canary.nodes"),
    ({"canary": {"soakSeconds": -1}}, "canary.soakSeconds"),
    ({"drain": {"requireRoom": "Some"}}, "drain.requireRoom"),
    ({"drain": {"leaveLoadBalancersSeconds": 900}}, "less than timeoutSeconds"),
    *(
        ({"drain": {"waitForPods": it}}, "waitForPods")
        for it in ("app: backup", "a in b", "a=b c", "=b", "a=b,,c", "a>b")
    ),
]


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


async def test_the_api_server_and_the_controller_refuse_the_same_values(sandbox):
    for spec, hint in BAD:
        with pytest.raises(InvalidError, match=hint):
            await apply_refresh(sandbox, **spec)
        assert hint in str(read_spec({"targetNodeLabels": POOL, **spec})[1]), spec
    for action in ({}, {"action": {"type": "Delete"}}):
        with pytest.raises(InvalidError, match=r"drain\.evict"):
            await sandbox.apply(
                objects.node_maintenance("it", "a", drain={"evict": False}, **action)
            )
    with pytest.raises(InvalidError, match="targetNodeLabels"):
        await sandbox.apply({**objects.node_refresh("workers", POOL), "spec": {"suspend": True}})


async def test_the_api_server_and_the_controller_have_the_same_defaults(sandbox):
    days = ["sat", "SUNDAY", "Tues", "wednesday"]
    window = {"start": "9:00", "end": "17:00", "days": days}
    drain = {"waitForPods": "a.io/b=c, d notin (e,f),!g,h,i>3,j!="}
    need = {
        "when": {"conditions": [{"type": "A"}], "nodeInfoDiffers": {"osImage": "x"}},
        "action": REBOOT,
        "escalation": [{**REBOOT, "template": "reimage"}, {"type": "Delete"}],
        "healthChecks": [{"name": "a", "promql": "up"}, {"name": "b", "alerts": ['a=~"b"']}],
    }
    for given in ({}, need, {"window": window, "canary": {}, "drain": drain}):
        spec = {"targetNodeLabels": POOL, **given}
        await sandbox.apply({**objects.node_refresh("workers", POOL), "spec": spec})
        assert (await sandbox.client.get(REFRESHES, "workers")).spec == msgspec.convert(spec, Spec)
    stored = (await sandbox.client.get(resources.NODE_REFRESHES, "workers"))["spec"]
    assert (stored["refreshScheduleDays"], stored["nodeCooldownSeconds"]) == (3, 300)
    assert stored["drain"]["timeoutSeconds"] == 900
    assert "evictEmptyDir" not in stored["drain"]


async def test_the_originals_objects_keep_their_schedule_and_lose_its_finalizer(sandbox):
    a, *_ = await add_nodes(sandbox, "a", "b", "c")
    await a.edit(NodeChange(cordoned=True))
    yesterday = utc_now() - timedelta(days=1)
    for name, last in (("old", "2025-05-13T18:35:46.005235+00:00"), ("new", yesterday.isoformat())):
        manifest = objects.node_refresh(name, POOL)
        manifest["metadata"]["finalizers"] = ["kopf.zalando.org/KopfFinalizerMarker", "test/kept"]
        await sandbox.apply(manifest)
        conditions = [
            {"type": kind, "status": "True", "message": "x", "lastTransitionTime": last}
            for kind in ("FindingNodes", "ProcessingNode", "FindingNodes", "ProcessingNode")
        ]
        status = {"phase": "ProcessingNode", "currentNode": "a", "conditions": conditions}
        body = {"status": {**status, "lastRefreshTimestamp": last}}
        await sandbox.client.patch(resources.NODE_REFRESHES, name, body, subresource="status")

    replica = await start(sandbox)

    await until_status(sandbox, "Succeeded", name="old", progress="2/3")
    status = await until_status(sandbox, "Idle", name="new")
    assert "currentNode" not in status
    assert [each["type"] for each in status["conditions"]] == [
        "UpToDate",
        "Ready",
        "Progressing",
        "Degraded",
    ]
    due = (yesterday + timedelta(days=3)).replace(microsecond=0)
    assert parse_time(status["nextRefreshTimestamp"]) == due
    assert {it.finalizers for it in await sandbox.client.list(REFRESHES)} == {("test/kept",)}
    assert cordons(replica) == ["b", "c"]
    assert (await a.get()).cordoned


async def test_under_a_crd_that_cannot_store_a_cycle_no_node_is_touched(sandbox):
    await add_nodes(sandbox, "a", "b")
    ours = chart.find(
        sandbox.manifests, "CustomResourceDefinition", f"{REFRESHES.plural}.stable.example.com"
    )
    older = copy.deepcopy(ours)
    schema = older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["status"]["properties"]["cycle"]
    await apply_refresh(sandbox)

    async def stores_a_cycle():
        body = {"status": {"cycle": {"id": "probe", "began": "2026-01-01T00:00:00Z"}}}
        # In the instant that /status returns, the API server panics on it and drops the connection.
        with suppress(NotFoundError, UnreachableError):
            await sandbox.client.patch(REFRESHES, "workers", body, subresource="status")
        return "cycle" in await status_of(sandbox)

    async def drops_a_cycle():
        return not await stores_a_cycle()

    try:
        await sandbox.apply(older)
        await eventually(drops_a_cycle)
        replica = await start(sandbox)
        await sandbox.event("workers", "OutdatedCRD", "crds.enabled=true")
        del older["spec"]["versions"][0]["subresources"]  # As the original's has none.
        await sandbox.apply(older)
        await sandbox.event("workers", "OutdatedCRD", "lacks the status subresource")
        assert not replica.proxy.writes("/nodes/")
        replica.kill()
    finally:
        await sandbox.apply(ours)
        await eventually(stores_a_cycle)


async def test_the_examples_are_accepted_and_their_jobs_get_a_pod(sandbox):
    await add_nodes(sandbox, "a", "b", labels={"llm-plan": "free"})
    for name in ("drain.yaml", "delete.yaml"):
        await sandbox.apply(example(name))
        await sandbox.delete(example(name))
    for name, template in (("job", "prune-images"), ("reboot", "reboot")):
        await sandbox.install(example(f"values-{name}.yaml"))
        assert chart.find(sandbox.manifests, "PodTemplate", template)
        manifest = example(f"{name}.yaml")
        await sandbox.apply(manifest)
        await sandbox.delete(manifest)

    await start(sandbox)
    del manifest["spec"]["window"]
    await sandbox.apply(manifest)

    (pod, *_) = await eventually(lambda: sandbox.kubelets.find(node="a"))
    spec = (await sandbox.client.get(resources.PODS, pod.name, namespace=JOBS))["spec"]
    assert spec["hostPID"]
    assert "volumes" not in spec
    assert (await until_step(sandbox, "a", "Acting")).spec.action.expect_reboot


async def test_a_switch_adds_permissions_and_changes_nothing_else(sandbox):
    async def added(values):
        rendered = await chart.render(sandbox.plane.binaries, values)
        return [each for each in rendered if each not in sandbox.manifests]

    role, binding = await added(example("values-delete.yaml"))
    assert role["rules"] == [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["delete"]}]
    assert binding["kind"] == "ClusterRoleBinding"
    kinds = {each["kind"]: each for each in await added(example("values-job.yaml"))}
    assert kinds.keys() == {"Namespace", "PodTemplate", "ResourceQuota", "Role", "RoleBinding"}
    assert kinds["Namespace"]["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert "nodekeeper-jobs" not in json.dumps(sandbox.manifests)

    (deployment,) = await added(example("values-reserved.yaml"))
    assert deployment["spec"]["template"]["spec"]["nodeSelector"]["llm-plan"] == "reserved"

    for values, hint in (
        ({"config": {"jobNamespace": "nodekeeper"}, "actions": {"job": {"enabled": True}}}, "own"),
        ({"actions": {"job": {"templates": {"reboot": {"containers": []}}}}}, "spec"),
    ):
        with pytest.raises(NodekeeperError, match=hint):
            await added({"node-refresh": values})


@pytest.mark.parametrize("name", ["POD_NAMESPACE", "CONTROLLER_NAMESPACE", "OPERATOR_NAMESPACE"])
def test_the_namespace_has_three_names_and_jobs_may_not_share_it(name):
    assert Settings.from_env({name: "ops"}).pod_namespace == "ops"
    with pytest.raises(UsageError, match="JOB_NAMESPACE='ops'"):
        Settings.from_env({name: "ops", "JOB_NAMESPACE": "ops"})
