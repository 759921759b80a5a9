"""Reads Kubernetes manifests from a file's bytes, as people and their tools save them."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.records import Json

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_UNDECODED = "\N{REPLACEMENT CHARACTER}"
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_JSON_PIECE = re.compile(r'"(?:[^"\\\n]|\\.)*"|[{}:\n]')
_JSON_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//.*|/\*(?s:.*?)\*/')
_HINTS = {
    r"^ *\t": "indent with spaces, not tabs",
    "\N{NO-BREAK SPACE}": "replace its non-breaking space with a plain one",
    "^```": "remove the Markdown fence",
}
_SPACE = re.compile(r"\s*")
_TAG = "tag:yaml.org,2002:"
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Manifest:
    body: Json
    """Has a `kind`, and holds only what JSON can."""
    line: int
    """Where the object starts, counting from 1."""
    _parsed: object = field(default=None, repr=False, compare=False)

    def line_of(self, *keys: str) -> int:
        """The line of a nested key, or of as much of its path as the file has."""
        line, value = self.line, self._parsed
        for key in keys:
            if not (isinstance(value, _Object) and key in value.lines):
                break
            line, value = value.lines[key], value[key]
        return line


class _Mistake(Exception):  # noqa: N818
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class _Object(Json):
    """A mapping that remembers its line, and those of its keys."""

    def __init__(self, line: int, fields: Iterable[tuple[str, Any, int]]) -> None:
        self.line, self.lines = line, dict[str, int]()
        for key, value, at in fields:
            if key in self:
                # A parser would keep the last one, and so lose a whole object in silence.
                raise _Mistake(at, f"{key!r} appears twice; separate objects with a --- line")
            self[key], self.lines[key] = value, at


def read_manifests(data: bytes, source: str) -> list[Manifest]:
    """Every object in a YAML or JSON file, with each List opened. An empty file has none.

    Raises NodekeeperError that starts with `source` and the line.
    """
    try:
        return [
            manifest
            for document, line in _documents(_decode(data))
            for manifest in _manifests_in(document, line)
        ]
    except _Mistake as mistake:
        raise NodekeeperError(f"{source}, line {mistake.line}: {mistake}") from None
    except RecursionError:
        raise NodekeeperError(f"{source}: it is nested too deeply, or contains itself") from None


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and 0 in data[:2]:  # UTF-16 without a mark: the first letter is ASCII.
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    # Bytes of a legacy code page do no harm in a comment. In a value they are refused later.
    text = data.decode(encoding or "utf-8", errors="replace")
    # Joining files leaves a mark at the start of each, and Ctrl-Z at the end on Windows.
    text = re.sub("(?m)^\ufeff+", "", re.sub(r"\r+\n|\r", "\n", text)).rstrip("\x1a")
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise _Mistake(line, f"{control[0]!r} is not text; save the file as YAML or JSON in UTF-8")
    return text


def _documents(text: str) -> list[tuple[Any, int]]:
    # Editors allow comments in JSON. Their line breaks stay, so that lines keep their numbers.
    bare = _JSON_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    if not bare.lstrip().startswith(("{", "[")):
        return list(_yaml_documents(text))
    try:
        return list(_json_documents(bare))
    except json.JSONDecodeError as cause:
        as_json = _Mistake(cause.lineno, f"not valid JSON: {cause.msg.removesuffix(' at')}")
    # YAML's flow style also starts so. The parser that gets further knows the real mistake.
    try:
        return list(_yaml_documents(text))
    except _Mistake as as_yaml:
        raise max(as_json, as_yaml, key=lambda mistake: mistake.line) from None


def _json_documents(text: str) -> Iterator[tuple[Any, int]]:
    """One value, or several in a row as jq writes them."""
    starts = _object_lines(text)

    def build(pairs: list[tuple[str, Any]]) -> _Object:
        line, *key_lines = next(starts)
        fields = [(*pair, at) for pair, at in zip(pairs, key_lines, strict=True)]
        for _, value, at in fields:
            if isinstance(value, str):
                _check_decoded(value, at)
        return _Object(line, fields)

    decoder, position, line = json.JSONDecoder(object_pairs_hook=build), 0, 1
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        document, end = decoder.raw_decode(text, space.end())
        yield document, line + space[0].count("\n")
        position, line = end, line + text.count("\n", position, end)


def _object_lines(text: str) -> Iterator[list[int]]:
    """The lines of each `{` and of its keys, in the order in which the decoder ends objects."""
    line, opened = 1, []
    for piece in _JSON_PIECE.finditer(text):
        if piece[0] == "\n":
            line += 1
        elif piece[0] == "{":
            opened.append([line])
        elif piece[0] == ":":
            opened[-1].append(line)
        elif piece[0] == "}":
            yield opened.pop()


def _yaml_documents(text: str) -> Iterator[tuple[Any, int]]:
    try:
        for root in yaml.compose_all(text, _Loader):
            yield _value(root), _line(root)
    except yaml.MarkedYAMLError as cause:
        raise _syntax_mistake(cause, text.split("\n")) from None


def _syntax_mistake(cause: yaml.MarkedYAMLError, lines: list[str]) -> _Mistake:
    mark = cause.problem_mark
    # An open quote or a key without its colon is noticed only some way further on.
    if cause.context in {"while scanning a quoted scalar", "while scanning a simple key"}:
        mark = cause.context_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    # A line that lost its `: ` runs on into the next, where the parser stops.
    for at in (index, max(index - 1, 0)):
        for pattern, hint in _HINTS.items():
            if re.search(pattern, lines[at]):
                return _Mistake(at + 1, f"not valid YAML: {hint}")
    return _Mistake(index + 1, f"not valid YAML: {cause.problem}")


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node)
    _check_decoded(node.value, _line(node))
    kind = node.tag.removeprefix(_TAG)
    # As for kubectl, a date stays text, and 22:00 is no number in base 60.
    if kind not in {"null", "bool", "int", "float"} or ":" in node.value:
        return node.value
    try:
        return yaml.constructor.SafeConstructor().construct_object(node)
    except (ValueError, LookupError):
        raise _Mistake(_line(node), f"{node.value!r} is not a valid {kind}") from None


def _mapping(node: yaml.MappingNode) -> _Object:
    fields, inherited = [], list[yaml.Node]()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _Mistake(_line(key), "a key must be text; is this an unrendered template?")
        if key.tag == _TAG + "merge":
            inherited += value.value if isinstance(value, yaml.SequenceNode) else [value]
        else:
            fields.append((key.value, _value(value), _line(key)))
    mapping = _Object(_line(node), fields)
    for parent in inherited:
        if not isinstance(parent, yaml.MappingNode):
            raise _Mistake(_line(parent), "<< takes a mapping")
        for name, value in _mapping(parent).items():
            mapping.setdefault(name, value)
    return mapping


def _check_decoded(text: str, line: int) -> None:
    if _UNDECODED in text:
        raise _Mistake(line, "a value is in an unknown encoding; save the file as UTF-8")


def _manifests_in(document: Any, line: int, implied: Json | None = None) -> Iterator[Manifest]:
    if document is None:
        return
    if isinstance(document, list):
        for item in document:
            yield from _manifests_in(item, line, implied)
        return
    if not isinstance(document, _Object):
        raise _Mistake(line, "expected a Kubernetes object, with apiVersion, kind and metadata")
    body = {**(implied or {}), **document}
    if not isinstance(kind := body.get("kind"), str) or not kind:
        raise _Mistake(document.line, "this object has no kind")
    if kind == "List" or (kind.endswith("List") and "items" in body):
        if not isinstance(items := body.get("items", {}), list | None):
            raise _Mistake(document.line, f"a {kind} needs a list called items")
        # The API's own lists, such as a ConfigMapList, leave these out of their items.
        typed = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _manifests_in(items, document.line, typed if typed["kind"] else None)
    else:
        yield Manifest(_plain(body), document.line, document)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list) else value
