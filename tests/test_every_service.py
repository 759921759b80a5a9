"""What all five services have in common, seen from outside."""

import re
import sys
from datetime import timedelta
from importlib import import_module

import pytest

from nodekeeper_common import SERVICES, __version__
from nodekeeper_common.api import resources
from nodekeeper_common.nodes import marks
from nodekeeper_sandbox import chart, objects, processes
from nodekeeper_sandbox.waiting import consistently, eventually
from oos_operator_builders import CLOUD

RUNTIME_METRICS = {
    "controller_runtime_reconcile_total",
    "controller_runtime_reconcile_errors_total",
    "controller_runtime_reconcile_time_seconds_bucket",
    "workqueue_depth",
    "workqueue_retries_total",
    "rest_client_requests_total",
    "leader_election_master_status",
    "nodekeeper_watch_last_contact_timestamp_seconds",
}


async def command(service, *arguments, **env):
    return await processes.run(sys.executable, "-m", service.replace("-", "_"), *arguments, env=env)


@pytest.mark.parametrize("service", SERVICES)
async def test_help_lists_every_setting(service):
    text = (await command(service, "--help")).stdout
    settings = import_module(f"{service.replace('-', '_')}.settings").Settings.describe()
    assert [each.name for each in settings if f"  {each.name}=" not in text] == []
    assert f"default {':9090' if service == 'ds-taint-manager' else ':8080'}" in " ".join(
        text.split()
    )


async def test_version_also_follows_a_subcommand():
    done = await command("oos-operator", "cleanup", "--version")
    assert done.stdout == f"oos-operator {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (
            [],
            {"RECOVERY_THRESHOLD": "1\nminute"},
            r"RECOVERY_THRESHOLD='1\nminute': use a duration",
        ),
        (["--kubeconfig", "/nowhere"], {}, "kubeconfig /nowhere: no such file"),
        (["--kubeconfig=/nowhere", "cleanup"], {}, "kubeconfig /nowhere"),
        (["cleanup", "--kubeconfig=/nowhere"], {}, "kubeconfig /nowhere"),
        (["--metrics-addr", "8080"], {}, "use HOST:PORT"),
        (["--metrics-addr", "TAKEN"], {}, "cannot listen on"),
    ],
)
async def test_a_bad_start_is_one_line_and_touches_nothing(sandbox, arguments, env, cause):
    proxy = await sandbox.proxy()
    arguments = [each.replace("TAKEN", proxy.url.removeprefix("http://")) for each in arguments]
    kubeconfig = await sandbox.kubeconfig("oos-operator", proxy)
    done = await command("oos-operator", *arguments, KUBECONFIG=str(kubeconfig), **env)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert not proxy.requests


@pytest.mark.parametrize("service", SERVICES)
async def test_a_standby_is_ready_writes_nothing_and_takes_over(sandbox, service):
    # Each service has work waiting, and its real writes after the takeover prove that.
    await sandbox.kubelets.add("new", taints=[f"{marks.STARTUP_TAINT}:NoSchedule"])
    await (await sandbox.kubelets.add("dead", taints=[CLOUD])).die(ago=timedelta(hours=1))
    for name in ("a", "b"):
        await sandbox.kubelets.add(name, labels={"pool": "a"})
    await sandbox.apply(objects.node_refresh("workers", {"pool": "a"}))
    await sandbox.apply(objects.my_app("web"))
    held = {"holderIdentity": "another", "leaseDurationSeconds": 600}
    lease = objects.manifest("coordination.k8s.io/v1", "Lease", service, spec=held)
    await sandbox.apply(lease, chart.NAMESPACE)
    replica = await sandbox.start(service, env={"WAIT_FOR_RESTORE": "false"})

    def work():  # Every replica keeps the webhooks' certificates.
        return [w for w in replica.proxy.writes() if not re.search("secrets|webhook", w.path)]

    await eventually(lambda: any("/leases/" in it.path for it in replica.proxy.requests))
    await consistently(lambda: not work(), seconds=0.5)
    assert not await replica.leads()

    await sandbox.apply(lease | {"spec": {"holderIdentity": ""}}, chart.NAMESPACE)
    await eventually(work)
    assert await replica.leads()
    assert {sample.name for sample in await replica.samples()} >= RUNTIME_METRICS
    assert await replica.terminate() == 0
    stored = await sandbox.client.get(resources.LEASES, service, namespace=chart.NAMESPACE)
    assert not stored["spec"]["holderIdentity"]
    for entry in replica.logs():
        assert {"time", "level", "msg"} <= entry.keys()
        assert not any(isinstance(value, dict | list) for value in entry.values())


async def test_an_unreachable_cluster_is_one_line_and_readyz_says_why(sandbox):
    proxy = await sandbox.proxy()
    cut = proxy.cut()
    replica = await sandbox.start("taint-preserver", proxy=proxy, wait=False)
    await eventually(lambda: cut.hits >= 12)

    status, reason = await replica.get("/readyz")
    assert (status, "cannot reach the API server" in reason) == (503, True)
    assert (await replica.get("/healthz"))[0] == 200
    watches = [entry["resource"] for entry in replica.logs("cannot watch; retrying")]
    assert sorted(watches) == ["configmaps", "nodes"]
    cut.lift()
    await replica.ready()


@pytest.mark.forbidden
@pytest.mark.parametrize("verb", ["list", "patch"])
async def test_a_missing_permission_is_named_and_mends_without_a_restart(sandbox, verb):
    role = chart.find(sandbox.manifests, "ClusterRole", "nodekeeper-taint-preserver")
    verbs = [each for each in role["rules"][0]["verbs"] if each != verb]
    machines = [await sandbox.kubelets.add(name) for name in ("a", "b", "c")]
    await sandbox.apply(role | {"rules": [role["rules"][0] | {"verbs": verbs}]})
    try:
        replica = await sandbox.start("taint-preserver", wait=False)

        async def says_why():
            return f'cannot {verb} resource "nodes"' in (await replica.get("/readyz"))[1]

        await eventually(says_why)
        # A thread writes the log, so the line can come after the answer.
        await eventually(lambda: "missing permission" in replica.output())
        assert replica.output().count("missing permission") == 1
    finally:
        await sandbox.apply(role)
    for machine in machines:
        await machine.until(lambda node: node.restored)
    await replica.ready()


async def test_cleanup_waits_until_the_controllers_pods_have_stopped(sandbox):
    pod = await sandbox.apply(objects.bare_pod("controller"), chart.NAMESPACE)
    command = [sys.executable, "-m", "oos_operator", "cleanup", "--after-pods", "app=controller"]
    env = {"KUBECONFIG": str(sandbox.plane.kubeconfig), "POD_NAMESPACE": chart.NAMESPACE}
    cleanup = processes.Process(command, sandbox.plane.folder / "cleanup.log", env)
    await eventually(lambda: "waiting for the controller to stop" in cleanup.output())
    assert cleanup.status is None
    await sandbox.delete(pod)
    assert await cleanup.wait() == 0
