"""Fence endpoints on loopback: a scripted one, and the example server."""

import ipaddress
import socket
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nodekeeper_common.clock import utc_now
from nodekeeper_sandbox.processes import Process, free_port
from nodekeeper_sandbox.waiting import eventually
from oos_operator_builders import EXAMPLES

TOKEN = "s3cret-fence-token"


@dataclass
class Endpoint:
    url: str
    requests: list = field(default_factory=list)

    def about(self, node):
        return [body for _, _, body in self.requests if body["node"] == node]


@asynccontextmanager
async def scripted_endpoint(answer):
    """`answer` is awaited with the node's name, and gives the status."""
    listener = socket.create_server(("127.0.0.1", 0))
    endpoint = Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}/fence")

    async def handle(request):
        body, token = await request.json(), request.headers.get("Authorization")
        endpoint.requests.append((request.raw_path, token, body))
        # It echoes the token, as a careless error page might.
        status = await answer(body["node"])
        return web.Response(status=status, text=token, headers={"Location": "/elsewhere"})

    server = web.Server(handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    try:
        yield endpoint
    finally:
        await runner.cleanup()


def token_file(folder):
    """As an editor on Windows saves it."""
    path = folder / "token"
    path.write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    return path


def example_command(folder, port, *arguments):
    flags = ["--listen", f"127.0.0.1:{port}", "--token-file", token_file(folder)]
    return [sys.executable, EXAMPLES / "fence_server.py", *flags, *arguments]


@asynccontextmanager
async def example_server(folder, *arguments):
    port = free_port()
    server = Process(example_command(folder, port, *arguments), folder / "server.log")
    try:
        await eventually(lambda: "listening" in server.output(), "the fence server")
        yield port
    finally:
        server.kill()
    assert TOKEN not in server.output()
    assert "Traceback" not in server.output()


def self_signed(folder, name, address="127.0.0.1"):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    valid = (utc_now() - timedelta(hours=1), utc_now() + timedelta(hours=1))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, *valid)
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (folder / f"{name}.crt", folder / f"{name}.key")
    paths[0].write_bytes(certificate.public_bytes(pem))
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    paths[1].write_bytes(key.private_bytes(pem, *plain))
    return paths
