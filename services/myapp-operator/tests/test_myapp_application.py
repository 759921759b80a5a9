"""An ordinary application as a MyApp, against the real API server."""

import asyncio
import json

import pytest
import yaml

from myapp_operator_builders import (
    CONTROLLER_ONLY,
    EXAMPLES,
    SERVICE,
    condition,
    container,
    deployment_of,
    edit,
    edit_spec,
    gone,
    pod_spec,
    reports,
    service_of,
    until,
)
from nodekeeper_common.api.resources import DISRUPTION_BUDGETS, EVENTS, INGRESSES, PODS, SERVICES
from nodekeeper_common.errors import ThrottledError
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Fail
from nodekeeper_sandbox.waiting import eventually
from tests.forks import move_clock

BUDGET = objects.manifest("policy/v1", "PodDisruptionBudget", "shop-budget")
INGRESS = objects.manifest("networking.k8s.io/v1", "Ingress", "shop-ingress")
SHOP = yaml.safe_load((EXAMPLES / "full.yaml").read_text())


@pytest.fixture
async def operator(sandbox):
    await sandbox.kubelets.add("worker")
    await sandbox.apply(objects.manifest("v1", "ServiceAccount", "shop"))
    return await sandbox.start(SERVICE, env=CONTROLLER_ONLY)


async def enforce(sandbox, profile):
    namespace = objects.manifest("v1", "Namespace", "default")
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": profile}
    await sandbox.apply(namespace)


async def test_the_full_example_runs_restricted_and_each_field_leaves_again(sandbox, operator):
    await sandbox.apply(objects.my_app("shop"))
    await reports(sandbox, "shop", "RolledOut")
    plain = await sandbox.read(deployment_of("shop"))
    try:
        await enforce(sandbox, "restricted")
        await edit_spec(sandbox, "shop", replicas=2)
        refused = await reports(sandbox, "shop", "Refused")
        assert "spec.security.restricted" in condition(refused)["message"]
        await edit_spec(sandbox, "shop", **SHOP["spec"])
        app = await reports(sandbox, "shop", "RolledOut", "Running")
    finally:
        await enforce(sandbox, "privileged")

    # The API server stores each field just as we expect it.
    assert "adjustments" not in app["status"]
    assert app["status"]["url"] == "https://shop.example.com"
    deployment = await sandbox.read(deployment_of("shop"))
    main, pod = container(deployment), pod_spec(deployment)
    assert (main["command"], main["args"]) == (["shop"], ["serve", "--port", "8080"])
    assert [each["name"] for each in main["env"]] == ["DB_HOST", "DATABASE_URL"]
    assert main["envFrom"] == [
        {"secretRef": {"name": "db"}},
        {"configMapRef": {"name": "settings"}},
    ]
    assert main["resources"]["requests"]["cpu"] == "500m"
    assert main["resources"]["limits"] == {"cpu": "1", "memory": "512Mi"}
    mounts = {each["mountPath"]: each.get("readOnly") for each in main["volumeMounts"]}
    assert mounts == {"/etc/shop": True, "/tmp": None}
    assert (pod["serviceAccountName"], pod["automountServiceAccountToken"]) == ("shop", True)
    assert pod["imagePullSecrets"] == [{"name": "registry"}]
    assert pod["tolerations"] == SHOP["spec"]["scheduling"]["tolerations"]

    await edit(sandbox, DISRUPTION_BUDGETS, "shop-budget", {"spec": {"maxUnavailable": 0}})
    await until(sandbox, BUDGET, lambda found: found["spec"]["maxUnavailable"] == 1)
    await edit(sandbox, INGRESSES, "shop-ingress", {"spec": {"tls": None}})
    ingress = await until(sandbox, INGRESS, lambda found: "tls" in found["spec"])
    assert ingress["spec"]["ingressClassName"] == "nginx"

    await edit_spec(sandbox, "shop", **dict.fromkeys(SHOP["spec"]) | objects.my_app("")["spec"])
    await until(sandbox, deployment_of("shop"), lambda found: found["spec"] == plain["spec"])
    await asyncio.gather(gone(sandbox, BUDGET), gone(sandbox, INGRESS))
    assert "url" not in (await reports(sandbox, "shop", "RolledOut"))["status"]
    assert not [each for each in operator.proxy.requests if "/secrets" in each.path]


async def test_the_budget_never_blocks_a_drain_for_good(sandbox, operator):
    async def evict(pod):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        try:
            await sandbox.client.request(
                "POST", PODS.path("default", pod.name, "eviction"), body=body
            )
        except ThrottledError:
            return False
        return True

    await sandbox.apply(objects.my_app("shop", replicas=2, drainSafe=True))
    await reports(sandbox, "shop", "RolledOut")
    theirs = await sandbox.apply(objects.disruption_budget("theirs", "shop", minAvailable=1))
    assert "theirs" in condition(await reports(sandbox, "shop", "BudgetClash"))["message"]
    await gone(sandbox, BUDGET)
    await sandbox.delete(theirs)
    await until(sandbox, BUDGET, lambda found: found["status"]["disruptionsAllowed"])

    first, second = sandbox.kubelets.find(app="shop")
    await sandbox.kubectl("cordon", "worker")
    assert await evict(first)
    await reports(sandbox, "shop", "Unschedulable", "Degraded")
    await until(sandbox, objects.my_app("shop"), lambda app: app["status"]["readyReplicas"] == 1)
    assert not await evict(second)

    async def evicts_later():
        """Nothing shows when the operator has begun to count, so the clock moves more than once."""
        move_clock(operator, minutes=15)
        return await evict(second)

    await eventually(evicts_later)
    assert (await sandbox.event("shop", "BudgetLoosened"))["type"] == "Warning"
    await sandbox.kubectl("uncordon", "worker")
    await until(sandbox, BUDGET, lambda found: found["spec"]["maxUnavailable"] == 1)


async def test_old_pods_keep_their_traffic_while_a_new_port_rolls_out(sandbox, operator):
    await sandbox.apply(objects.my_app("shop"))
    await reports(sandbox, "shop", "RolledOut")
    (old,) = sandbox.kubelets.find(app="shop")
    crashing = sandbox.kubelets.decree(Fate.CRASH_LOOP, lambda pod: pod.uid != old.uid)
    await edit_spec(sandbox, "shop", port=8080)
    await reports(sandbox, "shop", "CrashLoopBackOff")

    (port,) = (await sandbox.read(service_of("shop")))["spec"]["ports"]
    reached = {
        pod["metadata"]["uid"] == old.uid: each["containerPort"]
        for pod in await sandbox.client.list(PODS, labels="app=shop")
        for each in pod["spec"]["containers"][0]["ports"]
        if port["targetPort"] in {each["name"], each["containerPort"]}
    }
    assert reached == {True: 80, False: 8080}

    crashing.lift()
    await until(
        sandbox, service_of("shop"), lambda it: it["spec"]["ports"][0]["targetPort"] == 8080
    )
    writes = operator.proxy.writes("/services/")
    await eventually(lambda: all(each.status for each in writes), "the replies")
    sent = [each.json()["spec"]["ports"][0] for each in writes if each.status == 200]
    assert [each["targetPort"] for each in sent] == ["http", 8080]


async def test_children_without_an_owner_are_taken_back_and_no_pod_rolls(sandbox, operator):
    await sandbox.apply(SHOP)
    await reports(sandbox, "shop", "RolledOut")
    children = (deployment_of("shop"), service_of("shop"), BUDGET, INGRESS)
    before = [await sandbox.read(each) for each in children]
    # The operator sees the children lose their owner, but not the deletion that caused it.
    operator.proxy.silence_watches("/myapps")
    await sandbox.kubectl("delete", "myapp/shop", "--cascade=orphan")
    operator.proxy.close_watches()
    for each in children:
        assert "ownerReferences" not in (await sandbox.read(each))["metadata"]
    await edit(sandbox, SERVICES, "shop-service", {"metadata": {"annotations": None}})

    app = await sandbox.apply(SHOP)

    await reports(sandbox, "shop", "RolledOut")
    for old in before:
        new = await sandbox.read(old)
        assert (new["metadata"]["uid"], new["spec"]) == (old["metadata"]["uid"], old["spec"])
        assert new["metadata"]["ownerReferences"][0]["uid"] == app["metadata"]["uid"]
    await sandbox.event("shop", "Adopted", "Ingress shop-ingress")


async def test_the_status_names_a_missing_secret_and_a_misaimed_autoscaler(sandbox, operator):
    async def is_told(fate, reason, message):
        """The kubelet says this only in an Event."""

        def says_it(app):
            move_clock(operator, minutes=1)
            return message in condition(app)["message"]

        held = sandbox.kubelets.decree(fate)
        await sandbox.apply(objects.my_app("shop", files=files, imagePullSecrets=["registry"]))
        (pod,) = await eventually(lambda: sandbox.kubelets.find(app="shop"))
        about = {"kind": "Pod", "namespace": "default", "name": pod.name, "uid": pod.uid}
        event = {"metadata": {"name": reason.lower()}, "involvedObject": about}
        event |= {"reason": reason, "message": message}
        await sandbox.client.create(EVENTS, event, namespace="default")
        await reports(sandbox, "shop", reason if fate is Fate.IGNORED else fate.value, "Pending")
        await until(sandbox, objects.my_app("shop"), says_it)
        return held

    files = [{"path": "/etc/keys", "secret": "keys"}]
    mount = 'MountVolume.SetUp failed for volume "x" : secret "keys" not found'
    pull = "Unable to retrieve some image pull secrets (registry); attempting to pull the image"
    for held in (
        await is_told(Fate.IGNORED, "FailedMount", mount),
        await is_told(Fate.PULL_ERROR, "FailedToRetrieveImagePullSecret", pull),
    ):
        held.lift()
    await reports(sandbox, "shop", "RolledOut")

    autoscaler = yaml.safe_load((EXAMPLES / "autoscaler.yaml").read_text())
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop-deployment"}
    autoscaler["spec"] |= {"scaleTargetRef": target, "minReplicas": 1}
    await sandbox.apply(autoscaler)
    await reports(sandbox, "shop", "AutoscalerClash", "Running")
    warning = await sandbox.event("shop", "AutoscalerClash", "kind: MyApp, name: shop")
    assert warning["type"] == "Warning"
    await sandbox.delete(autoscaler)
    await reports(sandbox, "shop", "RolledOut")


async def test_only_who_could_create_a_deployment_may_add_a_secret_or_an_account(sandbox):
    operator = await sandbox.start(SERVICE, "webhook")
    rbac = "rbac.authorization.k8s.io"
    grants = []
    for group, api, resource in (
        ("tenants", "example.com", "myapps"),
        ("ops", "apps", "deployments"),
    ):
        rules = [{"apiGroups": [api], "resources": [resource], "verbs": ["get", "create", "patch"]}]
        role = {"apiGroup": rbac, "kind": "Role", "name": group}
        subjects = [{"kind": "Group", "name": group}]
        grants += [
            objects.manifest(f"{rbac}/v1", "Role", group, rules=rules),
            objects.manifest(f"{rbac}/v1", "RoleBinding", group, roleRef=role, subjects=subjects),
        ]

    async def refusal(*groups, **spec):
        who = ["--as=ann", *(f"--as-group={group}" for group in ("tenants", *groups))]
        app = json.dumps(objects.my_app("shop", **spec))
        done = await sandbox.kubectl("apply", "--validate=false", "-f", "-", *who, stdin=app)
        return done.stderr if done.returncode else None

    async def refused(**spec):
        return "'ann' may not" in (await refusal(**spec) or "")

    pull = {"imagePullSecrets": ["db"]}
    try:
        await asyncio.gather(*map(sandbox.apply, grants))
        await eventually(lambda: refused(**pull))
        assert await refusal(envFrom=[{"configMap": "settings"}]) is None
        assert await refused(serviceAccountName="default")
        assert await refusal("ops", **pull) is None
        assert await refusal(replicas=2, **pull) is None
        assert await refused(envFrom=[{"secret": "db"}], **pull)

        operator.proxy.inject(Fail(503), method="POST", path="subjectaccessreviews")
        assert "cannot check who may" in await refusal("ops", serviceAccountName="shop")
    finally:
        await asyncio.gather(*map(sandbox.delete, grants))
