"""Each field of a kubeconfig, beside the real kubectl: the same request, or a refusal by name."""

import asyncio
import base64
import json
import os
import pty
import ssl
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nodekeeper_common import errors
from nodekeeper_common.api import kubeconfig, resources
from nodekeeper_common.api.client import connect
from nodekeeper_sandbox import binaries, processes
from nodekeeper_sandbox.waiting import eventually

V1, BETA = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
# This plugin returns its input as the token, so the server can compare both clients' input.
TELLING = """#!/bin/sh
printf '{"apiVersion": "%s", "kind": "ExecCredential", "status": {"token": "told.%s"}}' "$1" \
  "$(printf '%s\\n' "$KUBERNETES_EXEC_INFO" "$GREETING" "$@" | base64 | tr -d '\\n')"
"""


def pem_pair(name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    names = [x509.DNSName("api.test"), x509.IPAddress(ip_address("127.0.0.1"))]
    period = now - timedelta(days=1), now + timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, *period)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), secret.decode()


PAIRS = {name: pem_pair(name) for name in ("server", "ann", "bob")}
CA, (CERT, KEY) = PAIRS["server"][0], PAIRS["ann"]


def b64(text):
    return base64.b64encode(text.encode()).decode()


def answer(**status):
    return json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status})


def plugin(**fields):
    usual = {"apiVersion": V1, "command": "./telling", "args": [V1], "interactiveMode": "Never"}
    return {"exec": usual | fields}


def script(text):
    return plugin(command="sh", args=["-c", text])


def saying(text):
    return plugin(command="printf", args=["%s", text])


def oidc(expiry):
    token = f"e30.{b64(json.dumps({'exp': expiry})).rstrip('=')}.c2ln"
    config = {"id-token": token, "client-id": "a", "idp-issuer-url": "https://127.0.0.1:1"}
    return {"auth-provider": {"name": "oidc", "config": config}}


class Mirror:
    """A server that answers with what it saw of the request, and a proxy in front of it."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "config"
        self.refuses, self.tunnels = set(), []

    async def reflect(self, request):
        if request.headers.get("Authorization") in self.refuses:
            return web.json_response({}, status=401)
        peer = request.get_extra_info("peercert")
        seen = {"path": request.path, "certificate": peer and peer["subject"][0][0][1]}
        for name, value in request.headers.items():
            if name.lower().startswith(("authorization", "impersonate-")):
                seen.setdefault(name.lower(), []).append(value)
        if told := request.headers.get("Authorization", "").partition("told.")[2]:
            info, *rest = base64.b64decode(told).decode().splitlines()
            seen["authorization"] = [json.loads(info), *rest]
        return web.json_response(seen)

    async def tunnel(self, reader, writer):
        async def copy(source, sink):
            while data := await source.read(2**16):
                sink.write(data)
            sink.close()

        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
        self.tunnels.append([first, *(line for line in lines if "Proxy-Authorization" in line)])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        copies = copy(reader, far_writer), copy(far_reader, writer)
        await asyncio.gather(*copies, return_exceptions=True)
        writer.close()
        far_writer.close()

    def config(self, cluster=None, user=None, context=None):
        cluster = {"server": "$HTTPS", "certificate-authority": "ca.crt"} | (cluster or {})
        document = {
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"} | (context or {})}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "hunter2"} if user is None else user}],
        }
        text = json.dumps(document)
        for name, value in self.places.items():
            text = text.replace(name, value)
        return json.loads(text)

    def write(self, **parts):
        self.path.write_text(json.dumps(self.config(**parts)))
        return str(self.path)

    async def kubectl_sends(self, env):
        command = (await binaries.kubernetes() / "kubectl", "get", "--raw=/seen")
        done = await processes.run(*command, env=env | {"HOME": str(self.folder)})
        return None if done.returncode else json.loads(done.stdout)

    async def compare(self, monkeypatch, **env):
        """What kubectl sent or None, and what we sent or our refusal."""
        env = {"KUBECONFIG": str(self.path)} | env
        theirs = await self.kubectl_sends(env)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        try:
            async with connect("test") as client:
                return theirs, await seen_by(client)
        except errors.NodekeeperError as refusal:
            return theirs, str(refusal)


async def seen_by(client):
    return json.loads(await client.request("GET", "/seen"))


@pytest.fixture
async def mirror(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    files = {"ca.crt": CA, "ann.crt": CERT, "ann.key": KEY, "token": "from-file\n", "empty": ""}
    files |= {"telling": TELLING, "server.pem": "".join(PAIRS["server"])}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "telling").chmod(0o700)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    tls.load_verify_locations(cadata=CERT + PAIRS["bob"][0])
    tls.verify_mode = ssl.CERT_OPTIONAL
    it = Mirror(tmp_path)
    secure, plain = RawTestServer(it.reflect), RawTestServer(it.reflect)
    await secure.start_server(ssl=tls)
    async with plain, await asyncio.start_server(it.tunnel, "127.0.0.1", 0) as proxy:
        it.port = secure.port
        it.places = {
            "$HTTPS": f"https://127.0.0.1:{secure.port}",
            "$HTTP": f"http://127.0.0.1:{plain.port}",
            "$PORT": str(secure.port),
            "$PROXY": f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}",
        }
        yield it
    await secure.close()


NO_CA = {"certificate-authority": None}
EXTENSIONS = [
    {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a", "none": None}},
    {"name": "another", "extension": {"a": 1}},
]
SAME = {
    "token": {},
    "a server by another name": {
        "cluster": {"server": "https://localhost:$PORT/", "tls-server-name": "api.test"}
    },
    "impersonation without TLS": {"cluster": {"server": "$HTTP"}, "user": {"as": "a"}},
    "no credential crosses a network in the clear": {
        "cluster": {"server": "$HTTP", "proxy-url": "$HTTP"}
    },
    "insecure-skip-tls-verify": {"cluster": NO_CA | {"insecure-skip-tls-verify": True}},
    "certificate-authority-data": {"cluster": NO_CA | {"certificate-authority-data": b64(CA)}},
    "what changes no request": {
        "cluster": {"disable-compression": True, "extensions": EXTENSIONS, "unknown": 1},
        "user": {"token": "t", "extensions": EXTENSIONS, "As": "wrong-case"},
        "context": {"extensions": EXTENSIONS},
    },
    "certificate files": {"user": {"client-certificate": "ann.crt", "client-key": "ann.key"}},
    "certificate data and a token": {
        "user": {"client-certificate-data": b64(CERT), "client-key-data": b64(KEY), "token": "t"}
    },
    "tokenFile": {"user": {"tokenFile": "token"}},
    "tokenFile outranks token": {"user": {"tokenFile": "token", "token": "t"}},
    "token stands in for tokenFile": {"user": {"tokenFile": "absent", "token": "t"}},
    "username and password": {"user": {"username": "zoë", "password": "p:w"}},
    "impersonation": {
        "user": {"token": "t", "as": "zoë", "as-uid": "7", "as-groups": ["a", "b,c"]}
        | {"as-user-extra": {"example.com/scope": ["x", "y"]}}
    },
    "auth-provider": {"user": oidc(4 * 10**9)},
    "args and env": {"user": plugin(args=[V1, "a b"], env=[{"name": "GREETING", "value": "hi"}])},
    "v1beta1, and nulls": {
        "user": plugin(apiVersion=BETA, args=[BETA], env=None, interactiveMode=None)
    },
    "IfAvailable without a terminal": {"user": plugin(interactiveMode="IfAvailable")},
    "provideClusterInfo": {
        "cluster": {"tls-server-name": "api.test", "disable-compression": True}
        | {"extensions": EXTENSIONS, "proxy-url": "http://$PROXY"},
        "user": plugin(provideClusterInfo=True),
    },
    "provideClusterInfo, insecure": {
        "cluster": NO_CA | {"insecure-skip-tls-verify": True},
        "user": plugin(provideClusterInfo=True),
    },
    "a plugin's certificate": {
        "user": saying(answer(clientCertificateData=CERT, clientKeyData=KEY))
    },
    "token outranks exec": {"user": plugin(command="false") | {"token": "t"}},
}
BOTH_REFUSE = [
    ("server", {"cluster": {"server": ""}}),
    ("certificate", {"cluster": NO_CA}),
    ("certificate", {"cluster": {"tls-server-name": "other.test"}}),
    ("certificate-authority", {"cluster": {"certificate-authority": "absent"}}),
    ("certificate-authority", {"cluster": {"certificate-authority": "token"}}),
    ("certificate-authority-data", {"cluster": {"certificate-authority-data": b64(CA)}}),
    ("certificate-authority-data", {"cluster": NO_CA | {"certificate-authority-data": "a"}}),
    ("insecure-skip-tls-verify", {"cluster": {"insecure-skip-tls-verify": True}}),
    ("insecure-skip-tls-verify", {"cluster": NO_CA | {"insecure-skip-tls-verify": "false"}}),
    ("proxy-url", {"cluster": {"proxy-url": "ftp://$PROXY"}}),
    ("client-key", {"user": {"client-certificate": "ann.crt"}}),
    ("client-key", {"user": {"client-certificate": "ca.crt", "client-key": "ann.key"}}),
    ("tokenFile", {"user": {"tokenFile": "absent"}}),
    ("tokenFile", {"user": {"tokenFile": "empty"}}),
    ("token", {"user": {"token": "hunter2\nmore"}}),
    ("username", {"user": {"token": "hunter2", "username": "a"}}),
    ("as-groups", {"user": {"token": "t", "as-groups": ["a"]}}),
    ("auth-provider", {"user": {"auth-provider": {"name": "made-up"}}}),
    ("auth-provider", {"user": oidc(1)}),
    ("auth-provider", {"user": oidc(4 * 10**9) | plugin()}),
    ("apiVersion", {"user": plugin(apiVersion="v1")}),
    ("apiVersion", {"user": plugin(args=[BETA])}),
    ("interactiveMode", {"user": plugin(interactiveMode=None)}),
    ("interactiveMode", {"user": plugin(interactiveMode="Always")}),
    ("Ask Ann", {"user": plugin(command="made-up-plugin", installHint="Ask\nAnn")}),
    ("exec", {"user": plugin(command="false")}),
    ("exec", {"user": saying("hunter2")}),
    ("exec", {"user": saying(answer())}),
    ("cluster 'other'", {"context": {"cluster": "other"}}),
    ("user 'other'", {"context": {"user": "other"}}),
]


@pytest.mark.parametrize("name", SAME)
async def test_we_send_what_kubectl_sends(mirror, monkeypatch, name):
    mirror.write(**SAME[name])
    theirs, ours = await mirror.compare(monkeypatch)
    assert ours == theirs


@pytest.mark.parametrize(("words", "parts"), BOTH_REFUSE, ids=[each for each, _ in BOTH_REFUSE])
async def test_we_refuse_what_kubectl_refuses(mirror, monkeypatch, words, parts):
    mirror.write(**parts)
    theirs, ours = await mirror.compare(monkeypatch)
    assert theirs is None
    assert words in ours
    assert "hunter2" not in ours
    assert "\n" not in ours


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("proxy-url must be .* SOCKS", {"cluster": {"proxy-url": "socks5://a:hunter2@$PROXY"}}),
        ("server", {"cluster": {"server": "127.0.0.1:$PORT"}}),
        ("server", {"cluster": {"server": "https://a:hunter2@127.0.0.1:$PORT"}}),
        ("client-certificate", {"user": {"token": "t", "client-key": "ann.key"}}),
        ("username", {"user": {"password": "hunter2"}}),
    ],
)
async def test_what_only_kubectl_can_use_is_refused_by_name(mirror, words, parts):
    with pytest.raises(errors.UsageError, match=f"config: .*{words}") as raised:
        async with connect("test", mirror.write(**parts)):
            pass
    assert "hunter2" not in str(raised.value)


async def test_a_proxy_is_used_as_kubectl_uses_it(mirror, monkeypatch):
    mirror.write(cluster={"proxy-url": "http://ann:pw@$PROXY"})
    theirs, ours = await mirror.compare(monkeypatch, NO_PROXY="*")
    assert ours == theirs
    assert mirror.tunnels[0] == mirror.tunnels[-1]
    assert len(mirror.tunnels) == len(mirror.tunnels[0]) == 2


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.test", "other.test", False),
        ("api.test", ".test", True),
        ("192.0.2.1", "a.test, 192.0.2.0/24", True),
        ("192.0.3.1", "192.0.2.0/24", False),
        ("localhost", "", True),
    ],
)
def test_the_proxy_variables_are_read_as_in_go(mirror, monkeypatch, host, no_proxy, direct):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    access = kubeconfig.load([mirror.write(cluster={"server": f"https://{host}:6443"})], None)
    assert access.proxy == (None if direct else "http://127.0.0.1:1")


@pytest.mark.parametrize(
    "spell",
    [
        lambda config: json.dumps(config, indent="\t").encode(),
        lambda config: yaml.dump(config).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda config: yaml.dump(config).encode("utf-16"),
        lambda config: yaml.dump(config).replace(": x", ": 2026-01-01").encode() + b"---\n",
    ],
)
async def test_files_are_read_and_merged_as_kubectl_does(mirror, monkeypatch, spell):
    first, last = mirror.config(user={"as": "a", "tokenFile": "../token"}), mirror.config()
    del first["clusters"]
    last["current-context"] = "elsewhere"
    (mirror.folder / "sub").mkdir()
    (mirror.folder / "sub/first").write_bytes(spell(first))
    mirror.path.write_bytes(spell(last))
    names = ("absent", "empty", "sub/first", "config")
    paths = ":".join(["", *(str(mirror.folder / name) for name in names)])
    theirs, ours = await mirror.compare(monkeypatch, KUBECONFIG=paths)
    assert ours == theirs
    assert ours["authorization"] == ["Bearer from-file"]


async def test_the_real_server_sees_whom_kubectl_impersonates(sandbox, mirror):
    user = {"token": sandbox.plane.admin_token, "as": "ann", "as-groups": ["a", "b"]}
    user |= {"as-uid": "7", "as-user-extra": {"example.com/scope": ["x"]}}
    cluster = {"server": sandbox.plane.url, "certificate-authority": str(sandbox.plane.ca)}
    path = mirror.write(cluster=cluster, user=user, context={"namespace": "mine"})
    kubectl = (sandbox.plane.binaries / "kubectl", f"--kubeconfig={path}")
    theirs = json.loads((await processes.run(*kubectl, "auth", "whoami", "-ojson")).stdout)
    reviews = resources.resource(
        "authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False
    )
    async with connect("test", path) as client:
        assert (await client.create(reviews, {}))["status"] == theirs["status"]
        assert client.namespace == "mine"
        with pytest.raises(errors.MissingPermissionError):
            await client.list(resources.NODES)
    async with connect("test", mirror.write(cluster={"server": "$HTTPS/k8s/c-1/"})) as client:
        assert (await seen_by(client))["path"] == "/k8s/c-1/seen"


async def test_a_plugin_can_ask_someone_at_a_terminal(mirror):
    asking = f"echo Sign in >&2; read code; printf '{answer(token='%s')}' $code"
    user = {"exec": script(asking)["exec"] | {"interactiveMode": "Always"}}
    mirror.refuses = {"Bearer 1234"}
    command = [sys.executable, "-m", "nodekeeper_cli", "status", "--kubeconfig"]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"1234\n" * 10)
    options = {"stdin": terminal, "capture_output": True, "text": True, "timeout": 60}
    done = await asyncio.to_thread(subprocess.run, [*command, mirror.write(user=user)], **options)
    os.close(keyboard)
    os.close(terminal)
    assert done.stderr.startswith("Sign in\n")
    assert "refused our credentials" in done.stderr


def issuing(mirror):
    """A plugin that notes each run, waits for an answer to exist, and fails if it is empty."""
    return script(
        f"cd {mirror.folder}; echo >>runs; until [ -e next ]; do sleep 0.02; done; grep . next"
    )


def issue(mirror, seconds=3600, **status):
    expiry = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
    text = answer(expirationTimestamp=expiry, **status) if status else ""
    (mirror.folder / "new").write_text(text)
    (mirror.folder / "new").replace(mirror.folder / "next")


def runs(mirror):
    return len((mirror.folder / "runs").read_text())


async def test_a_slow_or_failing_plugin_holds_up_no_request_while_its_token_is_good(mirror):
    issue(mirror, 2, token="first")
    async with connect("test", mirror.write(user=issuing(mirror))) as client:
        (mirror.folder / "next").unlink()
        await eventually(lambda: runs(mirror) == 2, "a renewal that nothing asked for")
        assert (await seen_by(client))["authorization"] == ["Bearer first"]

        issue(mirror)
        mirror.refuses = {"Bearer first"}
        with pytest.raises(errors.ApiError, match=r"cannot renew credentials: .* status 1"):
            await seen_by(client)
        mirror.refuses = set()
        assert (await seen_by(client))["authorization"] == ["Bearer first"]

        issue(mirror, token="second")
        mirror.refuses, before = {"Bearer first"}, runs(mirror)
        for seen in await asyncio.gather(*(seen_by(client) for _ in range(10))):
            assert seen["authorization"] == ["Bearer second"]
        assert runs(mirror) == before + 1


async def test_a_new_certificate_is_used_although_connections_are_open(mirror):
    issue(mirror, 2, clientCertificateData=CERT, clientKeyData=KEY)
    async with connect("test", mirror.write(user=issuing(mirror))) as client:
        assert (await seen_by(client))["certificate"] == "ann"
        issue(mirror, clientCertificateData=PAIRS["bob"][0], clientKeyData=PAIRS["bob"][1])

        async def renewed():
            return (await seen_by(client))["certificate"] == "bob"

        await eventually(renewed)


async def test_in_a_pod_the_account_is_used_and_its_token_is_read_again(mirror, monkeypatch):
    monkeypatch.setattr(kubeconfig, "ACCOUNT_FOLDER", mirror.folder)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(mirror.port))
    async with connect("test") as client:
        assert (await seen_by(client))["authorization"] == ["Bearer from-file"]
        (mirror.folder / "token").write_text("rotated")
        mirror.refuses = {"Bearer from-file"}
        assert (await seen_by(client))["authorization"] == ["Bearer rotated"]
