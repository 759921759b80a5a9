"""The command line and the subchart."""

import sys

import pytest
import yaml

from myapp_operator.settings import Settings
from myapp_operator_builders import EXAMPLES, SERVICE
from nodekeeper_common.errors import NodekeeperError, UsageError
from nodekeeper_sandbox import binaries, chart, processes


async def generate_crd(*flags):
    return await processes.run(sys.executable, "-m", "myapp_operator", "generate-crd", *flags)


async def render(**values):
    return await chart.render(await binaries.kubernetes(), {SERVICE: values})


def of_kind(manifests, ending):
    return [each for each in manifests if each["kind"].endswith(ending)]


def rules_for(manifests, ending):
    roles = (role for role in of_kind(manifests, "Role") if SERVICE in role["metadata"]["name"])
    rules = (rule for role in roles for rule in role["rules"])
    return [rule for rule in rules if rule["resources"][0].endswith(ending)]


async def test_generate_crd_writes_the_charts_crd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = (chart.PATH / "charts/myapp-operator/crd.yaml").read_text()

    assert (await generate_crd("-o", "-")).stdout == expected
    assert (await generate_crd()).returncode == 0
    assert (tmp_path / "crd.yaml").read_text() == expected
    failed = await generate_crd("-o", "absent/crd.yaml")
    assert failed.returncode == 2
    assert failed.stderr.endswith("cannot write absent/crd.yaml: No such file or directory\n")


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("TLS_CERT_FILE", "tls.crt", "set both"),
        ("WEBHOOK_HOSTS", "https://hook:8443", "leave out scheme and port"),
        ("WEBHOOK_CERT_LIFETIME", "1s", "5s or more"),
        ("WEBHOOK_CA_LIFETIME", "30d", "at least WEBHOOK_CERT_LIFETIME"),
        ("WEBHOOK_SERVICE", "a.b", "lower-case"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(name, value, fix):
    with pytest.raises(UsageError, match=f"{name}='{value}'.*{fix}"):
        Settings.from_env({name: value})


async def test_a_missing_certificate_file_stops_the_start_before_any_request(sandbox, tmp_path):
    files = {name: str(tmp_path / "absent") for name in ("TLS_CERT_FILE", "TLS_KEY_FILE")}

    replica = await sandbox.start(SERVICE, env=files, wait=False)

    assert await replica.wait() == 2
    (line,) = replica.output().splitlines()
    assert "bad setting TLS_CERT_FILE" in line
    assert not replica.proxy.requests


async def test_the_chart_fails_closed_and_grants_only_the_configured_names():
    names = {"validatingWebhook": "judge", "mutatingWebhook": "fixer", "webhookSecret": "keys"}
    manifests = await render(config={**names, "webhookService": "hook"})

    configurations = of_kind(manifests, "WebhookConfiguration")
    assert {each["metadata"]["name"] for each in configurations} == {"judge", "fixer"}
    for (webhook,) in (each["webhooks"] for each in configurations):
        assert webhook["failurePolicy"] == "Fail"
        assert webhook["clientConfig"].keys() == {"service"}
        assert webhook["clientConfig"]["service"]["name"] == "hook"
    assert not of_kind(manifests, "Secret")
    granted = rules_for(manifests, ("secrets", "webhookconfigurations"))
    assert sorted(rule["resourceNames"] for rule in granted) == [["fixer"], ["judge"], ["keys"]]
    container = chart.container_of(manifests, SERVICE)
    assert chart.find(manifests, "Service", "hook")["spec"]["ports"][0]["targetPort"] == "webhook"
    assert {"name": "webhook", "containerPort": 8443} in container["ports"]
    assert container["lifecycle"]["preStop"]["exec"]["command"][0] == "sleep"


async def test_with_cert_manager_the_service_reads_files_and_may_not_touch_secrets():
    values = yaml.safe_load((EXAMPLES / "values-cert-manager.yaml").read_text())
    manifests = await render(**values[SERVICE])

    certificate = chart.find(manifests, "Certificate", "myapp-webhook")["spec"]
    assert "myapp-webhook.nodekeeper.svc" in certificate["dnsNames"]
    assert chart.find(manifests, "Issuer", certificate["issuerRef"]["name"])["spec"]["ca"]
    pod = chart.find(manifests, "Deployment", SERVICE)["spec"]["template"]["spec"]
    (volume,) = (each for each in pod["volumes"] if "secret" in each)
    assert volume["secret"]["secretName"] == certificate["secretName"]
    mounts = {each["name"]: each["mountPath"] for each in pod["containers"][0]["volumeMounts"]}
    folder = mounts[volume["name"]]
    assert chart.env_of(manifests, SERVICE)["TLS_KEY_FILE"] == f"{folder}/tls.key"
    for each in of_kind(manifests, "WebhookConfiguration"):
        source = each["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        assert source == "nodekeeper/myapp-webhook"
    assert not rules_for(manifests, ("secrets", "webhookconfigurations"))

    issuer = {"kind": "ClusterIssuer", "name": "company"}
    manifests = await render(webhook={"certManager": {"enabled": True, "issuerRef": issuer}})
    assert [each["spec"]["issuerRef"] for each in of_kind(manifests, "Certificate")] == [issuer]
    assert not of_kind(manifests, "Issuer")


async def test_an_existing_secret_is_mounted():
    manifests = await render(webhook={"existingSecret": True})

    assert "TLS_CERT_FILE" in chart.env_of(manifests, SERVICE)
    assert not of_kind(manifests, "Certificate")


async def test_switching_the_webhooks_off_leaves_nothing_of_them():
    manifests = await render(config={"webhookEnabled": False})

    assert chart.env_of(manifests, SERVICE)["WEBHOOK_ENABLED"] == "false"
    assert not of_kind(manifests, "WebhookConfiguration")
    assert not rules_for(manifests, ("secrets", "webhookconfigurations"))


async def test_the_certificate_names_the_service_even_if_the_secret_lives_elsewhere():
    manifests = await render(config={"podNamespace": "other"})
    assert chart.env_of(manifests, SERVICE)["WEBHOOK_HOSTS"] == "myapp-webhook.nodekeeper.svc"

    with pytest.raises(NodekeeperError, match="webhookHosts must include"):
        await render(config={"podNamespace": "other", "webhookHosts": ["a.test"]})
