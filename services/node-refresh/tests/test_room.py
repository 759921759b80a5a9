"""The verdict on room, and a few of the seeds that hold it to the real scheduler."""

import msgspec
import pytest

from benchmarks.room import trial
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.pods import PODS, Workload
from node_refresh.simulation.fit import NodeInfo
from node_refresh.simulation.simulator import Simulator
from node_refresh_builders import a_node
from nodekeeper_common.api.labels import Requirement
from nodekeeper_common.nodes.placement import AffinityTerm
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.store import Store

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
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


def room_on_a(nodes, pods, draining="", closed=None, volumes=None):
    """What a drain of the node a would do. Each letter of `draining` is a node."""
    caches = Caches(nodes=Store(nodes), pods=Store(pods))
    closed = dict.fromkeys(draining, "draining") | (closed or {})
    leaving = {name: list(caches.pods_on[name]) for name in draining}
    simulator = Simulator(caches, lambda node: closed.get(node.name), leaving)
    namespaces = {"default": {"team": "x"}, "other": {"team": "y"}}
    moving = list(caches.pods_on["a"])
    return simulator.room_for(caches.nodes.get("a"), moving, volumes or {}, namespaces)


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
        "not enough example.com/gpu (2 nodes), the taint team=x:NoExecute (1 node), "
        "too many pods (1 node), not Ready (1 node)"
    ]
    assert not lacks([pod("web")], machine("b", taint="team:PreferNoSchedule"))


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


async def test_the_verdict_is_what_the_real_scheduler_then_does(sandbox):
    with sandbox.plane.controllers_paused():  # These nodes have no kubelets.
        outcomes = [await trial(sandbox, seed) for seed in (1, 2, 3)]
    assert set(outcomes) == {(True, True), (False, False)}
