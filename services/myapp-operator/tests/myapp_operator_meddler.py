"""A real mutating webhook, such as a policy engine or a service mesh would install."""

import base64
import copy
import ssl
from contextlib import asynccontextmanager

import jsonpatch
from aiohttp import web

from myapp_operator_builders import new_keyring
from nodekeeper_common.api.resources import CONFIG_MAPS
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually


class Meddler:
    def __init__(self):
        self.always_adjusted = {}
        """By resource, such as `myapps/status`: a function that edits `new`, given `old` too."""
        self.called = False

    async def handle(self, incoming):
        review = await incoming.json()
        request, self.called = review.pop("request"), True
        resource = f"{request['resource']['resource']}/{request.get('subResource', '')}".strip("/")
        new = copy.deepcopy(request["object"])
        if habit := self.always_adjusted.get(resource):
            habit(new, request["oldObject"])
        patch = base64.b64encode(jsonpatch.make_patch(request["object"], new).to_string().encode())
        answer = {"allowed": True, "patchType": "JSONPatch", "patch": patch.decode()}
        return web.json_response(review | {"response": {"uid": request["uid"], **answer}})


@asynccontextmanager
async def meddling(sandbox, folder):
    keys, meddler = new_keyring().data(), Meddler()
    (folder / "pair.pem").write_bytes(keys["tls.crt"] + keys["tls.key"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "pair.pem")
    runner = web.ServerRunner(web.Server(meddler.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    seen = ["deployments", "services", "myapps", "myapps/status", "secrets", "configmaps"]
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    webhook = {
        "name": "meddler.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}",
            "caBundle": base64.b64encode(keys["ca.crt"]).decode(),
        },
        "rules": [rule | {"resources": seen}],
    }
    kind = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
    configuration = await sandbox.apply(objects.manifest(*kind, "meddler", webhooks=[webhook]))

    async def in_force():
        path, body = CONFIG_MAPS.path("default"), {"metadata": {"name": "probe"}}
        await sandbox.client.request("POST", path, query={"dryRun": "All"}, body=body)
        return meddler.called

    try:
        await eventually(in_force)
        yield meddler
    finally:
        await sandbox.delete(configuration)
        await runner.cleanup()
