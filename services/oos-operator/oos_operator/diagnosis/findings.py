"""What will bite, for `doctor`."""

from collections.abc import Iterator

from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.service.diagnosis import Cluster, Finding
from oos_operator.diagnosis.explanations import explain, untaint_command
from oos_operator.diagnosis.survey import stored_outages
from oos_operator.resources import out_of_service
from oos_operator.settings import Settings


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    findings = [*_check_settings(settings), *_check_nodes(cluster, settings, running=running)]
    findings += [
        Finding(
            subject=f"node/{each.node}",
            problem=f"it is not Ready, and its failover is withheld ({each.held_by})",
            fix=each.way_out or "",
        )
        for each in await explain(cluster, settings)
        if each.state == "withheld"
    ]
    if (stored := await stored_outages(cluster, settings)) and stored.problem:
        findings.append(
            Finding(
                subject=f"configmap/{stored.name}",
                problem=f"it is unreadable ({stored.problem}), so a cooldown may be cut short",
                fix=f"kubectl delete configmap -n {stored.namespace} {stored.name}",
            )
        )
    return findings


def _check_settings(settings: Settings) -> Iterator[Finding]:
    if settings.fence_url:
        return
    if settings.fence_token_file or settings.fence_ca_file:
        yield Finding(
            subject="oos-operator",
            problem="it has a fence token or CA but no FENCE_URL, so nodes are tainted unfenced",
            fix="set oos-operator.config.fenceUrl",
        )
    if not settings.require_stale_lease:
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
                fix=f"let oos-operator work; or, once the machine is back: {untaint_command(node)}",
            )
        elif not ours and node.ready and node.has_taint(OUT_OF_SERVICE_TAINT):
            yield Finding(
                subject=subject,
                problem="it is Ready, but has an out-of-service taint that is someone else's",
                fix=f"if it has been repaired: {untaint_command(node)}",
            )
