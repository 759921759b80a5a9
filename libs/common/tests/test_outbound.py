"""Calls to other servers: what is sent, what is refused, and that errors keep secrets."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiohttp import web

from nodekeeper_common.api.client import write_guard
from nodekeeper_common.errors import NotLeaderError, UsageError
from nodekeeper_common.outbound.server import OutboundError, Server
from nodekeeper_sandbox.processes import free_port
from oos_operator_fences import self_signed


async def _answer(request):
    match request.path.rpartition("/")[2]:
        case "moved":
            raise web.HTTPFound("/hush/echo")
        case "denied":
            raise web.HTTPUnauthorized(text=request.headers["Authorization"])
        case "huge":
            reply = web.Response(body=b" " * 2**22)
            reply.enable_compression()
            return reply
        case "page":
            return web.Response(text="<html>hush</html>")
        case "slow":
            await asyncio.sleep(1)
    return web.json_response([request.path_qs, request.headers["Authorization"]])


@asynccontextmanager
async def _serving(folder, tls=None):
    runner, port = web.ServerRunner(web.Server(_answer), shutdown_timeout=0.01), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    (folder / "token").write_text("hush-1\n")
    url = f"{'https' if tls else 'http'}://127.0.0.1:{port}/hush/?tenant=a"
    try:
        yield Server("It", "IT", url, folder / "token")
    finally:
        await runner.cleanup()


async def test_a_request_keeps_the_prefix_and_reads_the_token_afresh(tmp_path):
    async with _serving(tmp_path) as server:
        answer = await server.request("GET", "/echo", query=[("q", "a&b=#"), ("q", "2")])
        assert answer.decode(list) == ["/hush/echo?tenant=a&q=a%26b%3D%23&q=2", "Bearer hush-1"]
        server.token_file.write_text("hush-2")
        assert (await server.request("POST")).decode(list) == ["/hush/?tenant=a", "Bearer hush-2"]
        assert "hush" not in repr(answer)


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("moved", "302, and redirects are not followed"),
        ("denied", "401: check the token in IT_TOKEN_FILE"),
        ("huge", "over 2 MiB"),
        ("page", "not one of It: check IT_URL"),
        ("slow", "did not answer within 0.05s"),
    ],
)
async def test_an_error_names_the_cause_and_no_secret(tmp_path, path, said):
    async with _serving(tmp_path) as server:
        server = replace(server, timeout_seconds=0.05 if path == "slow" else 30)
        with pytest.raises(OutboundError, match=said) as caught:
            (await server.request("GET", path)).decode(list)
        assert "hush" not in str(caught.value)


async def test_only_the_given_ca_is_trusted(tmp_path):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ours, other = self_signed(tmp_path, "ours"), self_signed(tmp_path, "other")
    tls.load_cert_chain(*ours)
    async with _serving(tmp_path, tls) as server:
        (await replace(server, ca_file=ours[0]).request("GET")).expect_success()
        for ca_file in (None, other[0]):
            with pytest.raises(OutboundError, match=r"not trusted .* check IT_CA_FILE"):
                await replace(server, ca_file=ca_file).request("GET")


async def test_a_deposed_leader_changes_nothing(tmp_path):
    def deposed():
        raise NotLeaderError

    async with _serving(tmp_path) as server:
        token = write_guard.set(deposed)
        try:
            with pytest.raises(NotLeaderError):
                await server.request("POST")
        finally:
            write_guard.reset(token)


def test_unusable_files_stop_the_start(tmp_path):
    (tmp_path / "empty").touch()
    for files, said in (
        ({"token_file": tmp_path / "none"}, "IT_TOKEN_FILE=.*cannot read it"),
        ({"token_file": tmp_path / "empty"}, "one line of ASCII"),
        ({"ca_file": tmp_path / "empty"}, "IT_CA_FILE=.*PEM"),
    ):
        with pytest.raises(UsageError, match=said):
            Server("It", "IT", "https://127.0.0.1", **files).check_files()
