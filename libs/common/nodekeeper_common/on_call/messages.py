"""What is posted to `NOTIFY_URL`: a few messages however many entries, and only ever as text."""

import html
import re
from collections.abc import Sequence

import msgspec

from nodekeeper_common.api.objects import Json
from nodekeeper_common.on_call.history import Entry
from nodekeeper_common.text import listing, printable

MOST_AT_ONCE = 5
# Five such lines stay within the 3,000 characters of a Slack block.
_LONGEST_LINE = 580
# Where a zero-width space keeps a chat from seeing a mention, a channel or a link. A taint's effect
# is left whole, so that a `kubectl taint` command can be pasted from a message.
_LIVE = re.compile(
    r"(?<=[@#~])|(?<=:)(?=\S)(?!\d|NoExecute\b)|(?<=\])(?=[(\[])|(?<=www)(?=\.)", re.IGNORECASE
)
# Apprise sends Mattermost the text as it is, where `<!channel>` or `&commat;all` may ping.
_MARKUP = re.compile(r"(?<=[<&])(?=\S)")


def fold(entries: Sequence[Entry]) -> list[Entry]:
    """A storm becomes one entry for each reason. The rarest come first, as they are the news."""
    if len(entries) <= MOST_AT_ONCE:
        return list(entries)
    by_reason: dict[str, list[Entry]] = {}
    for entry in entries:
        by_reason.setdefault(entry.reason, []).append(entry)
    groups = sorted(by_reason.values(), key=len)
    if len(groups) <= MOST_AT_ONCE:
        return [_as_one(group) for group in groups]
    shown, rest, last = groups[: MOST_AT_ONCE - 1], groups[MOST_AT_ONCE - 1 :], entries[-1]
    counts = ", ".join(f"{len(group)} {group[0].reason}" for group in rest)
    more = Entry(last.time, last.controller, None, "More", f"{counts}; see nodekeeper history")
    return [*map(_as_one, shown), more]


def _as_one(group: Sequence[Entry]) -> Entry:
    if len(group) == 1:
        return group[0]
    last, nodes = group[-1], listing(dict.fromkeys(each.node for each in group if each.node))
    message = f"{len(group)} times{f', on {nodes}' if nodes else ''}. The last: {last.message}"
    return Entry(last.time, last.controller, None, last.reason, message)


def bodies(entries: Sequence[Entry], style: str) -> list[Json]:
    """One for each request."""
    if style == "json":
        return [msgspec.to_builtins(entry) for entry in fold(entries)]
    text = "\n".join(map(_line, fold(entries)))
    # Slack shows the block, in which it finds no links. Mattermost shows the text, as code.
    block = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    return [{"text": f"```\n{text}\n```", "blocks": [block], "unfurl_links": False}]


def plain_text(entries: Sequence[Entry], longest: int) -> str:
    """One message for Apprise, which escapes it for the services that read markup."""
    folded = fold(entries)
    share = min(_LONGEST_LINE, longest // len(folded) - 1)
    return "\n".join(_cut(_MARKUP.sub("\u200b", _inert(entry)), share) for entry in folded)


def _line(entry: Entry) -> str:
    return _cut(html.escape(_inert(entry), quote=False), _LONGEST_LINE)


def _inert(entry: Entry) -> str:
    subject = f" {entry.node}" if entry.node else ""
    line = printable(f"{entry.controller}: {entry.reason}{subject}: {entry.message}")
    return _LIVE.sub("\u200b", line.replace("`", "'"))


def _cut(line: str, longest: int) -> str:
    return line if len(line) <= longest else f"{line[: longest - 3]}..."
