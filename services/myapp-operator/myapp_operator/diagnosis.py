"""This service's part of `nodekeeper doctor`. Read-only."""

from collections.abc import AsyncIterator, Iterator
from datetime import datetime

from cryptography import x509

from myapp_operator.policy.status import ROLLING_OUT
from myapp_operator.resources import webhook_objects
from myapp_operator.resources.apps import FINALIZER, MY_APPS, MyApp
from myapp_operator.resources.children import CHILDREN
from myapp_operator.settings import Settings
from myapp_operator.webhooks.certificates import is_signed_by, read_pem
from nodekeeper_common.api import resources
from nodekeeper_common.api.permissions import ACCESS_REVIEWS, Permission
from nodekeeper_common.clock import format_duration, format_time
from nodekeeper_common.errors import MissingPermissionError, NotFoundError
from nodekeeper_common.service.diagnosis import Cluster, Diagnosis, Finding
from nodekeeper_common.text import listing


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    try:
        apps = await cluster.client.list(MY_APPS)
    except NotFoundError:
        apps = []
    findings = list(_about_apps(apps, running=running))
    return findings + [each async for each in _about_webhooks(cluster, settings, running=running)]


def _about_apps(apps: list[MyApp], *, running: bool) -> Iterator[Finding]:
    if not running and (held := [app.key for app in apps if FINALIZER in app.finalizers]):
        yield Finding(
            subject=f"MyApp {listing(held)}",
            problem=f"no controller is running to take off {FINALIZER}, so a deletion would hang",
            fix="start myapp-operator, or run `myapp-operator cleanup`",
        )
    for app in apps:
        ready, subject = app.status.condition("Ready"), f"MyApp {app.key}"
        where = f"myapp {app.name} -n {app.namespace}"
        if app.unreadable_status:
            problem = f"its status cannot be read: {app.unreadable_status}"
            yield Finding(subject=subject, problem=problem, fix="myapp-operator writes a new one")
        if app.invalid:
            yield Finding(subject=subject, problem=app.invalid, fix=f"kubectl edit {where}")
        elif running and ready.status == "False" and ready.reason != ROLLING_OUT:
            problem = f"{ready.reason}: {ready.message}"
            yield Finding(subject=subject, problem=problem, fix=f"see `kubectl describe {where}`")


async def _about_webhooks(
    cluster: Cluster, settings: Settings, *, running: bool
) -> AsyncIterator[Finding]:
    installed = [
        (f"{resource.kind} {name}", configuration)
        for resource, name in webhook_objects.configurations(settings)
        if (configuration := await cluster.client.find(resource, name))
    ]
    if not installed:
        return
    if not running:
        yield Finding(
            subject=", ".join(subject for subject, _ in installed),
            problem="myapp-operator is down: unless the webhooks run apart, MyApps are refused",
            fix="start myapp-operator, or delete these configurations",
        )
    chain = await _served_chain(cluster, settings)
    renew = (
        "renew it where it was issued"
        if settings.tls_cert_file
        else "see that myapp-operator is ready, and read its log: it puts this right by itself"
    )
    if chain and (problem := _near_its_end(chain[0], cluster.now)):
        subject = f"Secret {settings.pod_namespace}/{settings.webhook_secret}"
        yield Finding(subject=subject, problem=f"the webhook certificate {problem}", fix=renew)
    for subject, configuration in installed:
        for authorities in map(read_pem, set(configuration.bundles.values())):
            if problem := _distrust(authorities, chain, cluster.now):
                fix = "put the certificate's CA in caBundle" if settings.tls_cert_file else renew
                yield Finding(subject=subject, problem=problem, fix=fix)


async def _served_chain(cluster: Cluster, settings: Settings) -> list[x509.Certificate]:
    try:
        secret = await cluster.client.find(
            webhook_objects.SECRETS, settings.webhook_secret, namespace=settings.pod_namespace
        )
    except MissingPermissionError:
        return []  # Many users may not read Secrets, and the CAs can be checked without this one.
    return read_pem(secret.data.get("tls.crt", b"")) if secret else []


def _distrust(
    authorities: list[x509.Certificate], chain: list[x509.Certificate], now: datetime
) -> str | None:
    if not authorities:
        return "caBundle holds no certificate, so every change to a MyApp is refused"
    if chain and not any(is_signed_by(each, authorities) for each in chain):
        return "caBundle lacks the CA of the webhook certificate"
    problem = _near_its_end(max(authorities, key=lambda each: each.not_valid_after_utc), now)
    return problem and f"the CA in caBundle {problem}"


def _near_its_end(certificate: x509.Certificate, now: datetime) -> str | None:
    """Describe a certificate whose renewal is long overdue.

    Both we and cert-manager renew when a third of its life is left.
    """
    end = certificate.not_valid_after_utc
    if end <= now:
        return f"expired at {format_time(end)}"
    if end - now < (end - certificate.not_valid_before_utc) / 6:
        return f"expires in {format_duration(end - now)}"
    return None


def permissions(settings: Settings) -> Iterator[Permission]:
    yield Permission(resources.EVENTS, "list create patch")
    yield Permission(resources.MY_APPS, "get list watch patch")
    yield Permission(resources.MY_APPS, "patch", subresource="status")
    yield Permission(resources.MY_APPS, "update", subresource="finalizers")
    for child in CHILDREN.values():
        yield Permission(child, "get list watch create patch delete")
    yield Permission(resources.PODS, "list watch")
    yield Permission(resources.AUTOSCALERS, "list watch")
    if settings.webhook_enabled:
        yield Permission(ACCESS_REVIEWS, "create")
    if settings.webhook_enabled and not settings.tls_cert_file:
        verbs, secret = "get list watch patch", (settings.pod_namespace, settings.webhook_secret)
        yield Permission(resources.SECRETS, f"{verbs} create", *secret)
        for resource, name in webhook_objects.configurations(settings):
            yield Permission(resource, verbs, name=name)


DIAGNOSIS = Diagnosis(
    name="myapp-operator",
    settings=Settings,
    permissions=permissions,
    checkup=checkup,
)
