"""The entry point."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from importlib.resources import files
from pathlib import Path

from myapp_operator import metrics
from myapp_operator.cleanup import clean_up
from myapp_operator.control.children import ChildWriter
from myapp_operator.control.reconciler import Reconciler
from myapp_operator.resources.apps import MY_APPS
from myapp_operator.resources.autoscalers import AUTOSCALERS, Autoscaler
from myapp_operator.resources.children import CHILDREN, Child, Kind
from myapp_operator.resources.pods import POD_SELECTOR, TROUBLED_PODS, TroubledPod
from myapp_operator.settings import Settings
from myapp_operator.webhooks.certificate_rotator import CertificateRotator
from myapp_operator.webhooks.server import WebhookServer
from myapp_operator.webhooks.tls import CertificateFiles, ServedCertificate
from nodekeeper_common.errors import UsageError
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.service import web
from nodekeeper_common.service.command import AddressFlag, Mode, Service, Tool
from nodekeeper_common.service.host import Check, Host

_Part = Child | TroubledPod | Autoscaler


def build(host: Host, settings: Settings) -> None:
    _add_controller(host)
    if settings.webhook_enabled:
        _add_webhooks(host, settings)
    host.probes |= _probe_aliases(host)
    metrics.export_build()


def build_webhooks(host: Host, settings: Settings) -> None:
    _add_webhooks(host, settings)
    host.probes |= _probe_aliases(host)
    metrics.export_build()


def _add_controller(host: Host) -> None:
    apps = host.watch(MY_APPS)
    children = {kind: host.watch(resource) for kind, resource in CHILDREN.items()}
    pods = host.watch(TROUBLED_PODS, labels=POD_SELECTOR)
    by_app = pods.index(lambda pod: [pod.app_key])
    autoscalers = host.watch(AUTOSCALERS)
    scaling = autoscalers.index(lambda autoscaler: [autoscaler.app_key])
    # A MyApp's own budget covers no other MyApp's pods.
    budgets = children[Kind.BUDGET].index(lambda it: [] if it.owner_uid else [it.namespace])
    drain_safe = apps.index(lambda it: [it.namespace] if it.spec and it.spec.drain_safe else [])
    controller = host.controller("myapp-operator", keys=apps.keys, pause_after_error=1)

    def lead(term: Term) -> None:
        writer = ChildWriter(host.client, children, host.events)
        reconciler = Reconciler(apps, writer, by_app, scaling, budgets, host.events, host.clock)
        term.follow(apps, reconciler.forget_deleted)
        term.run(controller, reconciler.reconcile)

    def enqueue_app(old: _Part | None, new: _Part | None) -> None:
        for item in (old, new):
            if item and apps.get(item.app_key):
                controller.enqueue(item.app_key)

    def enqueue_neighbours(old: Child | None, new: Child | None) -> None:
        for namespace in {
            budget.namespace for budget in (old, new) if budget and not budget.owner_uid
        }:
            for app in drain_safe[namespace]:
                controller.enqueue(app.key)

    host.on_lead(lead)
    apps.on_change(controller.enqueue_changed)
    pods.on_change(enqueue_app)
    autoscalers.on_change(enqueue_app)
    children[Kind.BUDGET].on_change(enqueue_neighbours)
    for informer in children.values():
        informer.on_change(enqueue_app)
    metrics.Inventory(apps, children, lambda: host.leading)


def _add_webhooks(host: Host, settings: Settings) -> None:
    served = ServedCertificate(host.clock)
    if settings.tls_cert_file and settings.tls_key_file:
        follow = CertificateFiles(settings.tls_cert_file, settings.tls_key_file, served).run
    else:
        follow = CertificateRotator(host, settings, served).run
    host.spawn("certificates", follow)
    host.ready_unless(served.why_unready)
    # The chart uses this as its readiness probe. The webhooks need no watch, so a broken watch must
    # not take them out of their Service. Every change to a MyApp would then be refused.
    host.probes["/readyz/webhooks"] = served.why_unready
    server, listener = WebhookServer(host.client), host.flags.webhook_addr.listen()
    for path, check in _probe_aliases(host).items():
        web.add_probe(server.app, path, check)
    host.spawn("webhook server", partial(server.run, listener, served.context))


def _probe_aliases(host: Host) -> dict[str, Check]:
    return {"/health": host.why_unhealthy, "/ready": host.why_unready}


def _add_output_flag(parser: ArgumentParser) -> None:
    meaning = "where to write it; - prints it (default crd.yaml)"
    parser.add_argument("-o", "--output", metavar="FILE", default="crd.yaml", help=meaning)


def _generate_crd(flags: Namespace) -> None:
    crd = files("myapp_operator").joinpath("crd.yaml").read_text()
    if flags.output == "-":
        sys.stdout.write(crd)
        return
    try:
        Path(flags.output).write_text(crd)
    except OSError as cause:
        raise UsageError(f"cannot write {flags.output}: {cause.strerror}") from None
    print(f"wrote {flags.output}")


SERVICE = Service(
    name="myapp-operator",
    summary="Runs each MyApp as a Deployment and a Service, and checks MyApps on admission.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
    addresses=[AddressFlag("--webhook-addr", ":8443", "the webhooks, over TLS")],
    modes=[Mode("webhook", "Serve the webhooks without the controller.", build_webhooks)],
    tools=[Tool("generate-crd", "Write the MyApp CRD.", _add_output_flag, _generate_crd)],
)
main = SERVICE.main
