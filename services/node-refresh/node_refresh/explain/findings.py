"""What `nodekeeper doctor` finds wrong with node-refresh's work."""

from collections.abc import Iterator

from node_refresh.api.maintenance_status import Step
from node_refresh.api.refresh import KOPF_FINALIZER, Phase
from node_refresh.checks import recovery
from node_refresh.checks.pods import holds_its_data
from node_refresh.checks.view import View
from node_refresh.explain.outlook import Outlook
from node_refresh.explain.summaries import message_of, split_way_out
from node_refresh.pools.standing import State, way_out_of
from nodekeeper_common.clock import format_time
from nodekeeper_common.service.diagnosis import Finding, Note
from nodekeeper_common.text import listing

_START_IT = "start node-refresh, or run `node-refresh cleanup`"
# The findings about single nodes say more than these blockers of their pool.
_SAID_OF_THE_NODE = {"ActionFailed", "WorkloadsNotReady"}


def of_work(view: View, *, running: bool) -> Iterator[Finding]:
    for it in sorted(view.caches.admitted, key=lambda it: (it.node_name, it.name)):
        subject, node = f"Node {it.node_name}", view.caches.nodes.get(it.node_name)
        if it.step is Step.FAILED and it.failure:
            problem = f"NodeMaintenance {it.name} has failed: {it.failure.message}"
            yield Finding(subject=subject, problem=problem, fix=way_out_of(it, node))
        elif it.status.late:
            yield Finding(
                subject=subject, problem=message_of(it), fix=recovery.way_out_for(it.node_name)
            )
        elif it.expected_end and it.is_overdue(view.now):
            end = format_time(it.expected_end)
            problem = f"NodeMaintenance {it.name} was to end by {end} ({it.purpose})"
            fix = f"run nodekeeper release {it.node_name}, or hold it again with a longer --for"
            yield Finding(subject=subject, problem=problem, fix=fix)
        elif not running and (it.deleting or it.step is not Step.HELD):
            problem = f"NodeMaintenance {it.name} has it, and no controller is running"
            yield Finding(subject=subject, problem=problem, fix=_START_IT)


def of_refresh(outlook: Outlook, *, running: bool) -> Iterator[Finding]:
    refresh, view = outlook.refresh, outlook.view
    subject = f"NodeRefresh {refresh.name}"
    if KOPF_FINALIZER in refresh.finalizers and not running:
        problem = f"no controller is running to remove its finalizer {KOPF_FINALIZER}"
        yield Finding(subject=subject, problem=problem, fix=_START_IT)
    for blocker in outlook.blockers:
        grave = blocker.phase is Phase.FAILED or blocker.reason in {
            "NoMatchingNodes",
            "NoCommonHours",
        }
        if grave and blocker.reason not in _SAID_OF_THE_NODE:
            yield Finding(
                subject=subject, problem=blocker.message, fix=blocker.way_out or "see its status"
            )
    if (reported := refresh.status.condition("Degraded")).reason == "NodesLeft":
        problem, way_out = split_way_out(reported.message or "")
        fix = f"{way_out or 'clear what blocks'}; nodekeeper report {refresh.name} lists each node"
        yield Finding(subject=subject, problem=problem, fix=fix)
    if outlook.pool.members and len(view.caches.nodes) == 1 and refresh.spec.drain.evict:
        problem = "the cluster has one node, whose pods would have nowhere to go"
        yield Finding(subject=subject, problem=problem, fix="add a node, or set drain.evict: false")
    for name, it in sorted(outlook.pool.standings.items()):
        if it.state is not State.FAILED:
            continue
        if it.record and it.record.finished and (outcome := it.record.status.outcome):
            problem = (
                f"its action for {subject} failed, and has not succeeded since: {outcome.message}"
            )
            yield Finding(subject=f"Node {name}", problem=problem, fix=f"nodekeeper retry {name}")
        elif it.blocker and not it.record:
            yield Finding(
                subject=f"Node {name}", problem=it.blocker.message, fix=it.blocker.way_out
            )
    unreported = outlook.pool.unreported
    if lack := next((it.blocker for it in unreported.values()), None):
        problem = (
            f"nothing reports whether these nodes need a reboot: {listing(sorted(unreported))}"
        )
        yield Finding(subject=subject, problem=problem, fix=lack.way_out)
    yield from _data_at_risk(outlook)


def _data_at_risk(outlook: Outlook) -> Iterator[Note]:
    """The CRD once had the default true, which every NodeRefresh from that time has stored."""
    refresh, caches = outlook.refresh, outlook.view.caches
    nodes = outlook.pool.members if refresh.spec.drain.evict_empty_dir else ()
    pods = (pod for name in nodes for pod in caches.pods_on[name] if pod.running)
    if at_risk := sorted(pod.key for pod in pods if holds_its_data(pod)):
        yield Note(
            subject=f"NodeRefresh {refresh.name}",
            problem=f"NodeRefresh {refresh.name} has drain.evictEmptyDir: true, so its drains "
            f"delete the data of these StatefulSets' pods: {listing(at_risk, limit=50)}",
            fix=f"kubectl patch noderefresh {refresh.name} --type merge "
            """-p '{"spec": {"drain": {"evictEmptyDir": null}}}'""",
        )
