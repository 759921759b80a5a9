"""Reads a kubeconfig as kubectl does, to find which cluster to reach and as whom.

A field that we can't support as kubectl does is refused by name. No error quotes a value that could
be a credential.
"""

import base64
import ipaddress
import os
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import yaml
from msgspec import Struct, field
from msgspec.structs import replace

T = TypeVar("T")

ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class ConfigError(Exception):
    """A mistake in a kubeconfig. The message names the field."""


class _Part(Struct, frozen=True, rename="kebab"):
    pass


class Extension(_Part, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Part, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    """This is only passed on to a credential plugin. We never ask for compression."""
    extensions: tuple[Extension, ...] = ()

    def authority(self) -> bytes:
        path, data = self.certificate_authority, self.certificate_authority_data
        return file_or_data("certificate-authority", path, data)


class Variable(_Part, frozen=True):
    name: str
    value: str = ""


class Plugin(Struct, frozen=True, rename="camel"):
    command: str
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(_Part, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(_Part, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}

    def impersonation(self) -> list[tuple[str, str]]:
        details = [("Impersonate-Uid", self.as_uid)] if self.as_uid else []
        details += [("Impersonate-Group", group) for group in self.as_groups]
        for key, values in self.as_user_extra.items():
            details += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        if details and not self.as_user:
            raise ConfigError("as-uid, as-groups and as-user-extra need `as`")
        headers = [("Impersonate-User", self.as_user), *details] if self.as_user else []
        if not all(value.isprintable() for _, value in headers):
            raise ConfigError("as, as-uid, as-groups or as-user-extra has a control character")
        return headers


class _Context(_Part, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Part, frozen=True):
    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(_Part, frozen=True):
    kind: Literal["", "Config"] = ""
    api_version: Literal["", "v1"] = field(default="", name="apiVersion")
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


class Access(Struct, frozen=True):
    cluster: Cluster
    user: User
    namespace: str = ""
    proxy: str | None = None

    @property
    def confidential(self) -> bool:
        """Whether a credential may be sent. kubectl is stricter, and demands TLS on loopback."""
        server = urlsplit(self.cluster.server)
        return server.scheme == "https" or (_is_within(server.hostname) and not self.proxy)


def in_cluster() -> Access:
    """The pod's own account.

    It ignores the proxy variables, which would send traffic for the API server to a company's
    proxy.
    """
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    server = f"https://{f'[{host}]' if ':' in host else host}:{port or 443}"
    cluster = Cluster(server, certificate_authority=str(ACCOUNT_FOLDER / "ca.crt"))
    return Access(cluster, User(token_file=str(ACCOUNT_FOLDER / "token")))


def load(paths: list[str], context_name: str | None) -> Access:
    """Merge the files. The first one that defines a name, or a current context, wins."""
    found = [path for each in paths if each and (path := Path(each).expanduser()).exists()]
    if not (files := {path.absolute(): _read(path) for path in found}):
        raise ConfigError("no such file; set --kubeconfig or KUBECONFIG")

    def entry(kind: str, name: str) -> tuple[_Entry, Path]:
        for path, file in files.items():
            named = [each for each in getattr(file, f"{kind}s") if each.name == name]
            if len(named) > 1:
                raise ConfigError(f"its {kind}s have the name {name!r} twice")
            if named:
                return named[0], path.parent
        raise ConfigError(f"it has no {kind} {name!r}")

    names = (context_name, *(file.current_context for file in files.values()))
    if not (name := next(filter(None, names), None)):
        raise ConfigError("it has no current-context")
    context = entry("context", name)[0].context
    found_cluster, folder = entry("cluster", context.cluster)
    cluster = _with_paths_from(folder, found_cluster.cluster, "certificate_authority")
    found_user, folder = entry("user", context.user) if context.user else (_Entry(), folder)
    user = _with_paths_from(
        folder, found_user.user, "client_certificate", "client_key", "token_file"
    )
    if user.exec and os.sep in user.exec.command:  # A bare name is looked up on the PATH.
        user = replace(user, exec=_with_paths_from(folder, user.exec, "command"))
    _check_server(cluster)
    return Access(cluster, user, context.namespace, _proxy_for(cluster))


def file_or_data(name: str, path: str, data: str) -> bytes:
    """The contents of the field `name`, which is a path, or else of `name-data`."""
    if path and data:
        raise ConfigError(f"it has both {name} and {name}-data")
    try:
        return Path(path).read_bytes() if path else base64.b64decode(data)
    except OSError as cause:
        raise ConfigError(f"cannot read {name} {path}: {cause.strerror}") from None
    except ValueError:
        raise ConfigError(f"its {name}-data is not base64") from None


class _Loader(yaml.CSafeLoader):
    """A loader that keeps what looks like a date as text, as kubectl does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def decode(text: bytes, kind: type[T]) -> T:
    """Read YAML or JSON, and treat a null field as absent. Raises ConfigError."""
    try:
        return msgspec.convert(_without_nulls(next(yaml.load_all(text, _Loader), None) or {}), kind)
    except yaml.MarkedYAMLError as cause:
        # PyYAML's own message quotes the line, which may hold a token.
        line = cause.problem_mark.line + 1 if cause.problem_mark else 1
        raise ConfigError(f"line {line} is not valid YAML") from None
    except msgspec.ValidationError as cause:
        raise ConfigError(str(cause)) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError("it is not valid YAML") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_without_nulls, value)]
    if isinstance(value, dict):
        # An extension belongs to another program, so it is passed on unchanged.
        given = ((key, each) for key, each in value.items() if each is not None)
        return {key: each if key == "extension" else _without_nulls(each) for key, each in given}
    return value


def _read(path: Path) -> _File:
    try:
        return decode(path.read_bytes(), _File)
    except OSError as cause:
        raise ConfigError(f"cannot read {path}: {cause.strerror}") from None
    except ConfigError as cause:
        raise ConfigError(f"{path.name} is not a valid kubeconfig: {cause}") from None


_S = TypeVar("_S", bound=Struct)


def _with_paths_from(folder: Path, part: _S, *fields: str) -> _S:
    given = {name: path for name in fields if (path := getattr(part, name))}
    return replace(part, **{name: str(folder / path) for name, path in given.items()})


def _is_http(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        return parts.scheme in {"http", "https"} and bool(parts.hostname) and parts.port != 0
    return False


def _check_server(cluster: Cluster) -> None:
    if not _is_http(cluster.server):
        raise ConfigError("its cluster needs a server such as https://127.0.0.1:6443")
    if "@" in urlsplit(cluster.server).netloc:
        raise ConfigError("its server has a user in it: use username and password instead")
    if cluster.insecure_skip_tls_verify and cluster.authority():
        raise ConfigError("it has both insecure-skip-tls-verify and a certificate-authority")


def _proxy_for(cluster: Cluster) -> str | None:
    name, proxy = "proxy-url", cluster.proxy_url
    if not proxy:
        server, variables = urlsplit(cluster.server), urllib.request.getproxies_environment()
        name, proxy = f"{server.scheme.upper()}_PROXY", variables.get(server.scheme, "")
        # Python reads the names in NO_PROXY, but not its networks.
        direct = _is_within(server.hostname, *variables.get("no", "").split(","))
        if not proxy or direct or urllib.request.proxy_bypass(server.netloc):
            return None
        proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not _is_http(proxy):
        raise ConfigError(
            f"{name} must be an http:// or https:// URL; "
            "for a SOCKS proxy, run `kubectl proxy` and use its address as the server"
        )
    return proxy


def _is_within(host: str | None, *networks: str) -> bool:
    """Whether the host is on loopback or in one of these networks."""
    for each in ("127.0.0.0/8", "::1", *networks):
        with suppress(ValueError):
            if ipaddress.ip_address(host or "") in ipaddress.ip_network(each.strip(), strict=False):
                return True
    return host == "localhost"
