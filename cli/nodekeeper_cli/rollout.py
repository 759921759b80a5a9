"""`nodekeeper retry`, `skip` and `abort`: the commands for a rollout in trouble."""

import secrets
from argparse import Namespace
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from node_refresh import diagnosis
from node_refresh.actions import disrupts
from node_refresh.api.maintenance import (
    MAINTENANCES,
    RETRY_ANNOTATION,
    SKIP_ANNOTATION,
    Maintenance,
    Phase,
)
from node_refresh.api.maintenance_status import Reason, Result, Step
from node_refresh.api.refresh import ABORT_ANNOTATION, REFRESHES, Abort
from node_refresh.pools.standing import State
from node_refresh.refresh.children import child_manifest
from nodekeeper_cli import terminal
from nodekeeper_cli.caller import Caller, open_caller
from nodekeeper_cli.maintenance import follow
from nodekeeper_common.errors import ConflictError, NodekeeperError
from nodekeeper_common.runtime.events import Audit
from nodekeeper_common.text import listing


async def run_retry(flags: Namespace) -> None:
    async with open_caller(flags) as caller:
        name = (await caller.node(flags.node)).name
        everything = await caller.records_of(name)
        if hold := next((it for it in everything if it.is_open_hold), None):
            way_out = f"once that work is over, run nodekeeper release {name} and then retry"
            raise NodekeeperError(f"{name} is held ({hold.purpose}): {way_out}")
        records = [it for it in everything if not it.is_hold]
        for it in records:
            if it.has_node and it.step is not Step.FAILED:
                raise NodekeeperError(f"NodeMaintenance {it.name} is still at work on {name}")
        if not (failed := _to_retry(records)):
            raise NodekeeperError(
                f"no action has failed on {name}: to run one now, use nodekeeper refresh {name}"
            )
        annotations = {RETRY_ANNOTATION: secrets.token_hex(6), SKIP_ANNOTATION: None}
        it = await _annotate(caller, failed, annotations)
        what = f"retried by {caller.user}: {it.name}"
        await caller.record(name, "RetryRequested", what, replace(it.audit, result=None))
        headline = f"NodeMaintenance {it.name} runs {it.last_action} on {name} again"
        await follow(caller, flags, it, Phase.COMPLETE, headline)


def _to_retry(records: list[Maintenance]) -> Maintenance | None:
    """The latest failure or skip that no later success of the same action has made good."""
    done = {str(it.last_action): it.order for it in records if it.result is Result.SUCCEEDED}
    left = [
        it
        for it in records
        if it.result in {Result.FAILED, Result.SKIPPED} and not (it.unreadable or it.deleting)
        if it.status.outcome and it.status.outcome.reason is not Reason.INTERRUPTED
        if it.order > done.get(str(it.last_action), (datetime.min.replace(tzinfo=UTC), ""))
    ]
    return max(
        left, key=lambda it: (it.step is Step.FAILED, bool(it.status.runs), it.order), default=None
    )


async def run_skip(flags: Namespace) -> None:
    async with open_caller(flags) as caller:
        name = flags.node
        work = [it for it in await caller.records_of(name) if not (it.finished or it.is_hold)]
        begun = (it for it in work if it.step.is_in_action and disrupts(it.last_action))
        if acting := next(begun, None):
            raise NodekeeperError(
                f"the action on {name} has begun, and is seen through: skip it if it fails "
                f"(NodeMaintenance {acting.name})"
            )
        # These come first, or another NodeRefresh could take the node as soon as it is free.
        only_recovering = work and all(it.result is Result.SUCCEEDED for it in work)
        ahead = [] if only_recovering else await _skip_ahead(caller, name, flags.reason)
        skipped = [await _annotate(caller, it, {SKIP_ANNOTATION: flags.reason}) for it in work]
        if not (skipped := skipped + ahead):
            await caller.node(name)
            raise NodekeeperError(
                f"{name} is not due for any NodeRefresh, so there is nothing to skip"
            )
        succeeded = all(it.result is Result.SUCCEEDED for it in skipped)
        audit = replace(skipped[0].audit, result=None if succeeded else Result.SKIPPED.value)
        what = f"skipped by {caller.user}: {flags.reason}"
        await caller.record(name, "SkipRequested", what, audit)
    if flags.output == "json":
        terminal.print_json({"skipped": list(map(caller.summary, skipped))})
        return
    if succeeded:
        terminal.say(f"The action on {name} has succeeded. Its workloads are no longer awaited.")
        return
    terminal.say(f"{name} is skipped, and counts as Skipped in nodekeeper report.")
    for it in (it for it in skipped if it.has_node):
        run = it.status.runs[-1] if it.status.runs else None
        unended = run and run.job and run.exit_code is None
        when = f"once Job {run.job} has ended" if run and unended else "now"
        terminal.say(f"NodeMaintenance {it.name} gives the node back {when}.")
    terminal.say(f"To do it after all: nodekeeper retry {name}", "dim")


async def _skip_ahead(caller: Caller, name: str, reason: str) -> list[Maintenance]:
    """Each NodeRefresh that wants the node, and has yet to begin, gets a record of the skip."""
    _, cluster = await caller.installation.look()
    view = await diagnosis.look(cluster, caller.controllers.node_refresh.settings, pods=False)
    created = []
    for refresh in view.caches.refreshes:
        standing = view.pool(refresh).standings.get(name)
        record = standing.record if standing else None
        at_work = record and not (record.finished or record.deleting)
        if standing and standing.state is not State.DONE and not (at_work or standing.unreported):
            manifest = child_manifest(refresh, standing, view)
            manifest["metadata"] |= {
                "annotations": caller.signed({SKIP_ANNOTATION: reason}),
                "finalizers": [],
            }
            created.append(await caller.client.create(MAINTENANCES, manifest))
    return created


async def _annotate(
    caller: Caller, it: Maintenance, annotations: dict[str, str | None]
) -> Maintenance:
    body = {"metadata": {"uid": it.uid, "annotations": caller.signed(annotations)}}
    stored = await caller.client.patch(MAINTENANCES, it.name, body)
    if (stored.retry, stored.skip) != (
        annotations.get(RETRY_ANNOTATION, it.retry),
        annotations[SKIP_ANNOTATION],
    ):
        raise NodekeeperError(f"admission undid the annotation of NodeMaintenance {it.name}")
    return stored


async def run_abort(flags: Namespace) -> None:
    async with open_caller(flags) as caller:
        # The controller can undo a drain before the second list, which would then not name it.
        earlier = await caller.client.list(MAINTENANCES)
        abort = await _store_abort(caller, flags.name, flags.reason)
        records = await caller.client.list(MAINTENANCES)
        work = [it for it in records if it.mark_name == flags.name and _is_unfinished(it)]
        # A retry belongs to no cycle, so it would else run the aborted action once it is free to.
        retries = [it for it in work if not it.routine or it.retry_requested]
        for it in retries:
            if not (it.failure or it.step.is_in_action):
                await _annotate(caller, it, {SKIP_ANNOTATION: f"aborted: {flags.reason}"})
        what = f"NodeRefresh {flags.name}: aborted by {caller.user}: {flags.reason}"
        await caller.record(None, "AbortRequested", what, Audit())
    failed = sorted(it.node_name for it in work if it.step is Step.FAILED)
    begun = {it.node_name for it in work if it.failure or it.step.is_in_action}
    acting = sorted(begun - {*failed})
    ended = {it.uid for it in records if it.result in {Result.SUCCEEDED, Result.FAILED}}
    stopped = [it for it in earlier if it.mark_name == flags.name and it.uid not in ended]
    undone = sorted({it.node_name for it in (*work, *stopped) if _is_unfinished(it)} - begun)
    if flags.output == "json":
        answer = {
            "name": flags.name,
            "cycle": abort.cycle,
            "reason": abort.reason,
            "by": caller.user,
        }
        terminal.print_json(answer | {"undone": undone, "running": acting, "failed": failed})
        return
    terminal.say(f"NodeRefresh {flags.name} is aborted.")
    terminal.facts(
        [
            ("called off", listing(undone)),
            ("actions seen through", listing(acting)),
            ("failed, and still cordoned", listing(failed)),
        ]
    )
    for name in failed:
        terminal.say(
            f"To free {name}: nodekeeper retry {name}, or nodekeeper skip {name} --reason TEXT"
        )
    terminal.say(
        "Nothing starts until its spec changes, refresh-now is set, or its schedule comes round.",
        "dim",
    )


def _is_unfinished(it: Maintenance) -> bool:
    return it.has_node or it.step is Step.PENDING or it.retry_requested


async def _store_abort(caller: Caller, name: str, reason: str) -> Abort:
    """The write names the version that was read, so it can't miss a cycle that begins meanwhile."""
    while True:
        if not (refresh := await caller.client.find(REFRESHES, name)):
            raise NodekeeperError(f"there is no NodeRefresh {name!r}")
        cycle = (
            refresh.cycle.id if refresh.cycle else refresh.abort.cycle if refresh.abort else None
        )
        abort = Abort(
            reason, caller.installation.now(), cycle, refresh.generation, refresh.refresh_now
        )
        annotations = caller.signed({ABORT_ANNOTATION: msgspec.json.encode(abort).decode()})
        body = {
            "metadata": {"resourceVersion": refresh.resource_version, "annotations": annotations}
        }
        try:
            stored = await caller.client.patch(REFRESHES, name, body)
        except ConflictError:
            continue
        if stored.abort != abort:
            raise NodekeeperError(f"NodeRefresh {name}: admission undid {ABORT_ANNOTATION}")
        return abort
