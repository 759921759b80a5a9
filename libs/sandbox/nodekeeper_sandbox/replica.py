"""One running process of a service."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_sandbox.processes import Process, free_port
from nodekeeper_sandbox.proxy import Proxy
from nodekeeper_sandbox.waiting import eventually


class Replica(Process):
    def __init__(
        self,
        service: str,
        arguments: Sequence[str],
        env: Mapping[str, str],
        log: Path,
        proxy: Proxy,
        webhook_port: int | None,
    ) -> None:
        self.service, self.pod_name = service, env["POD_NAME"]
        self.proxy, self.webhook_port = proxy, webhook_port
        self.port = free_port()
        flags = [f"--metrics-addr=127.0.0.1:{self.port}"]
        if webhook_port:
            flags.append(f"--webhook-addr=127.0.0.1:{webhook_port}")
        command = [sys.executable, "-m", service.replace("-", "_"), *arguments, *flags]
        super().__init__(command, log, env)

    async def get(self, path: str) -> tuple[int, str]:
        """The status and text of a route; status 0 if nothing answers."""
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session,
                session.get(f"http://127.0.0.1:{self.port}{path}") as response,
            ):
                return response.status, await response.text()
        except (aiohttp.ClientError, OSError):
            return 0, ""

    async def ready(self) -> None:
        async def answers() -> bool:
            if self.status is not None:
                raise NodekeeperError(f"{self.service} exited ({self.status}): {self.output()}")
            status, text = await self.get("/readyz")
            assert status == 200, text
            return True

        await eventually(answers, f"{self.service} to be ready", within=120)

    async def samples(self) -> list[Sample]:
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        return [sample for family in families for sample in family.samples]

    async def metric(self, metric: str, /, **labels: str) -> float | None:
        """The sum of the samples with this name and these labels; None if there are none."""
        values = [
            sample.value
            for sample in await self.samples()
            if sample.name == metric and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    async def until_metric(self, metric: str, value: float, /, **labels: str) -> None:
        """A service counts a write only after its reply, and others can see the write before."""

        async def reached() -> bool:
            found = await self.metric(metric, **labels)
            assert found == value, found
            return True

        await eventually(reached, f"{metric} to be {value:g}")

    async def leads(self) -> bool:
        return await self.metric("leader_election_master_status") == 1

    def logs(self, message: str = "") -> list[Json]:
        """The JSON log lines so far; with `message`, only those that have it as `msg`."""
        lines = self.output().split("\n")[:-1]
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if message in {"", entry["msg"]}]
