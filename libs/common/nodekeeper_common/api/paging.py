"""Reads a list in pages of limited size.

The API limits a page only by its number of objects, and objects vary in size. So the number is
adjusted from one page to the next.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial

import aiohttp
import msgspec

from nodekeeper_common.api.objects import Wire

Query = Mapping[str, str | int | None]
_Read = Callable[[aiohttp.ClientResponse], Awaitable[bytearray | None]]

PAGE_SIZE = 500
_USUAL_BYTES = 3 * 2**19
_MOST_BYTES = 6 * 2**20


class _ListMetadata(Wire):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")
    remaining_item_count: int = 0


class Page(Wire):
    metadata: _ListMetadata = _ListMetadata()
    # The items stay undecoded here, so that one unreadable object can't fail the whole page.
    items: list[msgspec.Raw] | None = None


decode_page = msgspec.json.Decoder(Page).decode


async def pages(
    get: Callable[[Query, _Read], Awaitable[bytearray | None]], query: Query
) -> AsyncIterator[Page]:
    """Yield each page. The next one is requested while the caller decodes this one."""
    limit = PAGE_SIZE

    async def fetch(token: str | None) -> Page:
        nonlocal limit, query
        # This loop ends: a page of one object is always accepted, whatever its size.
        while True:
            paged = {**query, "limit": limit, "continue": token}
            # A cached list may be larger, because the alternative makes the server scan etcd.
            most = _MOST_BYTES if query.get("resourceVersion") else 2 * _USUAL_BYTES
            read = partial(_read, most=most if limit > 1 else None)
            if (body := await get(paged, read)) is not None:
                break
            limit = max(limit // 8, 1)
            # The server's cache can't return a list in pages, so the next request goes to etcd.
            query = {**query, "resourceVersion": None}
        page = decode_page(body)
        fitting = _USUAL_BYTES * len(page.items or ()) // len(body)
        limit = max(min(fitting or limit, limit * 4, PAGE_SIZE), 1)
        return page

    page = await fetch(None)
    while page.metadata.token:
        following = asyncio.create_task(fetch(page.metadata.token))
        try:
            await asyncio.sleep(0.001)  # This lets the request go out.
            yield page
            page = await following
        finally:
            following.cancel()
    yield page


async def _read(response: aiohttp.ClientResponse, *, most: int | None) -> bytearray | None:
    """Return the body, or None as soon as it exceeds `most` bytes."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if most and len(body) > most:
            return None
    return body
