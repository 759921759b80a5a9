"""The controller against the real API server."""

import asyncio
import json
import socket

import pytest

from myapp_operator_builders import (
    CONTROLLER_ONLY,
    EXAMPLES,
    FINALIZER,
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
from nodekeeper_common.api.client import Patch
from nodekeeper_common.api.resources import DEPLOYMENTS, MY_APPS, SERVICES
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.proxy import Before, Drop, Fail
from nodekeeper_sandbox.waiting import consistently, eventually

LABELS = {"app": "web", "managed-by": "myapp-controller"}


@pytest.fixture
async def operator(sandbox):
    await sandbox.kubelets.add("worker")
    return await sandbox.start(SERVICE, env=CONTROLLER_ONLY)


async def running(sandbox, name="web", **spec):
    await sandbox.apply(objects.my_app(name, **spec))
    return await reports(sandbox, name, "RolledOut", "Running")


def owner_of(app):
    return {
        "apiVersion": "example.com/v1",
        "kind": "MyApp",
        "name": app["metadata"]["name"],
        "uid": app["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }


async def assert_a_restart_writes_nothing(sandbox, operator, apps):
    operator.kill()
    again = await sandbox.start(SERVICE, env=CONTROLLER_ONLY)

    async def looked_at_all():
        return (await again.metric("myapp_reconcile_total", result="success") or 0) >= apps

    await eventually(looked_at_all)
    await consistently(lambda: not again.proxy.writes(), seconds=0.5)


async def test_every_field_reaches_the_children_and_leaves_them_again(sandbox, operator):
    app = await running(sandbox)
    assert app["metadata"]["finalizers"] == [FINALIZER]
    assert (app["status"]["readyReplicas"], app["status"]["observedGeneration"]) == (1, 1)
    assert app["status"]["lastUpdated"]
    assert condition(app, "Progressing")["status"] == "False"
    plain, service = await sandbox.read(deployment_of("web")), await sandbox.read(service_of("web"))
    for child in (plain, service):
        assert child["metadata"]["ownerReferences"] == [owner_of(app)]
    assert plain["spec"]["selector"] == {"matchLabels": LABELS}
    assert plain["spec"]["template"]["metadata"]["labels"] == LABELS
    assert pod_spec(plain)["automountServiceAccountToken"] is False
    assert (service["spec"]["type"], service["spec"]["selector"]) == ("ClusterIP", LABELS)
    assert [(port["port"], port["targetPort"]) for port in service["spec"]["ports"]] == [(80, 80)]

    everything = {
        "port": 8080,
        "healthPath": "/up",
        "envVars": {"B": "2", "A": "1 🙂", "EMPTY": ""},
        "resources": {"cpu": "0.5", "memory": "1024Mi", "memoryLimit": 2**31},
        "scheduling": {
            "nodeSelector": {"disk": "ssd"},
            "priorityClass": "high",
            "schedulerName": "other",
        },
    }
    await edit_spec(sandbox, "web", image="example.test/app:2", replicas=2, **everything)
    full = await until(sandbox, deployment_of("web"), lambda found: found["spec"]["replicas"] == 2)
    main, pod = container(full), pod_spec(full)
    assert main["image"] == "example.test/app:2"
    assert main["env"] == [
        {"name": "A", "value": "1 🙂"},
        {"name": "B", "value": "2"},
        {"name": "EMPTY"},
    ]
    assert main["resources"] == {
        "requests": {"cpu": "500m", "memory": "1Gi"},
        "limits": {"memory": "2147483648"},
    }
    assert main["ports"][0]["containerPort"] == 8080
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert main[probe]["httpGet"] == {"path": "/up", "port": 8080, "scheme": "HTTP"}
    assert (pod["nodeSelector"], pod["priorityClassName"]) == ({"disk": "ssd"}, "high")
    assert pod["schedulerName"] == "other"
    stuck = await reports(sandbox, "web", "Refused")
    assert "no PriorityClass with name high" in condition(stuck)["message"]
    ports = (await sandbox.read(service_of("web")))["spec"]["ports"]
    assert [(port["port"], port["targetPort"]) for port in ports] == [(80, "http")]
    assert sum(each.status == 200 for each in operator.proxy.writes("/deployments/")) == 1

    await edit_spec(sandbox, "web", image=objects.IMAGE, replicas=1, **dict.fromkeys(everything))
    await until(sandbox, deployment_of("web"), lambda found: found["spec"] == plain["spec"])
    await reports(sandbox, "web", "RolledOut", "Running")
    await assert_a_restart_writes_nothing(sandbox, operator, apps=1)


async def test_edits_are_repaired_while_what_others_own_stays(sandbox, operator):
    app = await running(sandbox, envVars={"A": "1"}, resources={"cpu": "100m"})
    theirs = {
        "metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}},
        "spec": {
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "automountServiceAccountToken": True,
            "containers": [
                {"name": "sidecar", "image": "proxy:1", "env": [{"name": "THEIRS"}]},
                {
                    "name": "app",
                    "image": "other:1",
                    "env": [{"name": "ROGUE", "value": "x"}],
                    "resources": {"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}},
                },
            ],
        },
    }
    loosened = [{**owner_of(app), "controller": False, "blockOwnerDeletion": False}]
    metadata = {"labels": None, "ownerReferences": loosened}
    patch = {"metadata": metadata, "spec": {"replicas": 3, "template": theirs}}
    await edit(sandbox, DEPLOYMENTS, "web-deployment", patch, how=Patch.STRATEGIC)
    ports = [{"name": "http", "port": 81}, {"name": "metrics", "port": 9090}]
    spec = {"type": "NodePort", "selector": {"extra": "x"}, "ports": ports}
    await edit(sandbox, SERVICES, "web-service", {"metadata": {"labels": None}, "spec": spec})

    fixed = await until(sandbox, deployment_of("web"), lambda found: found["spec"]["replicas"] == 1)
    assert fixed["metadata"]["labels"] == LABELS
    assert fixed["metadata"]["ownerReferences"] == [owner_of(app)]
    assert container(fixed)["image"] == objects.IMAGE
    assert container(fixed)["env"] == [{"name": "A", "value": "1"}]
    assert container(fixed)["resources"] == {
        "requests": {"cpu": "100m"},
        "limits": {"memory": "1Gi"},
    }
    assert pod_spec(fixed)["automountServiceAccountToken"] is False
    assert pod_spec(fixed)["containers"][0]["env"] == [{"name": "THEIRS"}]
    assert pod_spec(fixed)["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert fixed["spec"]["template"]["metadata"]["annotations"] == theirs["metadata"]["annotations"]
    service = await until(sandbox, service_of("web"), lambda it: it["spec"]["type"] == "ClusterIP")
    assert service["spec"]["selector"] == LABELS
    assert {port["name"]: port["port"] for port in service["spec"]["ports"]} == {
        "http": 80,
        "metrics": 9090,
    }

    for child in (fixed, service):
        await sandbox.delete(child)
        uid = child["metadata"]["uid"]
        await until(sandbox, child, lambda found, uid=uid: found["metadata"]["uid"] != uid)


async def test_what_the_original_controller_left_is_adopted_in_place(sandbox):
    await sandbox.kubelets.add("worker")
    stored = json.loads("""{
      "metadata": {"name": "web", "finalizers": ["myapps.example.com/finalizer"]},
      "spec": {"replicas": 1, "image": "nginx:latest", "envVars": null, "resources": null,
               "scheduling": {"nodeSelector": null, "priorityClass": null, "schedulerName": null}}
    }""")
    status = json.loads("""{"status": {
      "state": "Running", "observedGeneration": 1, "lastUpdated": "2025-01-02T03:04:05.678+00:00",
      "conditions": [{"type": "Ready", "status": "True", "reason": "ReconcileSuccess",
                      "message": "done", "lastTransitionTime": "2025-01-02T03:04:05.678+00:00"}]
    }}""")
    app = await sandbox.client.create(MY_APPS, stored, namespace="default")
    await edit(sandbox, MY_APPS, "web", status, subresource="status")
    main = {"name": "app", "image": "nginx:1", "env": [{"name": "STALE", "value": "x"}]}
    pod = {"containers": [main], "nodeSelector": {"stale": "x"}}
    template = {"metadata": {"labels": LABELS}, "spec": pod}
    originals = [
        deployment_of("web")
        | {"spec": {"selector": {"matchLabels": LABELS}, "template": template}},
        service_of("web") | {"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}},
    ]
    for each in originals:
        each["metadata"]["ownerReferences"] = [owner_of(app)]
    before = [await sandbox.apply(each) for each in originals]

    operator = await sandbox.start(SERVICE, env=CONTROLLER_ONLY)

    await reports(sandbox, "web", "RolledOut", "Running")
    deployment, service = after = [await sandbox.read(each) for each in originals]
    assert [each["metadata"]["uid"] for each in after] == [it["metadata"]["uid"] for it in before]
    assert container(deployment)["image"] == "nginx:latest"
    assert "env" not in container(deployment)
    assert "nodeSelector" not in pod_spec(deployment)
    assert service["spec"] == {**before[1]["spec"], "selector": LABELS}
    await assert_a_restart_writes_nothing(sandbox, operator, apps=1)


async def test_a_stranger_with_a_childs_name_is_reported_and_never_touched(sandbox, operator):
    ports = {"spec": {"ports": [{"port": 5432}]}}
    strangers = [objects.deployment("web-deployment", 0), service_of("db") | ports]
    for each in strangers:
        await sandbox.apply(each)
    for name, taken in (("web", "Deployment web-deployment"), ("db", "Service db-service")):
        await sandbox.apply(objects.my_app(name))
        app = await reports(sandbox, name, "NameClash", "Pending")
        assert taken in condition(app)["message"]
        assert (await sandbox.event(name, "NameClash", taken))["type"] == "Warning"

    await sandbox.delete(objects.my_app("db"))
    await gone(sandbox, objects.my_app("db"))
    assert not operator.proxy.writes("/web-deployment|/db-service")
    assert await sandbox.read(service_of("db"))

    await sandbox.delete(strangers[0])
    await reports(sandbox, "web", "RolledOut", "Running")


async def test_a_myapp_that_cannot_run_says_why_and_changes_nothing(sandbox, operator):
    await sandbox.apply(objects.my_app("web", resources={"memory": "lots"}))
    await sandbox.apply(objects.my_app("9.lives"))

    for name, cause in (("web", "spec.resources.memory 'lots'"), ("9.lives", "metadata.name")):
        app = await reports(sandbox, name, "InvalidSpec", "Pending")
        assert cause in condition(app)["message"]
        assert "finalizers" not in app["metadata"]
        await sandbox.event(name, "InvalidSpec", cause)
    assert not operator.proxy.writes("/deployments|/services")

    await edit_spec(sandbox, "web", resources={"memory": "1Gi"})
    await reports(sandbox, "web", "RolledOut", "Running")


async def test_the_status_says_why_pods_are_not_ready(sandbox, operator):
    kubelets = sandbox.kubelets
    kubelets.decree(Fate.PULL_ERROR, lambda pod: pod.images["app"] == "typo:1")
    await sandbox.apply(objects.my_app("web", image="typo:1"))
    await sandbox.apply(objects.my_app("picky", scheduling={"nodeSelector": {"disk": "tape"}}))

    app = await reports(sandbox, "web", "ImagePullBackOff", "Pending")
    assert "cannot pull the image typo:1" in condition(app)["message"]
    table = (await sandbox.kubectl("get", "ma", "web")).stdout.split()
    assert table[:6] == ["NAME", "STATE", "READY", "REASON", "IMAGE", "AGE"]
    assert table[6:11] == ["web", "Pending", "False", "ImagePullBackOff", "typo:1"]
    app = await reports(sandbox, "picky", "Unschedulable", "Pending")
    assert "didn't match" in condition(app)["message"]

    await edit_spec(sandbox, "web", image=objects.IMAGE)
    await reports(sandbox, "web", "RolledOut", "Running")
    for fate, reason in ((Fate.CRASH_LOOP, "CrashLoopBackOff"), (Fate.UNREADY, "PodsNotReady")):
        decree = kubelets.decree(fate)
        app = await reports(sandbox, "web", reason, "Degraded")
        assert app["status"]["readyReplicas"] == 0
        decree.lift()
        await reports(sandbox, "web", "RolledOut", "Running")


async def test_the_status_names_a_quota_that_refuses_pods_or_children(sandbox, operator):
    hard = {"pods": "0", "services": "0"}
    quota = objects.manifest("v1", "ResourceQuota", "tight", spec={"hard": hard})
    await sandbox.apply(quota)
    await until(sandbox, quota, lambda found: found["status"].get("used"))

    await sandbox.apply(objects.my_app("web"))

    app = await reports(sandbox, "web", "QuotaExceeded", "Pending")
    assert "web-service" in condition(app)["message"]
    refused = {"error_type": "refused", "namespace": "default"}
    await eventually(lambda: operator.metric("myapp_errors_total", **refused))
    assert await operator.metric("myapp_reconcile_total", name="web", result="error")
    await sandbox.apply(quota | {"spec": {"hard": {"pods": "0"}}})
    app = await until(sandbox, app, lambda found: "pods=1" in condition(found)["message"])
    assert condition(app)["reason"] == "QuotaExceeded"


async def test_a_myapp_is_not_ready_while_a_failing_webhook_keeps_its_child_away(sandbox, operator):
    await running(sandbox)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]}
        webhook = {
            "name": "policy.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}"},
            "rules": [{**rule, "operations": ["CREATE"]}],
        }
        kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
        policy = await sandbox.apply(objects.manifest(*kind, "policy", webhooks=[webhook]))

        async def in_force():
            probe = json.dumps(objects.deployment("probe", 0))
            flags = ("--dry-run=server", "--validate=false", "-f", "-")
            return "failed calling" in (await sandbox.kubectl("create", *flags, stdin=probe)).stderr

        await eventually(in_force)
        await sandbox.delete(deployment_of("web"))

        app = await reports(sandbox, "web", "Refused", "Degraded")
        assert "policy.example.test" in condition(app)["message"]
        await sandbox.delete(policy)
    await reports(sandbox, "web", "RolledOut", "Running")


@pytest.mark.forbidden
async def test_a_myapp_says_so_when_the_operator_may_not_write_its_child(sandbox, operator):
    roles = (each for each in sandbox.manifests if each["kind"] == "ClusterRole")
    role = next(each for each in roles if each["metadata"]["name"].endswith(SERVICE))
    rules = [
        rule | {"verbs": ["get", "list", "watch"]} if rule["resources"] == ["services"] else rule
        for rule in role["rules"]
    ]
    account = f"--as=system:serviceaccount:nodekeeper:{SERVICE}"

    async def may_create(answer):
        return (await sandbox.kubectl("auth", "can-i", "create", "svc", account)).stdout == answer

    try:
        await sandbox.apply(role | {"rules": rules})
        await eventually(lambda: may_create("no\n"))
        await sandbox.apply(objects.my_app("web"))

        app = await reports(sandbox, "web", "Refused", "Pending")
        assert "missing permission" in condition(app)["message"]
    finally:
        await sandbox.apply(role)
    await reports(sandbox, "web", "RolledOut", "Running")


@pytest.mark.slow
async def test_kubectl_and_an_autoscaler_treat_a_myapp_like_a_built_in_kind(sandbox, operator):
    async def kubectl(*arguments):
        done = await sandbox.kubectl(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    wait = ("wait", "--for=condition=Ready", "myapp/hello")
    await sandbox.apply(objects.manifest("v1", "ServiceAccount", "shop"))
    await kubectl("apply", "-f", f"{EXAMPLES}/minimal.yaml", "-f", f"{EXAMPLES}/full.yaml")
    await kubectl(*wait, "myapp/shop", "--timeout=60s")
    explained = await kubectl("explain", "myapp.spec")
    assert "replicas\t<integer> -required-" in explained
    assert "<no description>" not in explained

    # While the operator can't write, the last generation's Ready must not satisfy the wait.
    stalled = operator.proxy.inject(Fail(503), method="PATCH")
    held = sandbox.kubelets.decree(Fate.UNREADY, lambda pod: pod.images["app"] == "nginx:1.28")
    await edit_spec(sandbox, "hello", image="nginx:1.28")
    assert "timed out" in (await sandbox.kubectl(*wait, "--timeout=1s")).stderr
    stalled.lift()
    app = await reports(sandbox, "hello", "RollingOut", "Running")
    assert (condition(app)["status"], condition(app, "Progressing")["status"]) == ("False", "True")
    held.lift()

    await kubectl("scale", "myapp/hello", "--replicas=3")
    await kubectl(*wait, "--timeout=60s")
    scale = json.loads(
        await sandbox.client.request("GET", MY_APPS.path("default", "hello", "scale"))
    )
    assert scale["status"] == {"replicas": 3, "selector": "app=hello,managed-by=myapp-controller"}
    for count in (0, 101):
        assert (await sandbox.kubectl("scale", "myapp/hello", f"--replicas={count}")).returncode

    try:
        await kubectl("apply", "-f", f"{EXAMPLES}/autoscaler.yaml")
        await until(sandbox, app, lambda found: found["status"]["readyReplicas"] == 4)
    finally:
        await sandbox.delete(objects.manifest("autoscaling/v2", "HorizontalPodAutoscaler", "hello"))


async def test_the_finalizer_holds_until_the_children_are_gone_and_then_the_series_go(
    sandbox, operator
):
    app = await running(sandbox)
    for kind in ("deployment", "service"):
        labels = {"resource_type": kind, "namespace": "default"}
        assert await operator.metric("myapp_managed_resources_total", **labels) == 1
    await eventually(lambda: operator.metric("myapp_reconcile_duration_seconds_count", name="web"))
    assert await operator.metric("myapp_active_reconciles", namespace="default") is not None
    assert await operator.metric("myapp_controller_info", git_commit="unknown") == 1
    assert [await operator.get(path) for path in ("/health", "/ready")] == [(200, "ok\n")] * 2
    await edit(sandbox, SERVICES, "web-service", {"metadata": {"finalizers": ["example.com/hold"]}})

    await sandbox.delete(app)

    await gone(sandbox, deployment_of("web"))
    held = await reports(sandbox, "web", "Terminating")
    assert "example.com/hold" in condition(held)["message"]
    await edit(sandbox, SERVICES, "web-service", {"metadata": {"finalizers": None}})
    await gone(sandbox, app)

    async def no_series_left():
        return not [each for each in await operator.samples() if "namespace" in each.labels]

    await eventually(no_series_left)


async def test_an_orphaning_delete_leaves_the_children_even_behind_a_stale_cache(sandbox, operator):
    await asyncio.gather(*(running(sandbox, name) for name in ("seen", "missed", "front")))
    await sandbox.kubectl("delete", "myapp/seen", "--cascade=orphan")
    await sandbox.kubectl("delete", "myapp/front", "--cascade=foreground")
    assert not await sandbox.read(deployment_of("front"))

    # With stale caches, the operator sees a MyApp without `orphan`, and children that it owns.
    operator.proxy.silence_watches("/deployments|/services")
    blind = operator.proxy.inject(Fail(503), method="GET", path="/missed-")
    await sandbox.client.delete(MY_APPS, "missed", namespace="default", propagation="Orphan")
    await eventually(lambda: operator.proxy.writes("/missed-deployment"))
    blind.lift()
    await gone(sandbox, objects.my_app("missed"))

    for name in ("seen", "missed"):
        for child in (deployment_of(name), service_of(name)):
            assert "ownerReferences" not in (await sandbox.read(child))["metadata"]


@pytest.mark.slow
async def test_lost_answers_and_a_competing_write_lose_nothing(sandbox, operator):
    proxy = operator.proxy
    for path in ("/myapps/web$", "/deployments$", "/services$", "/status$"):
        proxy.inject(Drop(applied=True), method="POST|PATCH", path=path, times=1)
    await running(sandbox)

    async def add_sidecar():
        pod = {"spec": {"containers": [{"name": "sidecar", "image": "proxy:1"}]}}
        patch = {"spec": {"template": pod}}
        await edit(sandbox, DEPLOYMENTS, "web-deployment", patch, how=Patch.STRATEGIC)

    proxy.inject(Before(add_sidecar), method="PATCH", path="/deployments/", times=1)
    await edit_spec(sandbox, "web", image="example.test/app:2")
    await reports(sandbox, "web", "RolledOut")
    containers = pod_spec(await sandbox.read(deployment_of("web")))["containers"]
    assert {each["image"] for each in containers} == {"example.test/app:2", "proxy:1"}

    # Children that no cache has shown are still deleted before the finalizer is removed.
    proxy.silence_watches("/deployments|/services")
    proxy.inject(Drop(applied=True), method="POST", path="/deployments$", times=1)
    refused = proxy.inject(Fail(503), method="POST", path="/deployments$")
    await sandbox.apply(objects.my_app("unseen"))
    await eventually(lambda: refused.hits)
    await sandbox.delete(objects.my_app("unseen"))
    await eventually(lambda: proxy.writes("/unseen-deployment"))
    proxy.close_watches()
    await gone(sandbox, objects.my_app("unseen"))
    assert not await sandbox.read(deployment_of("unseen"))


async def test_cleanup_frees_every_myapp_while_the_webhooks_are_down(sandbox):
    operator = await sandbox.start(SERVICE)
    for name in ("stays", "goes"):
        await sandbox.apply(objects.my_app(name))
        await until(sandbox, service_of(name))
    both = {"metadata": {"finalizers": [FINALIZER, "example.com/theirs"]}}
    await edit(sandbox, MY_APPS, "stays", both)
    assert await operator.terminate() == 0
    await sandbox.delete(objects.my_app("goes"))

    done = await sandbox.run(SERVICE, "cleanup")

    assert done.returncode == 0, done.stdout
    assert "left on purpose" in done.stdout
    stays = await sandbox.read(objects.my_app("stays"))
    assert stays["metadata"]["finalizers"] == ["example.com/theirs"]
    assert await sandbox.read(deployment_of("stays"))
    await gone(sandbox, deployment_of("goes"))
    assert not await sandbox.client.find(MY_APPS, "goes", namespace="default")
