"""The content of FENCE_REDFISH_FILE: each node's BMC."""

import difflib
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from nodekeeper_common.service.setting_types import URL

_SHARED = ("username", "password", "caFile", "insecureSkipVerify")
_NEEDS_QUOTES = "YAML drops the start of a value that begins with !, & or #: put it in quotes"


class BmcFileError(ValueError):
    """Names a line but never quotes it, since after a typo even a key may be part of a password."""


@dataclass(frozen=True, kw_only=True)
class Bmc:
    address: str
    username: str = ""
    password: str = field(default="", repr=False)
    ca_file: Path | None = None
    insecure_skip_verify: bool = False


class _Loader(yaml.BaseLoader):
    """Notes each value that has an anchor, until an alias refers to it."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.unused_anchors: dict[str | None, yaml.Node] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            self.unused_anchors.pop(event.anchor, None)
        elif isinstance(event, yaml.ScalarEvent) and event.anchor and not event.style:
            self.unused_anchors[event.anchor] = node
        return node


def parse(data: bytes) -> dict[str, Bmc]:
    """Every value is taken as text, so a password such as 0123 or `no` stays what it is."""
    try:
        loader = _Loader(data)
        root = loader.get_single_node()
    except (yaml.YAMLError, RecursionError) as cause:
        marks = (getattr(cause, each, None) for each in ("context_mark", "problem_mark"))
        lines = dict.fromkeys(f"line {mark.line + 1}" for mark in marks if mark)
        place = " to ".join(lines) or "it"
        raise BmcFileError(
            f"{place} is not valid YAML: check its spaces, and quote passwords"
        ) from None
    for node in loader.unused_anchors.values():
        raise _mistake(node, _NEEDS_QUOTES)
    top = _mapping(root, ("defaults", "nodes")) if root else {}
    if "nodes" not in top:
        raise BmcFileError("it has no `nodes`")
    defaults = _mapping(top["defaults"], _SHARED) if "defaults" in top else {}
    return {name: _bmc(entry, defaults) for name, entry in _mapping(top["nodes"]).items()}


def _bmc(entry: yaml.Node, defaults: dict[str, yaml.Node]) -> Bmc:
    given = defaults | _mapping(entry, ("address", *_SHARED))
    text = {key: _text(key, value) for key, value in given.items()}
    try:
        address = URL.parse(text.get("address", ""))
    except ValueError:
        problem = "give an `address` such as https://bmc.example.com, without user or password"
        raise _mistake(given.get("address", entry), problem) from None
    if ":" in text.get("username", ""):
        raise _mistake(given["username"], "a `username` can't have a colon")
    if (insecure := text.get("insecureSkipVerify", "false").lower()) not in {"true", "false"}:
        raise _mistake(given["insecureSkipVerify"], "`insecureSkipVerify` is true or false")
    if "password" not in given:
        raise _mistake(entry, "this node has no `password`, and `defaults` gives none")
    if not text["password"]:
        raise _mistake(given["password"], f"the `password` is empty. {_NEEDS_QUOTES}")
    if not text.get("username"):
        raise _mistake(given.get("username", entry), "there is a `password` but no `username`")
    return Bmc(
        address=address,
        username=text["username"],
        password=text["password"],
        ca_file=Path(text["caFile"]) if text.get("caFile") else None,
        insecure_skip_verify=insecure == "true",
    )


def _mapping(node: yaml.Node, known: tuple[str, ...] = ()) -> dict[str, yaml.Node]:
    if node.value == "":  # `nodes:` with nothing under it.
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise _mistake(node, "a mapping is expected here")
    mapping: dict[str, yaml.Node] = {}
    for key, value in node.value:
        name = _text("key", key)
        if known and name not in known:
            close = difflib.get_close_matches(name, known, n=1) or known
            raise _mistake(key, f"an unknown key: use {', '.join(f'`{each}`' for each in close)}")
        if name in mapping:
            raise _mistake(key, "a key is given twice")
        mapping[name] = value
    return mapping


def _text(name: str, node: yaml.Node) -> str:
    if not (isinstance(node.value, str) and node.value.isprintable()):
        raise _mistake(node, f"the {name} must be one line of text, with no invisible characters")
    if node.tag != yaml.BaseLoader.DEFAULT_SCALAR_TAG:
        raise _mistake(node, _NEEDS_QUOTES)
    return node.value


def _mistake(node: yaml.Node, problem: str) -> BmcFileError:
    return BmcFileError(f"line {node.start_mark.line + 1}: {problem}")
