"""A server that the settings `X_URL`, `X_TOKEN_FILE` and `X_CA_FILE` describe."""

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from nodekeeper_common import __version__
from nodekeeper_common.api.client import write_guard
from nodekeeper_common.errors import NodekeeperError, UsageError

T = TypeVar("T")

UNREAD_URL = "https://from-a-secret.invalid/"
"""Stands in for a URL that the `nodekeeper` command knows only to be set. It is never called."""

_MAX_ANSWER_MIB = 2


class OutboundError(NodekeeperError):
    """A call failed.

    The message never quotes the token, the URL or the body, which may be secret.
    """


@dataclass(frozen=True)
class Answer:
    server: "Server"
    status: int
    body: bytes = field(repr=False)
    location: str = field(default="", repr=False)

    def expect_success(self) -> None:
        if 200 <= self.status < 300:
            return
        prefix, hint = self.server.prefix, ""
        if 300 <= self.status < 400:
            hint = f", and redirects are not followed: correct {prefix}_URL"
        elif self.status == 401 and self.body.startswith(b"no org id"):
            hint = f": set {prefix}_TENANT"
        elif self.status in {401, 403} and self.server.token_file:
            hint = f": check the token in {prefix}_TOKEN_FILE"
        elif self.status == 404:
            hint = f": check the path in {prefix}_URL"
        raise OutboundError(f"{self.server.name} answered {self.status}{hint}")

    def decode(self, type_: type[T]) -> T:
        """The body as JSON of this type, whatever the status."""
        try:
            return msgspec.json.decode(self.body, type=type_)
        except (ValueError, RecursionError):
            self.expect_success()
            raise OutboundError(
                f"the answer is not one of {self.server.name}: check {self.server.prefix}_URL"
            ) from None


@dataclass(frozen=True)
class Server:
    """A server that we call.

    Its token and CA are read for each request, so they can change without a restart.
    """

    name: str
    """What messages call it, such as `Prometheus`."""
    prefix: str
    """The prefix of its settings, such as `PROMETHEUS`."""
    url: str = field(repr=False)
    token_file: Path | None = None
    ca_file: Path | None = None
    timeout_seconds: float = 10
    tenant: str | None = None
    """For Mimir and the like, which take it in the header `X-Scope-OrgID`."""
    _session: aiohttp.ClientSession | None = field(default=None, repr=False)

    @property
    def ca_setting(self) -> str:
        return f"{self.prefix}_CA_FILE"

    def check_files(self) -> None:
        """Call this when a service starts.

        It raises UsageError if the token or the CA is unusable.
        """
        try:
            self.headers(), self.trust()
        except OutboundError as cause:
            raise UsageError(f"bad setting {cause}") from None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        """The same server, with one connection for requests that follow each other.

        Behind a Service, that takes them all to the same replica.
        """
        async with self._open() as session:
            yield replace(self, _session=session)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[aiohttp.ClientSession]:
        if self._session:
            yield self._session
            return
        # No session is shared between callers, so none waits for a connection. Proxy variables are
        # ignored, so that no proxy sees the token.
        limit = aiohttp.ClientTimeout(total=self.timeout_seconds)
        async with aiohttp.ClientSession(timeout=limit, trust_env=False) as session:
            yield session

    async def request(
        self,
        method: str,
        path: str = "",
        *,
        query: Sequence[tuple[str, str]] = (),
        json: object = None,
    ) -> Answer:
        """Send a request, with `path` appended to the URL.

        Raises OutboundError unless a complete answer arrives.
        """
        if self.url == UNREAD_URL:
            raise OutboundError(f"{self.name} was not asked: {self.prefix}_URL is in a Secret")
        headers, trust = self.headers(), self.trust()
        try:
            url = URL(self.url)
            url = url.joinpath(path.lstrip("/")).with_query(url.query) if path else url
            async with self._open() as session:
                if method != "GET":
                    write_guard.get()()  # A replica that lost the Lease must change nothing.
                async with session.request(
                    method,
                    url,
                    params=query,
                    json=json,
                    headers=headers,
                    ssl=trust,
                    allow_redirects=False,
                ) as response:
                    location = response.headers.get("Location", "")
                    return Answer(self, response.status, await self._body(response), location)
        except (aiohttp.ClientError, OSError, ValueError) as cause:
            raise OutboundError(f"{self.name} {self._describe(cause)}") from None

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_chunked(2**16):
            body += chunk
            if len(body) > _MAX_ANSWER_MIB * 2**20:
                raise OutboundError(f"{self.name} answered with over {_MAX_ANSWER_MIB} MiB")
        return bytes(body)

    def headers(self) -> dict[str, str]:
        headers = {"User-Agent": f"nodekeeper/{__version__}"}
        if self.tenant:
            headers["X-Scope-OrgID"] = self.tenant
        if path := self.token_file:
            setting = f"{self.prefix}_TOKEN_FILE={str(path)!r}"
            token = _read(setting, path).strip()
            if not (token and token.isascii() and token.isprintable()):
                raise OutboundError(f"{setting}: it must hold one line of ASCII")
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def trust(self) -> ssl.SSLContext | bool:
        if not (path := self.ca_file):
            return True
        setting = f"{self.ca_setting}={str(path)!r}"
        try:
            return _context(_read(setting, path))
        except (ssl.SSLError, ValueError):
            raise OutboundError(f"{setting}: it must hold PEM certificates") from None

    def _describe(self, cause: Exception) -> str:
        match cause:
            case TimeoutError():
                return f"did not answer within {self.timeout_seconds:g}s"
            case aiohttp.ClientConnectorCertificateError():
                why = getattr(cause.certificate_error, "verify_message", "it is invalid")
                # The message for a wrong name goes on to quote the host.
                why = why.partition(",")[0]
                return f"has a certificate that is not trusted ({why}): check {self.ca_setting}"
            case aiohttp.ClientSSLError():
                return "failed the TLS handshake"
            case aiohttp.ClientConnectorDNSError():
                return "has a host name that does not resolve"
            case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
                return "refused the connection"
            case aiohttp.ClientConnectorError():
                return "cannot be reached"
        # The error's own text is left out, because it can quote the request's headers.
        return "gave no valid answer"


def _read(setting: str, path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as cause:
        raise OutboundError(f"{setting}: cannot read it ({cause.strerror})") from None


@lru_cache(maxsize=4)
def _context(pem: str) -> ssl.SSLContext:
    # We avoid create_default_context, which trusts the system's CAs if the file is empty.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Bundles name their issuers in comments, which need not be ASCII.
    context.load_verify_locations(cadata=pem.encode("ascii", "ignore").decode())
    return context
