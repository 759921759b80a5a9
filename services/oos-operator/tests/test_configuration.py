"""Settings, the subchart's values, and the examples."""

from datetime import timedelta

import pytest
import yaml

from nodekeeper_common.errors import NodekeeperError, UsageError
from nodekeeper_sandbox import chart
from oos_operator.fencing.bmc_file import BmcFile
from oos_operator.fencing.endpoint import FenceEndpoint
from oos_operator_builders import EXAMPLES, add_dead, configured, is_tainted


async def render(sandbox, values):
    return await chart.render(sandbox.plane.binaries, {"oos-operator": values})


def fence_sources(manifests):
    pod = chart.find(manifests, "Deployment", "oos-operator")["spec"]["template"]["spec"]
    volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
    return volumes["fence"]["projected"]["sources"] if "fence" in volumes else []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_UNHEALTHY", "101%"),
        ("MAX_UNHEALTHY", "0.49"),
        ("MAX_UNHEALTHY", "-1"),
        ("MAX_UNFENCED", "some"),
        ("STORM_COOLDOWN", "-5m"),
        ("FENCE_TIMEOUT", "0"),
    ],
)
def test_a_bad_value_is_named_with_its_setting(name, value):
    with pytest.raises(UsageError, match=f"{name}='{value}': use "):
        configured(**{name: value})


@pytest.mark.parametrize(
    "url",
    [
        "fence/pw",
        "ftp://h/pw",
        "https://me:pw@h/",
        "https://h:port/pw",
        "https://[/pw",
        "http://:1/pw",
    ],
)
def test_a_bad_fence_url_is_refused_without_being_shown(url):
    with pytest.raises(UsageError, match="FENCE_URL") as refusal:
        configured(FENCE_URL=url)
    assert "pw" not in str(refusal.value)


def test_a_cooldown_of_zero_is_not_the_default():
    assert configured(STORM_COOLDOWN="0").cooldown == timedelta()


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("FENCE_TOKEN_FILE", " \n", "one line"),
        ("FENCE_TOKEN_FILE", "hush\nhush", "one line"),
        ("FENCE_CA_FILE", "", "PEM"),
        ("FENCE_CA_FILE", "hush", "PEM"),
    ],
)
def test_a_fence_file_of_the_wrong_kind_is_refused(tmp_path, name, content, complaint):
    (file := tmp_path / "file").write_text(content)
    with pytest.raises(UsageError, match=f"{name}=.*{complaint}") as refusal:
        FenceEndpoint("https://127.0.0.1/", configured(**{name: str(file)}))
    assert "hush" not in str(refusal.value).replace(str(file), "")


async def test_a_missing_token_ends_the_process_with_one_line_and_no_change(sandbox, tmp_path):
    machine = await add_dead(sandbox, "dead")
    env = {"FENCE_URL": "http://127.0.0.1/", "FENCE_TOKEN_FILE": str(tmp_path / "missing")}

    done = await sandbox.run("oos-operator", "--metrics-addr=127.0.0.1:0", env=env)

    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 2
    assert "bad setting FENCE_TOKEN_FILE" in line
    assert "No such file" in line
    assert not is_tainted(await machine.get())


async def test_the_examples_give_the_settings_and_mounts_that_they_describe(sandbox):
    values = yaml.safe_load((EXAMPLES / "values-bare-metal.yaml").read_text())["oos-operator"]
    metal = await render(sandbox, values)
    assert fence_sources(await render(sandbox, {})) == []

    settings = configured(**chart.env_of(metal, "oos-operator"))
    mounts = chart.container_of(metal, "oos-operator")["volumeMounts"]
    (mount,) = (each for each in mounts if each["name"] == "fence")
    assert settings.cooldown == timedelta(minutes=15)
    assert str(settings.fence_token_file) == f"{mount['mountPath']}/token"
    assert str(settings.fence_ca_file) == f"{mount['mountPath']}/ca.crt"
    assert fence_sources(metal) == [
        {"secret": {"name": "fence-token", "items": [{"key": "token", "path": "token"}]}},
        {"configMap": {"name": "fence-ca", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    deployment = chart.find(metal, "Deployment", "oos-operator")
    path = chart.resource_of(deployment).path(chart.NAMESPACE)
    await sandbox.client.request("POST", path, query={"dryRun": "All"}, body=deployment)


async def test_the_redfish_example_mounts_its_file_and_its_ca(sandbox):
    values = yaml.safe_load((EXAMPLES / "values-redfish.yaml").read_text())["oos-operator"]
    manifests = await render(sandbox, values)
    (mount,) = chart.container_of(manifests, "oos-operator")["volumeMounts"]
    pod = chart.find(manifests, "Deployment", "oos-operator")["spec"]["template"]["spec"]
    settings = configured(**chart.env_of(manifests, "oos-operator"))
    assert [volume["secret"]["secretName"] for volume in pod["volumes"]] == ["bmcs"]
    assert str(settings.fence_redfish_file) == f"{mount['mountPath']}/redfish.yaml"
    bmc = BmcFile(EXAMPLES / "redfish.yaml").get("worker-7")
    assert str(bmc.ca_file) == f"{mount['mountPath']}/ca.crt"


async def test_the_ca_can_come_from_a_secret_but_not_from_two_places(sandbox):
    manifests = await render(sandbox, {"fence": {"ca": {"secretName": "tls", "key": "root.pem"}}})
    assert fence_sources(manifests) == [
        {"secret": {"name": "tls", "items": [{"key": "root.pem", "path": "ca.crt"}]}}
    ]
    assert "FENCE_TOKEN_FILE" not in chart.env_of(manifests, "oos-operator")
    with pytest.raises(NodekeeperError, match="not both"):
        await render(sandbox, {"fence": {"ca": {"secretName": "a", "configMapName": "b"}}})


async def test_the_chart_refuses_what_the_service_would(sandbox):
    config = {"maxUnhealthy": "120%", "fenceUrl": "https://me:pw@127.0.0.1/"}
    with pytest.raises(NodekeeperError) as refusal:
        await render(sandbox, {"config": config, "fence": {"secret": "a"}})
    for culprit in ("maxUnhealthy", "fenceUrl", "secret"):
        assert culprit in str(refusal.value)
