"""python -m tests.chaos.soak: memory and metric series must stay flat under ever new names."""

import argparse
import asyncio
import itertools
import secrets
import sys
import time
from contextlib import suppress
from datetime import timedelta

import msgspec

from node_refresh.api.maintenance import MAINTENANCES
from node_refresh.maintenance.pruning import MOST_KEPT
from nodekeeper_common import SERVICES, log
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes import marks
from nodekeeper_common.on_call.history import PAGE_BYTES, Entry, History
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.waiting import NeverHappenedError, eventually
from tests.chaos.evidence import keep_evidence
from tests.chaos.run import ENV
from tests.chaos.world import JOB_NAMESPACE, STARTUP

ALLOWED_MIB, ALLOWED_STEP_MIB, ALLOWED_SERIES = 3, 5, 20
PATIENCE = 180
NO_APPS = "brief:NoSchedule"
"""A cycle would wait for each evicted pod whose replacement lands on a node that then dies."""
SHORT_LIVED = ENV | {
    "taint-preserver": {"RECORD_TTL": "20s"},
    "oos-operator": ENV["oos-operator"] | {"REQUIRE_PROOF": "false", "MAX_UNFENCED": "0"},
}


async def life_of_a_node(sandbox, name):
    """Opened, tainted, re-created, restored, dead, out of service, gone."""
    labels = {"pool": "brief"}
    machine = await sandbox.kubelets.add(name, labels=labels, taints=[STARTUP, NO_APPS])
    await machine.until(lambda node: not node.has_taint(marks.STARTUP_TAINT), within=PATIENCE)
    await machine.taint(f"team-{name}:NoSchedule")
    await machine.delete()
    await machine.register(labels=labels, taints=[NO_APPS])
    await machine.until(lambda node: node.has_taint(f"team-{name}"), within=PATIENCE)
    await machine.die(ago=timedelta(hours=1))
    await machine.until(lambda node: node.has_taint(marks.OUT_OF_SERVICE_TAINT), within=PATIENCE)
    await machine.delete()
    del sandbox.kubelets.nodes[name]


async def _until(sandbox, manifest, field, value):
    async def reached():
        return (await sandbox.read(manifest)).get("status", {}).get(field) == value

    await eventually(reached, f"{manifest['metadata']['name']} to be {value}", within=PATIENCE)


async def life_of_resources(sandbox, name):
    """The NodeRefresh leaves two NodeMaintenances behind, for pruning to delete."""
    app = await sandbox.apply(objects.my_app(name))
    refresh = await sandbox.apply(objects.node_refresh(name, {"pool": "pair"}, maxUnavailable=1))
    await _until(sandbox, app, "state", "Running")
    await _until(sandbox, refresh, "phase", "Succeeded")
    await sandbox.delete(app)
    await sandbox.delete(refresh)


async def life_of_requests(sandbox, name):
    """A new node is held, released, and patched by hand. That leaves one NodeMaintenance."""
    machine = await sandbox.kubelets.add(name, taints=[NO_APPS])
    hold = await sandbox.apply(objects.node_maintenance(f"{name}-hold", name))
    await _until(sandbox, hold, "phase", "Held")
    await sandbox.delete(hold)
    action = {"type": "Job", "template": "patch"}
    request = await sandbox.apply(objects.node_maintenance(f"{name}-patch", name, action=action))
    await _until(sandbox, request, "phase", "Complete")
    await machine.delete()
    del sandbox.kubelets.nodes[name]


async def churn(sandbox, seconds, numbers):
    end = time.monotonic() + seconds

    async def repeat(life, pause):
        while time.monotonic() < end:
            await asyncio.gather(life(sandbox, f"brief-{next(numbers)}"), asyncio.sleep(pause))

    await asyncio.gather(
        *(repeat(life_of_a_node, 2) for _ in range(3)),
        repeat(life_of_resources, 5),
        repeat(life_of_requests, 3),
    )
    await eventually(lambda: _no_apps(sandbox), within=PATIENCE)


async def _no_apps(sandbox):
    return not await sandbox.client.list(resources.MY_APPS)


async def nearly_fill_history(sandbox, controller):
    """The open page then turns early in the run, at its largest."""

    def entry():  # The random name makes the page compress as a real one does.
        return Entry(utc_now(), controller, secrets.token_hex(6), "Earlier", "earlier " * 4)

    count = int(0.93 * PAGE_BYTES / len(msgspec.json.encode(entry()) + b"\n"))
    entries = [entry() for _ in range(count)]
    assert await History(sandbox.client, chart.NAMESPACE, controller).append(entries) == count


def is_flat(mebibytes):
    """A buffer or a table may grow once. That counts as flat only if a later sample shows it."""
    steps = [after - before for before, after in itertools.pairwise(mebibytes)]
    once = min(max(0, *steps[:-1]), ALLOWED_STEP_MIB)
    return mebibytes[-1] - mebibytes[0] - once <= ALLOWED_MIB


async def why_not_pruned(sandbox, finished):
    """`finished` has the UID of every finished NodeMaintenance that a sample has seen."""

    async def few():
        return len(await sandbox.client.list(MAINTENANCES)) <= MOST_KEPT

    with suppress(NeverHappenedError):
        await eventually(few, within=PATIENCE)
    left = len(await sandbox.client.list(MAINTENANCES))
    print(f"NodeMaintenances: at least {len(finished)} finished, and {left} are left")
    if len(finished) <= MOST_KEPT:
        return "the run was too short for any NodeMaintenance to be pruned"
    return None if left == MOST_KEPT else f"pruning should leave {MOST_KEPT} NodeMaintenances"


async def soak(history, minutes):
    """Returns what went wrong."""
    job = {"enabled": True, "templates": {"patch": objects.pod_template("patch")}}
    async with open_sandbox({"node-refresh": {"actions": {"job": job}}}) as sandbox:
        await sandbox.namespace(JOB_NAMESPACE)
        for number in range(10):
            await sandbox.kubelets.add(f"steady-{number}", labels={"pool": "pair" * (number < 2)})
        tolerations = [{"operator": "Exists"}]
        await sandbox.apply(
            objects.daemon_set("agent", nodeSelector={"pool": "brief"}, tolerations=tolerations)
        )
        for name in SERVICES if history == "full" else ():
            await nearly_fill_history(sandbox, name)
        for name in [*SERVICES, *SERVICES]:
            await sandbox.start(name, env=SHORT_LIVED[name], direct=True)

        numbers, samples, finished = itertools.count(), [], set()
        for tenth in range(1, 11):
            try:
                await churn(sandbox, minutes * 6, numbers)
            except NeverHappenedError as cause:
                await keep_evidence(sandbox, f"soak-{history}")
                return [str(cause)]
            finished |= {it.uid for it in await sandbox.client.list(MAINTENANCES) if it.finished}
            # Not VmRSS: the kernel can drop 10 MiB of mapped files, which would hide a leak.
            samples.append(
                [(r.memory("RssAnon"), len(await r.samples())) for r in sandbox.replicas]
            )
            shown = " ".join(f"{memory:.1f}/{series}" for memory, series in samples[-1])
            print(
                f"{tenth * minutes / 10:4.0f} min, {next(numbers)} names. MiB/series: {shown}",
                flush=True,
            )

        problems = list(filter(None, [await why_not_pruned(sandbox, finished)]))
        # From the second sample, when every code path has run and every label value has been seen.
        for replica, *own in zip(sandbox.replicas, *samples[1:], strict=True):
            memory, series = zip(*own, strict=True)
            more = series[-1] - series[0]
            print(f"{replica.pod_name}: {memory[-1] - memory[0]:+.1f} MiB, {more:+} series")
            if not is_flat(memory) or more > ALLOWED_SERIES:
                problems.append(f"{replica.pod_name} keeps growing")
        return problems


async def main(flags):
    failed = False
    for history in flags.history:
        problems = await soak(history, flags.minutes)
        verdict = f"FAILED: {'; '.join(problems)}" if problems else "flat"
        print(f"{history} history: {verdict}", flush=True)
        failed |= bool(problems)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="of each run")
    both = ["empty", "full"]
    parser.add_argument(
        "--history", nargs="+", choices=both, default=both, help="one run starts from each of these"
    )
    log.configure("error", "text")
    sys.exit(asyncio.run(main(parser.parse_args())))
