"""The verdict on room, and a few of the seeds that hold it to the real scheduler."""

import msgspec
import pytest

from benchmarks.room import trial
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.devices import dra_resources
from node_refresh.cluster.pods import PODS, Workload
from node_refresh.cluster.scheduling_decoder import USES_DRA
from node_refresh.simulation.fit import NodeInfo
from node_refresh.simulation.simulator import Simulator
from node_refresh_builders import a_node, add_nodes, start, until_ready, until_step
from nodekeeper_common.api import resources
from nodekeeper_common.api.labels import Requirement
from nodekeeper_common.nodes.placement import AffinityTerm
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.store import Store
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.control_plane import ControlPlane
from nodekeeper_sandbox.kubelets import Fate
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.waiting import eventually

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
GPU = "example.com/gpu"
CPU = "not enough cpu (1 node)"


def machine(name, zone="east", *, taint=None, labels=None, **sizes):
    return a_node(
        name,
        labels={HOST: name, ZONE: zone, **(labels or {})},
        taints=(Taint.parse(taint),) if taint else (),
        allocatable=tuple(({"cpu": "4", "memory": "8Gi", "pods": "110"} | sizes).items()),
    )


def box(cpu, **more):
    return {"resources": {"requests": {"cpu": str(cpu)}}, **more}


def pod(name, node="a", cpu=0, *, status=None, metadata=None, **spec):
    """`web-1` and `web-2` are of one workload."""
    app = name.partition("-")[0]
    owner = {"kind": "StatefulSet", "name": app, "controller": True}
    usual = {"namespace": "default", "labels": {"app": app}, "ownerReferences": [owner]}
    given = {
        "metadata": {"name": name, "uid": name, **usual, **(metadata or {})},
        "spec": {"nodeName": node, "containers": [box(cpu)], **spec},
        "status": status or {"conditions": [{"type": "Ready", "status": "True"}]},
    }
    return PODS.decode(msgspec.json.encode(given))


def term(app, key=HOST, **more):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **more}


def avoiding(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: terms}}}


def wanting(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: terms}}}


def spreading(app, key=HOST, **more):
    hard = term(app, key, maxSkew=1, whenUnsatisfiable="DoNotSchedule")
    return {"topologySpreadConstraints": [hard | more]}


def listening(**port):
    return {"containers": [{"ports": [{"hostPort": 80, **port}]}]}


def room_on_a(nodes, pods, draining="", closed=None, volumes=None, dra=()):
    """What a drain of the node a would do. Each letter of `draining` is a node."""
    caches = Caches(nodes=Store(nodes), pods=Store(pods))
    closed = dict.fromkeys(draining, "draining") | (closed or {})
    leaving = {name: list(caches.pods_on[name]) for name in draining}
    simulator = Simulator(caches, lambda node: closed.get(node.name), leaving)
    namespaces = {"default": {"team": "x"}, "other": {"team": "y"}}
    moving = list(caches.pods_on["a"])
    return simulator.room_for(caches.nodes.get("a"), moving, volumes or {}, namespaces, dra)


def lacks(pods, *others, **more):
    room = room_on_a([machine("a"), *(others or [machine("b")])], pods, **more)
    return [why for _, why in room.no_place]


SIDECAR = {"restartPolicy": "Always"}
ELSEWHERE = {"namespace": "other"}
TEAM_Y = {"namespaceSelector": {"matchLabels": {"team": "y"}}}


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [box(1), box("1500m")]}, 2.5),
        ({"containers": [box(1)], "initContainers": [box(3), box(2)]}, 3),
        ({"containers": [box(1)], "initContainers": [box(1, **SIDECAR), box(2)]}, 3),
        ({"containers": [box(1)], "initContainers": [box(2), box(1, **SIDECAR)]}, 2),
        ({"containers": [box(1)], "overhead": {"cpu": "250m"}}, 1.25),
        ({"containers": [box(1)], **box(3)}, 3),
    ],
)
def test_requests_are_counted_as_the_scheduler_counts_them(spec, cores):
    requests = pod("web", **spec).constraints.needs.requests
    assert dict(requests) == {"cpu": cores * 1000, "pods": 1000}


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([pod("web", cpu=2), pod("old", "b", 2)], []),
        ([pod("web", cpu="2001m"), pod("old", "b", 2)], [CPU]),
        ([pod("web", cpu=3), pod("db", cpu=3)], [CPU]),
        ([pod("web"), pod("old", "b", 9)], []),
        ([pod("web", cpu=3), pod("old", "b", 3, status={"phase": "Succeeded"})], []),
        ([pod("web", cpu=3), pod("spare", "b", 3, priority=-1)], []),
        ([pod("web", cpu=3, priority=9), pod("old", "b", 3)], [CPU]),
        ([pod("web", cpu=3), pod("new", "", 3)], [CPU]),
        ([pod("bare", cpu=9, metadata={"ownerReferences": []})], []),
        ([pod("web", **listening()), pod("old", "b", **listening(protocol="UDP"))], []),
        (
            [pod("web", **listening()), pod("old", "b", **listening(hostIP="10.0.0.1"))],
            ["host port 80 is taken (1 node)"],
        ),
        ([pod("web", nodeSelector={"disk": "ssd"})], ["no label disk=ssd (1 node)"]),
        ([pod("web", **avoiding(term("web", ZONE)))], []),
        (
            [pod("web-1", **avoiding(term("web"))), pod("web-2", "b")],
            [f"its anti-affinity by {HOST} (1 node)"],
        ),
        (
            [pod("web"), pod("shy", "b", **avoiding(term("web")))],
            [f"another pod's anti-affinity by {HOST} (1 node)"],
        ),
        ([pod("web", **avoiding(term("db"))), pod("db", "b", metadata=ELSEWHERE)], []),
        (
            [
                pod("web", **avoiding(term("db", **TEAM_Y))),
                pod("db", "b", metadata=ELSEWHERE),
            ],
            [f"its anti-affinity by {HOST} (1 node)"],
        ),
        ([pod("api", **wanting(term("db"))), pod("db")], []),
        ([pod("web", **wanting(term("web")))], []),
        ([pod("api", **wanting(term("db")))], [f"its pod affinity by {HOST} (1 node)"]),
        # The drained node is still a domain, and has none.
        (
            [pod("web-1", **spreading("web")), pod("web-2", "b")],
            [f"its topology spread by {HOST} (1 node)"],
        ),
        ([pod("web-1", **spreading("web", nodeTaintsPolicy="Honor")), pod("web-2", "b")], []),
        (
            [
                pod("web-1", **spreading("web", whenUnsatisfiable="ScheduleAnyway")),
                pod("web-2", "b"),
            ],
            [],
        ),
    ],
)
def test_a_pod_without_a_place_is_told_what_it_lacks(pods, expected):
    assert lacks(pods) == expected


def test_each_node_gives_its_own_reason():
    gpu = {"containers": [{"resources": {"requests": {"example.com/gpu": "1"}}}]}
    nodes = [machine(name) for name in "bcd"]
    nodes += [
        machine("e", taint="team=x:NoExecute"),
        machine("f", pods="0", **{"example.com/gpu": "1"}),
    ]
    assert lacks([pod("web", **gpu)], *nodes, closed={"d": "not Ready"}) == [
        "not enough example.com/gpu (2 nodes), not Ready (1 node), "
        "the taint team=x:NoExecute (1 node), too many pods (1 node)"
    ]
    assert not lacks([pod("web")], machine("b", taint="team:PreferNoSchedule"))
    just_uncordoned = machine("b", taint="node.kubernetes.io/unschedulable:NoSchedule")
    assert not lacks([pod("web")], just_uncordoned)


def test_the_pods_of_a_drain_under_way_get_their_room_first():
    pods, others = [pod("web", cpu=3), pod("db", "b", 3)], [machine("b"), machine("c")]
    assert not lacks(pods, *others)
    assert lacks(pods, *others, draining="b") == [f"{CPU}, draining (1 node)"]


def test_pods_fit_only_if_they_do_in_whichever_order_they_come():
    pods = [pod("big", cpu=4), pod("small-1", cpu=2), pod("small-2", cpu=2)]
    assert len(lacks(pods, machine("b"), machine("c"))) == 1


def test_a_workload_is_stranded_without_a_place_and_a_ready_pod_that_stays():
    def stranded(*siblings, **more):
        nodes = [machine(name) for name in "abc"]
        return room_on_a(nodes, [pod("db-1", cpu=5), *siblings], **more).stranded

    assert stranded() == {Workload("StatefulSet", "default", "db")}
    assert not stranded(pod("db-2", "b"))
    assert not stranded(pod("db-2"))
    assert stranded(pod("db-2", "b", status={"phase": "Running"}))
    assert stranded(pod("db-2", "b"), draining="b")


def test_what_is_tied_to_the_node_or_cannot_be_judged_is_only_reported():
    claim = {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}
    room = room_on_a(
        [machine("a", labels={"pool": "a", "lvm": "a"}), machine("b", labels={"pool": "a"})],
        [
            pod("by-name", cpu=9, nodeSelector={HOST: "a"}),
            pod("by-volume", cpu=9, **claim),
            pod("dra", cpu=9, resourceClaims=[{"name": "gpu"}]),
            pod("free", nodeSelector={"pool": "a"}),
            pod("volcano", cpu=9, schedulerName="volcano"),
        ],
        volumes={("default", "data"): (AffinityTerm((Requirement("lvm", "In", ("a",)),)),)},
    )
    assert [it.name for it, _ in room.pinned] == ["by-name", "by-volume"]
    assert [it.name for it, _ in room.unknown] == ["dra", "volcano"]
    assert not room.no_place


def test_few_nodes_are_added_up_where_there_is_room_and_each_once_where_there_is_none(monkeypatch):
    nodes = [machine(f"n{number}") for number in range(1000)]
    full = [pod(f"old-{node.name}", node.name, 3) for node in nodes]
    added_up, empty = [], NodeInfo.empty
    monkeypatch.setattr(NodeInfo, "empty", lambda node: added_up.append(node.name) or empty(node))

    assert not lacks([pod("web", cpu=1), *full], *nodes)
    assert 0 < len(added_up) < 30
    assert not lacks([pod("web", cpu=2), *full[:-1]], *nodes)
    added_up.clear()
    assert lacks([pod("web", cpu=3), *full], *nodes) == ["not enough cpu (1000 nodes)"]
    assert len(added_up) == len(set(added_up))


def granted(cpu, allocated=None, pending=None, key="containerStatuses"):
    """A pod's status, with what its container runs with and what the kubelet has set aside."""
    container = {"name": "it", **box(cpu), "allocatedResources": {"cpu": str(allocated or cpu)}}
    resize = {"type": "PodResizePending", "status": "True", "reason": pending}
    return {"phase": "Running", key: [container], "conditions": [resize] if pending else []}


RESIZES = [  # The cores in the spec, the status, and the cores that the scheduler counts.
    (1, granted(3), 3),
    (3, granted(1), 3),
    (1, granted(1, allocated=3), 3),
    (3, granted(1, pending="Deferred"), 3),
    (3, granted(1, pending="Infeasible"), 1),
    (1, granted(1), 1),
]


@pytest.mark.parametrize(("asked", "status", "cores"), RESIZES)
def test_a_pod_in_mid_resize_takes_the_room_that_the_scheduler_counts(asked, status, cores):
    resized = pod("old", "b", containers=[box(asked, name="it")], status=status)
    assert not lacks([pod("web", cpu=4 - cores), resized])
    assert lacks([pod("web", cpu=4.5 - cores), resized]) == [CPU]


def test_sidecars_and_whole_pods_are_resized_too_and_other_init_containers_are_not():
    def cores(status, **spec):
        return dict(pod("web", status=status, **spec).constraints.needs.requests)["cpu"] / 1000

    status = granted(3, key="initContainerStatuses")
    assert cores(status, initContainers=[box(1, name="it", **SIDECAR)]) == 3
    assert cores(status, initContainers=[box(1, name="it")]) == 1
    assert cores(box(3), **box(2)) == 3


def test_a_resize_is_no_restart():
    daemon = {"ownerReferences": [{"kind": "DaemonSet", "name": "cni", "controller": True}]}
    before, after = (pod("cni", status=granted(cpu), metadata=daemon) for cpu in (1, 2))
    assert before.instance == after.instance != ""


def test_a_resource_that_dra_backs_is_not_looked_for_in_the_allocatable():
    gpu = {"containers": [{"resources": {"requests": {GPU: "1", "cpu": "3"}}}]}
    plugin = {GPU: "1"}

    def verdict(pods, *others, dra=(GPU,)):
        room = room_on_a([machine("a", **plugin), *others], pods, dra=dra)
        return [it.name for it, _ in room.no_place], [it.name for it, _ in room.unknown]

    assert verdict([pod("ml", **gpu)], machine("b"), dra=()) == (["ml"], [])
    assert verdict([pod("ml", **gpu)], machine("b")) == ([], ["ml"])
    claimed = {"extendedResourceClaimStatus": {"resourceClaimName": "ml-extended"}}
    assert verdict([pod("ml", status=claimed, **gpu)], machine("b"), dra=()) == ([], ["ml"])
    # Its CPU is still spoken for, and a device plugin's count still holds.
    assert verdict([pod("ml", **gpu), pod("web", cpu=2)], machine("b")) == (["web"], ["ml"])
    taken = pod("old", "b", containers=[{"resources": {"requests": plugin}}])
    assert verdict([pod("ml", **gpu), taken], machine("b", **plugin)) == (["ml"], [])


async def is_scheduled(sandbox, manifest):
    await sandbox.apply(manifest)

    async def judged():
        conditions = (await sandbox.read(manifest))["status"].get("conditions", [])
        return next((it["status"] for it in conditions if it["type"] == "PodScheduled"), None)

    return await eventually(judged, "the scheduler's answer") == "True"


async def test_the_real_scheduler_counts_a_resized_pod_as_we_do(sandbox):
    sandbox.kubelets.decree(Fate.IGNORED, lambda it: it.name.startswith("old"))
    names = [f"n{number}" for number in range(len(RESIZES))]
    for name, (asked, status, _) in zip(names, RESIZES, strict=True):
        await sandbox.kubelets.add(name)
        sizes = {"status": {"allocatable": {"cpu": "4"}}}
        await sandbox.client.patch(resources.NODES, name, sizes, subresource="status")
        containers = [box(asked, name="it", image="it")]
        await sandbox.apply(objects.bare_pod(f"old-{name}", nodeName=name, containers=containers))
        await sandbox.client.patch(
            PODS, f"old-{name}", {"status": status}, namespace="default", subresource="status"
        )
    for name in names:
        node = await sandbox.kubelets.nodes[name].until(lambda it: not it.taints)
        old = await sandbox.client.get(PODS, f"old-{name}", namespace="default")
        we_say = not lacks([pod("web", cpu=2), old], node)
        spec = {"nodeSelector": {HOST: name}, "containers": [box(2, name="it", image="it")]}
        assert await is_scheduled(sandbox, objects.bare_pod(f"new-{name}", **spec)) == we_say, name


@pytest.mark.slow
async def test_a_node_is_drained_when_the_real_scheduler_finds_its_device_through_dra(monkeypatch):
    launch = ControlPlane._launch

    def with_the_feature(plane, name, *flags):
        gate = ["--feature-gates=DRAExtendedResource=true"] * name.startswith("kube-")
        launch(plane, name, *flags, *gate)

    monkeypatch.setattr(ControlPlane, "_launch", with_the_feature)
    async with open_sandbox() as sandbox:

        async def create(kind, plural, name, **spec):
            body = objects.manifest("resource.k8s.io/v1", kind, name, spec=spec)
            await sandbox.client.request("POST", f"/apis/resource.k8s.io/v1/{plural}", body=body)

        async def add_device(node):
            pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
            spec = {"driver": "gpu.example.com", "pool": pool, "devices": [{"name": "gpu"}]}
            await create("ResourceSlice", "resourceslices", node, nodeName=node, **spec)

        await add_nodes(sandbox, "a", "b")
        await create("DeviceClass", "deviceclasses", "gpu", extendedResourceName=GPU)
        await add_device("a")
        container = {"name": "it", "image": "it", "resources": {"limits": {GPU: "1"}}}
        await sandbox.apply(training := objects.deployment("ml", containers=[container]))
        await until_ready(sandbox, training)
        (running,) = await sandbox.client.list(PODS, namespace="default")
        assert (running.node, running.constraints.unknown) == ("a", USES_DRA)
        assert await dra_resources(sandbox.client) == {
            GPU,
            "deviceclass.resource.kubernetes.io/gpu",
        }

        await add_device("b")
        await start(sandbox)
        await sandbox.apply(objects.node_maintenance("swap", "a"))
        await until_step(sandbox, "a", "Held")
        await eventually(lambda: sandbox.kubelets.find(node="b", app="ml"))


async def test_the_verdict_is_what_the_real_scheduler_then_does(sandbox):
    with sandbox.plane.controllers_paused():  # These nodes have no kubelets.
        outcomes = [await trial(sandbox, seed) for seed in (1, 2, 3)]
    assert set(outcomes) == {(True, True), (False, False)}
