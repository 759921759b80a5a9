"""Messages through Apprise. Nothing here leaves loopback."""

import asyncio
import io
import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
import requests
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from nodekeeper_common import log
from nodekeeper_common.errors import UsageError
from nodekeeper_common.on_call.chat import open_chat
from nodekeeper_common.on_call.history import Entry
from nodekeeper_common.outbound.server import OutboundError
from nodekeeper_common.service.settings import NodeSettings

# Before Python 3.13, Apprise imports this module for its e-mail plugin.
pytestmark = pytest.mark.filterwarnings("ignore:.imghdr. is deprecated:DeprecationWarning")

TOKEN = "s3cretS3cretS3cretS3cret"
DISCORD = f"discord://1234567890/{TOKEN}"
PINGS = "<!channel> @everyone <@1> <@&2> &commat;all &#64;here [a](b) https://a.example\n```"


def entry(message, reason="CycleFailed"):
    return Entry(datetime(2026, 3, 4, tzinfo=UTC), "node-refresh", "a", reason, message)


@pytest.fixture
def logged():
    stream = io.StringIO()
    log.configure("debug", "json", stream)
    yield stream
    log.configure("info", "json")


@pytest.fixture
def server(monkeypatch):
    """Takes the place of whichever host Apprise calls, since Discord's, for one, is fixed."""

    @asynccontextmanager
    async def serve(status=lambda body: 200):
        posted, send = [], requests.adapters.HTTPAdapter.send

        async def handle(request):
            posted.append(body := await request.json())
            text = "ok" if status(body) == 200 else f"no such hook: {request.path}"
            return web.Response(status=status(body), text=text, headers={"Location": "/elsewhere"})

        def on_loopback(adapter, request, **options):
            request.url = f"http://127.0.0.1:{local.port}{urlsplit(request.url).path}"
            return send(adapter, request, **options | {"proxies": {}})

        async with RawTestServer(handle, host="127.0.0.1") as local:
            monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", on_loopback)
            yield posted

    return serve


@pytest.mark.parametrize(
    "url",
    [
        DISCORD,
        f"{DISCORD}?format=markdown",
        f"slack://T0000/B0000/{TOKEN}",
        f"tgram://123456789:{TOKEN}/100",
        f"mmosts://chat.invalid/{TOKEN}",
        f"gchat://space/key/{TOKEN}",
        f"workflows://teams.invalid/flow/{TOKEN}",
        f"gotifys://push.invalid/{TOKEN}",
        "ntfys://push.invalid/nodes",
    ],
)
async def test_text_from_the_cluster_pings_nobody(server, url):
    chat = open_chat(NodeSettings.from_env({"NOTIFY_URL": url}).notify_url, "slack")
    async with server() as posted:
        assert await chat.post([entry(PINGS), entry("the next")]) == 1
    (sent,) = (json.dumps(body, ensure_ascii=False) for body in posted)
    text = re.search(r'CycleFailed a[^"]*', sent)[0]
    assert "@everyone" in text.replace("\u200b", "")
    assert not re.search(r"[@<]\\*[\w!&@]|&commat|&#6|://|\]\(|`", text)
    assert "allow_mentions" not in sent


async def test_a_storm_is_one_message_that_fits_and_names_each_reason(server):
    storm = [entry("x" * 1000, f"Reason{number % 5}") for number in range(500)]
    async with server() as posted:
        assert await open_chat(DISCORD, "slack").post(storm) == 500
    (body,) = posted
    assert len(body["content"]) <= 2000
    assert len(set(re.findall(r"Reason\d", body["content"]))) == 5


@pytest.mark.parametrize("status", [307, 404, 500])
async def test_a_failure_tells_the_status_and_not_the_url(server, logged, status):
    async with server(lambda body: status) as posted:
        with pytest.raises(OutboundError, match=str(status)) as failure:
            await open_chat(DISCORD, "slack").post([entry("x")])
    assert len(posted) == 1
    assert TOKEN not in str(failure.value)
    assert "apprise" not in logged.getvalue()


async def test_one_bad_recipient_does_not_flood_the_others(server, logged):
    chat = open_chat(f"tgram://123456789:{TOKEN}/100/200", "slack")
    async with server(lambda body: 200 if body["chat_id"] == 100 else 400) as posted:
        assert await chat.post([entry("x")]) == 1
    assert sorted(body["chat_id"] for body in posted) == [100, 200]
    assert '"warning"' in logged.getvalue()
    assert TOKEN not in logged.getvalue()


@pytest.mark.parametrize(
    "url",
    [f"discord://{TOKEN}@1234567890", f"nosuch://{TOKEN}", f"https://a:{TOKEN}@b.invalid", TOKEN],
)
def test_a_url_that_cannot_work_is_refused_without_being_quoted(logged, url):
    with pytest.raises(UsageError, match="NOTIFY_URL") as failure:
        open_chat(NodeSettings.from_env({"NOTIFY_URL": url}).notify_url, "slack")
    assert TOKEN not in str(failure.value)
    assert not logged.getvalue()


def test_a_webhook_does_not_load_apprise():
    script = (
        "import sys, nodekeeper_common.service.host, nodekeeper_common.on_call.chat as chat;"
        "chat.open_chat('HTTPS://chat.invalid/hook', 'slack'); sys.exit('apprise' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_a_service_posts_through_apprise_and_a_dead_server_does_not_delay_its_exit(sandbox):
    posted = asyncio.Queue()

    async def never_answer(request):
        posted.put_nowait(await request.json())
        await asyncio.Event().wait()

    async with RawTestServer(never_answer, host="127.0.0.1") as local:
        # With this read timeout, an exit that waited for the answer would outlast the test.
        url = f"mmost://127.0.0.1:{local.port}/{TOKEN}?rto=900"
        env = {"LEADER_ELECT": "false", "NOTIFY_URL": url, "LOG_LEVEL": "debug"}
        replica = await sandbox.start("oos-operator", env=env)
        await sandbox.kubectl("create", "configmap", "nodekeeper-pause", "-n", "nodekeeper")
        assert "Paused" in (await asyncio.wait_for(posted.get(), 60))["text"]
        assert await replica.terminate() == 0
    assert TOKEN not in replica.output()
