"""Read-only answers for the `nodekeeper` command, from the controller's own decision."""

import asyncio
from collections.abc import Iterator
from functools import partial

from ds_taint_manager.policy.decision import Leave, Open, Rearm, Verdict, Wait, decide
from ds_taint_manager.policy.dry_run import is_only_reported
from ds_taint_manager.policy.needs import Need, WaitReason, is_candidate, is_passed_over
from ds_taint_manager.policy.view import View
from ds_taint_manager.resources.daemon_sets import DAEMON_SETS, DaemonSet
from ds_taint_manager.resources.namespaces import ENFORCE_LABEL, NAMESPACES, RESTRICTED_SELECTOR
from ds_taint_manager.resources.pods import POD_SELECTOR, PODS, Pod
from ds_taint_manager.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.clock import format_duration
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.provisions import CSI_NODES
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster, Diagnosis, Explanation, Finding
from nodekeeper_common.text import listing

# Beyond this many nodes, one list of all DaemonSet pods costs less than a list for each.
_FEW_NODES = 8
_WAYS_OUT = {
    WaitReason.SETTLING: "wait until the pod of {name} has been Ready for MIN_READY_DURATION",
    WaitReason.UNPROVIDED: (
        "read the log of the pod of {name}, or correct its nodekeeper.io/provides-*"
    ),
    WaitReason.UNREADABLE: "correct {name}: kubectl -n {namespace} edit daemonset {bare}",
    WaitReason.INHERITED: (
        "wait until the pod of {name} restarts or the node has been Ready for "
        "INHERITED_POD_GRACE, or delete that pod"
    ),
    WaitReason.EARLIER_BOOT: "wait until the pod of {name} restarts, or delete that pod",
    WaitReason.NOT_READY: "fix the pod of {name} (kubectl describe node {node} lists it)",
    WaitReason.UNSCHEDULABLE: (
        "make room for the pending pod of {name}, whose Events say what it lacks"
    ),
    WaitReason.TERMINATING: "wait until {name} has replaced its pod",
    WaitReason.NO_POD: (
        "see why {name} has no pod here: kubectl -n {namespace} describe daemonset {bare}"
    ),
    WaitReason.NODE_SILENT: "bring the node's kubelet back",
    WaitReason.INTOLERANT: "give {name} the toleration {{key: {key}, operator: Exists}}",
    WaitReason.DELETING: "create {name} again, or take it out of REQUIRED_DAEMONSETS",
    WaitReason.MISSING: "create {name}, or take it out of REQUIRED_DAEMONSETS",
}
_RESTORE = "get taint-preserver to restore the node: check that it runs and can read its record"


async def explain(
    cluster: Cluster, settings: Settings, only: str | None = None
) -> list[Explanation]:
    nodes = [node for node in cluster.nodes if only in {None, node.name}]
    gated = [node.name for node in nodes if node.has_taint(settings.taint_key)]
    daemon_sets = await cluster.client.list(DAEMON_SETS) if gated else []
    pods_on = Store(await _pods(cluster, gated)).index(lambda pod: (pod.node,))
    asks_for_drivers = any(each.provides.csi_drivers for each in daemon_sets)
    csi_nodes = Store(await cluster.client.list(CSI_NODES) if asks_for_drivers else ())
    restricted = await _restricted_namespaces(cluster) if daemon_sets else set()
    explanations = []
    for node in nodes:
        view = View(
            daemon_sets=daemon_sets,
            pods=pods_on[node.name],
            csi_node=csi_nodes.get(node.name),
            restricted_namespaces=restricted,
        )
        verdict = decide(node, view, cluster.now, settings)
        if only or not isinstance(verdict, Leave) or node.has_taint(settings.taint_key):
            explanations.append(_explanation(node, verdict, settings))
    return explanations


async def _restricted_namespaces(cluster: Cluster) -> set[str]:
    return {each.name for each in await cluster.client.list(NAMESPACES, labels=RESTRICTED_SELECTOR)}


async def _pods(cluster: Cluster, nodes: list[str]) -> list[Pod]:
    find = partial(cluster.client.list, PODS, labels=POD_SELECTOR)
    if len(nodes) > _FEW_NODES:
        return await find()
    places = [*nodes, ""] if nodes else []  # A pod that fits nowhere has no node name.
    found = await asyncio.gather(*(find(fields=f"spec.nodeName={name}") for name in places))
    return [pod for pods in found for pod in pods]


def _explanation(node: Node, verdict: Verdict, settings: Settings) -> Explanation:
    taints = [f"the startup taint {t}" for t in node.taints if t.key == settings.taint_key]
    sees = taints or ["no startup taint"]
    if isinstance(verdict, Wait | Open):
        sees += map(str, verdict.needs)
    about = partial(Explanation, node=node.name, sees=tuple(sees))
    by_hand = f"kubectl taint node {node.name} {settings.taint_key}-"
    match verdict:
        case Wait():
            return about(
                state="overdue" if verdict.overdue else "gated",
                since=verdict.since,
                will=_outlook(verdict, settings),
                at=verdict.until,
                held_by=f"waiting for {verdict.reason}",
                way_out="; ".join(dict.fromkeys(_ways_out(node, verdict, settings))),
            )
        case Open() if is_only_reported(node, verdict, settings):
            return about(
                state="gated",
                since=verdict.since,
                will=f"only report that it would remove the startup taint: {verdict.reason}",
                held_by="DRY_RUN",
                way_out=f"turn DRY_RUN off, or run {by_hand}",
            )
        case Open():
            will = f"remove the startup taint: {verdict.reason}"
            return about(state="opening", since=verdict.since, will=will)
        case Rearm():
            action = (
                "only report that it would put"
                if is_only_reported(node, verdict, settings)
                else "put"
            )
            return about(
                state="rebooted", will=f"{action} the startup taint back: {verdict.reason}"
            )
    if not taints:
        watched = verdict.mark.boot_id and settings.selects(node) and not node.deleted
        return about(state="ok", will="close the node if it reboots" if watched else "do nothing")
    advice = "let the deletion finish" if node.deleted else "widen NODE_SELECTOR"
    return about(
        state="unmanaged",
        will="leave the startup taint alone",
        held_by=verdict.reason,
        way_out=f"{advice}, or run {by_hand}",
    )


def _outlook(wait: Wait, settings: Settings) -> str:
    usual = "remove the startup taint once nothing holds the node"
    if wait.overdue:
        return usual
    then = "give up on its DaemonSets" if settings.release_after_max_wait else "warn"
    return f"{usual}, and {then} when it has waited {format_duration(settings.max_wait)}"


def _ways_out(node: Node, wait: Wait, settings: Settings) -> Iterator[str]:
    if node.has_taint(marks.UNREGISTERED_TAINT):
        yield "check that Karpenter runs, and has a NodeClaim for this node"
    if wait.for_restore:
        yield _RESTORE
    for need in wait.awaited:
        yield way_out(need, settings, node.name)
    if wait.awaited and settings.discovers:
        yield f"or label a DaemonSet {marks.IGNORE_LABEL}=true, and no node waits for it"


def way_out(need: Need, settings: Settings, node: str = "") -> str:
    namespace, _, bare = need.daemon_set.partition("/")
    return _WAYS_OUT[need.wait_reason or WaitReason.NO_POD].format(
        name=need.daemon_set, namespace=namespace, bare=bare, node=node, key=settings.taint_key
    )


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    daemon_sets = await cluster.client.list(DAEMON_SETS)
    gated = [n for n in cluster.nodes if n.has_taint(settings.taint_key) and not n.deleted]
    restricted = await _restricted_namespaces(cluster)
    passed_over = [each for each in daemon_sets if is_passed_over(each, restricted, settings)]
    return [
        *_check_required(daemon_sets, gated, settings),
        *_check_passed_over(passed_over, settings),
        *_check_annotations([each for each in daemon_sets if each not in passed_over], settings),
        *_check_filters(daemon_sets, settings),
        *_check_gated(gated, cluster, settings, running=running),
    ]


def _check_required(
    daemon_sets: list[DaemonSet], gated: list[Node], settings: Settings
) -> Iterator[Finding]:
    if settings.discovers:
        return
    required = {each.key: each for each in daemon_sets if is_candidate(each, settings)}
    for key in sorted({*required, *settings.required_daemonsets}):
        if key not in required:
            wait_reason = WaitReason.MISSING
        elif required[key].deleting:
            wait_reason = WaitReason.DELETING
        elif _is_intolerant(required[key], gated, settings):
            wait_reason = WaitReason.INTOLERANT
        else:
            continue
        yield Finding(
            subject=f"DaemonSet {key}",
            problem=f"it is required but {wait_reason.value}, so new nodes stay closed",
            fix=way_out(Need(key, wait_reason), settings),
        )


def _is_intolerant(daemon_set: DaemonSet, gated: list[Node], settings: Settings) -> bool:
    key = settings.taint_key
    its_nodes = (node for node in gated if daemon_set.is_meant_for(node, settings.is_temporary))
    if seen := {taint for node in its_nodes for taint in node.taints if taint.key == key}:
        return any(map(daemon_set.kept_away_by, seen))
    # No node shows the taint's value and effect, so any toleration of its key may be right.
    return not any(
        each.tolerates(Taint(key=key, value=each.value, effect=effect))
        for each in daemon_set.tolerations
        for effect in ("NoSchedule", "NoExecute")
    )


def _check_passed_over(daemon_sets: list[DaemonSet], settings: Settings) -> Iterator[Finding]:
    """Whoever names the startup taint in a toleration expects nodes to wait for that DaemonSet."""
    for each in daemon_sets:
        by_key = any(toleration.key == settings.taint_key for toleration in each.tolerations)
        if by_key and is_candidate(each, settings):
            yield Finding(
                subject=f"DaemonSet {each.key}",
                problem="it tolerates the startup taint, but no node waits for it, because its "
                f"namespace has the label {ENFORCE_LABEL} set to baseline or restricted",
                fix=f"if nodes need it, list {each.namespace} and the namespaces of your other "
                "node agents in DAEMONSET_NAMESPACES; otherwise run kubectl -n "
                f"{each.namespace} label daemonset {each.name} {marks.IGNORE_LABEL}=true",
            )


def _check_annotations(daemon_sets: list[DaemonSet], settings: Settings) -> Iterator[Finding]:
    for each in daemon_sets:
        if each.provides.problem and is_candidate(each, settings):
            yield Finding(
                subject=f"DaemonSet {each.key}",
                problem=f"it holds each node that awaits it, because of {each.provides.problem}",
                fix=way_out(Need(each.key, WaitReason.UNREADABLE), settings),
            )


def _check_filters(daemon_sets: list[DaemonSet], settings: Settings) -> Iterator[Finding]:
    """Report filters that match nothing, because nodes would then open without waiting."""
    selector = settings.required_daemonset_selector
    if selector and not any(
        selector.matches(each.labels) and is_candidate(each, settings) for each in daemon_sets
    ):
        yield Finding(
            subject="REQUIRED_DAEMONSET_SELECTOR",
            problem="it selects no DaemonSet, so it holds no node",
            fix="correct the selector, or label the DaemonSets that nodes need",
        )
    if empty := set(settings.daemonset_namespaces) - {each.namespace for each in daemon_sets}:
        yield Finding(
            subject="DAEMONSET_NAMESPACES",
            problem=f"there is no DaemonSet in {listing(sorted(empty))}",
            fix="name the namespaces of the DaemonSets that nodes need",
        )


def _check_gated(
    gated: list[Node], cluster: Cluster, settings: Settings, *, running: bool
) -> Iterator[Finding]:
    def finding(nodes: list[str], problem: str, fix: str) -> Finding:
        subject = f"Node{'s' if len(nodes) > 1 else ''} {listing(sorted(nodes))}"
        return Finding(subject=subject, problem=f"behind the startup taint, {problem}", fix=fix)

    by_hand = f"kubectl taint node NODE {settings.taint_key}-"
    if gated and (settings.dry_run or not running):
        state = "is in a dry run" if running else "is not running"
        fix = f"{'turn DRY_RUN off' if running else 'start it'}, or run {by_hand}"
        yield finding([node.name for node in gated], f"and ds-taint-manager {state}", fix)
        return
    # With a stale view, the verdict for every managed node is to wait, and that verdict says
    # whether the wait is overdue.
    verdicts = {node.name: decide(node, View(stale=True), cluster.now, settings) for node in gated}
    if left := [name for name, each in verdicts.items() if isinstance(each, Leave)]:
        yield finding(left, "but outside NODE_SELECTOR", f"widen the selector, or run {by_hand}")
    if late := [name for name, each in verdicts.items() if isinstance(each, Wait) and each.overdue]:
        problem = f"and waiting for over {format_duration(settings.max_wait)}"
        yield finding(late, problem, f"nodekeeper explain {min(late)} names the cause")


def permissions(settings: Settings) -> Iterator[Permission]:
    yield Permission(resources.DAEMON_SETS, "list watch")
    yield Permission(resources.CSI_NODES, "list watch")
    yield Permission(resources.NAMESPACES, "list watch")
    yield Permission(resources.PODS, "list watch")


DIAGNOSIS = Diagnosis(
    name="ds-taint-manager",
    settings=Settings,
    permissions=permissions,
    checkup=checkup,
    explain=explain,
)
