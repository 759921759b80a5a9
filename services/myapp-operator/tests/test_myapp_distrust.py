"""What admission, other clocks and odd objects do to the operator."""

import itertools
import json

import pytest

from myapp_operator.webhooks.certificates import Keyring
from myapp_operator_builders import (
    CONTROLLER_ONLY,
    FINALIZER,
    SERVICE,
    bundles,
    condition,
    container,
    deployment_of,
    edit,
    edit_spec,
    new_keyring,
    reports,
    secret_data,
    served_by,
    set_bundles,
    until,
)
from myapp_operator_meddler import meddling
from nodekeeper_common.api.client import Patch
from nodekeeper_common.api.resources import DEPLOYMENTS, MY_APPS
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.proxy import Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock

UNDONE = "WriteUndone"


@pytest.fixture
async def meddler(sandbox, tmp_path):
    await sandbox.kubelets.add("worker")
    async with meddling(sandbox, tmp_path) as meddler:
        yield meddler


def real_writes(replica, path):
    writes = replica.proxy.writes(path)
    return [each for each in writes if "dryRun" not in each.path and each.status < 300]


async def rests(replica, path):
    count = len(replica.proxy.writes(path))
    await consistently(lambda: len(replica.proxy.writes(path)) == count, seconds=0.5)


async def test_writes_that_are_adjusted_differently_each_time_settle(sandbox, meddler):
    stamps = map(str, itertools.count())

    def mirror_and_stamp(new, _):
        main = container(new)
        main["image"] = "mirror.test/" + main["image"].removeprefix("mirror.test/")
        env = main.setdefault("env", [])
        if not any(each["name"] == "STAMP" for each in env):
            env.append({"name": "STAMP", "value": next(stamps)})
        new["spec"]["replicas"] = min(new["spec"]["replicas"], 2)

    meddler.always_adjusted = {
        "deployments": mirror_and_stamp,
        "services": lambda new, _: new["spec"]["selector"].update(stamp=next(stamps)),
        "myapps/status": lambda new, _: condition(new).update(message=next(stamps)),
    }
    operator = await sandbox.start(SERVICE, env=CONTROLLER_ONLY)
    await sandbox.apply(objects.my_app("web", envVars={"A": "1"}))
    await reports(sandbox, "web", "RolledOut")
    await sandbox.event("web", "Adjusted", "containers[app].image")
    await edit_spec(sandbox, "web", image="example.test/app:2", envVars={"A": "2"})
    await reports(sandbox, "web", "RolledOut")
    rolled = await sandbox.read(deployment_of("web"))
    assert container(rolled)["image"] == "mirror.test/example.test/app:2"
    await edit_spec(sandbox, "web", replicas=3)
    assert (await reports(sandbox, "web", "RolledOut"))["status"]["readyReplicas"] == 2
    assert container(await sandbox.read(deployment_of("web"))) == container(rolled)
    await rests(operator, "/myapps|/deployments|/services")
    assert len(real_writes(operator, "/deployments|/services")) == 4

    operator.kill()
    again = await sandbox.start(SERVICE, env=CONTROLLER_ONLY)
    await eventually(lambda: again.metric("myapp_reconcile_total", result="success"))
    assert not again.proxy.writes("/deployments|/services")

    # As after an upgrade: the image comes back unchanged, and no adjustment is stored for it.
    again.kill()
    await edit(sandbox, MY_APPS, "web", {"status": {"adjustments": None}}, subresource="status")
    await sandbox.start(SERVICE, env=CONTROLLER_ONLY)
    await until(sandbox, objects.my_app("web"), lambda app: "adjustments" in app["status"])
    await reports(sandbox, "web", "RolledOut")
    assert not await sandbox.events("web", UNDONE)


async def test_an_undone_write_to_a_child_is_never_reported_as_done(sandbox, meddler):
    operator = await sandbox.start(SERVICE, env=CONTROLLER_ONLY)
    await sandbox.apply(objects.my_app("web"))
    await reports(sandbox, "web", "RolledOut")
    stamps = map(str, itertools.count())

    def keep_the_image(new, old):
        if old and container(old)["image"] != container(new)["image"] != "by-hand:1":
            container(new)["image"] = container(old)["image"]
        new["spec"]["template"]["metadata"]["annotations"] = {"stamp": next(stamps)}

    meddler.always_adjusted["deployments"] = keep_the_image
    await edit_spec(sandbox, "web", image="example.test/app:2", replicas=2)
    app = await reports(sandbox, "web", UNDONE)
    assert "containers[app].image of Deployment web-deployment" in condition(app)["message"]
    assert (await sandbox.event("web", UNDONE))["type"] == "Warning"
    await eventually(lambda: operator.proxy.writes("dryRun"))
    assert len(real_writes(operator, "/deployments/")) == 1
    assert not await sandbox.events("web", "Updated")
    meddler.always_adjusted.clear()
    await reports(sandbox, "web", "RolledOut")

    meddler.always_adjusted["deployments"] = keep_the_image
    patch = {
        "spec": {"template": {"spec": {"containers": [{"name": "app", "image": "by-hand:1"}]}}}
    }
    await edit(sandbox, DEPLOYMENTS, "web-deployment", patch, how=Patch.STRATEGIC)
    await reports(sandbox, "web", UNDONE)

    meddler.always_adjusted["deployments"] = lambda new, _: new["metadata"].update(
        name=f"x{next(stamps)}"
    )
    await sandbox.apply(objects.my_app("renamed"))
    assert "metadata.name" in condition(await reports(sandbox, "renamed", UNDONE))["message"]
    assert len(await sandbox.client.list(DEPLOYMENTS, namespace="default")) == 1


async def test_an_undone_finalizer_or_status_is_a_warning_and_the_pods_run(sandbox, meddler):
    meddler.always_adjusted = {
        "myapps": lambda new, _: new["metadata"].pop("finalizers", None),
        "myapps/status": lambda new, _: new.pop("status"),
    }
    operator = await sandbox.start(SERVICE, env=CONTROLLER_ONLY)
    await sandbox.apply(objects.my_app("web"))

    for what in (FINALIZER, "the status"):
        assert (await sandbox.event("web", UNDONE, what))["type"] == "Warning"
    await until(sandbox, deployment_of("web"), lambda found: found["status"].get("readyReplicas"))
    assert not await sandbox.events("web", "RolledOut")
    assert not await operator.metric("myapp_reconcile_total", result="success")
    meddler.always_adjusted.clear()
    assert (await reports(sandbox, "web", "RolledOut"))["metadata"]["finalizers"] == [FINALIZER]


async def test_the_secret_and_the_bundles_are_not_fought_over(sandbox, meddler):
    replica = await sandbox.start(SERVICE, "webhook")
    first = Keyring.read(await secret_data(sandbox))

    async def restored():
        return await bundles(sandbox) == {first.bundle}

    # It writes the same bundle three times, counting the first, and then gives way.
    theirs = first.bundle + new_keyring().data()["tls.crt"]
    for _ in range(2):
        await set_bundles(sandbox, theirs)
        await eventually(restored)
    await set_bundles(sandbox, theirs)
    await rests(replica, "webhookconfigurations")
    assert await bundles(sandbox) == {theirs}
    await set_bundles(sandbox, b"")
    await eventually(lambda: "keeps undoing our change to the caBundle" in replica.output())

    meddler.always_adjusted["secrets"] = lambda new, old: new.update(data=old["data"])
    move_clock(replica, days=70)
    await eventually(lambda: "admission undid our change to the Secret" in replica.output())
    assert len(replica.logs("wrote the certificate Secret")) == 1
    assert await served_by(replica, first.bundle) == first.serving.certificate
    assert (await replica.get("/readyz/webhooks"))[0] == 200


async def test_replicas_whose_clocks_are_years_apart_agree_on_a_valid_certificate(
    sandbox, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(
        "import datetime, os\n"
        "from nodekeeper_common import clock\n"
        "true, off = clock.utc_now, datetime.timedelta(days=int(os.environ['DAYS_OFF']))\n"
        "clock.utc_now = lambda: true() + off\n"
    )
    replicas = [
        await sandbox.start(SERVICE, "webhook", env={"PYTHONPATH": str(tmp_path), "DAYS_OFF": days})
        for days in ("4000", "-400")
    ]

    keyring = Keyring.read(await secret_data(sandbox))
    for each in replicas:
        assert await served_by(each, keyring.bundle) == keyring.serving.certificate
        await rests(each, "/secrets|webhookconfigurations")
    assert [len(each.logs("wrote the certificate Secret")) for each in replicas] == [1, 0]


async def test_an_odd_status_and_a_broken_watch_harm_nothing_else(sandbox):
    await sandbox.kubelets.add("worker")
    await sandbox.apply(objects.my_app("dated"))
    ready = {"type": "Ready", "status": "False", "lastTransitionTime": "9999-12-31T23:59:59-23:00"}
    dated = {"lastUpdated": "0000", "observedGeneration": 2**62, "conditions": [ready]}
    await edit(sandbox, MY_APPS, "dated", {"status": dated}, subresource="status")
    # The schema keeps such a status out, but an earlier CRD may have let it in.
    crd = chart.find(sandbox.manifests, "CustomResourceDefinition", "myapps.example.com")
    loose = json.loads(json.dumps(crd))
    status = loose["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    status["properties"]["readyReplicas"] = {"x-kubernetes-int-or-string": True}
    await sandbox.apply(objects.my_app("odd"))

    async def spoil():
        flags = ("--subresource=status", "--type=merge", '-p={"status": {"readyReplicas": "many"}}')
        return not (await sandbox.kubectl("patch", "myapp/odd", *flags)).returncode

    try:
        await sandbox.apply(loose)
        await eventually(spoil)
        operator = await sandbox.start(SERVICE)
        await sandbox.event("odd", "UnreadableStatus", "status.readyReplicas")
        for name in ("odd", "dated"):
            await reports(sandbox, name, "RolledOut")
    finally:
        await sandbox.apply(crd)

    operator.proxy.inject(Fail(500), method="GET|WATCH", path="/pods")
    operator.proxy.close_watches("/pods")

    async def shows_the_trouble():
        return "cannot watch pods" in (await operator.get("/readyz"))[1]

    await eventually(shows_the_trouble)
    probe = chart.container_of(sandbox.manifests, SERVICE)["readinessProbe"]["httpGet"]["path"]
    assert await operator.get(probe) == (200, "ok\n")
    assert "resources" in (await sandbox.apply(objects.my_app("new")))["spec"]
