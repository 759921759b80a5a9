import asyncio
import secrets
from contextlib import asynccontextmanager

from nodekeeper_common.api import resources
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.kubelets import PODS
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.e2e.cluster import APPS, PATIENCE, WEB_IMAGE, sh, web_pod

JOBS, POOL = "nodekeeper-jobs", {"pool": "e2e"}
HOST = {
    "name": "host",
    "hostPath": {"path": f"/var/lib/e2e-{secrets.token_hex(4)}", "type": "DirectoryOrCreate"},
}
MOUNTS = [{"name": "host", "mountPath": "/host"}]


def job(script):
    """It runs until the reboot kills it, as one that reboots its own node does."""
    container = {
        "name": "job",
        "image": WEB_IMAGE,
        "command": ["sh", "-c", f"{script} && touch /tmp/done && exec sleep 3600"],
        "readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/done"]}, "periodSeconds": 1},
        "securityContext": {"runAsUser": 0},
        "volumeMounts": MOUNTS,
    }
    pod = {"containers": [container], "volumes": [HOST], "terminationGracePeriodSeconds": 1}
    return {"spec": pod}


TEMPLATES = {"good": job("true"), "bad": job('touch "/host/broken-$NODE_NAME"')}
VALUES = {"node-refresh": {"actions": {"job": {"enabled": True, "templates": TEMPLATES}}}}


def storage():
    pod = web_pod(start_seconds=60, volumes=[HOST])
    (container,) = pod["containers"]
    node_name = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    container["env"].append(node_name)
    container["volumeMounts"] = MOUNTS
    container["command"] = [
        "sh",
        "-c",
        'test ! -e "/host/broken-$NODE_NAME" && exec python /web.py',
    ]
    return objects.daemon_set("storage", **pod)


def bare_replica_set():
    term = {
        "labelSelector": {"matchLabels": {"app": "bare"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    made = objects.deployment("bare", 2, **web_pod(start_seconds=20, affinity=apart))
    return {**made, "kind": "ReplicaSet"}


def rolling_reboot(template, **action):
    action = {"type": "Job", "template": template, "expectReboot": True, **action}
    return objects.node_refresh(template, POOL, action=action)


@asynccontextmanager
async def fewest_ready(cluster, *apps):
    pods, fewest = Informer(cluster.client, PODS, namespace=APPS), {}

    def count(*_):
        for app in apps:
            ready = sum(it.ready and not it.terminating for it in pods if it.labels["app"] == app)
            fewest[app] = min(ready, fewest.get(app, ready))

    watching = asyncio.create_task(pods.run())
    await pods.synced.wait()
    pods.on_change(count)
    try:
        yield fewest
    finally:
        watching.cancel()


async def running_job(cluster, template, *, but=()):
    async def found():
        labels = f"nodekeeper.io/refresh={template}"
        pods = await cluster.client.list(PODS, namespace=JOBS, labels=labels)
        return next((pod for pod in pods if pod.ready and pod.node not in but), None)

    return await eventually(found, f"a Job of {template}", within=PATIENCE)


async def prepare(cluster):
    await cluster.install(VALUES)
    for name in cluster.workers:
        await cluster.open(name)
    await sh("kubectl", "label", "nodes", *cluster.workers, "pool=e2e", "--overwrite")


async def test_a_rolling_reboot_takes_one_pod_at_a_time_and_a_bad_patch_one_node(cluster):
    await prepare(cluster)
    await cluster.apply(storage())
    await cluster.apply(bare_replica_set())
    await cluster.ready_pods("storage", 3)
    await cluster.ready_pods("bare", 2)
    boots = {name: (await cluster.node(name)).boot_id for name in cluster.workers}

    async with fewest_ready(cluster, "storage", "bare") as fewest:
        good, rebooted = await cluster.apply(rolling_reboot("good")), []
        for _ in cluster.workers:
            rebooted.append((await running_job(cluster, "good", but=rebooted)).node)
            await cluster.power(rebooted[-1], "reboot")
        status = await cluster.status(good, lambda status: status.get("lastRefreshTimestamp"))
        print(f"three reboots: the fewest ready were {fewest}")
        assert (status["progress"], fewest) == ("3/3", {"storage": 2, "bare": 1})
        assert all([(await cluster.open(name)).boot_id != boots[name] for name in boots])
        assert not await cluster.client.list(resources.JOBS, namespace=JOBS)

        bad = await cluster.apply(rolling_reboot("bad", timeoutSeconds=90))
        victim = (await running_job(cluster, "bad")).node
        await cluster.power(victim, "reboot")
        status = await cluster.status(bad, lambda status: status.get("phase") == "Failed")
        assert f"DaemonSet {APPS}/storage to be ready" in status["conditions"][-1]["message"]

        async def only_the_victim_is_out():
            nodes = await cluster.client.list(NODES)
            return [node.name for node in nodes if node.cordoned] == [victim]

        await consistently(only_the_victim_is_out, seconds=10)
        print(f"and a bad patch on {victim}: the fewest ready were {fewest}")
        assert fewest == {"storage": 2, "bare": 1}


async def test_switching_node_refresh_off_leaves_a_running_patch_alone(cluster):
    await prepare(cluster)
    refresh = await cluster.apply(rolling_reboot("good"))
    pod = await running_job(cluster, "good")

    await cluster.install({"node-refresh": {"enabled": False}})

    namespace = await cluster.client.get(resources.NAMESPACES, JOBS)
    assert namespace["status"]["phase"] == "Active"
    after = await cluster.client.get(PODS, pod.name, namespace=JOBS)
    assert (after.ready, after.terminating) == (True, False)
    assert (await cluster.node(pod.node)).cordoned

    await cluster.delete(refresh)
    await sh("kubectl", "uncordon", pod.node)
    await cluster.install(VALUES)
