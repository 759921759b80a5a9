"""The history, as it is stored: for each controller, an open page and a ring of full ones.

A page is a ConfigMap with one JSON entry to a line, gzipped. Entries are only ever added to the
open page, so a writer keeps no state, and the page's resourceVersion keeps two writers apart.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from io import BytesIO
from itertools import dropwhile
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from nodekeeper_common import log
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ConfigMap
from nodekeeper_common.runtime.config_maps import apply_config_map

KEPT_FOR = timedelta(days=30)
FULL_PAGES = 32
PAGE_BYTES = 512 * 1024
"""Of text. Even if it does not compress at all, it fits a ConfigMap."""
LONGEST_MESSAGE = 2048

LABEL = "nodekeeper.io/history"
_KEY = "entries.jsonl.gz"


class Entry(Struct, frozen=True):
    time: Annotated[datetime, Meta(tz=True)]
    controller: str
    node: str | None
    reason: str
    message: str
    by: str | None = None
    cause: str | None = None
    action: str | None = None
    result: str | None = None


class _ConfigMap(ConfigMap):
    binary_data: dict[str, bytes] = {}


@dataclass(frozen=True)
class Page:
    name: str
    version: str
    number: int
    packed: bytes

    def lines(self) -> Iterator[bytes]:
        """Raises ValueError where the page is damaged."""
        left = PAGE_BYTES
        try:
            with gzip.GzipFile(fileobj=BytesIO(self.packed)) as text:
                while (line := text.readline(left)).endswith(b"\n"):
                    left -= len(line)
                    yield line
        except (OSError, EOFError, zlib.error) as cause:
            raise ValueError(f"the ConfigMap {self.name} is unreadable: {cause}") from None

    def entries(self) -> Iterator[Entry]:
        return filter(None, map(_read, self.lines()))


def _from_wire(stored: _ConfigMap) -> Page:
    metadata, number = stored.metadata, stored.data.get("page", "")
    return Page(
        metadata.name,
        metadata.resource_version,
        int(number) if number.isdecimal() and len(number) < 10 else 0,
        stored.binary_data.get(_KEY, b""),
    )


PAGES = resources.CONFIG_MAPS.decoded(_ConfigMap, _from_wire)
_decode = msgspec.json.Decoder(Entry).decode


def _read(line: bytes) -> Entry | None:
    try:
        return _decode(line)
    except ValueError:
        return None


def open_page(controller: str) -> str:
    return f"nodekeeper-history-{controller}"


@dataclass(frozen=True)
class History:
    """One controller's."""

    client: Client
    namespace: str
    controller: str

    async def latest(self) -> list[Entry]:
        """Those of the open page."""
        page = await self.client.find(PAGES, open_page(self.controller), namespace=self.namespace)
        return list(filter(None, map(_read, _salvage(page)))) if page else []

    async def append(self, entries: Sequence[Entry]) -> int:
        """Store the first of these, as many as a page takes, and return how many that was.

        After an error, call it again with the same: it leaves out those that did get stored.
        """
        name = open_page(self.controller)
        page = await self.client.find(PAGES, name, namespace=self.namespace)
        page = page or await self._apply(name, {})
        number, (packed, taken) = page.number, _pack(_salvage(page), entries)
        if not taken:
            await self._apply(f"{name}-{number % FULL_PAGES}", _body(number, page.packed))
            number, (packed, taken) = number + 1, _pack((), entries)
        body = {"metadata": {"resourceVersion": page.version}, **_body(number, packed)}
        await self.client.patch(PAGES, name, body, namespace=self.namespace)
        return taken

    async def _apply(self, name: str, body: dict[str, object]) -> Page:
        labels = {LABEL: self.controller}
        return await apply_config_map(self.client, PAGES, self.namespace, name, labels, body)


def _body(number: int, packed: bytes) -> dict[str, object]:
    return {"data": {"page": str(number)}, "binaryData": msgspec.to_builtins({_KEY: packed})}


def _pack(lines: Iterable[bytes], entries: Sequence[Entry]) -> tuple[bytes, int]:
    """A page of the lines and the first entries, and how many entries that is.

    It goes line by line, because whole pages in memory fragment the heap by several MiB.
    """

    def expired(line: bytes) -> bool:
        return not ((entry := _read(line)) and entry.time >= entries[0].time - KEPT_FOR)

    packed, stored, size, taken = BytesIO(), set[int](), 0, 0
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6) as text:
        for line in dropwhile(expired, lines):
            stored.add(hash(line))
            size += text.write(line)
        for entry in entries:
            if hash(line := msgspec.json.encode(entry) + b"\n") not in stored:
                if size + len(line) > PAGE_BYTES:
                    break
                size += text.write(line)
            taken += 1
    return packed.getvalue(), taken


def _salvage(page: Page) -> Iterator[bytes]:
    try:
        yield from page.lines()
    except ValueError as cause:
        log.warning("keeping what can be read of the history's page", error=str(cause))


@dataclass(frozen=True)
class Excerpt:
    entries: list[Entry]
    """In order of time."""
    problems: list[str]
    """Why some pages could not be read."""
    complete_since: datetime | None
    """If a controller has overwritten its oldest pages, the time before which entries are lost."""


async def read_history(
    client: Client, namespace: str, *, since: datetime, node: str | None = None
) -> Excerpt:
    """Read the entries of every controller."""
    # A writer that dies as it starts a new page leaves the full one twice, so repeats are dropped.
    found, problems = dict[Entry, None](), []
    oldest, overwriting = dict[str, datetime](), set[str]()
    for page in await client.list(PAGES, namespace=namespace, labels=LABEL):
        try:
            for it in page.entries():
                oldest[it.controller] = min(it.time, oldest.get(it.controller, it.time))
                if page.number > FULL_PAGES:
                    overwriting.add(it.controller)
                if it.time >= since and node in {None, it.node}:
                    found[it] = None
        except ValueError as cause:
            problems.append(str(cause))
    complete_since = max((oldest[each] for each in overwriting), default=None)
    return Excerpt(sorted(found, key=lambda entry: entry.time), problems, complete_since)
