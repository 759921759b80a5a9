"""One request to the endpoint that powers machines off."""

import ssl
from functools import lru_cache
from pathlib import Path

import aiohttp

from nodekeeper_common import __version__
from nodekeeper_common.api.client import write_guard
from nodekeeper_common.errors import NodekeeperError, UsageError
from nodekeeper_common.nodes.node import Node
from oos_operator.settings import Settings


class FenceError(NodekeeperError):
    """Never quotes the token, the URL or an answer's body, any of which may be secret."""


class FenceEndpoint:
    """Reads its files for each request, so that a new token or CA needs no restart."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._url, self._settings = url, settings
        try:
            self._headers(), self._trust()
        except FenceError as cause:
            raise UsageError(f"bad setting {cause}") from None

    async def power_off(self, node: Node) -> bool:
        """True if the machine is off, False if the endpoint is still at it."""
        status = await self._post(
            {"node": node.name, "uid": node.uid, "providerID": node.provider_id}
        )
        if status in {200, 202, 204}:
            return status != 202
        hint = ""
        if 300 <= status < 400:
            hint = ", and redirects are not followed: correct FENCE_URL"
        elif status in {401, 403}:
            hint = ": check the token in FENCE_TOKEN_FILE"
        raise FenceError(f"the fence endpoint answered {status}{hint}")

    async def _post(self, body: dict[str, str]) -> int:
        headers, trust = self._headers(), self._trust()
        limit = aiohttp.ClientTimeout(total=self._settings.fence_timeout.total_seconds())
        try:
            # A session of its own: no pool to queue in, and no proxy to see the token.
            async with aiohttp.ClientSession(timeout=limit, trust_env=False) as session:
                write_guard.get()()  # A deposed leader must not power anything off.
                async with session.post(
                    self._url, json=body, headers=headers, ssl=trust, allow_redirects=False
                ) as response:
                    return response.status
        except (aiohttp.ClientError, OSError, ValueError) as cause:
            raise FenceError(f"the fence endpoint {_describe(cause)}") from None

    def _headers(self) -> dict[str, str]:
        headers = {"User-Agent": f"oos-operator/{__version__}"}
        if path := self._settings.fence_token_file:
            token = _read("FENCE_TOKEN_FILE", path).strip()
            if not (token and token.isascii() and token.isprintable()):
                raise FenceError(f"FENCE_TOKEN_FILE={str(path)!r}: it must hold one line of ASCII")
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _trust(self) -> ssl.SSLContext | bool:
        if not (path := self._settings.fence_ca_file):
            return True
        try:
            return _context(_read("FENCE_CA_FILE", path))
        except (ssl.SSLError, ValueError):
            raise FenceError(
                f"FENCE_CA_FILE={str(path)!r}: it must hold PEM certificates"
            ) from None


def _read(setting: str, path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as cause:
        raise FenceError(f"{setting}={str(path)!r}: cannot read it ({cause.strerror})") from None


@lru_cache(maxsize=1)
def _context(pem: str) -> ssl.SSLContext:
    # Not create_default_context, which would take an empty file to mean the system's CAs.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Bundles name their issuers in comments, which need not be ASCII.
    context.load_verify_locations(cadata=pem.encode("ascii", "ignore").decode())
    return context


def _describe(cause: Exception) -> str:
    match cause:
        case TimeoutError():
            return "did not answer within FENCE_TIMEOUT"
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(cause.certificate_error, "verify_message", "it is invalid")
            return f"has a certificate that is not trusted ({why}): check FENCE_CA_FILE"
        case aiohttp.ClientSSLError():
            return "failed the TLS handshake"
        case aiohttp.ClientConnectorDNSError():
            return "has a host name that does not resolve"
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            return "refused the connection"
        case aiohttp.ClientConnectorError():
            return "cannot be reached"
    # Not the error's own text, which can quote the request's headers.
    return "gave no valid answer"
