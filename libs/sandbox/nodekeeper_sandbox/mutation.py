"""A real mutating webhook on loopback, for admission that undoes or adjusts a service's writes."""

import base64
import json
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import ApiError
from nodekeeper_sandbox import chart, objects
from nodekeeper_sandbox.sandbox import Sandbox
from nodekeeper_sandbox.waiting import eventually

_SERVICES = f"system:serviceaccount:{chart.NAMESPACE}:"

Mutate = Callable[[Json, Json], object]
"""It gets the stored object (empty if there is none) and the new one, and edits the new one."""


@asynccontextmanager
async def mutating(sandbox: Sandbox, plural: str, mutate: Mutate) -> AsyncIterator[None]:
    """Send the services' writes to `plural` through `mutate`. Other users' writes are untouched."""
    probes: list[Json] = []

    async def review(incoming: web.BaseRequest) -> web.Response:
        asked = await incoming.json()
        request = asked["request"]
        new = request["object"]
        if request["dryRun"] and request["resource"]["resource"] == "limitranges":
            probes.append(new)
        elif request["userInfo"]["username"].startswith(_SERVICES):
            mutate(request["oldObject"] or {}, new)
        patch = [{"op": "add", "path": f"/{key}", "value": value} for key, value in new.items()]
        answer = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = _base64(json.dumps(patch).encode())
        return web.json_response({**asked, "request": None, "response": answer})

    async def in_force() -> bool:
        path, body = resources.resource("v1", "LimitRange").path("default"), {"metadata": metadata}
        await sandbox.client.request("POST", path, query={"dryRun": "All"}, body=body)
        return bool(probes)

    # The API server's own certificate is good for loopback.
    tls, certificate = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), sandbox.plane.ca
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    listener = socket.create_server(("127.0.0.1", 0))
    runner = web.ServerRunner(web.Server(review, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    await web.SockSite(runner, listener, ssl_context=tls).start()
    metadata = {"name": f"sandbox-{secrets.token_hex(4)}"}
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    webhook = {
        "name": "mutation.sandbox.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        # The webhook then stops mattering when this server stops, even if we can't delete it.
        "failurePolicy": "Ignore",
        "rules": [rule | {"resources": [plural, "limitranges"]}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{listener.getsockname()[1]}",
            "caBundle": _base64(certificate.read_bytes()),
        },
    }
    kind = resources.MUTATING_WEBHOOKS
    manifest = objects.manifest(kind.api_version, kind.kind, metadata["name"], webhooks=[webhook])
    try:
        await sandbox.apply(manifest)
        await eventually(in_force, "the webhook to be in force")
        yield
    finally:
        await runner.cleanup()
        with suppress(ApiError):
            await sandbox.delete(manifest)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
