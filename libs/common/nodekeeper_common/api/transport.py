"""HTTP to the API server, as the user that the kubeconfig or the pod's account names."""

import os
import ssl
import tempfile
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp
import msgspec
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from multidict import CIMultiDict

from nodekeeper_common import __version__
from nodekeeper_common.api import credentials, kubeconfig
from nodekeeper_common.api.credentials import Credential, Credentials
from nodekeeper_common.api.kubeconfig import Access, ConfigError
from nodekeeper_common.errors import ApiError, UsageError


class Transport:
    def __init__(self, access: Access, first: Credential, agent: str) -> None:
        server = urlsplit(access.cluster.server)
        self.host, self.namespace = server.netloc, access.namespace
        self._access = access
        self._url = f"{server.scheme}://{server.netloc}{server.path.rstrip('/')}"
        self._headers = [("User-Agent", f"{agent}/{__version__}"), *access.user.impersonation()]
        self._pools = {first.certificate: _pool(access, first.certificate)}
        self._credentials = Credentials(first, self._fetch)

    @classmethod
    async def open(cls, agent: str, path: str | None, context: str | None) -> Self:
        """Use `path`, else KUBECONFIG, else the in-cluster account, else ~/.kube/config."""
        given = path or os.environ.get("KUBECONFIG")
        in_cluster = not (given or context) and os.environ.get("KUBERNETES_SERVICE_HOST")
        given = given or "~/.kube/config"
        paths = [path] if path else given.split(os.pathsep)
        try:
            access = kubeconfig.in_cluster() if in_cluster else kubeconfig.load(paths, context)
            return cls(access, await credentials.fetch(access), agent)
        except ConfigError as cause:
            source = "the in-cluster account" if in_cluster else f"kubeconfig {given}"
            raise UsageError(f"cannot use {source}: {cause}") from None

    async def send(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        body: object,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """Send one request. After a 401, this renews the credential for the next request."""
        credential, sent = self._credentials.current, CIMultiDict(self._headers, **headers)
        if credential.authorization:
            sent["Authorization"] = credential.authorization
        if sent.get("Content-Type", "").startswith("application/apply-patch"):
            # The server parses this body as YAML, which rejects JSON's escaped surrogate pairs.
            sent["Content-Type"] += "; charset=utf-8"
            body = msgspec.json.encode(body)
        pool = self._pools[credential.certificate]
        reply = await pool.request(method, self._url + path, sent, body, _request_timeout=limits)
        response: aiohttp.ClientResponse = reply.response
        if response.status == 401:
            await response.read()  # This frees the connection, even if the renewal below fails.
            if problem := await self._credentials.replace(credential):
                raise ApiError(f"cannot renew credentials: {problem}", status=401)
        return response

    async def close(self) -> None:
        await self._credentials.close()
        for pool in self._pools.values():
            await pool.close()

    async def _fetch(self) -> Credential:
        """Fetch a new credential.

        A connection can't change its client certificate, so a new certificate needs a new pool.
        """
        fresh = await credentials.fetch(self._access)
        if fresh.certificate not in self._pools:
            # The present pool stays until the next change, so that its requests can finish.
            for old in self._pools.keys() - {self._credentials.current.certificate}:
                await self._pools.pop(old).close()
            self._pools[fresh.certificate] = _pool(self._access, fresh.certificate)
        return fresh


def _pool(access: Access, certificate: bytes) -> Any:
    cluster = access.cluster
    config = Configuration(client_session_kwargs={"trust_env": False, "read_bufsize": 2**17})
    config.proxy, config.tls_server_name = access.proxy, cluster.tls_server_name or None
    config.verify_ssl = not cluster.insecure_skip_tls_verify
    # Python 3.13's strict X.509 checks reject older EKS and GKE CAs. The chain and the host name
    # are still verified.
    config.disable_strict_ssl_verification = True
    # The pool has no limit. Watches keep their connections, and a renewal of the Lease must never
    # wait for one.
    config.connection_pool_maxsize = 0
    config.ca_cert_data = cluster.authority().decode("ascii", errors="ignore") or None
    try:
        pool = RESTClientObject(config)
    except ssl.SSLError:
        raise ConfigError("its certificate-authority holds no PEM certificate") from None
    if certificate:
        try:
            with tempfile.NamedTemporaryFile() as file:  # OpenSSL takes a key only from a file.
                file.write(certificate)
                file.flush()
                pool.ssl_context.load_cert_chain(file.name)
        except ssl.SSLError:
            raise ConfigError("its client-certificate and client-key are no PEM pair") from None
        except OSError as cause:
            raise ConfigError(f"its client-key needs a temporary file: {cause}") from None
    return pool
