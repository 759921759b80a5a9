"""A kubeconfig user's credentials, which are renewed in the background before they expire."""

import asyncio
import base64
import json
import math
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from nodekeeper_common import log
from nodekeeper_common.api.kubeconfig import (
    Access,
    AuthProvider,
    Cluster,
    ConfigError,
    Plugin,
    User,
    decode,
    file_or_data,
)
from nodekeeper_common.api.objects import Json, Wire

_AHEAD_SECONDS = 120
_REREAD_SECONDS = 60
_RETRY_SECONDS = 10
_PLUGIN_SECONDS = 60
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class Credential(Struct, frozen=True):
    authorization: str = ""
    certificate: bytes = b""
    """The client certificate and its key, as PEM."""
    expires: float = math.inf


class Credentials:
    """Keeps a credential current. A request waits for a renewal only after a 401."""

    def __init__(self, first: Credential, fetch: Callable[[], Awaitable[Credential]]) -> None:
        self.current, self._fetch = first, fetch
        self._renewal: asyncio.Task[str | None] | None = None
        self._problems = log.Problems()
        self._timer = self._plan(failed=False)

    async def replace(self, refused: Credential) -> str | None:
        """Renew a credential that the server refused. Returns the reason if that fails."""
        # The task is shielded, because other requests wait for the same renewal.
        return await asyncio.shield(self._start()) if refused is self.current else None

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        self._timer.cancel()

    def _start(self) -> asyncio.Task[str | None]:
        if self._renewal is None or self._renewal.done():
            self._timer.cancel()
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> str | None:
        try:
            self.current = await self._fetch()
        except ConfigError as cause:
            self._problems.report(self, "cannot renew credentials", cause)
            self._timer = self._plan(failed=True)
            return str(cause)
        self._problems.resolve(self)
        self._timer = self._plan(failed=False)
        return None

    def _plan(self, *, failed: bool) -> asyncio.TimerHandle:
        left = self.current.expires - time.time()
        # A plugin may return the same token until it expires, so we ask again whenever half of the
        # remaining time has passed. If a token arrives already expired, some clock is wrong, and we
        # use the token until the server refuses it.
        pause = max(left - _AHEAD_SECONDS, left / 2, 1) if left > 0 else _REREAD_SECONDS
        pause = min(pause, _RETRY_SECONDS) if failed else pause
        return asyncio.get_running_loop().call_later(pause, self._start)


async def fetch(access: Access) -> Credential:
    """Raises ConfigError."""
    user = access.user
    if not access.confidential:
        return Credential()
    if user.exec and user.auth_provider:
        raise ConfigError("its user has both exec and auth-provider")
    authorization, certificate = _authorization(user), _certificate(user)
    if user.exec and not (authorization or certificate):
        return await _ask(user.exec, access.cluster)
    # Files are rotated in place, as the kubelet does with an account's token.
    rotates = user.token_file or user.client_certificate
    expires = time.time() + 2 * _REREAD_SECONDS if rotates else math.inf
    return Credential(authorization, certificate, expires)


def _authorization(user: User) -> str:
    if user.username or user.password:
        if user.token or user.token_file:
            raise ConfigError("its user has both a token and a username or password")
        if not user.username:
            raise ConfigError("its user has a password but no username")
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    if user.token_file:
        try:
            text = file_or_data("tokenFile", user.token_file, "").decode(errors="replace")
            return _bearer("tokenFile", text)
        except ConfigError:
            if not user.token:
                raise
    if user.token:
        return _bearer("token", user.token)
    return _bearer("id-token", _id_token(user.auth_provider)) if user.auth_provider else ""


def _bearer(name: str, token: str) -> str:
    if not (token := token.strip()) or not token.isprintable():
        raise ConfigError(f"its {name} must be one line of text")
    return f"Bearer {token}"


def _id_token(provider: AuthProvider) -> str:
    """Return the stored token.

    We never refresh it, because that would use up the refresh token, and we don't write the new one
    to the kubeconfig.
    """
    if provider.name != "oidc":
        raise ConfigError(f"its auth-provider {provider.name!r} is not supported: use exec")
    token = provider.config.get("id-token", "")
    with suppress(ValueError, LookupError, TypeError):
        if json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"] > time.time():
            return token
    raise ConfigError("its auth-provider has no current id-token: any kubectl command renews it")


def _certificate(user: User) -> bytes:
    public = file_or_data(
        "client-certificate", user.client_certificate, user.client_certificate_data
    )
    return _pair(public, file_or_data("client-key", user.client_key, user.client_key_data))


def _pair(certificate: bytes, key: bytes) -> bytes:
    if bool(certificate) != bool(key):
        raise ConfigError("a client-certificate and a client-key need each other")
    if b"ENCRYPTED" in key:  # OpenSSL would stop to ask for its password.
        raise ConfigError("its client-key is encrypted")
    return certificate and certificate + b"\n" + key


class _Status(Wire):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Answer(Wire):
    api_version: str
    kind: Literal["ExecCredential"]
    status: _Status


async def _ask(plugin: Plugin, cluster: Cluster) -> Credential:
    try:
        output = await _run(plugin, cluster)
        answer = decode(output, _Answer)
        if answer.api_version != plugin.api_version:
            raise ConfigError(f"it must answer in its apiVersion, {plugin.api_version}")
        status = answer.status
        pair = _pair(status.client_certificate_data.encode(), status.client_key_data.encode())
        authorization = _bearer("token", status.token) if status.token or not pair else ""
    except ConfigError as cause:
        raise ConfigError(f"its credential plugin (exec) failed: {cause}") from None
    expiry = status.expiration_timestamp
    return Credential(authorization, pair, expiry.timestamp() if expiry else math.inf)


async def _run(plugin: Plugin, cluster: Cluster) -> bytes:
    """Run the plugin. It shares our standard error, so that the user sees its prompt to sign in."""
    if not plugin.interactive_mode and plugin.api_version.endswith("/v1"):
        raise ConfigError("this apiVersion needs an interactiveMode")
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ConfigError("its interactiveMode is Always, but standard input is no terminal")
    spec: Json = {"cluster": _cluster_info(cluster)} if plugin.provide_cluster_info else {}
    spec["interactive"] = interactive
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = os.environ | {each.name: each.value for each in plugin.env}
    try:
        child = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=env | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode() + "\n"},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as cause:
        reason = cause.strerror if isinstance(cause, OSError) else "bad args or env"
        hint = plugin.install_hint and f". {' '.join(plugin.install_hint.split())}"
        raise ConfigError(f"cannot run the command {plugin.command}: {reason}{hint}") from None
    try:
        # Someone at a terminal may take any time to sign in.
        async with asyncio.timeout(None if interactive or os.isatty(2) else _PLUGIN_SECONDS):
            output, _ = await child.communicate()
    except TimeoutError:
        raise ConfigError(f"no answer in {_PLUGIN_SECONDS} seconds") from None
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        raise ConfigError(f"the command {plugin.command} exited with status {child.returncode}")
    return output


def _cluster_info(cluster: Cluster) -> Json:
    given = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": cluster.authority(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {each.name: each.extension for each in cluster.extensions}
    config = {"config": extensions.get(_PLUGIN_EXTENSION)}
    return {name: value for name, value in given.items() if value} | config
