"""The entry point."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI

from myapp_operator import metrics
from myapp_operator.apps import MY_APPS
from myapp_operator.certificate_keeper import CertificateKeeper
from myapp_operator.children import CHILDREN, Child
from myapp_operator.cleanup import clean_up
from myapp_operator.pods import POD_SELECTOR, TROUBLED_PODS, TroubledPod
from myapp_operator.reconciler import Reconciler
from myapp_operator.settings import Settings
from myapp_operator.tls import CertificateFiles, ServedCertificate
from myapp_operator.webhook_server import WebhookServer
from nodekeeper_common import web
from nodekeeper_common.command import AddressFlag, Mode, Service, Tool
from nodekeeper_common.errors import UsageError
from nodekeeper_common.runtime import Runtime


def build(runtime: Runtime, settings: Settings) -> None:
    _add_controller(runtime)
    if settings.webhook_enabled:
        _add_webhooks(runtime, settings)
    _add_probe_aliases(runtime.app, runtime)
    metrics.export_build()


def build_webhooks(runtime: Runtime, settings: Settings) -> None:
    _add_webhooks(runtime, settings)
    _add_probe_aliases(runtime.app, runtime)
    metrics.export_build()


def _add_controller(runtime: Runtime) -> None:
    apps = runtime.watch(MY_APPS)
    children = {kind: runtime.watch(resource) for kind, resource in CHILDREN.items()}
    pods = runtime.watch(TROUBLED_PODS, labels=POD_SELECTOR)
    by_app = pods.index(lambda pod: [pod.app_key])
    reconciler = Reconciler(runtime.client, apps, children, by_app, runtime.events, runtime.clock)
    controller = runtime.control("myapp-operator", reconciler.reconcile, keys=apps.keys)

    def enqueue_app(old: Child | TroubledPod | None, new: Child | TroubledPod | None) -> None:
        for record in (old, new):
            if record and apps.get(record.app_key):
                controller.enqueue(record.app_key)

    apps.on_change(controller.enqueue_changed)
    pods.on_change(enqueue_app)
    for informer in children.values():
        informer.on_change(enqueue_app)
    metrics.Inventory(apps, children, lambda: runtime.leading)


def _add_webhooks(runtime: Runtime, settings: Settings) -> None:
    served = ServedCertificate(runtime.clock)
    if settings.tls_cert_file and settings.tls_key_file:
        follow = CertificateFiles(settings.tls_cert_file, settings.tls_key_file, served).run
    else:
        follow = CertificateKeeper(runtime, settings, served).run
    runtime.spawn("certificates", follow)
    runtime.ready_unless(served.why_unready)
    server, listener = WebhookServer(), runtime.flags.webhook_addr.listen()
    _add_probe_aliases(server.app, runtime)
    runtime.spawn("webhook server", partial(server.run, listener, served.context))


def _add_probe_aliases(app: FastAPI, runtime: Runtime) -> None:
    web.add_probe(app, "/health", runtime.why_unhealthy)
    web.add_probe(app, "/ready", runtime.why_unready)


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
