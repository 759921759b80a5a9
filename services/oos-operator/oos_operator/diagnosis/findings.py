"""The problems that `doctor` reports."""

from collections.abc import Iterator

from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.service.diagnosis import Cluster, Finding, Note
from nodekeeper_common.text import listing
from oos_operator.diagnosis.explanations import explain
from oos_operator.diagnosis.snapshot import bmc_problems, stored_outages
from oos_operator.policy.decision import why_excluded
from oos_operator.policy.dry_run import stores_config_maps
from oos_operator.resources import out_of_service
from oos_operator.resources.bmc_report import Problems
from oos_operator.resources.out_of_service import untaint_command
from oos_operator.settings import Settings

# The provider IDs of clouds whose controller manager taints the Node of a stopped instance.
_REPORTING_CLOUDS = ("aws:", "azure:", "digitalocean:", "hcloud:", "openstack:", "vsphere:")
_PROBLEMS = {
    "withheld": "it is not Ready, and its failover is withheld",
    "fencing": "it is not Ready, and its failover is withheld",
    "needs-reboot": "it stays out of service",
}


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    findings = [*_check_settings(settings), *_check_nodes(cluster, settings, running=running)]
    findings += _check_proof(cluster, settings)
    findings += [
        Finding(
            subject=f"node/{each.node}",
            problem=f"{_PROBLEMS[each.state]} ({each.held_by})",
            fix=each.way_out or "",
        )
        for each in await explain(cluster, settings)
        if each.state in _PROBLEMS
    ]
    problems = await bmc_problems(cluster, settings)
    findings += _check_bmcs(cluster, problems) if problems else [_no_report(settings)]
    if (stored := await stored_outages(cluster, settings)) and stored.problem:
        findings.append(
            Finding(
                subject=f"configmap/{stored.name}",
                problem=f"it is unreadable ({stored.problem}), so a cooldown may be cut short",
                fix=f"kubectl delete configmap -n {stored.namespace} {stored.name}",
            )
        )
    return findings


def _check_proof(cluster: Cluster, settings: Settings) -> Iterator[Finding]:
    if settings.fences or not settings.require_proof:
        return
    nodes = [node for node in cluster.nodes if not why_excluded(node, settings)]
    reported = (node for node in nodes if out_of_service.is_reported_off(node))
    clouds = (*_REPORTING_CLOUDS, *filter(None, map(_provider, reported)))
    without = sorted(node.name for node in nodes if not node.provider_id.startswith(clouds))
    if without or not nodes:
        which = "a machine" if len(without) == len(nodes) else f"any of {listing(without)}"
        yield Note(
            subject="oos-operator",
            problem=f"nothing here can give proof that {which} is off: there is no fencing, and "
            "no cloud that is known to report stopped instances. Dead nodes wait for a person",
            fix="set up fencing with oos-operator.fence.redfish.secretName or "
            "oos-operator.config.fenceUrl",
        )


def _provider(node: Node) -> str:
    scheme, colon, _ = node.provider_id.partition(":")
    return scheme + colon


def _no_report(settings: Settings) -> Finding:
    if stores_config_maps(settings):
        return Finding(
            subject="oos-operator",
            problem="it has not read all BMCs yet, so some may not answer",
            fix="wait for its rollout and its first round, then run this again",
        )
    return Note(
        subject="oos-operator",
        problem="in a dry run, it reports BMCs that don't answer only as Events",
        fix="kubectl get events --field-selector reason=BmcCheckFailed",
    )


def _check_bmcs(cluster: Cluster, problems: Problems) -> Iterator[Finding]:
    fix = "correct the Secret in oos-operator.fence.redfish.secretName"
    if problems.file:
        problem = f"it still uses an earlier list of BMCs: {problems.file}"
        yield Finding(subject="oos-operator", problem=problem, fix=fix)
    for name, why in problems.nodes.items():
        if cluster.nodes.get(name):
            problem = f"it could not be fenced: {why}"
            yield Finding(subject=f"node/{name}", problem=problem, fix=f"repair its BMC, or {fix}")


def _check_settings(settings: Settings) -> Iterator[Finding]:
    if not (settings.needs_proof or settings.dry_run):
        yield Note(
            subject="oos-operator",
            problem="it runs without proof, so it can taint a machine that is only cut off",
            fix="remove oos-operator.config.requireProof=false",
        )
    if settings.fence_power_on and not settings.fence_redfish_file:
        yield Finding(
            subject="oos-operator",
            problem="FENCE_POWER_ON has no effect, since only a BMC can switch a machine on",
            fix="set oos-operator.fence.redfish.secretName",
        )
    if (settings.fence_token_file or settings.fence_ca_file) and not settings.fence_url:
        yield Finding(
            subject="oos-operator",
            problem="it has a fence token or CA but no FENCE_URL, so they are not used",
            fix="set oos-operator.config.fenceUrl",
        )
    if not (settings.require_stale_lease or settings.needs_proof):
        yield Finding(
            subject="oos-operator",
            problem="without REQUIRE_STALE_LEASE or fencing, a running machine can be tainted",
            fix="set oos-operator.config.requireStaleLease=true, or set up fencing",
        )


def _check_nodes(cluster: Cluster, settings: Settings, *, running: bool) -> Iterator[Finding]:
    for node in cluster.nodes:
        ours, subject = out_of_service.our_taint(node), f"node/{node.name}"
        if ours and (not running or (settings.dry_run and not out_of_service.is_marked(node))):
            why = "is in a dry run" if running else "is not running"
            yield Finding(
                subject=subject,
                problem=f"it is out of service, and oos-operator {why}, so it will stay so",
                fix=f"let oos-operator work; or, after a reboot: {untaint_command(node)}",
            )
        elif not ours and node.ready and node.has_taint(OUT_OF_SERVICE_TAINT):
            yield Finding(
                subject=subject,
                problem="it is Ready, but has an out-of-service taint that is someone else's",
                fix=f"if it has rebooted since: {untaint_command(node)}",
            )
