"""The content of FENCE_REDFISH_FILE: each node's BMC."""

import difflib
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from nodekeeper_common.service.setting_types import URL

_SHARED = ("username", "password", "caFile", "insecureSkipVerify")


class BmcFileError(ValueError):
    """Names a line, and never quotes it: a misplaced comma turns a password into a key."""


@dataclass(frozen=True, kw_only=True)
class Bmc:
    address: str
    username: str = ""
    password: str = field(default="", repr=False)
    ca_file: Path | None = None
    insecure_skip_verify: bool = False


def parse(data: bytes) -> dict[str, Bmc]:
    """Every value is taken as text, so a password such as 0123 or `no` stays what it is."""
    try:
        root = yaml.compose(data, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as cause:
        mark = getattr(cause, "problem_mark", None)
        place = f"line {mark.line + 1}" if mark else "it"
        raise BmcFileError(f"{place} is not valid YAML") from None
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
    if text.get("password") and not text.get("username"):
        raise _mistake(entry, "this node has a `password` but no `username`")
    if (insecure := text.get("insecureSkipVerify", "false").lower()) not in {"true", "false"}:
        raise _mistake(given["insecureSkipVerify"], "`insecureSkipVerify` is true or false")
    return Bmc(
        address=address,
        username=text.get("username", ""),
        password=text.get("password", ""),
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
        raise _mistake(node, f"the {name} must be one line of text")
    return node.value


def _mistake(node: yaml.Node, problem: str) -> BmcFileError:
    return BmcFileError(f"line {node.start_mark.line + 1}: {problem}")
