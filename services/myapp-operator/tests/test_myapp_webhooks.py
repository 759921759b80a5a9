"""The webhooks and their certificates, called by the real API server."""

import asyncio
import base64
import itertools
import json
import os
from contextlib import asynccontextmanager
from datetime import timedelta

import aiohttp
import pytest

from myapp_operator.diagnosis import checkup
from myapp_operator.settings import Settings
from myapp_operator.webhooks.certificates import Keyring, read_pem
from myapp_operator_builders import (
    CONFIGURATIONS,
    SERVICE,
    bundles,
    deployment_of,
    edit,
    edit_spec,
    gone,
    new_keyring,
    reports,
    review_of,
    secret_data,
    served_by,
    set_bundles,
    trusting,
)
from nodekeeper_common.api.resources import MY_APPS, SECRETS
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import ApiError
from nodekeeper_common.runtime.store import Store
from nodekeeper_common.service.diagnosis import Cluster
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.proxy import Before, Fail
from nodekeeper_sandbox.waiting import consistently, eventually
from tests.forks import move_clock

EXPIRY = "myapp_webhook_certificate_expiry_timestamp_seconds"


async def admitted(sandbox):
    """Whether the API server gets a new MyApp past both webhooks."""
    try:
        reply = await sandbox.client.request(
            "POST", MY_APPS.path("default"), query={"dryRun": "All"}, body=objects.my_app("probe")
        )
    except ApiError:
        return False
    return "resources" in json.loads(reply)["spec"]


@asynccontextmanager
async def calling(replica, bundle):
    """New connections for each call, so that every call checks the certificate."""
    connector = aiohttp.TCPConnector(ssl=trusting(bundle), force_close=True)
    url = f"https://127.0.0.1:{replica.webhook_port}"
    async with aiohttp.ClientSession(url, connector=connector) as session:
        yield session


async def test_the_api_server_has_myapps_defaulted_and_judged(sandbox):
    old = await sandbox.apply(objects.my_app("old.timer", image="nginx:latest"))
    operator = await sandbox.start(SERVICE)
    await eventually(lambda: admitted(sandbox))

    app = await sandbox.apply(objects.my_app("web", image="acme/latest-news:1.0"))
    assert app["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "myapp-controller"}
    assert app["spec"]["resources"] == {"cpu": "100m", "memory": "128Mi"}
    await reports(sandbox, "web", "Unschedulable")
    assert await sandbox.read(deployment_of("web"))
    with pytest.raises(ApiError, match="Image tag 'latest' is not allowed"):
        await edit_spec(sandbox, "web", image="nginx:latest")
    change = {"metadata": {"finalizers": None}, "spec": {"image": "nginx:latest"}}
    with pytest.raises(ApiError, match="Image tag 'latest' is not allowed"):
        await edit(sandbox, MY_APPS, "web", change)
    with pytest.raises(ApiError, match="cannot name a Service"):
        await sandbox.apply(objects.my_app("x" * 56))

    await edit_spec(sandbox, "old.timer", replicas=2)
    await sandbox.delete(old)
    await gone(sandbox, old)
    requests = "myapp_webhook_requests_total"
    # The API server asks again when a patch meets a status write.
    assert await operator.metric(requests, webhook_type="validate", result="denied") >= 3
    assert await operator.metric(requests, webhook_type="mutate", result="allowed") >= 5
    assert await operator.metric("myapp_webhook_duration_seconds_count", webhook_type="mutate")

    operator.kill()
    with pytest.raises(ApiError, match="failed calling webhook"):
        await edit_spec(sandbox, "web", replicas=2)


async def test_the_webhooks_run_alone_and_turn_away_what_is_no_review(sandbox):
    hosts = "127.0.0.1, Hooks.example.test"
    replica = await sandbox.start(SERVICE, "webhook", env={"WEBHOOK_HOSTS": hosts})
    bundle = (await secret_data(sandbox))["ca.crt"]
    for host in ("myapp-webhook.nodekeeper.svc", "hooks.example.test"):
        certificate = await served_by(replica, bundle, host)
    assert await replica.metric(EXPIRY) == certificate.not_valid_after_utc.timestamp()

    async def in_chunks():
        for _ in range(9):
            yield b" " * 2**20

    review = review_of(objects.my_app("web"))
    async with calling(replica, bundle) as session:
        for path in ("/validate", "/mutate"):
            for body in (b"", b"{", b"[]", b'{"request": {}}', b"\xff", b'{"a":' + b"[" * 10**5):
                async with session.post(path, data=body) as response:
                    assert response.status == 400
        async with session.post("/mutate", data=review.ljust(2**20)) as response:
            assert (await response.json())["response"]["uid"] == "review-uid"
        for path in ("/health", "/ready"):
            async with session.get(path) as response:
                assert response.status == 200
    url, tls = f"https://127.0.0.1:{replica.webhook_port}", trusting(bundle)
    async with aiohttp.request("POST", f"{url}/mutate", data=in_chunks(), ssl=tls) as response:
        assert response.status == 413

    # The answer comes without waiting for a body that is announced as too large.
    reader, writer = await asyncio.open_connection("127.0.0.1", replica.webhook_port, ssl=tls)
    writer.write(b"POST /validate HTTP/1.1\r\nHost: x\r\nContent-Length: 8388609\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.transport.abort()  # A polite close would trip over the unread rest of the answer.
    assert await replica.metric("myapp_webhook_requests_total", result="error") == 14
    assert not [each for each in replica.proxy.requests if "/myapps" in each.path]


async def test_a_replica_that_stops_asks_its_callers_to_hang_up_first(sandbox):
    replica = await sandbox.start(SERVICE, "webhook")
    tls = trusting((await secret_data(sandbox))["ca.crt"])
    url, review = f"https://127.0.0.1:{replica.webhook_port}/validate", review_of(None)

    async with aiohttp.ClientSession() as session:

        async def call():
            async with session.post(url, data=review, ssl=tls) as response:
                assert (await response.json())["response"]["uid"]
                return response.headers.get("Connection")

        assert await call() is None
        stopping = asyncio.ensure_future(replica.terminate())
        while await call() != "close":
            pass
    assert await stopping == 0


async def test_two_replicas_that_start_at_once_agree_on_one_ca(sandbox):
    replicas = []
    creating, filling = asyncio.Barrier(2), asyncio.Barrier(2)
    for _ in range(2):
        proxy = await sandbox.proxy()
        for barrier in (creating, filling):
            proxy.inject(Before(barrier.wait), method="PATCH", path="/secrets/", times=1)
        replicas.append(await sandbox.start(SERVICE, proxy=proxy, wait=False))
    await asyncio.gather(*(each.ready() for each in replicas))

    keyring = Keyring.read(await secret_data(sandbox))
    assert await bundles(sandbox) == {keyring.bundle}
    assert not keyring.retired
    for each in replicas:
        assert await served_by(each, keyring.bundle) == keyring.serving.certificate
    assert sum(len(each.logs("wrote the certificate Secret")) for each in replicas) == 1
    for each in replicas:
        each.proxy.requests.clear()
    await consistently(lambda: not any(each.proxy.writes() for each in replicas))


@pytest.mark.slow
async def test_no_request_fails_through_renewals_of_the_certificate_and_the_ca(sandbox):
    # Certificates are backdated by five minutes, so the API server takes those of a clock ahead.
    short = {"WEBHOOK_CERT_LIFETIME": "60s", "WEBHOOK_CA_LIFETIME": "180s"}
    replicas = await asyncio.gather(*(sandbox.start(SERVICE, env=short) for _ in range(2)))
    await eventually(lambda: admitted(sandbox))
    first_ca = Keyring.read(await secret_data(sandbox)).ca.certificate
    seen = {each: set() for each in replicas}

    for number in itertools.count():
        app = json.dumps(objects.my_app("web", envVars={"ROUND": str(number)}))
        done = await sandbox.kubectl("apply", "--validate=false", "-f", "-", stdin=app)
        assert done.returncode == 0, done.stderr
        # The API server keeps its connections, so also verify new ones, as it would.
        published = await bundles(sandbox)
        for replica, bundle in itertools.product(replicas, published):
            seen[replica].add(await served_by(replica, bundle))
        if all(first_ca not in read_pem(bundle) for bundle in published):
            break
        await asyncio.sleep(0.3)
        move_clock(*replicas, seconds=5)

    for certificates in seen.values():
        assert len(certificates) >= 4
        assert len({each.issuer for each in certificates}) == 2


async def test_a_wiped_bundle_and_a_deleted_or_spoilt_secret_heal(sandbox):
    replica = await sandbox.start(SERVICE, "webhook")
    first = Keyring.read(await secret_data(sandbox))

    async def published():
        keyring = Keyring.read(await secret_data(sandbox))
        assert keyring
        assert await bundles(sandbox) == {keyring.bundle}
        return keyring

    await set_bundles(sandbox, b"")
    assert (await eventually(published)).bundle == first.bundle
    await eventually(lambda: admitted(sandbox))

    # Until the new CA can be published, the certificate that the API server trusts stays.
    blocked = replica.proxy.inject(Fail(503), method="PATCH", path="webhookconfigurations")
    await sandbox.client.delete(SECRETS, "myapp-webhook-certs", namespace="nodekeeper")
    await eventually(lambda: blocked.hits > 2)
    assert await served_by(replica, first.bundle) == first.serving.certificate
    blocked.lift()
    second = await eventually(published)
    assert second.retired == (first.ca.certificate,)

    spoilt = {"data": {"tls.key": base64.b64encode(b"nonsense").decode()}}
    await sandbox.client.patch(SECRETS, "myapp-webhook-certs", spoilt, namespace="nodekeeper")
    third = await eventually(published)
    while await served_by(replica, third.bundle) != third.serving.certificate:
        assert await admitted(sandbox)
        await asyncio.sleep(0.2)
        move_clock(replica, seconds=2)
    assert await admitted(sandbox)


async def test_certificate_files_are_followed_and_a_half_written_pair_breaks_nothing(
    sandbox, tmp_path
):
    old, new = new_keyring(), new_keyring()
    certificate, key, bundle = tmp_path / "tls.crt", tmp_path / "tls.key", old.bundle + new.bundle
    certificate.write_bytes(old.data()["tls.crt"])
    key.write_bytes(b"")
    files = {"TLS_CERT_FILE": os.fspath(certificate), "TLS_KEY_FILE": os.fspath(key)}
    replica = await sandbox.start(SERVICE, "webhook", env=files, wait=False)

    async def says_why():
        return "cannot use" in (await replica.get("/readyz"))[1]

    await eventually(says_why)
    key.write_bytes(old.data()["tls.key"])
    await replica.ready()

    certificate.write_bytes(new.data()["tls.crt"])
    await eventually(lambda: len(replica.logs("certificate files not loaded")) == 2)
    key.unlink()
    await eventually(lambda: len(replica.logs("certificate files not loaded")) == 3)
    assert await served_by(replica, bundle) == old.serving.certificate
    assert await replica.get("/readyz") == (200, "ok\n")

    key.write_bytes(new.data()["tls.key"])
    await eventually(lambda: len(replica.logs("serving a certificate")) == 2)
    assert await served_by(replica, bundle) == new.serving.certificate
    assert not replica.proxy.requests


async def test_the_doctor_finds_what_will_bite(sandbox):
    async def problems(*, running=True, later=timedelta()):
        cluster = Cluster(sandbox.client, Store(), utc_now() + later)
        findings = await checkup(cluster, Settings(pod_namespace="nodekeeper"), running=running)
        return "\n".join(f"{each.subject}: {each.problem}" for each in findings)

    assert await problems(running=False) == ""
    await sandbox.apply(objects.my_app("odd", resources={"cpu": "much"}))
    operator = await sandbox.start(SERVICE)
    await eventually(lambda: admitted(sandbox))
    assert (
        await problems()
        == "MyApp default/odd: spec.resources.cpu 'much' is not a quantity such as 250m"
    )
    await sandbox.apply(objects.my_app("web"))
    await reports(sandbox, "web", "Unschedulable")
    assert "MyApp default/web: Unschedulable" in await problems()
    assert "certificate expires in" in await problems(later=timedelta(days=80))
    assert "CA in caBundle expired" in await problems(later=timedelta(days=4000))

    operator.kill()
    assert "MyApp default/web: no controller" in await problems(running=False)
    assert "MyApps are refused" in await problems(running=False)
    for bundle, problem in ((b"", "holds no certificate"), (new_keyring().bundle, "lacks the CA")):
        await set_bundles(sandbox, bundle)
        for name in CONFIGURATIONS:
            assert f"{name}: caBundle {problem}" in await problems()
