"""python -m benchmarks.busy_webhook: how long new connections wait while the controller works."""

import argparse
import asyncio
import base64
import json
import ssl
import time
from statistics import median

import uvloop

from benchmarks.measurements import cpu_seconds, launch, quiet
from nodekeeper_common.api import resources
from nodekeeper_common.concurrency import for_each
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.sandbox import open_sandbox

_REVIEW = json.dumps({"request": {"uid": "1", "object": objects.my_app("probe")}}).encode()
_HEAD = "POST /validate HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {}\r\n\r\n"


async def slowest_of_a_burst(port: int, tls: ssl.SSLContext, connections: int) -> float:
    """Seconds until all have connected, sent a review and read its answer."""

    async def ask() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=tls)
        writer.write(_HEAD.format(len(_REVIEW)).encode() + _REVIEW)
        await reader.readuntil(b'"allowed":true')
        writer.transport.abort()

    started = time.monotonic()
    await asyncio.gather(*(ask() for _ in range(connections)))
    return time.monotonic() - started


async def measure(apps: int, connections: int) -> None:
    async with open_sandbox(controllers=False) as sandbox:
        await for_each(range(apps), lambda number: sandbox.apply(objects.my_app(f"app-{number}")))
        replica, _ = await launch(sandbox, "myapp-operator", WEBHOOK_ENABLED="true")
        await replica.ready()
        secret = await sandbox.client.get(
            resources.SECRETS, "myapp-webhook-certs", namespace=chart.NAMESPACE
        )
        tls = ssl.create_default_context(cadata=base64.b64decode(secret["data"]["ca.crt"]).decode())

        async def burst() -> tuple[float, float]:
            await asyncio.sleep(1)
            before = cpu_seconds(replica)
            seconds = await slowest_of_a_burst(replica.webhook_port or 0, tls, connections)
            return seconds, cpu_seconds(replica) - before

        busy = []
        while True:
            result = await burst()
            if replica.output().count('"deployment": ') >= apps:
                break  # The work ran out during this burst, so it doesn't count.
            busy.append(result)
        await quiet(sandbox)
        idle = [await burst() for _ in range(5)]

    print(f"The last answer to {connections} new connections, beside {apps} new MyApps:")
    for name, results in (("busy", busy), ("idle", idle)):
        for what, times in zip(
            ("wait", "operator's CPU"), zip(*results, strict=True), strict=False
        ):
            print(f"{name}, {what}: median {median(times):.2f} s, worst {max(times):.2f} s")
        print(f"{name}: {len(results)} bursts")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--apps", type=int, default=1000)
parser.add_argument("--connections", type=int, default=200)
flags = parser.parse_args()
uvloop.run(measure(flags.apps, flags.connections))
