"""The status that follows from the Nodes and from a verdict."""

import secrets
from collections.abc import Container, Mapping
from datetime import datetime

from msgspec.structs import replace

from node_refresh.actions import ACTIONS
from node_refresh.checks.holds import Wait
from node_refresh.resources.progress import Result, outcomes_of, progress_of
from node_refresh.resources.refresh import Claim, Cycle, Phase, Refresh, Status, Step
from node_refresh.scheduling import canaries
from node_refresh.scheduling.decision import Begin, CycleStep, Finish, Postpone, Retry
from node_refresh.scheduling.survey import Survey
from nodekeeper_common.api.conditions import StatusCondition
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import Store

_LONGEST_DETAIL = 700
_LONGEST_MESSAGE = 4000


def follow_nodes(
    refresh: Refresh,
    nodes: Store[Node],
    notes: Mapping[str, str],
    now: datetime,
    written_off: Container[str] = (),
) -> tuple[Status, list[tuple[Claim, Result]]]:
    """Bring each claim into step with its Node. Also returns the turns that have just ended."""
    status, ended = refresh.status, []
    for claim in (each for each in status.nodes if not each.ended):
        node = claimed_node(claim, nodes)
        if node and node.name in written_off:  # From here on, its mark alone holds it.
            claim = replace(claim, step=Step.SETTLING, detail="", ended=now)
            if status.cycle:
                status = replace(status, cycle=replace(status.cycle, cooldown_from=now))
        elif node and (progress := progress_of(node)) and progress.claim == claim.id:
            note = progress.failure or notes.get(claim.name)
            if note is None:  # After a restart, the stored one is the best there is.
                note = claim.detail if claim.step is progress.step else ""
            claim = replace(claim, step=progress.step, detail=note[:_LONGEST_DETAIL])
        elif result := result_of(claim, node, refresh):
            ended.append((claim, result))
            claim = replace(claim, step=Step.SETTLING, detail="", ended=now)
            if status.cycle and result is Result.SUCCESS:
                deleted = status.cycle.deleted + (node is None)
                cycle = replace(status.cycle, cooldown_from=now, deleted=deleted)
                status = replace(status, cycle=cycle)
        status = status.with_claim(claim)
    return canaries.following(status, ended, nodes, now), ended


def claimed_node(claim: Claim, nodes: Store[Node]) -> Node | None:
    node = nodes.get(claim.name)
    return node if node and node.uid == claim.uid else None


def result_of(claim: Claim, node: Node | None, refresh: Refresh) -> Result | None:
    if node is None:
        return (
            Result.SUCCESS if claim.action and ACTIONS[claim.action].removes_node else Result.GONE
        )
    outcome = outcomes_of(node).get(refresh.by)
    return outcome.result if outcome and outcome.claim == claim.id else None


def after_step(refresh: Refresh, verdict: CycleStep, found: Survey, now: datetime) -> Status:
    """The status once a cycle has begun, been postponed or retried, or ended."""
    status, cycle = replace(refresh.status, observed_generation=refresh.generation), refresh.cycle
    match verdict:
        case Begin(began):
            answered = status.cycle.request if status.cycle else None
            request = answered if refresh.refresh_now is None else refresh.refresh_now
            cycle = Cycle(secrets.token_hex(6), began, request=request)
            if refresh.spec.when and status.cycle:  # It may have ended a moment ago.
                cycle = replace(cycle, cooldown_from=status.cycle.cooldown_from)
        case Retry() if cycle:
            cycle = replace(cycle, retries=cycle.retries + 1, retry_at=None, summary=None)
        case Postpone(until, summary) if cycle:
            cycle = replace(cycle, retry_at=until, summary=summary[:_LONGEST_MESSAGE])
        case Finish(summary, succeeded) if cycle:
            cycle = replace(cycle, ended=now, retry_at=None, summary=summary[:_LONGEST_MESSAGE])
            last = format_time(now) if succeeded else status.last_refresh_timestamp
            status = replace(status, progress=found.progress, last_refresh_timestamp=last)
    return replace(status, cycle=cycle)


def reporting(refresh: Refresh, wait: Wait, found: Survey, now: datetime) -> Status:
    """The status of `refresh`, saying what it waits for."""
    status = refresh.status
    working = wait.phase in {Phase.FINDING, Phase.PROCESSING, Phase.COOLDOWN}
    progressing = working and not wait.degraded and wait.reason != "Suspended"

    def condition(kind: str, met: bool) -> StatusCondition:
        message = (wait.steady or wait.text)[:_LONGEST_MESSAGE]
        return status.condition(kind).restated(met, wait.reason, message, refresh.generation, now)

    return replace(
        status,
        phase=wait.phase.value,
        current_node=next((claim.name for claim in status.nodes if not claim.ended), None),
        progress=found.progress if refresh.cycle else status.progress,
        next_refresh_timestamp=format_time(wait.next) if wait.next else None,
        observed_generation=refresh.generation,
        conditions=(
            condition("Ready", not wait.degraded),
            condition("Progressing", progressing),
            condition("Degraded", wait.degraded),
        ),
    )
