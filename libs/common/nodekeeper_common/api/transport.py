"""Configuration, authentication and HTTP."""

import asyncio
import ipaddress
import logging
import os
import time
import urllib.request
from collections.abc import Awaitable, Callable
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp
import msgspec
import yaml

from nodekeeper_common import __version__
from nodekeeper_common.api.library import (
    ApiClient,
    ConfigException,
    Configuration,
    incluster_config,
    kube_config,
)
from nodekeeper_common.errors import UnreachableError, UsageError

# Credentials are fetched again this long before they expire, or this often from a file.
_RENEWAL_SECONDS = 60
_PLUGIN_SECONDS = 60

_Loader = Callable[[Configuration], Awaitable[float]]
"""Fills in a configuration, and returns the Unix time at which to do so again."""


class Transport:
    def __init__(self, config: Configuration, load: _Loader, reload_at: float, agent: str) -> None:
        self._config, self._load, self._reload_at = config, load, reload_at
        self._reloading = asyncio.Lock()
        self._api = ApiClient(config)
        self._api.user_agent = f"{agent}/{__version__}"
        self.host: str = urlsplit(config.host).netloc.rpartition("@")[2]

    @classmethod
    async def open(cls, agent: str, kubeconfig: str | None, context: str | None) -> Self:
        """Use `kubeconfig`, else KUBECONFIG, else the in-cluster account, else ~/.kube/config."""
        paths = kubeconfig or os.environ.get("KUBECONFIG")
        in_cluster = not (paths or context) and os.environ.get("KUBERNETES_SERVICE_HOST")
        paths = paths or "~/.kube/config"
        load = _load_in_cluster if in_cluster else _kubeconfig_loader(paths, context)
        # Proxy variables would send in-cluster traffic to a company proxy: see _proxy_for.
        config = Configuration(client_session_kwargs={"trust_env": False, "read_bufsize": 2**17})
        # Python 3.13's strict X.509 checks reject older EKS and GKE CAs. Chain and host count.
        config.disable_strict_ssl_verification = True
        try:
            return cls(config, load, await load(config), agent)
        except Exception as cause:  # The loader lets every kind of error out of a bad file.
            source = "the in-cluster account" if in_cluster else f"kubeconfig {paths}"
            raise UsageError(f"cannot use {source}: {_explain(cause)}") from None

    def expire_credentials(self) -> None:
        self._reload_at = 0

    async def prepare(self, method: str, path: str, headers: dict[str, str]) -> tuple[str, Any]:
        """Return the URL and the headers, with credentials that are current."""
        if time.time() >= self._reload_at:
            await self._reload()
        _, url, all_headers, _, _ = await self._api.param_serialize(
            method, path, header_params=headers, auth_settings=["BearerToken"]
        )
        return url, all_headers

    async def send(
        self, method: str, url: str, headers: Any, body: object, limits: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        if headers.get("Content-Type", "").startswith("application/apply-patch"):
            # The server reads this as YAML, which has no place for JSON's surrogate escapes.
            headers["Content-Type"] += "; charset=utf-8"
            body = msgspec.json.encode(body)
        reply = await self._api.call_api(method, url, headers, body, _request_timeout=limits)
        response: aiohttp.ClientResponse = reply.response
        return response

    async def close(self) -> None:
        await self._api.close()

    async def _reload(self) -> None:
        async with self._reloading:
            if time.time() < self._reload_at:
                return
            fresh = Configuration()
            try:
                self._reload_at = await self._load(fresh)
            except Exception as cause:
                raise UnreachableError(f"cannot renew credentials: {_explain(cause)}") from None
            # Only the token: an edited kubeconfig must not move us to another cluster.
            if fresh.host == self._config.host:
                self._config.api_key = fresh.api_key


async def _load_in_cluster(config: Configuration) -> float:
    incluster_config.load_incluster_config(config, try_refresh_token=False)
    return time.time() + _RENEWAL_SECONDS


def _kubeconfig_loader(paths: str, context: str | None) -> _Loader:
    async def load(config: Configuration) -> float:
        nonlocal context
        merged = _merge(paths)
        loader: Any = kube_config.KubeConfigLoader(merged, context, config_base_path=None)
        context = loader.current_context["name"]
        # The loader only logs a credential plugin's failure, then goes on as nobody.
        complaints = BufferingHandler(capacity=100)
        complaints.setLevel(logging.ERROR)
        kube_config.logger.addHandler(complaints)
        kube_config.logger.propagate = False
        try:
            await asyncio.wait_for(loader.load_and_set(config), _PLUGIN_SECONDS)
        finally:
            kube_config.logger.removeHandler(complaints)
        if complaints.buffer:
            raise ConfigException(f"its credential plugin failed: {complaints.buffer[0].msg}")
        if not hasattr(loader, "host") or urlsplit(config.host).scheme not in {"http", "https"}:
            raise ConfigException("its cluster needs a server such as https://127.0.0.1:6443")
        config.proxy = config.proxy or _proxy_for(config.host)
        if expiry := getattr(loader, "exec_plugin_expiry", None):
            return max(float(expiry.timestamp()) - _RENEWAL_SECONDS, time.time() + 1)
        return float("inf")  # Until the server answers 401.

    return load


def _merge(paths: str) -> Any:
    files = [path for path in paths.split(os.pathsep) if Path(path).expanduser().is_file()]
    if not files:
        raise ConfigException("no such file (a pipe won't do); set --kubeconfig or KUBECONFIG")
    merger: Any = kube_config.KubeConfigMerger(os.pathsep.join(files))
    # For kubectl the first file's current context wins; for the merger, the last one's.
    contexts = (merger.config_files[path].get("current-context") for path in merger.paths)
    merger.config.value["current-context"] = next(filter(None, contexts), None)
    return merger.config


def _proxy_for(server: str) -> str | None:
    """As kubectl does: honour the proxy variables, but never for loopback."""
    url = urlsplit(server)
    host = url.hostname or ""
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    if local or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)


def _explain(cause: Exception) -> str:
    match cause:
        case yaml.MarkedYAMLError(problem_mark=mark) if mark:
            # Its own message quotes the line, which may hold a token.
            return f"line {mark.line + 1} is not valid YAML"
        case TimeoutError():
            return "its credential plugin did not answer"
        case ConfigException() | OSError():
            # Messages about a nested key quote the whole entry, credentials included.
            return " ".join(str(cause).split("{")[0].split()).rstrip("/")
    return "it is not a valid kubeconfig"
