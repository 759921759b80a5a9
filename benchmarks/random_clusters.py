"""Small random clusters, with each of the scheduler's hard rules somewhere among them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from msgspec.json import encode
from msgspec.structs import replace

from node_refresh.cluster.pods import PODS
from node_refresh.cluster.volumes import VOLUME_REACH
from node_refresh.simulation.fit import NodeInfo, why_barred
from node_refresh.simulation.inter_pod import InterPodRules, PodCounts
from nodekeeper_common.api.objects import Json
from nodekeeper_common.nodes.node import DETAILED_NODES
from nodekeeper_common.runtime.store import Store
from nodekeeper_sandbox import objects

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
GPU = "example.test/gpu"
RUNTIME = objects.manifest(
    "node.k8s.io/v1",
    "RuntimeClass",
    "heavy",
    handler="heavy",
    overhead={"podFixed": {"cpu": "250m", "memory": "256Mi"}},
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Cluster:
    nodes: list[Json] = field(default_factory=list)
    pods: list[Json] = field(default_factory=list)
    storage: list[Json] = field(default_factory=list)


def cluster(seed: int) -> Cluster:
    dice, made = Random(seed), Cluster()
    # One in ten is larger than what the scout reads at first.
    size = dice.randint(26, 40) if dice.random() < 0.1 else dice.randint(3, 10)
    zones = "abc"[: dice.randint(1, 3)]
    made.nodes = [_node(f"n{seed}-{number}", zones, dice) for number in range(size)]
    cores = sum(int(node["status"]["allocatable"]["cpu"]) for node in made.nodes)
    wanted, apps = cores * 1000 * dice.uniform(0.2, 0.8), list[str]()
    while wanted > 0:
        app, cpu = f"app{seed}-{len(apps)}", dice.choice([100, 250, 500, 500, 1000, 1500, 2500])
        spec, zonal = _containers(cpu, dice) | _rules(app, apps, zones, dice), dice.random() < 0.08
        for number in range(dice.choice([1, 1, 2, 3, 3, 5])):
            name, volumes = f"{app}-{number}", []
            if zonal:
                made.storage += _storage(name, dice.choice(zones))
                volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
            metadata = {"name": name, "namespace": "default", "uid": name, "labels": {"app": app}}
            made.pods.append({"metadata": metadata, "spec": spec | {"volumes": volumes}})
            wanted -= cpu
        apps.append(app)
    made.pods = list(_settled(made, dice))
    return made if made.pods else cluster(seed + 1_000_000)


def _settled(made: Cluster, dice: Random) -> Iterator[Json]:
    """The pods that have a place, each on any node that takes it, so that a seed is one cluster."""
    born = {"creationTimestamp": "2026-01-01T00:00:00Z"}
    manifests = (it | {"metadata": it["metadata"] | born} for it in made.nodes)
    nodes = [DETAILED_NODES.decode(encode(it)) for it in manifests]
    pods = [PODS.decode(encode(it)) for it in made.pods]
    reach = {it["metadata"]["name"]: VOLUME_REACH.decode(encode(it)) for it in made.storage[::2]}
    infos = list(map(NodeInfo.empty, nodes))
    inter_pod = InterPodRules(pods, PodCounts(Store(nodes), defaultdict(Counter)), {})
    for manifest, pod in zip(made.pods, pods, strict=True):
        needs = pod.constraints.needs
        rules = replace(needs.rules, volumes=(reach.get(pod.name, ()),))
        if possible := [
            info
            for info in infos
            if not (why_barred(rules, info.node) or info.lack(needs))
            and not inter_pod.why_refused(pod, info.node)
        ]:
            info = dice.choice(possible)
            info.take(pod)
            inter_pod.place(pod, info.node)
            yield manifest | {"spec": manifest["spec"] | {"nodeName": info.node.name}}


def _node(name: str, zones: str, dice: Random) -> Json:
    cpu = dice.choice([2, 4, 4, 8])
    sizes = {
        "cpu": str(cpu),
        "memory": f"{cpu * dice.choice([2, 4])}Gi",
        "pods": str(dice.choice([5, 110, 110, 110])),
        GPU: str(dice.choice([0, 0, 1, 2])),
    }
    labels = {HOST: name, "disk": dice.choice(["ssd", "hdd"]), "age": str(dice.randint(1, 9))}
    if dice.random() < 0.95:
        labels[ZONE] = dice.choice(zones)
    effect = dice.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
    taints = [{"key": "team", "value": "x", "effect": effect}] * (dice.random() < 0.15)
    ready = {"type": "Ready", "status": "True"}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {"capacity": sizes, "allocatable": sizes, "conditions": [ready]},
    }


def _containers(cpu: int, dice: Random) -> Json:
    def sometimes(chance: float = 0.08) -> bool:
        return dice.random() < chance

    def container(name: str, cpu: int) -> Json:
        requests = {"cpu": f"{cpu}m", "memory": f"{cpu * dice.choice([1, 2, 4])}Mi"}
        return {"name": name, "image": objects.IMAGE, "resources": {"requests": requests}}

    main, before = container("app", cpu), list[Json]()
    spec: Json = {"containers": [main], "initContainers": before}
    if sometimes(0.15):
        before.append(container("sidecar", dice.choice([100, 500])) | {"restartPolicy": "Always"})
    if sometimes(0.15):
        before.insert(dice.randint(0, 1), container("init", dice.choice([100, 1000, 2000])))
    if sometimes():
        spec |= {"runtimeClassName": "heavy", "overhead": RUNTIME["overhead"]["podFixed"]}
    if sometimes():
        main["resources"]["limits"] = {GPU: "1"}
        main["resources"]["requests"][GPU] = "1"
    if sometimes():
        port, protocol = dice.choice([80, 443]), dice.choice(["TCP", "TCP", "UDP"])
        address = dice.choice(["", "", "127.0.0.1", "127.0.0.2"])
        main["ports"] = [
            {"containerPort": 1, "hostPort": port, "protocol": protocol, "hostIP": address}
        ]
    return spec


def _rules(app: str, earlier: list[str], zones: str, dice: Random) -> Json:
    def sometimes(chance: float = 0.08) -> bool:
        return dice.random() < chance

    def term(about: str) -> Json:
        selector = {"matchLabels": {"app": about}}
        return {"labelSelector": selector, "topologyKey": dice.choice([HOST, HOST, ZONE])}

    affinity: Json = {}
    spec: Json = {"affinity": affinity}
    if sometimes():
        spec["nodeSelector"] = {"disk": dice.choice(["ssd", "hdd"])}
    if sometimes():
        tests = [
            (ZONE, "In", [dice.choice(zones)]),
            ("disk", "NotIn", ["hdd"]),
            ("age", "Gt", ["4"]),
        ]
        terms = [
            {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
            for key, operator, values in dice.sample(tests, dice.randint(1, 2))
        ]
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": terms}}
    if sometimes(0.3):
        effect = dice.choice(["", "", "NoSchedule"])
        spec["tolerations"] = [{"key": "team", "value": "x", "effect": effect}]
    if sometimes(0.18):
        affinity["podAntiAffinity"] = {_REQUIRED: [term(dice.choice([app, app, *earlier[-1:]]))]}
    if sometimes():
        affinity["podAffinity"] = {_REQUIRED: [term(dice.choice([app, *earlier[-2:]]))]}
    if sometimes(0.15):
        spec["topologySpreadConstraints"] = [
            term(app)
            | {
                "maxSkew": dice.choice([1, 1, 2]),
                "minDomains": dice.choice([1, 1, 1, 3]),
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": dice.choice(["Honor", "Ignore"]),
                "nodeAffinityPolicy": dice.choice(["Honor", "Honor", "Ignore"]),
            }
        ]
    return spec


def _storage(name: str, zone: str) -> list[Json]:
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    reach = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]
    volume = shared | {
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disk.example.test", "volumeHandle": name},
        "claimRef": {"namespace": "default", "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": reach}},
    }
    wish = shared | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    claim = objects.manifest("v1", "PersistentVolumeClaim", name, spec=wish)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return [objects.manifest("v1", "PersistentVolume", name, spec=volume), claim]
