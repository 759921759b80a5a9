"""Builders and waits that the tests of myapp-operator share."""

import asyncio
import base64
import json
import ssl
from pathlib import Path

from cryptography import x509

from myapp_operator.policy import decision
from myapp_operator.resources.apps import MY_APPS
from myapp_operator.resources.children import CHILDREN
from myapp_operator.settings import Settings
from myapp_operator.webhooks.certificates import renew
from nodekeeper_common.api import resources
from nodekeeper_common.clock import utc_now
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.waiting import eventually

SERVICE = "myapp-operator"
EXAMPLES = Path(__file__).parents[3] / "examples/myapp-operator"
FINALIZER = "myapps.example.com/finalizer"
CONTROLLER_ONLY = {"WEBHOOK_ENABLED": "false", "LEADER_ELECT": "false"}
CONFIGURATIONS = {
    "myapp-validator": resources.VALIDATING_WEBHOOKS,
    "myapp-mutator": resources.MUTATING_WEBHOOKS,
}


def app_record(name="web", *, metadata=None, status=None, **spec):
    manifest = objects.my_app(name, **spec)
    manifest["metadata"] |= {"namespace": "default", "uid": "app-uid", "generation": 1}
    manifest["metadata"] |= metadata or {}
    return MY_APPS.decode(json.dumps({**manifest, "status": status}).encode())


def child_record(kind, manifest, *, status=None, **metadata):
    own = {"name": f"web-{kind}", "namespace": "default", "uid": f"{kind}-uid", "generation": 1}
    metadata = {**manifest.get("metadata", {}), **own, **metadata}
    whole = {**manifest, "metadata": metadata, "status": status or {}}
    return CHILDREN[kind].decode(json.dumps(whole).encode())


def decide(app, children, **context):
    return decision.decide(app, children, decision.Context(**context))


def review_of(manifest, old=None, **request):
    operation = "UPDATE" if old else "CREATE"
    asked = {"uid": "review-uid", "operation": operation, "object": manifest, "oldObject": old}
    whole = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return json.dumps({**whole, "request": asked | request}).encode()


def new_keyring(now=None, **settings):
    settings = Settings(webhook_hosts=("127.0.0.1",), **settings)
    return renew(None, [], now or utc_now(), settings).keyring


def deployment_of(name):
    return objects.manifest("apps/v1", "Deployment", f"{name}-deployment")


def service_of(name):
    return objects.manifest("v1", "Service", f"{name}-service")


def pod_spec(deployment):
    return deployment["spec"]["template"]["spec"]


def container(deployment):
    return next(each for each in pod_spec(deployment)["containers"] if each["name"] == "app")


def condition(app, kind="Ready"):
    conditions = (app.get("status") or {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == kind), {})


async def until(sandbox, manifest, check=bool):
    async def passes():
        found = await sandbox.read(manifest)
        assert found
        assert check(found), found
        return found

    return await eventually(passes, f"a change to {manifest['metadata']['name']}")


async def gone(sandbox, manifest):
    async def absent():
        return await sandbox.read(manifest) is None

    await eventually(absent, f"{manifest['metadata']['name']} to go")


async def reports(sandbox, name, reason, state=None):
    """Wait until the status of the current generation gives this reason."""

    def says_so(app):
        ready = condition(app)
        current = ready.get("observedGeneration") == app["metadata"]["generation"]
        return current and ready["reason"] == reason and state in {None, app["status"]["state"]}

    return await until(sandbox, objects.my_app(name), says_so)


async def edit(sandbox, resource, name, patch, **options):
    return await sandbox.client.patch(resource, name, patch, namespace="default", **options)


async def edit_spec(sandbox, name, **spec):
    return await edit(sandbox, resources.MY_APPS, name, {"spec": spec})


async def secret_data(sandbox):
    found = await sandbox.client.find(
        resources.SECRETS, "myapp-webhook-certs", namespace="nodekeeper"
    )
    return {key: base64.b64decode(value) for key, value in (found or {}).get("data", {}).items()}


async def bundles(sandbox):
    found = [await sandbox.client.get(kind, name) for name, kind in CONFIGURATIONS.items()]
    encoded = (each["webhooks"][0]["clientConfig"].get("caBundle", "") for each in found)
    return set(map(base64.b64decode, encoded))


async def set_bundles(sandbox, bundle):
    value = base64.b64encode(bundle).decode()
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": value}]
    for name, kind in CONFIGURATIONS.items():
        await sandbox.client.request(
            "PATCH", kind.path(None, name), body=patch, content_type="application/json-patch+json"
        )


def trusting(bundle):
    return ssl.create_default_context(cadata=bundle.decode())


async def served_by(replica, bundle, host="127.0.0.1"):
    """The certificate of a fresh connection, which must verify."""
    _, writer = await asyncio.open_connection(
        "127.0.0.1", replica.webhook_port, ssl=trusting(bundle), server_hostname=host
    )
    der = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.close()
    await writer.wait_closed()
    return x509.load_der_x509_certificate(der)
