import json
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from nodekeeper_common import errors
from nodekeeper_common.api.client import Patch, connect
from nodekeeper_common.api.resources import CONFIG_MAPS, NAMESPACES, SECRETS
from nodekeeper_sandbox.proxy import Drop, Fail

PLUGIN = """
import json, pathlib, sys
tokens = pathlib.Path(sys.argv[1])
first, *rest = tokens.read_text().split()
tokens.write_text(" ".join(rest or [first]))
status = {"token": first} | ({"expirationTimestamp": sys.argv[2]} if sys.argv[2] else {})
version = "client.authentication.k8s.io/v1beta1"
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
"""


def kubeconfig_with(sandbox, path, user):
    config = json.loads(sandbox.plane.kubeconfig.read_text())
    config["users"][0]["user"] = user
    path.write_text(json.dumps(config))
    return str(path)


async def test_errors_are_typed(sandbox):
    client, body = sandbox.client, {"metadata": {"name": "a", "namespace": "default"}}
    await client.create(CONFIG_MAPS, body)
    with pytest.raises(errors.ConflictError):
        await client.create(CONFIG_MAPS, body)
    with pytest.raises(errors.ConflictError):
        await client.delete(CONFIG_MAPS, "a", namespace="default", uid="another")
    with pytest.raises(errors.InvalidError):
        await client.create(CONFIG_MAPS, {"metadata": {"name": "A"}}, namespace="default")
    with pytest.raises(errors.NotFoundError):
        await client.get(CONFIG_MAPS, "b", namespace="default")
    async with connect("test", str(await sandbox.kubeconfig("oos-operator"))) as account:
        with pytest.raises(errors.MissingPermissionError, match='cannot list resource "secrets"'):
            await account.list(SECRETS)


@pytest.mark.parametrize("name", ["", "..", "../namespaces/default", "default?watch=1", "default#"])
async def test_a_name_never_addresses_anything_else(sandbox, name):
    with pytest.raises(errors.NodekeeperError):
        await sandbox.client.get(NAMESPACES, name)


async def test_apply_carries_any_text(sandbox):
    data = {"text": "naïve 🚀 {x}: #\n"}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}
    stored = await sandbox.client.patch(
        CONFIG_MAPS, "a", body, namespace="default", how=Patch.APPLY
    )
    assert stored["data"] == data


async def test_a_read_waits_out_retry_after_and_a_write_is_never_sent_twice(proxied):
    client, proxy = await proxied()
    proxy.inject(Fail(429, retry_after=1), times=1)
    assert await client.get(NAMESPACES, "default")

    proxy.inject(Fail(429, retry_after=3), times=1)
    with pytest.raises(errors.ThrottledError) as raised:
        await client.create(CONFIG_MAPS, {"metadata": {"name": "a"}}, namespace="default")
    assert raised.value.retry_after == 3

    proxy.inject(Drop(applied=True), times=1)
    with pytest.raises(errors.UnreachableError):
        await client.create(CONFIG_MAPS, {"metadata": {"name": "a"}}, namespace="default")
    assert [request.status for request in proxy.writes()] == [None, 201]


@pytest.mark.parametrize("expiry", ["", "2000-01-01T00:00:00Z"])
async def test_a_plugin_is_asked_again_when_its_token_stops_working(sandbox, tmp_path, expiry):
    tokens = tmp_path / "tokens"
    tokens.write_text(f"stale {sandbox.plane.admin_token}")
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(tokens), expiry],
    }
    path = kubeconfig_with(sandbox, tmp_path / "config", {"exec": plugin})
    async with connect("test", path) as client:
        assert await client.get(NAMESPACES, "default")


async def test_proxy_variables_do_not_divert_loopback(sandbox, monkeypatch):
    decoy = await sandbox.proxy()
    monkeypatch.setenv("HTTPS_PROXY", decoy.url)
    async with connect("test", str(sandbox.plane.kubeconfig)) as client:
        assert await client.get(NAMESPACES, "default")
    assert not decoy.requests


async def test_the_flag_outranks_the_variable_and_its_first_file_picks_the_context(
    sandbox, tmp_path, monkeypatch
):
    other = tmp_path / "other"
    other.write_text("current-context: elsewhere\n")
    monkeypatch.setenv("KUBECONFIG", f"{sandbox.plane.kubeconfig}:{other}")
    async with connect("test") as client:
        assert await client.get(NAMESPACES, "default")
    with pytest.raises(errors.UsageError, match="elsewhere"):
        async with connect("test", str(other)):
            pass


async def test_a_web_page_is_not_taken_for_an_answer(tmp_path):
    async def login_page(_):
        return web.Response(text="<h1>Log in</h1>", content_type="text/html")

    async with RawTestServer(login_page) as server:
        (tmp_path / "config").write_text(CLUSTER % (server.make_url("/"), "{token: t}"))
        async with connect("test", str(tmp_path / "config")) as client:
            with pytest.raises(errors.ApiError, match="is not a Kubernetes API server"):
                await client.list(NAMESPACES)


CLUSTER = """
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "%s"}}]
users: [{name: u, user: %s}]
"""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no such file"),
        ("", "current-context"),
        ("- a list", "not a valid kubeconfig"),
        ("users:\n- user: {token: hunter2\n", "line 3 is not valid YAML"),
        ("users: [{name: u, user: {token: hunter2}}]", "current-context"),
        (CLUSTER % ("localhost", "{token: hunter2}"), "needs a server such as"),
        (CLUSTER % ("https://127.0.0.1:1", "{client-certificate: /nowhere}"), "/nowhere"),
    ],
)
async def test_a_bad_kubeconfig_gives_one_line_with_the_cause_and_no_token(tmp_path, text, cause):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)
    with pytest.raises(errors.UsageError, match=cause) as raised:
        async with connect("test", str(path)):
            pass
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)
