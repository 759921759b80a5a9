"""How requests, CPU time and rest are measured, in the same way for a service and its baseline."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from aiohttp import web

from nodekeeper_common.api.objects import Json
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.processes import Process, free_port
from nodekeeper_sandbox.replica import Replica
from nodekeeper_sandbox.sandbox import Sandbox, open_sandbox

PATIENCE = 3600
"""Seconds after which a step counts as stuck."""
CORDONED = '"NodeCordoned", "node"'
"""node-refresh logs this once for each node."""


def audited_sandbox() -> AbstractAsyncContextManager[Sandbox]:
    policy = Path(__file__).with_name("audit-policy.yaml")
    flags = [f"--audit-policy-file={policy}", "--audit-log-path=audit.log"]
    return open_sandbox(controllers=False, api_server_flags=[*flags, "--audit-log-maxsize=10000"])


def requests(sandbox: Sandbox) -> Counter[str]:
    """Every request that a ServiceAccount has made so far, by verb and resource."""
    found = Counter[str]()
    for line in (sandbox.plane.folder / "audit.log").read_text().split("\n")[:-1]:
        entry = json.loads(line)
        target = entry.get("objectRef", {"resource": entry["requestURI"].partition("?")[0]})
        path = "/".join(filter(None, (target.get("resource"), target.get("subresource"))))
        found[f"{entry['verb']} {path}"] += 1
    return found


async def account(sandbox: Sandbox, name: str, *verbs: str) -> Path:
    """The kubeconfig of a baseline, which may use these verbs on everything."""
    rbac = "rbac.authorization.k8s.io"
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": chart.NAMESPACE}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": name}
    binding = {"subjects": [subject], "roleRef": role}
    await sandbox.apply(objects.manifest("v1", "ServiceAccount", name), chart.NAMESPACE)
    await sandbox.apply(objects.manifest(f"{rbac}/v1", "ClusterRole", name, rules=[rule]))
    await sandbox.apply(objects.manifest(f"{rbac}/v1", "ClusterRoleBinding", name, **binding))
    return await sandbox.kubeconfig(name)


async def launch(sandbox: Sandbox, service: str, **env: str) -> Replica:
    """Returns once it leads, with its caches filled."""
    replica = await sandbox.start(service, env=env, direct=True, wait=False)
    await until_logged(replica, "caches synced")
    await until_logged(replica, "became the leader")
    return replica


async def until_logged(process: Process, text: str, times: int = 1) -> None:
    async with asyncio.timeout(PATIENCE):
        with process.log.open(errors="replace") as log:
            seen = ""
            while (seen := seen + log.read()).count(text) < times:
                if process.status is not None:
                    raise RuntimeError(f"it ended before it logged {text!r}: {seen[-2000:]}")
                await asyncio.sleep(0.1)


def cpu_seconds(process: Process) -> float:
    """Of all its threads, in user and system mode."""
    return time.clock_gettime(~process.pid << 3 | 2)  # As clock_getcpuclockid(3) names it.


async def at_rest(*processes: Process) -> None:
    """Wait until they have all but stopped using the CPU."""
    before = -1.0
    while (used := sum(map(cpu_seconds, processes))) - before > 0.1 * len(processes):
        before = used
        await asyncio.sleep(2)


@asynccontextmanager
async def answering(body: Json) -> AsyncIterator[str]:
    """The address of a server that gives this answer to every request."""

    async def answer(_: web.BaseRequest) -> web.Response:
        return web.json_response(body)

    runner, port = web.ServerRunner(web.Server(answer, access_log=None)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await runner.cleanup()
