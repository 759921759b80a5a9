"""Runs the sandbox in a container, and shares a kubeconfig for each service."""

import asyncio
import base64
import json
from pathlib import Path

from nodekeeper_common import SERVICES
from nodekeeper_sandbox.sandbox import open_sandbox


def share(kubeconfig, name):
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    authority = Path(cluster.pop("certificate-authority")).read_bytes()
    cluster["certificate-authority-data"] = base64.b64encode(authority).decode()
    Path("/accounts", name).write_text(json.dumps(config))


async def main():
    async with open_sandbox(node_grace_seconds=12, public_port=6443) as sandbox:
        share(sandbox.plane.kubeconfig, "admin")
        for service in SERVICES:
            share(await sandbox.kubeconfig(service), service)
        await sandbox.aim_webhooks(8443)
        await asyncio.to_thread(Path("/tmp/ready").touch)
        await asyncio.Event().wait()


asyncio.run(main())
