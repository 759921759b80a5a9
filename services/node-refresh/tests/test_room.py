"""The verdict on room, and a few of the seeds that hold it to the real scheduler."""

from collections import Counter
from datetime import timedelta

import msgspec
import pytest
from node_refresh.room.decoding import TENANTS
from node_refresh.room.recent import RecentRooms
from node_refresh.room.scout import Room, Scout

from benchmarks.room import trial
from node_refresh_builders import NOW, a_node
from nodekeeper_common.api.labels import Requirement
from nodekeeper_common.nodes.placement import AffinityTerm
from nodekeeper_common.nodes.taints import Taint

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


def tenant(name, node="a", cpu=0, *, status=None, metadata=None, **spec):
    """`web-1` and `web-2` are of one workload."""
    app = name.partition("-")[0]
    owner = {"kind": "StatefulSet", "name": app, "controller": True}
    usual = {"namespace": "default", "labels": {"app": app}, "ownerReferences": [owner]}
    pod = {
        "metadata": {"name": name, "uid": name, **usual, **(metadata or {})},
        "spec": {"nodeName": node, "containers": [box(cpu)], **spec},
        "status": status or {"conditions": [{"type": "Ready", "status": "True"}]},
    }
    return TENANTS.decode(msgspec.json.encode(pod))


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


class Informed(Scout):
    """Its reads are answered from a list, and counted."""

    def __init__(self, nodes, pods, draining="", closed=None):
        leaving = {name: {pod.uid for pod in pods if pod.node == name} for name in draining}
        super().__init__(None, nodes, dict.fromkeys(draining, "draining") | (closed or {}), leaving)
        self.pods, self.reads = [pod for pod in pods if pod], Counter()
        self._census.namespaces = {"default": {"team": "x"}, "other": {"team": "y"}}

    async def _pods_on(self, node):
        self.reads["node"] += 1
        return [pod for pod in self.pods if pod.node == node]

    async def _stream(self, namespace=None, labels=""):
        self.reads["all"] += not (namespace or labels)
        for pod in self.pods:
            if namespace in {None, pod.namespace}:
                yield pod

    async def judge(self, name="a"):
        leaving = {pod.uid for pod in self.pods if pod.node == name}
        return await self.room_for(self._nodes[name], leaving)


async def lacks(pods, *others, **more):
    room = await Informed([machine("a"), *(others or [machine("b")])], pods, **more).judge()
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
    assert dict(tenant("web", **spec).needs.requests) == {"cpu": cores * 1000, "pods": 1000}


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([tenant("web", cpu=2), tenant("old", "b", 2)], []),
        ([tenant("web", cpu="2001m"), tenant("old", "b", 2)], [CPU]),
        ([tenant("web", cpu=3), tenant("db", cpu=3)], [CPU]),
        ([tenant("web"), tenant("old", "b", 9)], []),
        ([tenant("web", cpu=3), tenant("old", "b", 3, status={"phase": "Succeeded"})], []),
        ([tenant("web", cpu=3), tenant("spare", "b", 3, priority=-1)], []),
        ([tenant("web", cpu=3, priority=9), tenant("old", "b", 3)], [CPU]),
        ([tenant("web", cpu=3), tenant("new", "", 3)], [CPU]),
        ([tenant("bare", cpu=9, metadata={"ownerReferences": []})], []),
        ([tenant("web", **listening()), tenant("old", "b", **listening(protocol="UDP"))], []),
        (
            [tenant("web", **listening()), tenant("old", "b", **listening(hostIP="10.0.0.1"))],
            ["host port 80 is taken (1 node)"],
        ),
        ([tenant("web", nodeSelector={"disk": "ssd"})], ["no label disk=ssd (1 node)"]),
        ([tenant("web", **avoiding(term("web", ZONE)))], []),
        (
            [tenant("web-1", **avoiding(term("web"))), tenant("web-2", "b")],
            [f"its anti-affinity by {HOST} (1 node)"],
        ),
        (
            [tenant("web"), tenant("shy", "b", **avoiding(term("web")))],
            [f"another pod's anti-affinity by {HOST} (1 node)"],
        ),
        ([tenant("web", **avoiding(term("db"))), tenant("db", "b", metadata=ELSEWHERE)], []),
        (
            [
                tenant("web", **avoiding(term("db", **TEAM_Y))),
                tenant("db", "b", metadata=ELSEWHERE),
            ],
            [f"its anti-affinity by {HOST} (1 node)"],
        ),
        ([tenant("api", **wanting(term("db"))), tenant("db")], []),
        ([tenant("web", **wanting(term("web")))], []),
        ([tenant("api", **wanting(term("db")))], [f"its pod affinity by {HOST} (1 node)"]),
        # The drained node is still a domain, and has none.
        (
            [tenant("web-1", **spreading("web")), tenant("web-2", "b")],
            [f"its topology spread by {HOST} (1 node)"],
        ),
        ([tenant("web-1", **spreading("web", nodeTaintsPolicy="Honor")), tenant("web-2", "b")], []),
        (
            [
                tenant("web-1", **spreading("web", whenUnsatisfiable="ScheduleAnyway")),
                tenant("web-2", "b"),
            ],
            [],
        ),
    ],
)
async def test_a_pod_without_a_place_is_told_what_it_lacks(pods, expected):
    assert await lacks([pod for pod in pods if pod]) == expected


async def test_each_node_gives_its_own_reason():
    gpu = {"containers": [{"resources": {"requests": {"example.com/gpu": "1"}}}]}
    nodes = [machine(name) for name in "bcd"]
    nodes += [
        machine("e", taint="team=x:NoExecute"),
        machine("f", pods="0", **{"example.com/gpu": "1"}),
    ]
    assert await lacks([tenant("web", **gpu)], *nodes, closed={"d": "not Ready"}) == [
        "not enough example.com/gpu (2 nodes), the taint team=x:NoExecute (1 node), "
        "too many pods (1 node), not Ready (1 node)"
    ]
    assert not await lacks([tenant("web")], machine("b", taint="team:PreferNoSchedule"))


async def test_the_pods_of_a_drain_under_way_get_their_room_first():
    pods, others = [tenant("web", cpu=3), tenant("db", "b", 3)], [machine("b"), machine("c")]
    assert not await lacks(pods, *others)
    assert await lacks(pods, *others, draining="b") == [f"{CPU}, draining (1 node)"]


async def test_pods_fit_only_if_they_do_in_whichever_order_they_come():
    pods = [tenant("big", cpu=4), tenant("small-1", cpu=2), tenant("small-2", cpu=2)]
    assert len(await lacks(pods, machine("b"), machine("c"))) == 1


async def test_a_workload_is_stranded_without_a_place_and_a_ready_pod_that_stays():
    async def stranded(*siblings, **more):
        nodes = [machine(name) for name in "abc"]
        return (await Informed(nodes, [tenant("db-1", cpu=5), *siblings], **more).judge()).stranded

    assert await stranded() == {"StatefulSet default/db"}
    assert not await stranded(tenant("db-2", "b"))
    assert not await stranded(tenant("db-2"))
    assert await stranded(tenant("db-2", "b", status={"phase": "Running"}))
    assert await stranded(tenant("db-2", "b"), draining="b")


async def test_what_is_tied_to_the_node_or_cannot_be_judged_is_only_reported():
    claim = {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}
    scout = Informed(
        [machine("a", labels={"pool": "a", "lvm": "a"}), machine("b", labels={"pool": "a"})],
        [
            tenant("by-name", cpu=9, nodeSelector={HOST: "a"}),
            tenant("by-volume", cpu=9, **claim),
            tenant("dra", cpu=9, resourceClaims=[{"name": "gpu"}]),
            tenant("free", nodeSelector={"pool": "a"}),
            tenant("volcano", cpu=9, schedulerName="volcano"),
        ],
    )
    scout._volumes["default", "data"] = (AffinityTerm((Requirement("lvm", "In", ("a",)),)),)
    room = await scout.judge()
    assert [pod.name for pod, _ in room.pinned] == ["by-name", "by-volume"]
    assert [pod.name for pod, _ in room.unknown] == ["dra", "volcano"]
    assert not room.no_place


async def test_few_nodes_are_read_where_there_is_room_and_all_of_them_once_where_there_is_none():
    nodes = [machine("a"), *(machine(f"n{number}") for number in range(1000))]
    full = [tenant(f"old-{node.name}", node.name, 3) for node in nodes[1:]]

    roomy = Informed(nodes, [tenant("web", cpu=1), *full])
    assert not (await roomy.judge()).no_place
    assert (roomy.reads["node"] < 30, roomy.reads["all"]) == (True, 0)

    assert not (await Informed(nodes, [tenant("web", cpu=2), *full[:-1]]).judge()).no_place
    tight = Informed(nodes, [tenant("web", cpu=3), *full])
    for name in ("a", "n0", "n999"):
        assert (await tight.judge(name)).no_place[0][1] == "not enough cpu (1000 nodes)"
    assert (tight.reads["node"] < 400, tight.reads["all"]) == (True, 1)


async def test_the_verdict_is_what_the_real_scheduler_then_does(sandbox):
    with sandbox.plane.controllers_paused():  # These nodes have no kubelets.
        outcomes = [await trial(sandbox, seed) for seed in (1, 2, 3)]
    assert set(outcomes) == {(True, True), (False, False)}


def test_a_drain_takes_over_only_a_fresh_verdict_on_its_own_node():
    rooms, room, node = RecentRooms(), Room(), a_node("a")
    rooms.keep(node, room, NOW)
    assert rooms.take(a_node("a", uid="successor"), NOW) is None
    assert rooms.take(node, NOW + timedelta(seconds=1)) is room
    assert rooms.take(node, NOW) is None
    rooms.keep(node, room, NOW)
    assert rooms.take(node, NOW + timedelta(seconds=6)) is None
