"""Sends messages to `NOTIFY_URL`: to a webhook by itself, and to anything else through Apprise."""

import asyncio
import logging
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from nodekeeper_common import log
from nodekeeper_common.api.client import write_guard
from nodekeeper_common.errors import UsageError
from nodekeeper_common.on_call import messages
from nodekeeper_common.on_call.history import Entry
from nodekeeper_common.outbound.server import OutboundError, Server


class Chat(Protocol):
    async def post(self, entries: Sequence[Entry]) -> int:
        """Send some of the first entries, and return how many. Raises OutboundError."""


def is_webhook(url: str) -> bool:
    return url.lower().startswith(("http:", "https:"))


def open_chat(url: str, style: str) -> Chat:
    """Raises UsageError if Apprise can't use the URL. Nothing is sent."""
    if is_webhook(url):
        return _Webhook(Server("the chat server", "NOTIFY", url), style)
    return _Apprise(url)


def _for_one_request(entries: Sequence[Entry]) -> Sequence[Entry]:
    """A few entries go one by one, so that a retry repeats none. A storm is folded into one."""
    return entries[:1] if len(entries) <= messages.MOST_AT_ONCE else entries


@dataclass(frozen=True)
class _Webhook:
    server: Server
    style: str

    async def post(self, entries: Sequence[Entry]) -> int:
        if self.style == "json":
            entries = _for_one_request(entries)
        for body in messages.bodies(entries, self.style):
            (await self.server.request("POST", json=body)).expect_success()
        return len(entries)


class _Apprise:
    def __init__(self, url: str) -> None:
        # Apprise and its plugins take about 20 MiB, which only those who use it should pay.
        import apprise

        # The warnings of both libraries quote the URL and the server's answer.
        for name in ("apprise", "urllib3"):
            logging.getLogger(name).propagate = False
        asset = apprise.AppriseAsset(
            app_id="Nodekeeper",
            app_desc="Nodekeeper",
            app_url="",
            image_url_mask="",
            image_url_logo="",
            image_path_mask=False,
            # A redirect would hand the URL's token to another server.
            http_redirects=False,
            interpret_emojis=False,
            # Without these two, Apprise sends on threads of its own, which delay the exit.
            async_mode=False,
            service_timeout=0,
        )
        service = apprise.Apprise.instantiate(url, asset=asset)
        if service is None:
            raise UsageError(
                "bad setting NOTIFY_URL: Apprise can't use it. Its form is not kured's: "
                "Discord's is discord://ID/TOKEN, for example. See docs/messages.md"
            )
        # A service refuses a message that is too long, and would refuse it on each retry.
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
        self._service, self._sender = service, apprise.Apprise(service, asset=asset)

    async def post(self, entries: Sequence[Entry]) -> int:
        entries = _for_one_request(entries)
        text = messages.plain_text(entries, self._service.body_maxlen)
        write_guard.get()()  # A deposed leader must send nothing.
        sent = Future[None]()
        # Not asyncio.to_thread: the process would wait for a dead server before it could exit.
        threading.Thread(target=self._send, args=(text, sent), name="chat", daemon=True).start()
        try:
            await asyncio.wrap_future(sent)
        except OutboundError as cause:
            if len(self._service) <= 1:
                raise
            # Apprise doesn't say which recipient failed, and the others would get every retry.
            log.warning("a message did not reach all of its recipients", error=str(cause))
        return len(entries)

    def _send(self, text: str, sent: Future[None]) -> None:
        if not sent.set_running_or_notify_cancel():
            return
        problem = "did not take the message: check NOTIFY_URL and the network"
        try:
            with self._sender.notify(text, body_format="text") as result:
                if result:
                    sent.set_result(None)
                    return
                # Only the status is safe to repeat.
                said = " ".join(entry.message for entry in result.logs())
                if status := re.search(r"\berror=([345]\d\d)\b", said):
                    problem = f"answered {status[1]}"
        except Exception as cause:  # Its text may quote the URL.
            problem = f"failed with {type(cause).__name__}"
        sent.set_exception(OutboundError(f"{self._service.service_name} {problem}"))
