"""Leader election on a Lease. It relies on our monotonic clock, and on no stored timestamp."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from nodekeeper_common import log
from nodekeeper_common.api.client import Client, write_guard
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.resources import LEASES
from nodekeeper_common.clock import format_micro_time, utc_now
from nodekeeper_common.errors import (
    ApiError,
    ConflictError,
    InvalidError,
    MissingPermissionError,
    NotLeaderError,
    UnreachableError,
)

Work = Callable[[], Coroutine[None, None, None]]


@dataclass(frozen=True)
class Timing:
    lease: int = 15
    renew_deadline: float = 10
    retry: float = 2


class LeaderElection:
    def __init__(
        self, client: Client, namespace: str, name: str, pod: str, timing: Timing | None = None
    ) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._timing = timing or Timing()
        # The random part tells apart two processes that have the same host name.
        self._identity = f"{pod}_{secrets.token_hex(4)}"
        self._lease: Json | None = None
        self._seen_at = 0.0  # When `_lease` last changed.
        self._valid_until = 0.0
        self._in_doubt = False  # Whether the stored Lease may differ from `_lease`.
        self._failing_since: float | None = None
        self._stepping_down = asyncio.Event()
        self._problems = log.Problems()
        self.problem: str | None = None

    def step_down(self) -> None:
        """Stop the work, release the Lease, and give another replica time to take it."""
        self._stepping_down.set()

    async def run(self, work: Work) -> None:
        """Run `work` whenever this replica leads. When cancelled, stop it and release the Lease."""
        try:
            while True:
                while not await self._try():
                    await asyncio.sleep(self._until_next_try())
                log.info("became the leader", lease=self._name, identity=self._identity)
                await self._lead(work)
                log.info("stopped leading", lease=self._name, identity=self._identity)
                if self._stepping_down.is_set():
                    await self._release()
                    await asyncio.sleep(self._timing.lease)
                    self._stepping_down.clear()
        finally:
            await self._release()

    async def _lead(self, work: Work) -> None:
        async def guarded() -> None:
            write_guard.set(self._check)
            await work()

        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(job)
                for job in (guarded(), self._keep_renewing(), self._stepping_down.wait())
            ]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()

    def _check(self) -> None:
        # A frozen process resumes in the middle of a reconcile, before its timers have fired.
        if time.monotonic() >= self._valid_until:
            raise NotLeaderError("this replica's Lease was not renewed in time")

    async def _keep_renewing(self) -> None:
        tried_at = self._valid_until - self._timing.renew_deadline
        while (left := self._valid_until - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    # The pause counts from the start of the last try, so a slow answer doesn't add
                    # to it.
                    await asyncio.sleep(max(tried_at + self._timing.retry - time.monotonic(), 0))
                    tried_at = time.monotonic()
                    await self._try()

    def _until_next_try(self) -> float:
        left = self._expires_at() - time.monotonic()
        return left if 0 < left < self._timing.retry else self._timing.retry

    def _expires_at(self) -> float:
        spec = (self._lease or {}).get("spec", {})
        return self._seen_at + float(spec.get("leaseDurationSeconds") or self._timing.lease)

    @property
    def _holder(self) -> str:
        return str((self._lease or {}).get("spec", {}).get("holderIdentity") or "")

    async def _try(self) -> bool:
        """Take or renew the Lease."""
        try:
            held = await self._take()
        except ApiError as error:
            cause = error
        else:
            self.problem = self._failing_since = None
            self._problems.resolve(None)
            return held
        self._problems.report(None, "cannot hold the Lease; retrying", cause, lease=self._name)
        self._failing_since = self._failing_since or time.monotonic()
        lasting = time.monotonic() - self._failing_since >= self._timing.lease
        if lasting or isinstance(cause, MissingPermissionError) or cause.status == 404:
            self.problem = f"cannot hold the Lease {self._namespace}/{self._name}: {cause}"
        await asyncio.sleep(max(cause.retry_after - self._timing.retry, 0))
        return False

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        """Limit the time of one request. One limit for a whole try would be too short on a slow
        server, because a try can take three requests.

        A leader allows half of its deadline, so that there is time for another request after a lost
        one.
        """
        leading = time.monotonic() < self._valid_until
        try:
            async with asyncio.timeout(self._timing.renew_deadline / (2 if leading else 1)):
                yield
        except TimeoutError:
            raise UnreachableError("the API server did not answer in time") from None

    async def _take(self) -> bool:
        if self._holder == self._identity and not self._in_doubt:
            with suppress(ConflictError):
                await self._claim()
                return True
        async with self._in_time():
            lease = await self._client.find(LEASES, self._name, namespace=self._namespace)
        if lease and lease.get("spec") != (self._lease or {}).get("spec"):
            self._seen_at = time.monotonic()
        # If someone deleted the Lease, its holder is still working, and will create it again at its
        # next renewal.
        self._lease = lease or {"spec": (self._lease or {}).get("spec", {})}
        if self._holder not in {"", self._identity} and time.monotonic() < self._expires_at():
            self._valid_until = 0
            return False
        try:
            await self._claim()
        except (ConflictError, InvalidError):  # Another replica wrote, or created it, first.
            return False
        return True

    async def _claim(self) -> None:
        started, now = time.monotonic(), format_micro_time(utc_now())
        spec = {"renewTime": now, "leaseDurationSeconds": self._timing.lease}
        if self._holder != self._identity:
            before = (self._lease or {}).get("spec", {}).get("leaseTransitions", -1)
            spec |= {"acquireTime": now, "leaseTransitions": before + 1}
        await self._write({**spec, "holderIdentity": self._identity})
        self._valid_until = started + self._timing.renew_deadline

    async def _write(self, spec: Json) -> None:
        # A PUT creates the Lease if needed. Unlike a POST, RBAC can allow it for a single name.
        lease = self._lease or {}
        metadata = lease.get("metadata", {"name": self._name, "namespace": self._namespace})
        body = {"metadata": metadata, "spec": {**lease.get("spec", {}), **spec}}
        self._in_doubt = True
        async with self._in_time():
            self._lease = await self._client.replace(LEASES, body)
        self._in_doubt = False

    async def _release(self) -> None:
        self._valid_until = 0
        with suppress(ApiError, TimeoutError):  # If this fails, the Lease expires by itself.
            async with asyncio.timeout(self._timing.renew_deadline * 0.7):
                # Read the Lease again, because a write that we cancelled may have been stored.
                self._lease = await self._client.find(LEASES, self._name, namespace=self._namespace)
                if self._holder == self._identity:
                    await self._write({"holderIdentity": ""})
