"""Reads Kubernetes manifests from a file's bytes, and keeps the line of each field."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml.reader import ReaderError

from nodekeeper_cli.yaml_loader import ContentError, Loader, check_limits
from nodekeeper_common.api.objects import Json
from nodekeeper_common.errors import NodekeeperError

# jq writes objects one after another, with no --- between them.
_NEXT_OBJECT = re.compile(r"(\}\s*[\r\n])\{")
# JSON may escape an emoji as two halves.
_SURROGATE_PAIR = re.compile(r"\\u(?<!\\\\u)(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})")
_SAVE_AS = "save the file as YAML or JSON in UTF-8"


@dataclass(frozen=True)
class Manifest:
    body: Json
    """It always has a `kind`, and holds only values that JSON can express."""
    node: yaml.Node | None = field(default=None, repr=False, compare=False)

    @property
    def line(self) -> int:
        return self.line_of()

    def line_of(self, *keys: str | int) -> int:
        """The line of a nested key, or of as much of its path as the file has."""
        found = value = self.node
        for key in keys:
            if not (entry := _entry(value, key)):
                break
            found, value = entry
        return int(found.start_mark.line) + 1 if found else 0


def read_manifests(data: bytes, source: str) -> list[Manifest]:
    """Every object in a YAML or JSON file, including the items of each List.

    Raises NodekeeperError with a message that starts with `source` and the line.
    """
    found = list[Manifest]()
    try:
        text = _json_as_yaml(data.decode(json.detect_encoding(data)))
        check_limits(text)
        loader = Loader(text)
        while loader.check_node():
            node = loader.get_node()
            found += _manifests_in(loader.construct_document(node), node, {})
    except UnicodeDecodeError as cause:
        line, problem = data.count(b"\n", 0, cause.start) + 1, f"{cause.reason}; {_SAVE_AS}"
    except ReaderError as cause:
        line = text.encode().count(b"\n", 0, cause.position) + 1
        problem = f"{cause.reason}; {_SAVE_AS}"
    except yaml.MarkedYAMLError as cause:
        line, problem = _describe(cause)
    else:
        return found
    raise NodekeeperError(f"{source}, line {line}: {problem}")


def _json_as_yaml(text: str) -> str:
    """Rewrite the two things that kubectl accepts in JSON and that YAML has no place for."""
    text = _NEXT_OBJECT.sub(r"\1--- {", text)
    return _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)


def _describe(cause: yaml.MarkedYAMLError) -> tuple[int, str]:
    """The line, counting from 1, and what is wrong there."""
    # The scanner fails some way after an open quote, but the mistake is where the quote starts.
    scanning = isinstance(cause, yaml.scanner.ScannerError)
    mark = (cause.context_mark if scanning else None) or cause.problem_mark
    line = mark.line + 1 if mark else 1
    if isinstance(cause, ContentError):
        return line, str(cause.problem)
    hint = " (look for a tab, a non-breaking space, an open quote or a Markdown fence)"
    return line, f"not valid YAML or JSON: {cause.problem}{hint if scanning else ''}"


def _entry(parent: yaml.Node | None, key: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """The nodes of a key and of its value. An item of a list counts as its own key."""
    if isinstance(parent, yaml.SequenceNode) and isinstance(key, int):
        return parent.value[key], parent.value[key]
    entries = parent.value if isinstance(parent, yaml.MappingNode) else []
    return next((each for each in entries if each[0].value == key), None)


def _manifests_in(document: Any, node: Any, implied: Json) -> Iterator[Manifest]:
    if document is None:
        return
    if isinstance(document, list):
        for item, its_node in zip(document, node.value, strict=True):
            yield from _manifests_in(item, its_node, implied)
        return
    if not isinstance(document, dict):
        raise ContentError(node, "expected a Kubernetes object, with apiVersion, kind and metadata")
    body = {**implied, **document}
    if not isinstance(kind := body.get("kind"), str) or not kind:
        raise ContentError(node, "this object has no kind")
    if not (kind == "List" or (kind.endswith("List") and "items" in body)):
        yield Manifest(body, node)
    elif (items := _entry(node, "items")) and isinstance(body["items"], list | None):
        # The API's own lists, such as a ConfigMapList, leave these out of their items.
        typed = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _manifests_in(body["items"], items[1], typed if typed["kind"] else {})
    else:
        raise ContentError(node, f"a {kind} needs a list called items")
