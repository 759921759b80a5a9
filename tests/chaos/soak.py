"""python -m tests.chaos.soak: memory and metric series must stay flat under ever new names."""

import argparse
import asyncio
import itertools
import secrets
import sys
import time
from datetime import timedelta

import msgspec

from nodekeeper_common import SERVICES, log
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_common.nodes import marks
from nodekeeper_common.on_call.history import PAGE_BYTES, Entry, History
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.sandbox import open_sandbox
from nodekeeper_sandbox.waiting import eventually
from tests.chaos.run import ENV
from tests.chaos.world import STARTUP

ALLOWED_MIB, ALLOWED_SERIES = 3, 20
PATIENCE = 300
SHORT_LIVED = ENV | {"taint-preserver": {"RECORD_TTL": "20s"}}


async def life_of_a_node(sandbox, name):
    """Opened, tainted, re-created, restored, dead, out of service, gone."""
    labels = {"pool": "brief"}
    machine = await sandbox.kubelets.add(name, labels=labels, taints=[STARTUP])
    await machine.until(lambda node: not node.has_taint(marks.STARTUP_TAINT), within=PATIENCE)
    await machine.taint(f"team-{name}:NoSchedule")
    await machine.delete()
    await machine.register(labels=labels)
    await machine.until(lambda node: node.has_taint(f"team-{name}"), within=PATIENCE)
    await machine.die(ago=timedelta(hours=1))
    await machine.until(lambda node: node.has_taint(marks.OUT_OF_SERVICE_TAINT), within=PATIENCE)
    await machine.delete()
    del sandbox.kubelets.nodes[name]


async def life_of_resources(sandbox, name):
    async def reached(manifest, field, value):
        return (await sandbox.read(manifest)).get("status", {}).get(field) == value

    app = await sandbox.apply(objects.my_app(name))
    refresh = await sandbox.apply(objects.node_refresh(name, {"pool": "pair"}))
    await eventually(lambda: reached(app, "state", "Running"), name, within=PATIENCE)
    await eventually(lambda: reached(refresh, "phase", "Succeeded"), name, within=PATIENCE)
    await sandbox.delete(app)
    await sandbox.delete(refresh)


async def churn(sandbox, seconds, numbers):
    end = time.monotonic() + seconds

    async def repeat(life, pause):
        while time.monotonic() < end:
            await asyncio.gather(life(sandbox, f"brief-{next(numbers)}"), asyncio.sleep(pause))

    await asyncio.gather(
        *(repeat(life_of_a_node, 2) for _ in range(3)), repeat(life_of_resources, 5)
    )
    await eventually(lambda: _no_apps(sandbox), within=PATIENCE)


async def _no_apps(sandbox):
    return not await sandbox.client.list(resources.MY_APPS)


async def nearly_fill_history(sandbox, controller):
    """Each TLS connection keeps buffers as large as the largest page that it has carried.

    From an empty page they would grow for 45 minutes, and look like a leak.
    """

    def entry():  # The random name makes the page compress as a real one does.
        return Entry(utc_now(), controller, secrets.token_hex(6), "Earlier", "earlier " * 4)

    count = int(0.93 * PAGE_BYTES / len(msgspec.json.encode(entry()) + b"\n"))
    entries = [entry() for _ in range(count)]
    assert await History(sandbox.client, chart.NAMESPACE, controller).append(entries) == count


async def main(minutes):
    async with open_sandbox() as sandbox:
        for number in range(10):
            await sandbox.kubelets.add(f"steady-{number}", labels={"pool": "pair" * (number < 2)})
        tolerations = [{"operator": "Exists"}]
        await sandbox.apply(
            objects.daemon_set("agent", nodeSelector={"pool": "brief"}, tolerations=tolerations)
        )
        for name in SERVICES:
            await nearly_fill_history(sandbox, name)
        for name in [*SERVICES, *SERVICES]:
            await sandbox.start(name, env=SHORT_LIVED[name], direct=True)

        numbers, samples = itertools.count(), []
        for tenth in range(1, 11):
            await churn(sandbox, minutes * 6, numbers)
            # Not VmRSS: the kernel can drop 10 MiB of mapped files, which would hide a leak.
            samples.append(
                [(r.memory("RssAnon"), len(await r.samples())) for r in sandbox.replicas]
            )
            shown = " ".join(f"{memory:.1f}/{series}" for memory, series in samples[-1])
            print(
                f"{tenth * minutes / 10:4.0f} min, {next(numbers)} names. MiB/series: {shown}",
                flush=True,
            )

        grew = False
        # From the second sample, when every code path has run and every label value has been seen.
        for replica, first, last in zip(sandbox.replicas, samples[1], samples[-1], strict=True):
            memory, series = last[0] - first[0], last[1] - first[1]
            print(f"{replica.pod_name}: {memory:+.1f} MiB, {series:+} series")
            grew |= memory > ALLOWED_MIB or series > ALLOWED_SERIES
        print("FAILED" if grew else "flat")
        return grew


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    log.configure("error", "text")
    sys.exit(asyncio.run(main(parser.parse_args().minutes)))
