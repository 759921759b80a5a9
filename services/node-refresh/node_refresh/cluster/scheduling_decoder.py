"""Reads from a pod's spec and status what the scheduler would."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from sys import intern

from msgspec import Raw, field

from node_refresh.cluster.scheduling import (
    Constraints,
    Needs,
    NodeRules,
    Peers,
    Port,
    Scope,
    Spread,
    Term,
)
from node_refresh.cluster.sharing import Sharing
from nodekeeper_common.api.labels import Requirement, Selector
from nodekeeper_common.api.objects import Json, Metadata, Wire
from nodekeeper_common.api.quantities import thousandths
from nodekeeper_common.nodes.placement import Affinity, Toleration

USES_DRA = "it claims devices through DRA"
_NO_POD = (Requirement("", "Exists"),)
_shared = Sharing[Constraints]()


@lru_cache(maxsize=1024)
def amount(quantity: str) -> int:
    return thousandths(quantity) or 0


class _Resources(Wire):
    requests: dict[str, str] = {}


class _Port(Wire):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class _Container(Wire):
    name: str = ""
    resources: _Resources = _Resources()
    ports: tuple[_Port, ...] = ()
    restart_policy: str = ""

    @property
    def sidecar(self) -> bool:
        return self.restart_policy == "Always"


class _Term(Wire):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class _PodAffinity(Wire):
    required: tuple[_Term, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class _Affinity(Affinity):
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


class _Spread(Wire):
    topology_key: str = ""
    when_unsatisfiable: str = ""
    max_skew: int = 1
    min_domains: int = 1
    label_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class SchedulingSpec(Wire):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources = _Resources()
    overhead: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[_Spread, ...] = ()
    priority: int = 0
    preemption_policy: str = ""
    scheduler_name: str = "default-scheduler"
    resource_claims: tuple[Raw, ...] = ()


class Granted(Wire):
    """What the kubelet has given a pod or a container. After a resize, its spec differs."""

    name: str = ""
    resources: _Resources | None = None
    allocated_resources: dict[str, str] = {}


class PodCondition(Wire):
    type: str = ""
    reason: str = ""


class SchedulingStatus(Granted):
    conditions: Sequence[PodCondition] = ()
    init_container_statuses: Sequence[Granted] = ()
    container_statuses: Sequence[Granted] = ()
    extended_resource_claim_status: Json | None = None


def constraints_of(
    spec: SchedulingSpec, status: SchedulingStatus, metadata: Metadata
) -> Constraints:
    namespace = intern(metadata.namespace)
    rules = NodeRules(tuple(spec.node_selector.items()), spec.affinity.terms, spec.tolerations)
    displaces = spec.priority >= 0 and spec.preemption_policy != "Never"
    constraints = Constraints(
        needs=Needs(_requests(spec, status), tuple(_ports(spec)), rules, displaces),
        affinity=_affinity(spec.affinity.pod_affinity.required, namespace),
        anti_affinity=tuple(
            _term(it, namespace) for it in spec.affinity.pod_anti_affinity.required
        ),
        spreads=tuple(
            _spread(each, metadata)
            for each in spec.topology_spread_constraints
            if each.when_unsatisfiable == "DoNotSchedule"
        ),
        placeholder=spec.priority < 0,
        unknown=_why_unknown(spec, status),
    )
    return _shared(constraints)


def _why_unknown(spec: SchedulingSpec, status: SchedulingStatus) -> str | None:
    if spec.scheduler_name != "default-scheduler":
        return f"it is placed by the scheduler {spec.scheduler_name}"
    # For an extended resource that DRA backs, the scheduler makes the claim, and notes it here.
    return USES_DRA if spec.resource_claims or status.extended_resource_claim_status else None


def _requests(spec: SchedulingSpec, status: SchedulingStatus) -> tuple[tuple[str, int], ...]:
    """The most that it needs at any moment. An init container runs beside the earlier sidecars."""
    granted = {it.name: it for it in (*status.init_container_statuses, *status.container_statuses)}
    infeasible = any(
        it.type == "PodResizePending" and it.reason == "Infeasible" for it in status.conditions
    )

    def size(asked: _Resources, given: Granted | None) -> dict[str, int]:
        """In mid-resize the larger size counts, unless the kubelet has refused the new one."""
        if not (given and given.resources):
            return _amounts(asked.requests)
        has = _larger(_amounts(given.resources.requests), _amounts(given.allocated_resources))
        return has if infeasible else _larger(_amounts(asked.requests), has)

    running: dict[str, int] = {}
    stages = []
    for each in spec.init_containers:
        given = granted.get(each.name) if each.sidecar else None
        stages.append(stage := _plus(running, size(each.resources, given)))
        running = stage if each.sidecar else running
    for each in spec.containers:
        running = _plus(running, size(each.resources, granted.get(each.name)))
    for stage in stages:
        running = _larger(running, stage)
    # What the pod asks for as a whole stands for its containers.
    if asked := spec.resources.requests:
        running |= {name: it for name, it in size(spec.resources, status).items() if name in asked}
    total = _plus(running | {"pods": 1000}, _amounts(spec.overhead))
    return tuple(each for each in total.items() if each[1])


def _amounts(quantities: Mapping[str, str]) -> dict[str, int]:
    return {name: amount(it) for name, it in quantities.items()}


def _plus(total: Mapping[str, int], more: Mapping[str, int]) -> dict[str, int]:
    return {**total, **{name: total.get(name, 0) + it for name, it in more.items()}}


def _larger(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {**one, **{name: max(it, one.get(name, 0)) for name, it in other.items()}}


def _ports(spec: SchedulingSpec) -> Iterator[Port]:
    for container in (*spec.containers, *(each for each in spec.init_containers if each.sidecar)):
        for port in container.ports:
            if port.host_port:
                address = "" if port.host_ip == "0.0.0.0" else port.host_ip
                yield Port(port.host_port, port.protocol, address)


def _requirements(selector: Selector | None) -> tuple[Requirement, ...]:
    if selector is None:
        return _NO_POD
    equal = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
    return (*equal, *selector.match_expressions)


def _term(term: _Term, namespace: str) -> Term:
    names = frozenset(term.namespaces)
    if term.namespace_selector is None:
        scope = Scope(names or frozenset([namespace]))
    else:
        scope = Scope(names, _requirements(term.namespace_selector))
    return Term(Peers((scope,), _requirements(term.label_selector)), term.topology_key)


def _affinity(given: tuple[_Term, ...], namespace: str) -> tuple[Term, ...]:
    """The scheduler counts only the pods that match all of the terms."""
    if not (terms := [_term(each, namespace) for each in given]):
        return ()
    peers = Peers(
        tuple(scope for each in terms for scope in each.peers.scopes),
        tuple(requirement for each in terms for requirement in each.peers.selector),
    )
    return tuple(Term(peers, each.key) for each in terms)


def _spread(given: _Spread, pod: Metadata) -> Spread:
    own = (key for key in given.match_label_keys if key in pod.labels)
    selector = (
        *_requirements(given.label_selector),
        *(Requirement(key, "In", (pod.labels[key],)) for key in own),
    )
    # Here, unlike anywhere else, an empty selector counts no pod.
    peers = Peers((Scope(frozenset([pod.namespace])),), selector or _NO_POD)
    return Spread(
        Term(peers, given.topology_key),
        given.max_skew,
        given.min_domains,
        honours_affinity=given.node_affinity_policy == "Honor",
        honours_taints=given.node_taints_policy == "Honor",
    )
