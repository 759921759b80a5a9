"""What a NodeRefresh would do, for `nodekeeper plan` and for a dry run. It changes nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace as replace_settings
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from node_refresh import workloads
from node_refresh.decision import due
from node_refresh.fleet import Budgets, Fleet
from node_refresh.pods import PODS, Pod
from node_refresh.pool import survey
from node_refresh.preflight import Inspector, why_unequipped
from node_refresh.refresh import REFRESHES, REQUEST_ANNOTATION, Cycle, Refresh
from node_refresh.settings import Settings
from node_refresh.spec import Spec, read_spec
from node_refresh.standby import NO_STANDBY, OwnPod
from nodekeeper_common import resources
from nodekeeper_common.client import Client
from nodekeeper_common.diagnosis import Cluster
from nodekeeper_common.errors import MissingPermissionError, NotFoundError, UsageError
from nodekeeper_common.labels import is_subdomain
from nodekeeper_common.nodes import Node
from nodekeeper_common.records import Json
from nodekeeper_common.store import Store
from nodekeeper_common.text import listing

# Beyond this, one list of all pods costs less than one for each node.
_FEW_NODES = 25


class Move(Struct, frozen=True, rename="camel"):
    pod: str
    how: str
    """`evict` or `surge`."""


class Turn(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    state: str
    """`ready`, `blocked`, `waiting`, `in-progress` or `passed-over`."""
    pods: tuple[Move, ...] = ()
    blockers: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def describe(self, spec: Spec) -> str:
        if self.blockers:
            return f"would not be refreshed now: {listing(self.blockers)}"
        pods = listing(move.pod for move in self.pods) or "no pods"
        return f"would be cordoned, drained of {pods}, and given the action {spec.action.type}"


class Plan(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    action: str
    budget: int
    """How many of the pool's nodes may be unavailable at once."""
    due: datetime
    starts: datetime | None
    """When a node may first start, as far as time decides it. None while suspended."""
    window_opens: datetime | None
    """None if there is no window, or it is open now."""
    done: int
    """Nodes that the running cycle has refreshed already. They are not in `nodes`."""
    nodes: tuple[Turn, ...]
    blockers: tuple[str, ...]
    """What holds back every node."""
    warnings: tuple[str, ...]


async def plan(cluster: Cluster, settings: Settings, manifest: Json) -> Plan:
    """Raises UsageError for a manifest that the API server would refuse."""
    refreshes = await list_refreshes(cluster.client)
    refresh = _as_applied(manifest, refreshes)
    refreshes.put(refresh.name, refresh)
    return await rehearse(
        cluster.client,
        refresh,
        Fleet(cluster.nodes, refreshes),
        cluster.now,
        await as_the_leader(cluster.client, settings),
        account=account_of(settings),
    )


async def list_refreshes(client: Client) -> Store[Refresh]:
    try:
        return Store(await client.list(REFRESHES))
    except NotFoundError:  # The CRD is not installed.
        return Store()


def account_of(settings: Settings) -> str:
    return f"system:serviceaccount:{settings.pod_namespace}:node-refresh"


async def as_the_leader(client: Client, settings: Settings) -> Settings:
    """The settings with the leader's pod name, so that its pod and node are treated as it would."""
    name, namespace = settings.lease_name or "node-refresh", settings.pod_namespace
    try:
        lease = await client.find(resources.LEASES, name, namespace=namespace) or {}
    except MissingPermissionError:
        return settings
    pod = (lease.get("spec", {}).get("holderIdentity") or "").rpartition("_")[0]
    return replace_settings(settings, pod_name=pod) if pod else settings


def coming_cycle(refresh: Refresh, now: datetime) -> Cycle:
    """The open cycle as its next retry would find it, or one that takes in every node."""
    if cycle := refresh.cycle:
        return replace(cycle, retries=cycle.retries + 1)
    return Cycle("", now + timedelta(days=1))


async def rehearse(
    client: Client,
    refresh: Refresh,
    fleet: Fleet,
    now: datetime,
    settings: Settings,
    *,
    account: str | None = None,
    most: int | None = None,
) -> Plan:
    """With `most`, only so many nodes of the queue are looked at."""
    spec, own_pod = refresh.spec, OwnPod(client, settings)
    own_node = await own_pod.locate() if spec.action.disrupts else None
    pool = survey(refresh, coming_cycle(refresh, now), fleet, settings, own_node=own_node)
    blockers, warnings = _what_holds_back(refresh, fleet, now, pool.total), []
    unequipped = None
    try:
        unequipped = await why_unequipped(client, spec, settings, account=account)
    except MissingPermissionError as cause:
        warnings.append(f"cannot check what the chart grants: {cause}")
    queue = await _inspect(client, pool.queue[:most], spec, settings, surge=not unequipped)
    if queue and queue[-1].name == own_node and not await own_pod.standby():
        queue[-1] = replace(queue[-1], state="blocked", blockers=(*queue[-1].blockers, NO_STANDBY))
    running = [
        Turn(name=it.name, state="in-progress") for it in refresh.status.nodes if not it.ended
    ]
    held_up = [
        Turn(name=name, state=state, blockers=(why,))
        for state, nodes in (("waiting", pool.waiting), ("passed-over", pool.passed_over))
        for name, why in sorted(nodes.items())
    ]
    opens = spec.next_open(now)
    return Plan(
        name=refresh.name,
        action=spec.action.type,
        budget=spec.budget(sum(map(spec.matches, fleet.nodes))),
        due=due(refresh, now),
        starts=None if spec.suspend else spec.next_open(max(due(refresh, now), now)),
        window_opens=opens if opens > now else None,
        done=pool.done,
        nodes=(*running, *queue, *held_up),
        blockers=(*blockers, *filter(None, [unequipped])),
        warnings=tuple(warnings),
    )


def _what_holds_back(refresh: Refresh, fleet: Fleet, now: datetime, total: int) -> list[str]:
    found = [
        f"the action failed on {it}: {why}" for it, why in fleet.failures(refresh.name).items()
    ]
    if refresh.spec.suspend:
        found.append("it is suspended")
    if not total:
        found.append("targetNodeLabels selects no node")
    elif not refresh.status.nodes and (why := Budgets(refresh, fleet, now).why_no_room()):
        found.append(why)
    return found


async def _inspect(
    client: Client, nodes: Sequence[Node], spec: Spec, settings: Settings, *, surge: bool
) -> list[Turn]:
    inspector, by_node, turns = Inspector(client, spec, settings), None, []
    if len(nodes) > _FEW_NODES:
        by_node = defaultdict[str, list[Pod]](list)
        for pod in await client.list(PODS):
            by_node[pod.node].append(pod)
    found = [
        await inspector.inspect(node, None if by_node is None else by_node[node.name])
        for node in nodes
    ]
    moving = [pod for each in found for pod in each.leaving] if spec.drain.surge and surge else []
    owners = await workloads.workloads_of(client, moving)
    for node, inspection in zip(nodes, found, strict=True):
        moves, warnings = [], list(inspection.warnings)
        for pod in inspection.leaving:
            how = "evict"
            if (owner := owners.get(pod.uid)) and owner.single:
                if why := await workloads.why_no_surge(client, owner, pod):
                    warnings.append(f"Deployment {owner.key} is evicted as usual, since {why}")
                else:
                    how = "surge"
            moves.append(Move(pod.key, how))
        turns.append(
            Turn(
                name=node.name,
                state="blocked" if inspection.blockers else "ready",
                pods=tuple(moves),
                blockers=tuple(inspection.blockers),
                warnings=tuple(warnings),
            )
        )
    return turns


class _Metadata(Struct):
    name: str
    annotations: dict[str, str] = {}


class _Manifest(Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: _Metadata
    spec: dict[str, Any]


def _as_applied(manifest: Json, stored: Store[Refresh]) -> Refresh:
    """The object that applying this manifest would leave: its spec, with the stored status."""
    try:
        given = msgspec.convert(_without_nulls(manifest), _Manifest)
    except msgspec.ValidationError as cause:
        raise UsageError(f"this is not a NodeRefresh: {cause}") from None
    if (given.api_version, given.kind) != (REFRESHES.api_version, REFRESHES.kind):
        raise UsageError(
            f"this is a {given.kind} of {given.api_version}, "
            f"not a NodeRefresh of {REFRESHES.api_version}"
        )
    if not is_subdomain(name := given.metadata.name):
        raise UsageError(f"{name!r} is not a valid name: use lower-case letters, digits and '-'")
    if isinstance(window := given.spec.get("window"), dict):
        # PyYAML reads an unquoted 22:00 as a number in base 60. kubectl reads it as text.
        for key in ("start", "end"):
            if isinstance(minutes := window.get(key), int) and minutes >= 60:
                window[key] = f"{minutes // 60}:{minutes % 60:02}"
    spec, problem = read_spec(given.spec)
    if problem:
        raise UsageError(f"NodeRefresh {name}: {problem}")
    before = stored.get(name) or Refresh(name=name, uid="", spec=spec)
    request = given.metadata.annotations.get(REQUEST_ANNOTATION, before.request)
    return replace(before, spec=spec, problem=None, request=request)


def _without_nulls(value: object) -> object:
    """As the API server prunes them."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return value
