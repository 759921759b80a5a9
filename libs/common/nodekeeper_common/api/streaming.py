"""Reads one list of any length a few objects at a time, as it arrives."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress

import msgspec

from nodekeeper_common.api.paging import Page, decode_page

_BATCH_BYTES = 2**18
_MOST_BYTES = 6 * 2**20
_FIRST_ITEM = re.compile(rb'"items":\[(\{"\w+":)')
_GUESSES = 8

_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


async def batches(chunks: AsyncIterable[bytes]) -> AsyncIterator[Page]:
    """Only the last has the list's metadata. Raises DecodeError for a layout that it can't cut."""
    head, seam, body = b"", b"", bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) < _BATCH_BYTES:
            continue
        if not head and (first := _FIRST_ITEM.search(body)):
            head, seam = bytes(body[: first.start(1)]), b"}," + first[1]
            del body[: len(head)]
        if head and (items := _cut(body, seam)):
            yield Page(items=items)
        elif len(body) > _MOST_BYTES:
            raise msgspec.DecodeError("cannot find where an item of the list ends")
    yield decode_page(head + body)


def _cut(body: bytearray, seam: bytes) -> list[msgspec.Raw]:
    """Take whole items off the front.

    Items begin alike, but so may something inside one. What comes before a seam is valid JSON
    only if it is a true one, so a wrong guess costs only time.
    """
    end = len(body)
    for _ in range(_GUESSES):
        if (end := body.rfind(seam, 0, end)) < 0:
            break
        with suppress(msgspec.DecodeError):
            items = _decode_items(b"".join((b"[", body[: end + 1], b"]")))
            del body[: end + 2]
            return items
    return []
